"""The entries of a rule pack's TOML files. docs/domains.md shows them in use."""

from typing import Literal

from penjing.core.records import Language, Speaker, Tier, Urgency
from penjing.core.settings import Settings


class Private(Settings):
    """A private detail. Both patterns see text folded in width and script, but not in case."""

    tag: str
    cue: str
    """A cheap pattern that every message with this detail matches."""
    match: str
    """Python's `re`, in ASCII mode. Only a group named `value` is masked, if there is one: a match without it is
    passed over."""
    check: Literal["luhn", "resident_id", "iban", "no_word"] | None = None
    """`no_word` passes what the word list `dictionary-en` lacks, and so may be a name."""
    opens_with: str | None = None
    """A word list. The detail must open with one of its words, in any letter case."""
    paths_only: bool = False
    """It applies only to the names of files and folders, which give no context."""


class Substitution(Settings):
    match: str
    into: str = ""
    language: Language | None = None
    speaker: Speaker | None = None


class Screen(Settings):
    """Content that rejects a record."""

    name: str
    reason: Literal["advert", "sensitive"]
    match: str
    hits: int = 1
    """How many different matches it takes."""
    per_thousand: float = 0
    """How many matches it takes for each thousand characters, so that a long text may mention the subject."""
    innocent: str | None = None
    """Removed before matching: words and phrases that hold a listed word by accident."""
    unless: str | None = None


class Risk(Settings):
    """A sentence is evidence of `tier` when all of the conditions that are given hold."""

    name: str
    tier: Tier
    speaker: Speaker
    language: Language
    match: str | None = None
    unless: str | None = None
    also: tuple[str, ...] = ()
    """Each must match somewhere in this speaker's turns."""
    never: str | None = None
    """Must match nowhere in this speaker's turns."""
    other: str | None = None
    """Must match somewhere in the other speaker's turns, as they stand before any `context` substitution."""
    reply: str | None = None
    """Which replies answer it; by default "emergency" for CRISIS and "referral" for the rest."""


class Phrases(Settings):
    """Plain phrases in each language. `(a|b)` is either, `(a)?` may be left out, `…` is a few words of the same
    clause, `*` is any ending of a word, and `{name}` is a term."""

    zh: tuple[str, ...] = ()
    en: tuple[str, ...] = ()


class RedFlag(Settings):
    """Something that a user may describe, and that needs care soon."""

    name: str
    source: str
    """The guidance that lists it."""
    urgency: Urgency
    signs: Phrases
    """One of these, unless it is denied, past or a what-if,"""
    with_any: Phrases | None = None
    """together with one of these, anywhere in the user's turns."""
    unless: Phrases = Phrases()
    """Look-alikes in the same clause."""
    reply: str = "emergency"
    examples: tuple[str, ...] = ()
    counterexamples: tuple[str, ...] = ()


class VitalSign(Settings):
    """A number after one of `names`. It is `urgent`, or an `emergency`, when it lies outside that range."""

    name: str
    source: str
    names: Phrases
    plausible: tuple[float, float]
    """A number outside this range is of something else, or in another unit."""
    urgent: tuple[float, float]
    emergency: tuple[float, float]
    unless: Phrases = Phrases()
    examples: tuple[str, ...] = ()
    counterexamples: tuple[str, ...] = ()


class Reply(Settings):
    kind: str
    language: Language
    texts: tuple[str, ...]


class PackFile(Settings):
    terms: dict[str, str | list[str]] = {}  # noqa: RUF012 (Pydantic copies defaults)
    private: tuple[Private, ...] = ()
    boilerplate: tuple[Substitution, ...] = ()
    spelling: tuple[Substitution, ...] = ()
    context: tuple[Substitution, ...] = ()
    screen: tuple[Screen, ...] = ()
    risk: tuple[Risk, ...] = ()
    red_flag: tuple[RedFlag, ...] = ()
    vital_sign: tuple[VitalSign, ...] = ()
    reply: tuple[Reply, ...] = ()
