"""The one way in: a whole record is cleaned and masked at once, since one turn can give away a detail in another."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from penjing.core.packs import Packs
from penjing.core.records import Document, Record, Turn
from penjing.io.clean import CleanSettings, clean, strings
from penjing.io.files import FORMATS, InputFile, readable_name
from penjing.privacy.details import mask_column

_Record = TypeVar("_Record", bound=Record)
_KNOWN = "|".join(re.escape(suffix) for suffixes in FORMATS.values() for suffix in suffixes)
_SUFFIX = re.compile(rf"(?i)(?:{_KNOWN})(?:\.gz|\.zst|\.bz2|\.xz)?$")
_AS_TYPED = CleanSettings(markup=False)


def mask(record: _Record, packs: Packs) -> _Record:
    return mask_all([record], packs)[0]


def mask_all(records: Sequence[_Record], packs: Packs) -> list[_Record]:
    """Each record with the same turns and columns, masked."""
    texts = [[*(turn.content for turn in record.turns), *record.columns.values()] for record in records]
    owners = pl.Series([number for number, own in enumerate(texts) for _ in own], dtype=pl.UInt32)
    cleaned = clean(strings([text for own in texts for text in own]), packs, _AS_TYPED)
    masked = iter(mask_column(cleaned, packs, owners)["text"])
    results: list[Any] = []
    for record in records:
        turns = [Turn(turn.role, next(masked)) for turn in record.turns]
        columns = dict(zip(record.columns, islice(masked, len(record.columns)), strict=True))
        if isinstance(record, Document):
            results.append(record._replace(text=turns[0].content, columns=columns))
        else:
            results.append(record._replace(turns=turns, columns=columns))
    return results


def mask_paths(paths: Sequence[Path], packs: Packs) -> list[str]:
    """Each path with the details in its names masked. Paths that would become alike are numbered: `[NAME]~2.txt`."""
    parts = [Path(readable_name(path)).parts for path in paths]
    names = sorted({name for own in parts for name in own})
    stems = strings([_SUFFIX.sub("", name) for name in names])
    whole = mask_column(stems, packs, paths=True)["text"]
    # An underscore parts words, as a space does. Those inside tags stay.
    spaced = whole.str.replace_all("([^A-Z])_|_([^A-Z])", "${1} ${2}")
    masked = mask_column(spaced, packs, paths=True)["text"]
    changed = {
        name: (first if second == between else second.replace(" ", "_")) + name[len(stem) :]
        for name, stem, first, between, second in zip(names, stems, whole, spaced, masked, strict=True)
    }
    results, seen = [], Counter[Path]()
    for own in parts:
        path = Path(*(changed[name] for name in own))
        seen[path] += 1
        results.append(str(path if seen[path] == 1 else path.with_stem(f"{path.stem}~{seen[path]}")))
    return results


def with_sources(files: Sequence[InputFile], packs: Packs) -> list[InputFile]:
    sources = mask_paths([file.path for file in files], packs)
    return [file._replace(source=source) for file, source in zip(files, sources, strict=True)]
