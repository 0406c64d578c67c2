"""What `finetune` and `pretrain` share: their settings, their result, and their folder."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from penjing.core.errors import InputError
from penjing.core.folder import MODEL, TRAINED, StrPath, claim, finish, update_manifest, user_path, write_jsonl
from penjing.core.page import write_report
from penjing.core.result import Result
from penjing.core.settings import Settings
from penjing.core.words import Words
from penjing.curation.dataset import Data, ReadingSettings
from penjing.models.names import adapter_base, check_not_needed, weights_hashes
from penjing.models.report import training_sections
from penjing.train.parallel import leader_first, rank
from penjing.train.settings import TrainSettings


class TrainingSettings(ReadingSettings):
    train: TrainSettings = TrainSettings()


class Training(Result):
    loss_before: float
    loss_after: float
    """Of the saved weights, on held-out records."""
    tokens_per_second: float
    steps: int
    saved_step: int
    """The step whose weights were saved."""
    tokens: int
    parameters: int
    trained_parameters: int
    learning_rate: float
    precision: str
    compiled: bool
    curve: list[tuple[int, float]]
    held_out_curves: dict[str, list[tuple[int, float]]]
    """For each source, and for general text."""
    trained_records: int
    """Those that the saved weights have seen."""


class Tuning(Training):
    records: int
    curated: bool
    language: str
    """Of most records."""
    thinks: bool
    """Whether any record holds reasoning. If none does, the saved chat template turns thinking off."""
    examples: int
    referral_examples: int
    held_out_examples: int
    truncated: int
    too_long: int
    classification: dict[str, Any] | None = None
    """Where the answers are labels."""


class Pretraining(Training):
    context: int
    mix: dict[str, Any]
    sources: dict[str, dict[str, Any]]
    languages: dict[str, float]


_Training = TypeVar("_Training", bound=Training)


def check_steps(steps: int | None) -> None:
    if steps is not None and steps < 1:
        raise InputError(f"--steps {steps}: give at least one step.")


@contextmanager
def model_folder(output: StrPath, base: str | None) -> Iterator[Path]:
    """Of several processes, the first holds the folder."""
    check_not_needed(output, base)
    with ExitStack() as stack:
        with leader_first():
            folder = stack.enter_context(claim(output, MODEL)) if rank() == 0 else user_path(output)
        yield folder


def finished(
    folder: Path,
    summary: _Training,
    method: str,
    base: str | None,
    sources: Sequence[Data],
    chosen: Settings,
    trained: Iterable[tuple[str, str, int]],
) -> _Training:
    """`trained` gives the source and id of each record that the weights have seen, and how often."""
    if rank() == 0:
        write_jsonl(folder / TRAINED, ({"source": own, "id": record, "times": times} for own, record, times in trained))
        write_report(folder, Words("Training report", "训练报告"), training_sections(summary))
        needed = adapter_base(str(folder)) or base
        provenance = {
            "method": method,
            "base": base,
            "base_weights": needed and weights_hashes(needed),
            "data": {source.name: source.provenance for source in sources},
            "recipe": next((source.recipe.public_settings() for source in sources if source.recipe), None),
            "settings": chosen.model_dump(mode="json"),
            "libraries": {name: version(name) for name in ("torch", "transformers", "tokenizers", "peft")},
        }
        for snapshot in folder.glob("snapshots/step-*"):
            update_manifest(snapshot, **provenance)
        finish(folder, summary, **provenance)
    return summary
