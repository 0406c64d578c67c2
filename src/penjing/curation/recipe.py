"""A recipe is all the settings of a curation. The built-in ones are TOML files like any user's."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from penjing.core.errors import InputError
from penjing.core.folder import PACKAGE, StrPath, user_path
from penjing.core.packs import BUILT_IN_PACKS, Packs, load_packs
from penjing.core.settings import Overrides, Settings, flatten, read_toml
from penjing.dedup.stage import DedupSettings
from penjing.io.clean import CleanSettings
from penjing.io.layouts import ReadSettings
from penjing.judging.settings import JudgeSettings
from penjing.models.names import as_folder
from penjing.privacy.mask import mask_paths
from penjing.quality.contamination import DecontaminationSettings
from penjing.quality.perplexity import PerplexitySettings
from penjing.quality.phrases import PhraseSettings
from penjing.quality.rules import RuleSettings
from penjing.safety.policy import Policy
from penjing.safety.stage import RiskSettings

_PACK_KEYS = ("packs", "extra_packs")
_BUILT_IN = {"recipe": PACKAGE / "recipes", "policy": PACKAGE / "recipes" / "policies"}


class SystemSettings(Settings):
    zh: str = ""
    """The system prompt for Chinese dialogues that have none of their own."""
    en: str = ""
    """The system prompt for English dialogues that have none of their own."""
    words: tuple[str, ...] = ()
    """If given, only a dialogue that holds one of these gets the prompt, so that general instructions go without."""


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
    reader: str | None = None
    """A reader that `penjing teach` wrote, on top of the packs' own."""
    read: ReadSettings = ReadSettings()
    clean: CleanSettings = CleanSettings()
    dedup: DedupSettings = DedupSettings()
    rules: RuleSettings = RuleSettings()
    phrases: PhraseSettings = PhraseSettings()
    risk: RiskSettings = RiskSettings()
    policy: Policy = Policy()
    judge: JudgeSettings = JudgeSettings()
    perplexity: PerplexitySettings = PerplexitySettings()
    decontaminate: DecontaminationSettings = DecontaminationSettings()
    system: SystemSettings = SystemSettings()
    output: OutputSettings = OutputSettings()

    @classmethod
    def stored(cls, settings: Overrides) -> "Recipe":
        """From a manifest. Format 1 has `risk.second_opinion`. What is stored opens without its taught reader."""
        gone = ("risk.second_opinion", "reader")
        return cls.resolve({key: value for key, value in flatten(settings).items() if key not in gone})

    def load_packs(self) -> Packs:
        return load_packs((*self.packs, *self.extra_packs, *([self.reader] if self.reader else [])))

    def public_settings(self) -> dict[str, Any]:
        """As a manifest stores them, with the names of the test files masked."""
        against = mask_paths([*map(Path, self.decontaminate.against)], self.load_packs())
        return self.model_dump(mode="json") | {"decontaminate": {"against": against}}


def load_recipe(recipe: StrPath, overrides: Overrides | None = None, policy: StrPath | None = None) -> Recipe:
    """A policy is a file of settings too. It overrules the recipe, and `overrides` overrule both."""
    given = {key: as_folder(value) for key, value in flatten(overrides or {}).items()}
    values = _read(str(recipe), Path(), depth=0) | (_read(str(policy), Path(), 0, "policy") if policy else {}) | given
    if "risk.second_opinion" in values:
        raise InputError("The setting risk.second_opinion is gone. Name the model with --judge, or judge= in Python.")
    chosen = Recipe.resolve(values)
    if chosen.reader and not any(user_path(chosen.reader).glob("taught-*.npz")):
        raise InputError(f"{chosen.reader}: no reader there. Make one with `penjing teach`.")
    # The manifest must lead back to the packs from wherever the folder is opened.
    located = {key: tuple(_pack(name, Path()) for name in getattr(chosen, key)) for key in _PACK_KEYS}
    return chosen.model_copy(update=located | {"reader": chosen.reader and _located(chosen.reader, Path())})


def _pack(name: str, beside: Path) -> str:
    """A built-in name wins over a folder of that name, which is written `./name`."""
    return name if name in BUILT_IN_PACKS else _located(name, beside)


def _located(name: str, beside: Path) -> str:
    """The whole path, if `name` is that of a file or folder."""
    return str(path.resolve()) if (path := beside / user_path(name)).exists() else name


def _read(name: str, beside: Path, depth: int, kind: str = "recipe") -> dict[str, Any]:
    built_in = {path.stem: path for path in sorted(_BUILT_IN[kind].glob("*.toml"))}
    path = built_in.get(name.lower(), beside / user_path(name))
    if not path.is_file():
        raise InputError(f"{name}: no such {kind}. Give a TOML file, or one of: {', '.join(built_in)}.")
    if depth > 8:
        raise InputError(f"{path}: recipes extend each other in a circle.")
    values = flatten(read_toml(path))
    for key in (*_PACK_KEYS, "decontaminate.against"):  # Paths in a recipe start from its own folder.
        if isinstance(values.get(key), list):
            locate = _pack if key in _PACK_KEYS else _located
            values[key] = [locate(str(item), path.parent) for item in values[key]]
    if "reader" in values:
        values["reader"] = _located(str(values["reader"]), path.parent)
    parent = values.pop("extends", None)
    return (_read(parent, path.parent, depth + 1, kind) if parent else {}) | values
