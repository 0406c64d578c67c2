"""Where the first process sends a training's figures: TensorBoard's files, and on request W&B and SwanLab."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from penjing.core.errors import InputError
from penjing.train.parallel import rank
from penjing.train.settings import TrainSettings

Log = Callable[[int, Mapping[str, float]], None]
_SEND_LESS: dict[str, dict[str, Any]] = {
    "wandb": {"console": "off", "x_disable_meta": True, "disable_git": True, "save_code": False},
    "swanlab": {"terminal": {"proxy_type": "none"}, "probe": {"runtime": False, "git": False}},
}
"""By default both also upload the console and the command line, which name the user's files."""


def check_services(settings: TrainSettings) -> None:
    if missing := [service for service in settings.log if find_spec(service) is None]:
        raise InputError(f"Setting train.log: {missing[0]} is not installed. Run: pip install {missing[0]}")


@contextmanager
def logs(folder: Path, first_step: int, settings: TrainSettings) -> Iterator[Log]:
    if rank():
        yield lambda step, figures: None
        return
    from torch.utils.tensorboard import SummaryWriter

    with ExitStack() as stack:
        writer, runs = stack.enter_context(SummaryWriter(str(folder / "logs"), purge_step=first_step + 1)), []
        for service in settings.log:
            client = import_module(service)
            quiet = client.Settings(**_SEND_LESS[service])
            runs.append(client.init(project="penjing", config=settings.model_dump(), settings=quiet))
            stack.callback(runs[-1].finish)

        def log(step: int, figures: Mapping[str, float]) -> None:
            for name, value in figures.items():
                writer.add_scalar(name, value, step)
            for run in runs:
                run.log(dict(figures), step=step)

        yield log
