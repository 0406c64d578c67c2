"""What a reader yields."""

from collections.abc import Sequence
from typing import Any, NamedTuple

USER, ASSISTANT, SYSTEM, DOCUMENT = range(4)


class Unreadable(NamedTuple):
    """Stands in for a row that could not be parsed. It never quotes the row, which may hold private details."""

    cause: str


Row = tuple[int, Any]
"""The line on which a row starts, and its parsed value or `Unreadable`."""


class RawRecord(NamedTuple):
    """A record as its file gave it: not yet cleaned or masked, so never written to disk."""

    line: int
    speakers: Sequence[int] = ()
    texts: Sequence[str] = ()
    fault: str | None = None
    url: str | None = None
    html: bool = False
    """The text is a web page whose main text is yet to be extracted."""
    link_characters: int = 0
    """For a web page, how much text stood in lists of links."""
