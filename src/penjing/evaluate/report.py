"""The reports of `bench` and `arena`."""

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
            for each in found
        ]
        rows.append((task, first["items"], first["chance"], *cells))
    note = (
        "Black lines are 95% intervals, and the dotted line is chance. A score "
        "whose interval holds chance shows no ability."
    )
    return {"": [Table(["Task", "Items", "Chance", *models], rows), *charts, Text(note)]}


def arena_sections(summary: dict[str, Any]) -> Sections:
    judge, ratings = summary["judge"], summary["ratings"]
    floor = min(found["low"] for found in ratings.values()) - 50
    bars = [
        Bar(
            name,
            found["elo"] - floor,
            f"{found['elo']:.0f} ({found['low']:.0f}–{found['high']:.0f})",
            (found["low"] - floor, found["high"] - floor),
        )
        for name, found in ratings.items()
    ]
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
            Bars(bars, "Elo, with 95% intervals"),
        ],
        "Wins of each row over each column": [
            Table(["", *ratings], matrix),
            Text("A win counts only if it holds in both orders."),
        ],
    }
