"""Rule packs: domain knowledge as TOML files and word lists. docs/domains.md describes the format."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import polars as pl
from pydantic import ValidationError

from penjing.core.errors import InputError, first_line
from penjing.core.fold import fold_script, fold_text
from penjing.core.folder import PACKAGE, file_hash
from penjing.core.pack_format import PackFile, Private, Substitution
from penjing.core.settings import fingerprint, first_fault, read_toml

BUILT_IN_PACKS = sorted(pack.name for pack in (PACKAGE / "packs").iterdir())
_TERM = re.compile(r"(?<!\\[pPx])\{([a-z][a-z0-9_-]*)\}")
_PATTERNS = {"cue", "match", "unless", "innocent", "never", "other"}
_NEVER = r"[^\s\S]"


class Packs:
    """Several packs merged. Later packs add rules, and extend the terms and word lists of the same name."""

    def __init__(self, files: list[Path]) -> None:
        self._paths = files
        self.files = {path.name: path.resolve() for path in files}
        self.fingerprint = fingerprint([(path.name, file_hash(path)) for path in files])
        self._lines: dict[str, list[list[str]]] = defaultdict(list)
        self._terms: dict[str, list[str]] = defaultdict(list)
        self._expanded: dict[str, str] = {}
        self._compiled: dict[tuple[str, bool], str] = {}
        parsed = []
        for path in files:
            if path.suffix == ".txt":
                self._lines[path.stem] += _word_list(path)
            elif path.suffix == ".toml":
                try:
                    parsed.append(PackFile.model_validate(read_toml(path)))
                except ValidationError as error:
                    raise InputError(f"{path}: {first_fault(error)}.") from None
                for name, patterns in parsed[-1].terms.items():
                    self._terms[name] += [patterns] if isinstance(patterns, str) else patterns
        self.private = [rule for file in parsed for rule in file.private]
        self.boilerplate = [rule for file in parsed for rule in file.boilerplate]
        self.spelling = [rule for file in parsed for rule in file.spelling]
        self.context = [rule for file in parsed for rule in file.context]
        self.screen = [rule for file in parsed for rule in file.screen]
        self.risk = [rule for file in parsed for rule in file.risk]
        self.red_flags = [flag for file in parsed for flag in file.red_flag]
        self.vital_signs = [sign for file in parsed for sign in file.vital_sign]
        self.reply = [rule for file in parsed for rule in file.reply]
        for path, file in zip((path for path in files if path.suffix == ".toml"), parsed, strict=True):
            if not path.is_relative_to(PACKAGE):  # The built-in packs have tests.
                self._check(path, file)

    def _check(self, path: Path, file: PackFile) -> None:
        rules = (*file.private, *file.boilerplate, *file.spelling, *file.context, *file.screen, *file.risk)
        for rule in rules:
            values = rule.model_dump(include=_PATTERNS)
            for key, pattern in (*values.items(), *(("also", each) for each in getattr(rule, "also", ()))):
                try:
                    if isinstance(rule, Private) and key == "match":
                        re.compile(self.expand(pattern))
                    elif pattern:
                        pl.Series([""]).str.contains(self.regex(pattern))
                except (re.error, pl.exceptions.ComputeError) as error:
                    cause = re.findall(r"(?m)^error: (.*)", str(error)) or [first_line(error)]
                    raise InputError(
                        f"{path}: the pattern {key} = '{pattern[:60]}' is not valid: {cause[0]}."
                    ) from None

    def with_files(self, files: Iterable[Path]) -> "Packs":
        return Packs([*self._paths, *sorted(files)])

    @property
    def has_tiers(self) -> bool:
        return bool(self.risk or self.red_flags or self.vital_signs)

    def __repr__(self) -> str:
        return f"Packs({self.fingerprint})"

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Packs) and other.fingerprint == self.fingerprint

    def lines(self, *names: str) -> list[list[str]]:
        """The words on each line of these word lists, folded."""
        return [line for name in names for line in self._lines.get(name, [])]

    def term(self, name: str) -> str:
        """The pattern for a term or word list. One that no pack defines matches nothing."""
        if name not in self._expanded:
            words = sorted({word for line in self.lines(name) for word in line}, key=lambda word: (-len(word), word))
            latin = "|".join(_escape(word) for word in words if word.isascii())
            choices = [rf"\b(?:{latin})\b"] if latin else []
            choices += [_escape(word) for word in words if not word.isascii()]
            choices += [self.expand(pattern) for pattern in self._terms.get(name, [])]
            self._expanded[name] = f"(?:{'|'.join(choices) or _NEVER})"
        return self._expanded[name]

    def expand(self, pattern: str) -> str:
        """Fill in each `{term}`."""

        def fill(found: re.Match[str]) -> str:
            if found[1] not in self._terms and found[1] not in self._lines:
                raise InputError(f"A rule pack uses the term {found[0]}, which no pack defines.")
            return self.term(found[1])

        return _TERM.sub(fill, pattern)

    def regex(self, pattern: str, folded: bool = True) -> str:
        """A pack's pattern as Polars takes it. Word boundaries are ASCII, so that they hold next to Chinese."""
        if (pattern, folded) not in self._compiled:
            expanded = self.expand(pattern).replace(r"\b", r"(?-u:\b)")
            self._compiled[pattern, folded] = fold_script(expanded) if folded else expanded
        return self._compiled[pattern, folded]

    def substitute(self, text: pl.Expr, rules: Iterable[Substitution], folded: bool = True) -> pl.Expr:
        for rule in rules:
            text = text.str.replace_all(self.regex(rule.match, folded), rule.into)
        return text


def load_packs(names: Iterable[str]) -> Packs:
    """Each name is a built-in pack, or the path of a folder, a TOML file or a word list."""
    files: list[Path] = []
    for name in names:
        path = PACKAGE / "packs" / name if name in BUILT_IN_PACKS else Path(name)
        if not path.exists():
            raise InputError(f"{name}: no such rule pack. Give a path, or one of: {', '.join(BUILT_IN_PACKS)}.")
        own = (
            sorted(file for file in path.iterdir() if file.suffix in (".toml", ".txt", ".npz") and not _is_config(file))
            if path.is_dir()
            else [path]
        )
        if not any(map(_holds_rules, own)):
            raise InputError(f"{name}: this rule pack holds no rule and no word list. Add a .toml or .txt file to it.")
        files += own
    return _load(tuple((path, path.stat().st_mtime_ns) for path in files))


def _holds_rules(path: Path) -> bool:
    if path.suffix == ".npz":
        return True
    return path.suffix in (".toml", ".txt") and re.search(rb"(?m)^\s*[^#\s]", path.read_bytes()) is not None


@lru_cache(maxsize=8)
def _load(files: tuple[tuple[Path, int], ...]) -> Packs:
    return Packs([path for path, _ in files])


def _word_list(path: Path) -> list[list[str]]:
    try:
        lines = fold_text(path.read_text(encoding="utf-8-sig")).splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path}: a word list must be saved as UTF-8.") from None
    return [[word.replace("_", " ") for word in line.split()] for line in lines if line.strip()[:1] not in ("", "#")]


def _escape(word: str) -> str:
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", word).replace(" ", r"\x20")


def _is_config(file: Path) -> bool:
    """A taught reader is a pack, and as an output folder it also holds the config that repeats it."""
    return file.name == "config.toml" and file.with_name("manifest.json").exists()
