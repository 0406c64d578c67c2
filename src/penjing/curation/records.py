"""From raw records to a table: clean, merge each speaker's consecutive messages, mask, and name what is wrong."""

import json
from collections.abc import Iterable, Sequence
from urllib.parse import urlsplit

import polars as pl

from penjing.core.packs import Packs
from penjing.core.records import Dialogue, Document, Reason, Record, as_turns, with_system
from penjing.core.split import TEXTS, explode_turns, has_any, language, per_record
from penjing.core.stage import Rule
from penjing.core.units import content_hash
from penjing.io.clean import CleanSettings, clean, strings
from penjing.io.raw import RawRecord, Unreadable
from penjing.privacy.details import mask_column
from penjing.privacy.tool_turns import mask_turns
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
            "host": strings([page and _site(page.url) for page in pages]),
            "link_characters": pl.Series([page.link_characters if page else 0 for page in pages], dtype=pl.UInt32),
            "fault": faults,
            "held": strings([raw.held if isinstance(raw, Dialogue) else None for raw in raws]),
            "left_out": _left_out(raws, packs),
        }
    ).with_columns(
        site=pl.coalesce("host", pl.col("source").str.replace(r"[^/\\]*$", "")).hash(),
        host=pl.col("host").str.replace("^[0-9.]+$|^.*:.*$", "[IP]"),
    )
    records = records.hstack(per_record(_turns(_messages(raws, packs, settings), packs), len(raws)))
    records = records.with_columns(pl.col("turns", "roles", "private", "notes").fill_null([]))
    records = _with_broken_json(records).with_columns(columns=_own_columns(raws, packs, settings))
    count = pl.col("turns").list.len()
    defect = (
        pl.when(pl.col("fault").is_not_null()).then(pl.lit(Reason.UNREADABLE.value))
        .when((count == 0) & pl.col("answers").fill_null(False)).then(pl.lit(Reason.NO_QUESTION.value))
        .when(count == 0, pl.col("link_characters") <= LINK_LIST).then(pl.lit(Reason.EMPTY.value))
        .when(count > 0, ~pl.col("document"), ~pl.col("answered")).then(pl.lit(Reason.NO_ANSWER.value))
    )  # fmt: skip
    spoken = language(pl.col("turns").list.slice(has_any("tools").cast(pl.Int64), 2).list.join(" "))
    return records.with_columns(
        content_hash(records["turns"]), defect=defect, language=pl.when(count > 0).then(spoken)
    ).drop("answers", "answered")


def defect_rules() -> list[Rule]:
    return [
        Rule(reason, pl.col("defect") == reason.value, pl.col("fault").fill_null(reason.meaning))
        for reason in Reason
        if reason.stage == "read"
    ]


def held_rules() -> list[Rule]:
    reasons = (Reason.HAS_IMAGES, Reason.MARKED_BAD)
    return [Rule(reason, pl.col("held") == reason.value, pl.lit(reason.meaning)) for reason in reasons]


def as_records(table: pl.DataFrame) -> Iterable[Record]:
    for row in table.select("document", "system", "roles", "turns", "columns", "source", "line", "id").iter_rows():
        document, system, roles, texts, columns, *place = row
        own = json.loads(columns) if columns else {}
        if document:
            yield Document("".join(texts), own, *place)
        else:
            yield Dialogue(with_system(system, as_turns(roles, texts)), own, *place)


def _left_out(raws: Sequence[RawRecord], packs: Packs) -> pl.Series:
    """Most records leave out the same names, so each list is masked once."""
    lists = [tuple(raw.left_out) for raw in raws]
    places = {names: place for place, names in enumerate(dict.fromkeys(lists))}
    joined = strings(["\n".join(str(name).replace("\n", " ")[:60] for name in names) for names in places])
    masked = mask_column(joined, packs)["text"] if any(places) else joined
    return masked.str.extract_all("[^\n]+").gather([places[names] for names in lists])


def _own_columns(raws: Sequence[RawRecord], packs: Packs, settings: CleanSettings) -> pl.Series:
    """As a JSON object. Each value is masked after its column's name, which may announce a private detail."""
    cells = [
        (n, *cell) for n, raw in enumerate(raws) if not isinstance(raw, Unreadable) for cell in raw.columns.items()
    ]
    if not cells:
        return pl.repeat(None, len(raws), dtype=pl.String, eager=True)
    own: list[dict[str, str]] = [{} for _ in raws]
    labels = {name: "" if name.lower() == "id" else f"{name}:" for _, name, _ in cells}  # A row's number is no ID card.
    masked = mask_column(
        clean(strings([f"{labels[name]} {value}" for _, name, value in cells]), packs, settings), packs
    )
    for (place, name, value), text in zip(cells, masked["text"], strict=True):
        raw = raws[place]
        public = isinstance(raw, Document) and value == raw.url
        own[place][name] = value if public else text.removeprefix(labels[name]).strip()
    return strings([json.dumps(columns, ensure_ascii=False) for columns in own])


def _with_broken_json(records: pl.DataFrame) -> pl.DataFrame:
    """Tools and their calls must still be JSON after cleaning and masking."""
    turns = explode_turns(records.filter(has_any("tools", "tool_call")))
    if turns.is_empty():
        return records
    texts = turns.filter(pl.col("role").is_in(["tools", "tool_call"]))["text"]
    broken = [text for text in texts.unique() if not _is_json(text)]
    faulty = pl.col("turns").list.eval(pl.element().is_in(broken)).list.any()
    return records.with_columns(
        pl.when(faulty).then(pl.lit([], TEXTS)).otherwise(pl.col("turns", "roles")).name.keep(),
        fault=pl.when(faulty).then(pl.lit("its tools or calls are not valid JSON once masked")).otherwise("fault"),
    )


def _is_json(text: str) -> bool:
    try:
        return json.loads(text) is not None
    except ValueError:
        return False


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
    run = (
        ((role != role.shift()) | (record != record.shift()) | role.is_in(["tool", "tool_call"]))
        .fill_null(True)
        .cum_sum()
    )
    turns = messages.group_by(run.alias("run"), maintain_order=True).agg(
        record.first(), role.first(), pl.col("text").str.join("\n"), merged=pl.len() > 1
    )
    turns = turns.with_columns(mask_turns(turns, packs))
    last_asked = pl.when(role == "user").then(record).forward_fill()
    early = role.is_in(["assistant", "unlearned", "reasoning"]) & last_asked.ne_missing(record)
    turns = turns.with_columns(early=early, spoken=(role != "system") & ~early)
    records = turns.group_by("record").agg(
        pl.col("merged", "early").any(),
        turns=pl.col("text").filter("spoken"),
        roles=role.filter("spoken"),
        system=pl.col("text").filter(role == "system").first(),
        private=pl.col("tags").explode(),
        answers=(role == "assistant").any(),
        answered=(role.is_in(["assistant", "tool_call"]) & pl.col("spoken")).any(),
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
