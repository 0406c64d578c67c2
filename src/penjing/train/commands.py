"""What `finetune` and `pretrain` share: their settings, their result, and their folder."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from penjing.core.errors import InputError
from penjing.core.folder import MODEL, StrPath, claim, finish, user_path
from penjing.core.page import write_report
from penjing.core.result import Result
from penjing.core.settings import Settings
from penjing.curation.dataset import Data, ReadingSettings
from penjing.models.names import check_not_needed
from penjing.train.parallel import leader_first, rank
from penjing.train.report import training_sections
from penjing.train.settings import TrainSettings


class TrainingSettings(ReadingSettings):
    train: TrainSettings = TrainSettings()


class Training(Result):
    loss_before: float
    loss_after: float
    """Of the saved weights, on held-out records."""
    tokens_per_second: float
    steps: int
    tokens: int
    parameters: int
    trained_parameters: int
    learning_rate: float
    precision: str
    compiled: bool
    curve: list[tuple[int, float]]


class Tuning(Training):
    records: int
    curated: bool
    examples: int
    referral_examples: int
    held_out_examples: int
    truncated: int
    too_long: int
    classification: dict[str, Any] | None = None
    """Where the answers are labels."""


class Pretraining(Training):
    context: int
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
    folder: Path, summary: _Training, method: str, base: str | None, sources: Sequence[Data], chosen: Settings
) -> _Training:
    if rank() == 0:
        recipe = next((source.recipe.public_settings() for source in sources if source.recipe), None)
        write_report(folder, "Training report", training_sections(summary))
        data = {source.name: source.provenance for source in sources}
        finish(
            folder, summary, method=method, base=base, data=data, recipe=recipe, settings=chosen.model_dump(mode="json")
        )
    return summary
