"""Records that a program holds in memory: a Polars or pandas frame, a `datasets.Dataset`, or a list."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from penjing.core.records import Dialogue, Document


class Rows:
    """Rows that can be read more than once. They are never written to disk as they are."""

    def __init__(self, data: Any) -> None:
        self.data = data

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.data, pl.DataFrame):
            return self.data.iter_rows(named=True)
        if hasattr(self.data, "itertuples"):  # pandas, which holds lists as arrays, and has several kinds of missing.
            plain = self.data.astype(object).where(self.data.notna(), None).rename(columns=str)
            return map(_without_arrays, plain.to_dict("records"))
        return (dict(row) if isinstance(row, Mapping) else row for row in self.data)

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for row in self:
            digest.update(repr(row).encode())
        return digest.hexdigest()


def as_rows(given: Any) -> Rows | None:
    """None for what names files: a path, or a list of paths."""
    if isinstance(given, pl.LazyFrame):
        return Rows(given.collect())
    if isinstance(given, pl.DataFrame) or hasattr(given, "itertuples"):
        return Rows(given)
    if hasattr(given, "with_format") and not isinstance(given, Mapping):  # `datasets`
        return Rows(given.with_format(None))
    if isinstance(given, Mapping) and all(hasattr(split, "with_format") for split in given.values()):
        return Rows([row for split in given.values() for row in split.with_format(None)])
    if isinstance(given, list | tuple) and given and isinstance(given[0], Mapping | list | Dialogue | Document):
        return Rows(given)
    return None


def _without_arrays(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _without_arrays(item) for key, item in value.items()}
    return [_without_arrays(item) for item in value] if isinstance(value, list) else value
