"""A recipe is all the settings of a curation. The built-in ones are TOML files like any user's."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from penjing.core.errors import InputError
from penjing.core.folder import PACKAGE, StrPath, user_path
from penjing.core.settings import Overrides, Settings, flatten, read_toml
from penjing.curation.contamination import DecontaminationSettings
from penjing.curation.dedup import DedupSettings
from penjing.curation.perplexity import PerplexitySettings
from penjing.curation.phrases import PhraseSettings
from penjing.curation.rules import RuleSettings
from penjing.curation.safety import RiskSettings
from penjing.formats.shapes import ReadSettings
from penjing.text.clean import CleanSettings
from penjing.text.packs import Packs, load_packs


class SystemSettings(Settings):
    zh: str = ""
    """The system prompt for Chinese dialogues that have none of their own."""
    en: str = ""
    """The system prompt for English dialogues that have none of their own."""


class OutputSettings(Settings):
    valid_share: float = Field(0.05, ge=0, le=1)
    """The share of questions that go to `valid`."""
    copies: tuple[Literal["sharegpt", "alpaca", "parquet"], ...] = ()
    """Also write `train` and `valid` in these formats."""


class Recipe(Settings):
    packs: tuple[str, ...] = ("privacy", "wording")
    """The rule packs: built-in names, or paths."""
    extra_packs: tuple[str, ...] = ()
    """Your own rule packs and word lists, on top of those."""
    rubric: str = "Prefer the answer that is correct, helpful, clear and in the user's language."
    """What a judge looks for in the arena."""
    referrals: bool = False
    """Tuning on this folder mixes in the packaged referral examples."""
    read: ReadSettings = ReadSettings()
    clean: CleanSettings = CleanSettings()
    dedup: DedupSettings = DedupSettings()
    rules: RuleSettings = RuleSettings()
    phrases: PhraseSettings = PhraseSettings()
    risk: RiskSettings = RiskSettings()
    perplexity: PerplexitySettings = PerplexitySettings()
    decontaminate: DecontaminationSettings = DecontaminationSettings()
    system: SystemSettings = SystemSettings()
    output: OutputSettings = OutputSettings()

    def load_packs(self) -> Packs:
        return load_packs((*self.packs, *self.extra_packs))


def load_recipe(recipe: StrPath, overrides: Overrides | None = None) -> Recipe:
    chosen = Recipe.resolve(_read(str(recipe), Path(), depth=0) | flatten(overrides or {}))
    # The manifest must lead back to the packs from wherever the folder is opened.
    return chosen.model_copy(update={"extra_packs": tuple(_located(p, Path()) for p in chosen.extra_packs)})


def _located(name: str, beside: Path) -> str:
    """The whole path, if `name` is that of a file or folder."""
    return str(path.resolve()) if (path := beside / user_path(name)).exists() else name


def _read(name: str, beside: Path, depth: int) -> dict[str, Any]:
    built_in = {path.stem: path for path in sorted((PACKAGE / "recipes").glob("*.toml"))}
    path = built_in.get(name.lower(), beside / user_path(name))
    if not path.is_file():
        raise InputError(f"{name}: no such recipe. Give a TOML file, or one of: {', '.join(built_in)}.")
    if depth > 8:
        raise InputError(f"{path}: recipes extend each other in a circle.")
    values = flatten(read_toml(path))
    for key in ("packs", "extra_packs", "decontaminate.against"):  # Paths in a recipe start from its own folder.
        if isinstance(values.get(key), list):
            values[key] = [_located(str(item), path.parent) for item in values[key]]
    parent = values.pop("extends", None)
    return (_read(parent, path.parent, depth + 1) if parent else {}) | values
