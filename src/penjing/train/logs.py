"""Where the first process sends a training's figures: TensorBoard's files, and on request W&B and SwanLab."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from penjing.core.errors import InputError
from penjing.train.parallel import rank
from penjing.train.settings import TrainSettings

Log = Callable[[int, Mapping[str, float]], None]


def check_services(settings: TrainSettings) -> None:
    if missing := [service for service in settings.log if find_spec(service) is None]:
        raise InputError(f"Setting train.log: {missing[0]} is not installed. Run: pip install {missing[0]}")


@contextmanager
def logs(folder: Path, first_step: int, settings: TrainSettings) -> Iterator[Log]:
    """Only the figures and the training settings are sent, and never any text."""
    if rank():
        yield lambda step, figures: None
        return
    from torch.utils.tensorboard import SummaryWriter

    with ExitStack() as stack:
        writer, runs = stack.enter_context(SummaryWriter(str(folder / "logs"), purge_step=first_step + 1)), []
        for service in settings.log:
            runs.append(import_module(service).init(project="penjing", name=folder.name, config=settings.model_dump()))
            stack.callback(runs[-1].finish)

        def log(step: int, figures: Mapping[str, float]) -> None:
            for name, value in figures.items():
                writer.add_scalar(name, value, step)
            for run in runs:
                run.log(dict(figures), step=step)

        yield log
