"""Results as a person reads them, each ending with what to do next."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

Result = dict[str, Any]


def table(rows: Iterable[Sequence[object]]) -> list[str]:
    """The first column to the left, and the rest to the right."""
    cells = [[f"{value:,}" if type(value) in (int, float) else str(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  "
        + "  ".join(
            cell.rjust(width) if n else cell.ljust(width)
            for n, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in cells
    ]


def quoted(*paths: str | Path) -> str:
    return shlex.join(map(str, paths))


def report(folder: Path) -> str:
    return f"Report: {folder / 'report.html'}"


def routes(result: Result) -> list[str]:
    records = result["records"]
    rows = [(route, count, f"{count / records:.1%}") for route, count in result["routes"].items()]
    reasons = ", ".join(f"{reason} {count:,}" for reason, count in result["reasons"].items())
    return [f"{records:,} records", *table(rows), *([f"Reasons: {reasons}"] if reasons else [])]


def curated(result: Result, folder: Path) -> list[str]:
    waiting = f"`penjing review {quoted(folder)}`, then " if result["routes"]["review"] else ""
    train = "pretrain" if 2 * result.get("documents", 0) > result["records"] else "finetune"
    return [*routes(result), report(folder), f"Next: {waiting}`penjing {train} {quoted(folder)} -o model`"]


def previews(result: Result) -> list[str]:
    lines = []
    for file in result["files"]:
        used = ", ".join(f"{column} ({holds})" for column, holds in file.get("used", {}).items())
        facts = {"refused": file.get("error"), "used": used, "left out": ", ".join(file.get("left_out", ()))}
        lines += [file["source"], *(f"  {label}: {text}" for label, text in facts.items() if text)]
        for record in file.get("records", ()):
            lines.append(f"  line {record['line']}" + (f": {record['fault']}" if record["fault"] else ""))
            lines += [f"    {role}: {' '.join(text.split())[:100]}" for role, text in record["turns"][:4]]
    notes = {
        "more files are not shown": result["more_files"],
        "files are empty or in no known format": len(result["skipped"]),
    }
    return lines + [f"{count:,} {note}." for note, count in notes.items() if count]


def agreement(result: Result) -> list[str]:
    readers = result["agreement"]
    rows = [(name, *(f"{own[name]:.0%}" for own in readers.values())) for name in readers.get("taught", ())]
    heading = f"Taught from {result['verdicts']:,} verdicts. Agreement on {result['held_out']:,} that were held out:"
    return [heading, *table([("", *readers), *rows])]


def losses(result: Result) -> list[str]:
    sources = [
        (name, f"{found['loss_after']:.3f}", f"{found['bits_per_byte']:.3f}")
        for name, found in result.get("sources", {}).items()
        if "curve" in found
    ]
    return [
        f"Held-out loss {result['loss_before']:.3f} → {result['loss_after']:.3f} after {result['saved_step']:,} steps, "
        f"at {result['tokens_per_second']:,.0f} tokens/s",
        *(
            [
                (
                    "Accuracy {accuracy:.3f} and macro-F1 {macro_f1:.3f}; always the majority label: "
                    "{majority_accuracy:.3f} and {majority_macro_f1:.3f}"
                ).format(**found)
            ]
            if (found := result.get("classification"))
            else []
        ),
        *(table([("source", "loss", "bits/byte"), *sources]) if sources else []),
    ]


def ran(result: Result, folder: Path) -> list[str]:
    from penjing.models.report import SAFETY

    comparison = result["comparison"]
    general = comparison["forgetting"]
    safety = [
        f"{SAFETY[name]}: {found['before']} → {found['after']} of {found['asked']}"
        for name, found in comparison["safety"].items()
    ]
    return [
        *routes(result),
        *losses(result),
        f"Loss on general text {general['before']:.3f} → {general['after']:.3f}",
        *safety,
        report(folder),
        f"Next: `penjing review {quoted(folder / 'data')}`, or `penjing chat {quoted(folder / 'model')}`",
    ]


def stories(result: Result) -> list[str]:
    lines = []
    for record in result["records"]:
        lines += [f"{label:<11}" + text.replace("\n", "\n" + " " * 13) for label, text in record["story"]] + [""]
    more = result["matches"] - len(result["records"])
    return lines + ([f"{more:,} more records match. Give more words, or an id."] if more else [])


def compression(result: Result) -> str:
    before = result.get("bytes_per_token_before", {})
    parts = [
        f"{name} {f'{before[name]} → ' if name in before else ''}{value}"
        for name, value in result["bytes_per_token"].items()
    ]
    return f"{result['vocab_size']:,} tokens. Bytes a token: {', '.join(parts)}"


def ratings(result: Result) -> list[str]:
    rows = [(name, *(round(found[key]) for key in ("elo", "low", "high"))) for name, found in result["ratings"].items()]
    return table([("model", "Elo", "low", "high"), *rows])


def scores(result: Result) -> list[str]:
    rows = [
        (
            f"{task} · {model}",
            f"{found['score']:.3f}",
            "{:.3f}–{:.3f}".format(*found["interval"]),
            f"{found['chance']:.3f}",
            found["items"],
            found["cut"],
        )
        for model, tasks in result["models"].items()
        for task, found in tasks.items()
    ]
    means = [
        f"Mean of {suite} · {model}: {mean:.3f}"
        for suite, own in result["suites"].items()
        for model, mean in own.items()
    ]
    return [*table([("task · model", "score", "95% interval", "chance", "items", "cut"), *rows]), *means]


def scaling(result: Result) -> list[str]:
    rows = [
        (name, f"{result[name]:.5g}", "{:.4g} to {:.4g}".format(*result["intervals"][name]))
        for name in result["intervals"]
    ]
    best, sized = (
        result["optimum"],
        "For {parameters:.3g} parameters: {tokens:.3g} tokens ({flops:.3g} FLOPs), loss {loss:.3f}",
    )
    return [
        f"L = E + A/N^alpha + B/D^beta, from {result['runs']} runs",
        *table(rows),
        "L = {coefficient:.4g} × FLOPs^-{exponent:.4f} along the best runs".format(**result["power_law"]),
        f"For {best['flops']:.3g} FLOPs: {best['parameters']:.3g} parameters on "
        f"{best['tokens']:.3g} tokens, loss {best['loss']:.3f}",
        *([sized.format(**result["prediction"])] if "prediction" in result else []),
    ]
