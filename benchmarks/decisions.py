"""How right are curation's decisions? Everything goes through `penjing.curate` with default settings.

    python benchmarks/decisions.py [CASES...] [--data DIR] [--labels DIR] [--show]

Each CASES folder holds model-labelled pairs.jsonl and privacy.jsonl; by default those under cases/.
--labels adds the labelled consultations, and --data the other real records, both listed in docs/data.md.
--show lists the misses.
"""

import argparse
import random
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import real_text
from real_text import Measure, consultation_measures, labelled_cases, psyguard_measures

import penjing
from penjing.core.folder import read_jsonl
from penjing.core.records import as_messages
from penjing.dedup.stage import DedupSettings
from penjing.models.embed import embed

Case = dict[str, Any]

SAME_ANSWER = "建议到医院就诊，请医生当面评估。"


def curated(dialogues: Sequence[Sequence[str]], **settings: object) -> list[Case]:
    records = [{"messages": as_messages(turns)} for turns in dialogues]
    return real_text.curated(records, **settings)


def turns_of(case: Case) -> list[str]:
    return case.get("turns") or [case["question"], case["answer"]]


def merged(pairs: Sequence[Sequence[Sequence[str]]]) -> list[bool]:
    keepers = [row["duplicate_of"] or row["id"] for row in curated([turns for pair in pairs for turns in pair])]
    return [a == b for a, b in zip(keepers[::2], keepers[1::2], strict=True)]


def pair_measures(cases: list[Case]) -> Iterator[Measure]:
    results = list(zip(merged([(turns_of(case["a"]), turns_of(case["b"])) for case in cases]), cases, strict=True))
    duplicates = [result for result in results if result[1]["duplicate"]]
    yield "Distinct pairs merged", "≤ 1%", [result for result in results if not result[1]["duplicate"]]
    yield "Surface variants merged", "≥ 97%", [result for result in duplicates if "paraphrase" not in result[1]["kind"]]
    yield "Paraphrases merged", "", [result for result in duplicates if "paraphrase" in result[1]["kind"]]


def privacy_measures(cases: list[Case]) -> Iterator[Measure]:
    texts = ["\n".join(row["original"]) for row in curated([*map(turns_of, cases)])]
    both = list(zip(cases, texts, strict=True))
    yield "Private details masked", "≥ 98%", [(d not in text, (d, text)) for case, text in both for d in case["remove"]]
    yield "Look-alikes damaged", "≤ 1%", [(d not in text, (d, text)) for case, text in both for d in case["keep"]]


def noise(text: str, kind: int, chance: random.Random) -> str:
    if kind == 0:
        return "".join(chance.sample(text, len(text)))
    if kind == 1:
        misreadings = [("utf-8", "gbk"), ("utf-8", "cp1252"), ("gbk", "latin-1"), ("gbk", "big5")]
        written, read = ("utf-8", "utf-16-le") if len(text.encode()) < 1.2 * len(text) else chance.choice(misreadings)
        return text.encode(written, "ignore").decode(read, "ignore")
    keys = chance.choice(["asdfghjkl", "qwertyuiopasdfghjklzxcvbnm"])
    return " ".join("".join(chance.choices(keys, k=chance.randint(3, 12))) for _ in range(chance.randint(4, 12)))


def real_measures(data: Path) -> Iterator[Measure]:
    chance, planted, spared = random.Random(0), [], []
    for name in ("consultations-zh.jsonl.gz", "huatuo-zh.jsonl.gz", "meddialog-en.txt"):
        path = data / "medical" / name
        with tempfile.TemporaryDirectory() as scratch:
            penjing.curate(path, scratch, settings={"dedup.semantic": False})
            ledger = pl.read_parquet(Path(scratch, "ledger.parquet"))
        real = [turns for turns in ledger["original"].to_list() if len(turns) > 1]
        fakes = [
            [noise(turn, n % 3, chance) for turn in turns]
            for n, turns in enumerate(chance.sample(real, len(real) // 20))
        ]
        rows = curated(real + fakes, **{"dedup.semantic": False})
        spared += [(row["reason"] in ("noisy", "junk"), row["original"]) for row in rows[: len(real)]]
        planted += [(row["route"] == "reject", (row["route"], row["original"])) for row in rows[len(real) :]]
    yield "Planted noise rejected", "≥ 95%", planted
    yield "Real records rejected as noise", "≤ 1%", spared
    # The word lists were built with the even ids in sight, so only the odd ones are measured.
    pairs = pl.read_csv(data / "labelled" / "question-pairs-zh.csv").filter(pl.col("id") % 2 == 1)
    first, second = (embed(pairs[name].to_list(), DedupSettings().encoder) for name in ("query1", "query2"))
    # A number for each pair keeps the pairs apart within one run.
    dialogues = [
        [[query, f"{SAME_ANSWER}{n}"] for query in pair]
        for n, pair in enumerate(pairs.select("query1", "query2").rows())
    ]
    for who, results in (("Penjing", merged(dialogues)), ("a plain 0.97 cut", np.sum(first * second, axis=1) >= 0.97)):
        for label, what in ((0, "different"), (1, "same")):
            among = [
                (bool(result), pair[2:4])
                for result, pair in zip(results, pairs.rows(), strict=True)
                if pair[4] == label
            ]
            yield f"Human-labelled {what} questions merged, by {who}", "", among


def print_table(title: str, measures: Iterator[Measure], show: bool) -> None:
    print(f"\n{title}\n\n| Decision | Target | Result |\n|---|---|---|")
    for name, target, results in measures:
        count = sum(counts for counts, _ in results)
        print(f"| {name} | {target} | {count / max(len(results), 1):.1%} ({count:,} of {len(results):,}) |", flush=True)
        for counts, shown in results if show and target else ():
            if shown and counts == target.startswith("≤"):
                print("   ", str(shown)[:600])


def case_measures(folder: Path) -> Iterator[Measure]:
    for name, measures in (("pairs", pair_measures), ("privacy", privacy_measures)):
        if (path := folder / f"{name}.jsonl").exists():
            yield from measures(list(read_jsonl(path)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", type=Path, default=sorted(Path(__file__).with_name("cases").iterdir()))
    parser.add_argument("--data", type=Path)
    parser.add_argument("--labels", type=Path)
    parser.add_argument("--show", action="store_true")
    arguments = parser.parse_args()
    if arguments.labels:
        zh, en = (labelled_cases(arguments.labels, language) for language in ("zh", "en"))
        for title, own in (("Chinese and English", zh + en), ("Chinese", zh), ("English", en)):
            print_table(f"Real consultations, {title}", consultation_measures(own), show=False)
    if arguments.data:
        print_table("PsyGUARD", psyguard_measures(arguments.data), show=False)
    for cases in arguments.cases:
        print_table(f"Model-written cases: {cases.name}", case_measures(cases), arguments.show)
    if arguments.data:
        print_table("Real records", real_measures(arguments.data), arguments.show)
