"""From raw records to a table: clean, merge each speaker's consecutive messages, mask, and name what is wrong."""

from collections.abc import Iterable, Sequence
from urllib.parse import urlsplit

import polars as pl

from penjing.core.packs import Packs
from penjing.core.records import Dialogue, Document, Reason, Record, as_turns
from penjing.core.split import language, per_record
from penjing.core.stage import Rule
from penjing.core.units import content_hash
from penjing.io.clean import CleanSettings, clean, strings
from penjing.io.raw import RawRecord, Unreadable
from penjing.privacy.details import mask_column
from penjing.quality.rules import LINK_LIST

Sourced = tuple[str, RawRecord]
"""A raw record, after the masked name of its file."""


def build_records(shard: Sequence[Sourced], packs: Packs, settings: CleanSettings) -> pl.DataFrame:
    """One row a record. Its `digest` is of its masked turns alone, so it gives no private detail away."""
    sources, raws = zip(*shard, strict=True)
    pages = [raw if isinstance(raw, Document) else None for raw in raws]
    faults = strings([raw.cause if isinstance(raw, Unreadable) else None for raw in raws])
    if faults.count():
        faults = mask_column(clean(faults.fill_null(""), packs, settings), packs)["text"].replace("", None)
    records = pl.DataFrame(
        {
            "source": strings(sources),
            "line": pl.Series([raw.line for raw in raws], dtype=pl.Int64),
            "document": [page is not None for page in pages],
            "site": strings([page and _site(page.url) for page in pages]),
            "link_characters": pl.Series([page.link_characters if page else 0 for page in pages], dtype=pl.UInt32),
            "fault": faults,
        }
    ).with_columns(site=pl.coalesce("site", pl.col("source").str.replace(r"[^/\\]*$", "")).hash())
    records = records.hstack(per_record(_turns(_messages(raws, packs, settings), packs), len(raws)))
    records = records.with_columns(pl.col("turns", "roles", "private", "notes").fill_null([]))
    count = pl.col("turns").list.len()
    defect = (
        pl.when(pl.col("fault").is_not_null()).then(pl.lit(Reason.UNREADABLE.value))
        .when((count == 0) & pl.col("answers").fill_null(False)).then(pl.lit(Reason.NO_QUESTION.value))
        .when(count == 0, pl.col("link_characters") <= LINK_LIST).then(pl.lit(Reason.EMPTY.value))
        .when(count > 0, ~pl.col("document"), ~pl.col("answered")).then(pl.lit(Reason.NO_ANSWER.value))
    )  # fmt: skip
    spoken = language(pl.col("turns").list.head(2).list.join(" "))
    return records.with_columns(
        content_hash(records["turns"]), defect=defect, language=pl.when(count > 0).then(spoken)
    ).drop("answers", "answered")


def defect_rules() -> list[Rule]:
    return [
        Rule(reason, pl.col("defect") == reason.value, pl.col("fault").fill_null(reason.meaning))
        for reason in Reason
        if reason.stage == "read"
    ]


def as_records(table: pl.DataFrame) -> Iterable[Record]:
    for row in table.select("document", "system", "roles", "turns", "source", "line", "id").iter_rows():
        document, system, roles, texts, *place = row
        if document:
            yield Document("".join(texts), {}, *place)
        else:
            yield Dialogue(
                as_turns(["system", *roles], [system, *texts]) if system else as_turns(roles, texts), {}, *place
            )


def _messages(raws: Sequence[RawRecord], packs: Packs, settings: CleanSettings) -> pl.DataFrame:
    """One row for each message that has any text after cleaning."""
    turns = [raw.turns for raw in raws]
    counts = pl.Series([*map(len, turns)])
    owners = pl.int_range(len(raws), dtype=pl.UInt32, eager=True).repeat_by(counts).explode(keep_nulls=False)
    roles = pl.Series([role for own in turns for role, _ in own], dtype=pl.String)
    texts = clean(strings([text for own in turns for _, text in own]), packs, settings)
    return pl.DataFrame({"record": owners, "role": roles, "text": texts}).filter(pl.col("text") != "")


def _turns(messages: pl.DataFrame, packs: Packs) -> pl.DataFrame:
    """Merge each speaker's consecutive messages, mask them, and start each dialogue with the user."""
    role, record = pl.col("role"), pl.col("record")
    messages = messages.sort("record", role != "system", maintain_order=True)
    run = ((role != role.shift()) | (record != record.shift())).fill_null(True).cum_sum()
    turns = messages.group_by(run.alias("run"), maintain_order=True).agg(
        record.first(), role.first(), pl.col("text").str.join("\n"), merged=pl.len() > 1
    )
    turns = turns.with_columns(mask_column(turns["text"], packs, turns["record"]))
    last_asked = pl.when(role == "user").then(record).forward_fill()
    early = (role == "assistant") & last_asked.ne_missing(record)
    turns = turns.with_columns(early=early, spoken=(role != "system") & ~early)
    records = turns.group_by("record").agg(
        pl.col("merged", "early").any(),
        turns=pl.col("text").filter("spoken"),
        roles=role.filter("spoken"),
        system=pl.col("text").filter(role == "system").first(),
        private=pl.col("tags").explode(),
        answers=(role == "assistant").any(),
        answered=((role == "assistant") & pl.col("spoken")).any(),
    )
    notes = {
        "consecutive turns merged": pl.col("merged"),
        "opening assistant turn trimmed": pl.col("early"),
        "unanswered last turn trimmed": pl.col("answered") & (pl.col("roles").list.last() == "user"),
    }
    listed = pl.concat_list(pl.when(applies).then(pl.lit(note)) for note, applies in notes.items())
    return records.with_columns(notes=listed.list.drop_nulls()).drop("merged", "early")


def _site(url: str | None) -> str | None:
    try:
        return (url and (urlsplit(url if "//" in url else f"//{url}").hostname or "").removeprefix("www.")) or None
    except ValueError:
        return None
