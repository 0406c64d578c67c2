"""The reports of `bench`, `arena` and `rate`."""

from typing import Any

from penjing.core.page import Bar, Bars, Block, Sections, Table, Text, Tiles


def bench_sections(summary: dict[str, Any]) -> Sections:
    models = summary["models"]
    charts: list[Block] = []
    rows = []
    for task, first in next(iter(models.values())).items():
        found = [tasks[task] for tasks in models.values()]
        bars = [
            Bar(name, each["score"], f"{each['score']:.3f}", each["interval"], each["chance"])
            for name, each in zip(models, found, strict=True)
        ]
        charts.append(Bars(bars, f"{task}: {first['metric']}, {first['shots']} shots", most=1))
        cells = [
            "{:.3f} ({:.3f}–{:.3f})".format(each["score"], *each["interval"])
            + (f", {each['cut']} cut" if each["cut"] else "")
            + (f", {each['unusable']} unusable" if each["unusable"] else "")
            + (f"; mean of subjects {each['subject_mean']:.3f}" if len(each["subjects"]) > 1 else "")
            for each in found
        ]
        rows.append((task, first["items"], first["chance"], *cells))
    note = (
        "Black lines are 95% intervals, and the dotted line is chance. A score "
        "whose interval holds chance shows no ability."
    )
    rows += [
        (f"Mean of {suite}", None, None, *map("{:.3f}".format, own.values()))
        for suite, own in summary["suites"].items()
    ]
    skipped = [Text(f"Skipped {label}. {cause}", warning=True) for label, cause in summary["skipped"].items()]
    prompts = [(task, found["prompt"]) for task, found in next(iter(models.values())).items()]
    return {
        "": [*skipped, Table(["Task", "Items", "Chance", *models], rows), *charts, Text(note)],
        "The first prompt of each": [Table(["Task", "Prompt"], prompts)],
    }


def rating_bars(ratings: dict[str, dict[str, float]]) -> Bars:
    floor = min(found["low"] for found in ratings.values()) - 50
    bars = [
        Bar(
            name,
            own["elo"] - floor,
            "{elo:.0f} ({low:.0f}–{high:.0f})".format(**own),
            (own["low"] - floor, own["high"] - floor),
        )
        for name, own in ratings.items()
    ]
    return Bars(bars, "Elo, with 95% intervals")


def arena_sections(summary: dict[str, Any]) -> Sections:
    judge, ratings = summary["judge"], summary["ratings"]
    shares = {"flip_rate": "of pairs flip with the order", "longer_preferred": "of verdicts prefer the longer answer"}
    tiles = [("–" if judge[key] is None else f"{judge[key]:.0%}", label) for key, label in shares.items()]
    tiles += [(f"{judge['unparsed']:,}", "verdicts could not be parsed"), (f"{summary['matches']:,}", "matches rated")]
    matrix = [
        (name, *("" if other == name else row[other] for other in ratings))
        for name in ratings
        for row in [summary["wins"][name]]
    ]
    return {
        "": [
            Tiles(tiles),
            Text(judge["verdict"], warning=not judge["reliable"]),
            rating_bars(ratings),
        ],
        "Wins of each row over each column": [
            Table(["", *ratings], matrix),
            Text("A win counts only if it holds in both orders."),
        ],
    }
