"""What a reader yields: records that are not yet cleaned or masked, and so are never written to disk."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from penjing.core.records import Dialogue, Document, Turn

ERROR_PAGE = "an error page"
"""It opens the cause of a record that is no fault of its file."""


class Unreadable(NamedTuple):
    """Stands in for a row that could not be parsed. It never quotes the row, which may hold private details."""

    cause: str
    line: int = 0
    left_out: Sequence[str] = ()

    @property
    def turns(self) -> Sequence[Turn]:
        return ()


class LeftOut(NamedTuple):
    """Stands in for the parts of a file that belong to no row, such as a wrapper's title."""

    names: Sequence[str]


class Page(Document):
    """A web page whose main text is yet to be extracted."""

    __slots__ = ()


Row = tuple[int, Any]
"""The line on which a row starts, and its parsed value or `Unreadable`."""

RawRecord = Dialogue | Document | Unreadable
