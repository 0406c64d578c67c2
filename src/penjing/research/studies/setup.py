"""What a study is given, and the two kinds of arm that it can make from that: pre-training and tuning."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import Field

from penjing.core.errors import InputError
from penjing.core.folder import StrPath
from penjing.core.records import Line
from penjing.core.settings import Settings
from penjing.curation.dataset import Data, open_data, open_sources
from penjing.models import architectures
from penjing.models.load import Tokenizer, load_config
from penjing.models.local import LocalGenerator
from penjing.research.studies.grid import Arm, Figures
from penjing.train.commands import TrainingSettings
from penjing.train.corpus import fitting_tokenizer, token_files
from penjing.train.mix import Mix
from penjing.train.pretraining import pretrain_on
from penjing.train.settings import TrainSettings, Tuned
from penjing.train.tuning import Source, tune

Measure = Callable[[Figures, LocalGenerator], Figures]
"""From a training's summary and its model, to the figures that the study keeps."""
_FULL_TUNING_BELOW = 5e7


class ScoreSettings(Settings):
    tasks: tuple[str, ...] = ()
    """Also score every model of the study on these benchmarks, as `bench` would."""
    data: str | None = None
    """Their local files."""
    limit: int | None = Field(None, ge=1)
    """The most items of each."""
    judge: str | None = None
    """Also have this judge rank the arms, as `arena` would."""
    prompts: str | None = None
    """The arena's prompts. By default the judge writes them."""


class StudySettings(TrainingSettings):
    size: str = "1m"
    """The size of the models that are pre-trained; for `scaling`, of the largest on the ladder."""
    seeds: int | None = Field(None, ge=1)
    """How often each arm is run; by default three times, twice for `sources` and once for `scaling`."""
    recipe: str = "medical"
    """For `compare`, the recipe to curate with. For a judge, the one whose rubric it is given."""
    variants: tuple[str, ...] = ()
    """For `compare`, the curations to set against the recipe's own. Each is one or more KEY=VALUE, joined by +."""
    score: ScoreSettings = ScoreSettings()


@dataclass
class Setup:
    inputs: list[StrPath]
    folder: Path
    model: str | None
    steps: int | None
    settings: StudySettings

    @cached_property
    def sources(self) -> list[Data]:
        return open_sources(self.inputs, self.settings.read)

    @cached_property
    def data(self) -> Data:
        if len(self.inputs) > 1:
            raise InputError("This study takes one curated folder or file. `penjing curate` joins several.")
        return open_data(self.inputs[0], self.settings.read)

    @property
    def base(self) -> str:
        if not self.model:
            raise InputError("This study tunes a model. Name it with --model.")
        return self.model

    @property
    def parameters(self) -> int:
        return architectures.parse_size(self.settings.size)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """One for all arms, so that their losses compare."""
        return fitting_tokenizer(self.sources, self.parameters, self.folder / ".work")

    @cached_property
    def tokens(self) -> dict[str, tuple[Path, Path]]:
        return token_files(self.sources, self.tokenizer, self.folder / ".work")

    def pretrained(
        self, mix: Mix, measure: Measure, *, size: float = 1, length: float = 1, evaluations: int = 1
    ) -> Arm:
        """`size` and `length` are multiples of the study's parameters and steps."""
        if self.model:
            raise InputError("This study pre-trains its own models. Leave out --model, and set `size` if you like.")
        context = self.settings.train.context or architectures.fitting_context(self.parameters)
        batch = self.settings.train.batch or max(1, architectures.fitting_step_tokens(self.parameters) // context)
        steps, tokens = max(1, round((self.steps or 200) * length)), self.tokens
        config = architectures.model_config("llama", round(self.parameters * size), self.tokenizer, context)

        def run(folder: Path, seed: int) -> Figures:
            settings = self._train(seed).model_copy(update={"batch": batch, "evaluations": evaluations})
            summary, _ = pretrain_on(
                tokens,
                config,
                None,
                self.tokenizer,
                folder,
                context=context,
                mix=mix,
                steps=steps,
                settings=settings,
            )
            return measure(summary, LocalGenerator(str(folder)))

        return Arm(run, architectures.count_parameters(config), steps * batch * context)

    def tuned(self, train: Sequence[Line], valid: Sequence[Line], measure: Measure, length: float = 1) -> Arm:
        """`length` is a multiple of the study's steps. A small model is tuned whole, and a larger one by LoRA."""
        parameters, steps = architectures.count_parameters(load_config(self.base)), round((self.steps or 100) * length)

        def run(folder: Path, seed: int) -> Figures:
            tuned: Tuned = "full" if parameters < _FULL_TUNING_BELOW else "lora"
            summary = tune([Source("data", train, valid)], self.base, folder, steps, tuned, self._train(seed)).summary
            return measure(summary, LocalGenerator(str(folder)))

        tokens = len(str(train[:50]).encode()) / 4 / max(len(train[:50]), 1)
        return Arm(run, parameters, steps * (self.settings.train.batch or 8) * tokens)

    def untuned(self, measure: Measure) -> Arm:
        return Arm(
            lambda *_: measure({}, LocalGenerator(self.base)) | {"model": self.base},
            architectures.count_parameters(load_config(self.base)),
            0,
        )

    def _train(self, seed: int) -> TrainSettings:
        """Arms are compared after their last step, so none keeps its best."""
        own = {"seed": self.settings.train.seed + seed, "keep_best": False, "evaluations": 1}
        return self.settings.train.model_copy(update=own)
