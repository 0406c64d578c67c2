"""The command: show how each file will be read. It writes nothing."""

from contextlib import suppress
from itertools import islice
from typing import Any

from penjing.core.errors import InputError
from penjing.core.folder import StrPath
from penjing.core.records import as_turns
from penjing.core.result import Result
from penjing.core.settings import Overrides
from penjing.curation.recipe import Recipe, load_recipe
from penjing.curation.records import build_records
from penjing.io.files import TABLES, InputFile, find_files, format_of
from penjing.io.layouts import layout_of
from penjing.io.raw import Page
from penjing.io.read import header_check, read_records, read_rows, with_questions
from penjing.io.shapes import as_columns
from penjing.privacy.mask import mask_paths, with_sources

_MOST_FILES, _READ, _SHOWN = 30, 50, 2


class Preview(Result):
    files: list[dict[str, Any]]
    """Each with its `source`, and either an `error` or the columns `used`, those `left_out` and its first `records`."""
    more_files: int
    skipped: list[str]


def preview(inputs: Any, *, recipe: StrPath = "medical", settings: Overrides | None = None) -> Preview:
    """The first records of each file as `curate` would read them, masked, and the columns used and left out.

    >>> penjing.preview("dialogues.csv").files[0]["left_out"]
    """
    chosen, (files, skipped) = load_recipe(recipe, settings), find_files(inputs)
    packs, files = chosen.load_packs(), with_questions(files)
    shown = [{"source": file.source} | _read(file, chosen) for file in with_sources(files[:_MOST_FILES], packs)]
    return Preview(files=shown, more_files=len(files) - len(shown), skipped=mask_paths(skipped, packs))


def _read(file: InputFile, recipe: Recipe) -> dict[str, Any]:
    try:
        raws = list(islice(read_records(file, recipe.read), _READ))
    except InputError as error:
        return {"error": str(error).removeprefix(str(file.path)).lstrip(": ")}
    if any(isinstance(raw, Page) for raw in raws):
        from penjing.io.web import main_text

        raws = [raw._replace(text=main_text(raw.text)[0]) if isinstance(raw, Page) else raw for raw in raws[:_SHOWN]]
    if not raws:
        return {"error": "the file holds no records."}
    rows = build_records([(file.source, raw) for raw in raws], recipe.load_packs(), recipe.clean).to_dicts()
    return {
        "used": _used(file, recipe),
        "left_out": list(dict.fromkeys(name for row in rows for name in row["left_out"])),
        "records": [
            {"line": row["line"], "fault": row["fault"] or row["defect"], "turns": as_turns(row["roles"], row["turns"])}
            for row in rows[:_SHOWN]
        ],
    }


def _used(file: InputFile, recipe: Recipe) -> dict[str, str]:
    """For a table, each column that is used, with what it holds."""
    if file.rows is None and (file.questions or format_of(file.path) not in TABLES):
        return {}
    with suppress(InputError):
        rows = file.rows or (row for _, row in read_rows(file.path, header_check(file.path, recipe.read)))
        for row in islice(rows, 1):
            columns = tuple(as_columns(row, recipe.read))
            used = layout_of(columns, recipe.read, whole=False).used
            return {column: used[column] for column in columns if column in used}
    return {}
