"""Curation's speed and memory, beside the peers on the same input: python benchmarks/curation.py --data DIR [JOB...]"""

import gzip
import random
import re
import sys
import time
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

import polars as pl
from timing import PENJING, Bench, Run, main, timed

from penjing.core import engine
from penjing.core.folder import read_jsonl, write_jsonl
from penjing.core.stage import run_stages
from penjing.curation.ingest import IDS, ingest
from penjing.curation.recipe import load_recipe
from penjing.dedup.stage import CANDIDATES, DUPLICATES
from penjing.io.files import find_files
from penjing.io.layouts import ReadSettings
from penjing.io.read import read_records
from penjing.privacy.mask import with_sources

PEERS = Path(__file__).parent / "peers" / "curation.py"
GENERAL = ("--recipe", "general", "--set", "dedup.semantic=false")
SEMHASH_SLICE = 1000


def small_input(bench: Bench) -> list[Path]:
    return sorted(bench.data.glob("medical/*-zh.*"))


@cache
def dialogues(*paths: Path) -> list[tuple[str, str]]:
    records = [record for file in find_files(paths)[0] for record in read_records(file, ReadSettings())]
    return [
        tuple("\n".join(text for role, text in record.turns if (role == "user") == asks) for asks in (True, False))
        for record in records
    ]


def recombined(real: Sequence[tuple[str, str]]) -> Iterator[dict[str, str]]:
    """Real sentences in new orders, without end. One record in twenty is an earlier one, half of them with a
    greeting.
    """
    chance, recent = random.Random(0), []
    asked, answered = ([s for pair in real for s in re.findall(r"[^。？！?!.\n]{4,}.", pair[side])] for side in (0, 1))
    while True:
        if recent and chance.random() < 0.05:
            record = chance.choice(recent)
            yield record | {"question": chance.choice(["", "Hello, "]) + record["question"]}
            continue
        record = {"question": "".join(chance.choices(asked, k=2)), "answer": "".join(chance.choices(answered, k=4))}
        recent = [*recent[-999:], record] if chance.random() < 0.02 else recent
        yield record


def generated(bench: Bench, name: str, megabytes: float, sources: Sequence[Path] = ()) -> Path:
    if not (path := bench.work / f"{name}.jsonl").exists():
        records = recombined(dialogues(*sources or small_input(bench)))
        size = sum(len(str(record).encode()) for record in islice(records, 2000)) / 2000
        write_jsonl(path, islice(records, int(megabytes * 1.03e6 / size)))
    return path


def as_text(bench: Bench, name: str, pairs: Sequence[Sequence[str]] | Iterator[Sequence[str]]) -> Path:
    """The peers are handed text that is already parsed and decoded."""
    write_jsonl(path := bench.work / f"{name}-text.jsonl", ({"text": "\n".join(pair)} for pair in pairs))
    return path


def ours(bench: Bench, *arguments: object) -> Run:
    return timed(*PENJING, "curate", *arguments, "-o", bench.fresh("ours"))


def peer(bench: Bench, job: str, source: Path) -> Run:
    return timed(bench.peers, PEERS, job, source, bench.fresh("peer"))


def row(job: str, own: float, against: str, theirs: float) -> str:
    return f"| {job} | {own:.1f} s | {against} | {theirs:.1f} s | {theirs / own:.1f}× |"


def small(bench: Bench) -> Iterator[str]:
    real = dialogues(*small_input(bench))
    ours(bench, small_input(bench)[0], *GENERAL)  # Compiled loops are cached by their first run.
    juicer = peer(bench, "data-juicer", as_text(bench, "small", real)).seconds
    sliced = peer(bench, "semhash", as_text(bench, "slice", random.Random(0).sample(real, SEMHASH_SLICE)))
    semhash = sliced.seconds + float(sliced.last_line) * (len(real) / SEMHASH_SLICE - 1)
    against = f"Data-Juicer, then SemHash (scaled from {SEMHASH_SLICE:,} records)"
    yield row(f"Medical, {len(real):,} records", ours(bench, *small_input(bench)).seconds, against, juicer + semhash)
    yield row("General, no semantic dedup", ours(bench, *small_input(bench), *GENERAL).seconds, "Data-Juicer", juicer)
    write_jsonl(few := bench.work / "few.jsonl", ({"question": q, "answer": a} for q, a in real[5000:5100]))
    yield f"| 100 records, medical (best of 3) | {min(ours(bench, few).seconds for _ in range(3)):.1f} s | | | |"


def tenfold(bench: Bench) -> Iterator[str]:
    large, tenth = generated(bench, "tenfold", 130), generated(bench, "tenth", 13)
    own = ours(bench, large, *GENERAL).seconds
    text = as_text(bench, "tenfold", (record.values() for record in read_jsonl(large)))
    yield row("General, no semantic dedup, 130 MB", own, "Data-Juicer", peer(bench, "data-juicer", text).seconds)
    yield f"| Ten times the records | {own / ours(bench, tenth, *GENERAL).seconds:.1f}× the time | | | |"


def near(bench: Bench) -> Iterator[str]:
    source = generated(bench, "near", 200)
    recipe = load_recipe("general", {"dedup.semantic": False})
    packs = recipe.load_packs()
    with engine.thread_runner() as runner:
        running = engine.Engine(bench.fresh("ours"), runner, pl.thread_pool_size())
        records = ingest(running, with_sources(find_files(source)[0], packs), recipe)
        records = run_stages(running, records, [IDS], recipe, packs)
        records += running.map("unfiltered", _unfiltered, records.select("line"))
        start = time.perf_counter()
        run_stages(running, records, [CANDIDATES, DUPLICATES], recipe, packs)
        own = time.perf_counter() - start
    text = as_text(bench, "near", (record.values() for record in read_jsonl(source)))
    yield row(
        "Near dedup alone, fact check included, 200 MB", own, "rensa", float(peer(bench, "rensa", text).last_line)
    )


def _unfiltered(records: pl.DataFrame) -> pl.DataFrame:
    return records.select("line", filtered=False, risk=pl.lit(None, pl.String)).drop("line")


def web(bench: Bench) -> Iterator[str]:
    """The English articles twenty times over, each copy made distinct by a changed paragraph."""
    pages = [
        gzip.decompress(path.read_bytes()).decode(errors="replace")
        for path in sorted(bench.data.glob("web/articles/*"))
    ]
    folder = bench.fresh("pages")
    for half in (0, 1):
        copies = [page.replace(" the ", f" the {n}th ") for n in range(half, 20, 2) for page in pages]
        write_jsonl(
            folder / f"{half}.jsonl",
            ({"text": html, "url": f"https://{half}-{n}.example/"} for n, html in enumerate(copies)),
        )
    own = ours(bench, folder, "--recipe", "web").seconds
    yield row(f"Web, {20 * len(pages)} pages", own, "datatrove", peer(bench, "datatrove", folder).seconds)


def shapes(bench: Bench) -> Iterator[str]:
    real = dialogues(*small_input(bench))
    answers = [answer for _, answer in real]
    inputs = {
        "20,000 copies of one record": [{"question": real[5000][0], "answer": real[5000][1]}] * 20_000,
        "20,000 fillings of one template": [
            {"question": f"体温{n}度怎么办", "answer": answers[5000]} for n in range(20_000)
        ],
        "One 20 MB record": [{"text": ("".join(answers) * 3).encode()[:20_000_000].decode(errors="ignore")}],
    }
    paths = {"English, 20 MB": generated(bench, "english", 20, [*bench.data.glob("medical/*-en.*")])}
    paths["Long documents, 24 MB"] = bench.data / "general"
    for number, (name, records) in enumerate(inputs.items()):
        write_jsonl(paths.setdefault(name, bench.work / f"shape{number}.jsonl"), records)
    for number, (question, answer) in enumerate(real[:10_000]):
        write_jsonl(
            paths.setdefault("10,000 tiny files", bench.work / "tiny") / f"{number}.jsonl",
            [{"question": question, "answer": answer}],
        )
    for name, path in paths.items():
        run = ours(bench, path)
        yield f"| {name}, medical | {run.seconds:.1f} s, {run.gigabytes:.1f} GB | | | |"


def memory(bench: Bench) -> Iterator[str]:
    """As one raw MedDialog file, which is the hardest to stream."""
    for megabytes in (100, 1000):
        if not (path := bench.work / f"raw{megabytes}.txt").exists():
            with path.open("wb") as file:
                for number, record in enumerate(recombined(dialogues(*small_input(bench)))):
                    block = (
                        "id={}\nhttps://example.org/\n\nDescription\n病情描述： "
                        "{question}\n\nDialogue\n医生：\n{answer}\n\n"
                    )
                    if file.write(block.format(number, **record).encode()) and file.tell() > megabytes * 1e6:
                        break
        run = ours(bench, path)
        yield f"| Medical, one raw file of {megabytes:,} MB | {run.seconds:.0f} s, {run.gigabytes:.2f} GB | | | |"


if __name__ == "__main__":
    sys.stdout.write("| Job | Penjing | Peer | Its time | Ratio |\n|---|---|---|---|---|\n")
    main({job.__name__: job for job in (small, tenfold, near, web, shapes, memory)})
