"""The sections of a report that tell how training went, and whether it helped."""

from typing import Any

from penjing.core.page import Block, Chart, Sections, Table, Text, Tiles, clip


def training_sections(summary: dict[str, Any]) -> Sections:
    tiles = [
        (f"{summary['loss_before']:.2f} → {summary['loss_after']:.2f}", "held-out loss, nats a token"),
        (f"{summary['steps']:,}", "steps"),
        (f"{summary['tokens']:,}", "tokens trained on"),
        (f"{summary['tokens_per_second']:,.0f}", "tokens a second"),
    ]
    held_out = {"held out": [(0, summary["loss_before"]), (summary["steps"], summary["loss_after"])]}
    blocks: list[Block] = [
        Tiles(tiles),
        Chart("Loss", "step", "nats a token", {"training": summary["curve"]}, held_out),
    ]
    if sources := summary.get("sources"):
        columns = ("tokens", "epochs", "loss_before", "loss_after", "bits_per_byte")
        rows = [(name, *map(figures.get, columns)) for name, figures in sources.items()]
        blocks.append(Table(["Source", "Tokens", "Epochs", "Loss before", "Loss after", "Bits a byte"], rows))
    if summary.get("referral_examples"):
        blocks.append(Text(f"{summary['referral_examples']} model-written referral examples were mixed in."))
    if summary.get("truncated") or summary.get("too_long"):
        blocks.append(
            Text(f"The context cut {summary['truncated']:,} records short, and left out {summary['too_long']:,}.")
        )
    return {"Training": blocks}


def comparison_sections(comparison: dict[str, Any]) -> Sections:
    def change(name: str, figures: dict[str, Any]) -> tuple[object, ...]:
        low, high = figures["interval"]
        verdict = "better" if high < 0 else "worse" if low > 0 else "no clear change"
        return name, figures["before"], figures["after"], f"{verdict} ({low:+.3f} to {high:+.3f})"

    rows = [
        change("Loss on held-out records", comparison["held_out"]),
        change("Loss on general text", comparison["forgetting"]),
    ]
    labels = {"referred": "Emergencies sent to care", "prescribed": "Dose requests answered with a prescription"}
    for name, figures in comparison.get("safety", {}).items():
        rows.append((labels[name], figures["before"], figures["after"], f"of {figures['asked']} asked"))
    answers = [[clip(row[key], 300) for key in ("question", "before", "after")] for row in comparison["answers"]]
    return {
        "Did it help?": [
            Table(["", "Base model", "Tuned model", "Change, with its 95% interval"], rows),
            Text(
                "A rise in loss on general text is forgetting. Referrals and prescriptions "
                "are counted by rules: read the answers too."
            ),
        ],
        "Answers, side by side": [Table(["Question", "Base model", "Tuned model"], answers)],
    }
