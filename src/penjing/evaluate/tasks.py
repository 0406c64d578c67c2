"""Which of lm-evaluation-harness's tasks a name stands for."""

import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import lm_eval.tasks
from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks._yaml_loader import load_yaml

from penjing.core.errors import InputError, first_line
from penjing.core.folder import user_path
from penjing.core.hub import HUB_REMEDY
from penjing.evaluate.items import Splits, hub_splits, local_files, local_splits
from penjing.evaluate.own_tasks import own_task, translation_tasks


class Benchmark(NamedTuple):
    shots: int
    """As in the MindLLM paper."""
    configs: str
    """Where the harness keeps the task of each subject."""
    alias: str = ""


BENCHMARKS = {
    "mmlu": Benchmark(5, "mmlu/default/mmlu_*.yaml"),
    "agieval": Benchmark(4, "agieval/*.yaml", "agieval_nous"),
    "ceval": Benchmark(5, "ceval/ceval-valid_*.yaml", "ceval-valid"),
    "cmmlu": Benchmark(4, "cmmlu/cmmlu_*.yaml"),
    "arithmetic": Benchmark(5, "arithmetic/arithmetic_*.yaml"),
    "gsm8k": Benchmark(4, "gsm8k/gsm8k.yaml"),
    "math": Benchmark(4, "hendrycks_math/hendrycks_math_*.yaml", "hendrycks_math"),
    "winogrande": Benchmark(5, "winogrande/default.yaml"),
    **{name: Benchmark(5, f"{name}/{name}.yaml") for name in ("hellaswag", "logiqa", "pubmedqa", "piqa", "mathqa")},
    "bbh": Benchmark(3, "bbh/fewshot/*.yaml", "bbh_fewshot"),
    "flores": Benchmark(8, "", "ntrex"),
}
SUITES = {
    "english": ("mmlu", "agieval"),
    "chinese": ("ceval", "cmmlu"),
    "mathematics": ("arithmetic", "gsm8k", "math"),
    "reasoning": ("hellaswag", "winogrande", "logiqa", "pubmedqa", "piqa", "mathqa", "bbh"),
    "bilingual": ("flores",),
    "medical": ("mmlu", "ceval", "cmmlu", "pubmedqa"),
}
_ALIASES = {benchmark.alias: name for name, benchmark in BENCHMARKS.items() if benchmark.alias} | {"c-eval": "ceval"}
_MEDICAL = re.compile("anatomy|clinical|medic|physician|genetics|nutrition|virology|pubmedqa")
_HARNESS = Path(lm_eval.tasks.__file__).parent


class Member(NamedTuple):
    """One benchmark of those that a `--task` stands for."""

    label: str
    name: str
    suite: str | None = None
    own_file: Path | None = None


def members_of(task: str, data: Path | None) -> list[Member]:
    if path := next((path for path in (user_path(task), data) if path and path.is_file()), None):
        return [Member(task, task, own_file=path)]
    key = _ALIASES.get(task.lower(), task.lower())
    if key in SUITES:
        return [Member(f"medical/{name}" if key == "medical" else name, name, key) for name in SUITES[key]]
    return [Member(task, key if key in BENCHMARKS else task)]


def load_tasks(member: Member, data: Path | None, shots: int | None) -> list[Any]:
    """The harness's tasks, one for each subject."""
    name = member.name
    if member.own_file:
        return [_task(*own_task(member.own_file, shots))]
    if name not in BENCHMARKS:
        if data:
            raise InputError(f"--task {name}: --data reads {', '.join(BENCHMARKS)}, or a file of your own.")
        return _other_tasks(name, shots)
    shots, folder = BENCHMARKS[name].shots if shots is None else shots, data and _folder(data, member)
    if name == "flores":
        return [_task(*task) for task in translation_tasks(folder, shots)]
    configs = [config for config in _configs(name) if member.suite != "medical" or _MEDICAL.search(config["task"])]
    if name == "agieval":  # Its English multiple-choice subjects.
        english = load_yaml(_HARNESS / "agieval" / "agieval_nous.yaml")["task"]
        configs = [config for config in configs if config["task"] in english]
    if folder:
        files = local_files(folder, BENCHMARKS.keys() - {name})
        alone = "*" not in BENCHMARKS[name].configs
        found = [(config, local_splits(name, config, files, alone)) for config in configs]
    else:
        found = [(config, hub_splits(name, config)) for config in configs]
    if not (tasks := [_task(_with_shots(config, splits, shots), splits) for config, splits in found if splits]):
        raise InputError(f"{folder}: holds no subject of {name}. docs/evaluation.md shows each benchmark's layout.")
    return tasks


def _folder(data: Path, member: Member) -> Path:
    """`--data` is the benchmark's own folder, or holds one that is named for it."""
    for name in (member.name, BENCHMARKS[member.name].alias or member.name):
        if (data / name).is_dir():
            return data / name
    if len(SUITES.get(member.suite or "", ())) > 1:
        raise InputError(f"{data}: holds no folder named {member.name}.")
    return data


def _configs(name: str) -> list[dict[str, Any]]:
    paths = sorted(path for path in _HARNESS.glob(BENCHMARKS[name].configs) if not path.name.startswith("_"))
    configs = [
        load_yaml(path, resolve_func=True) | {"subject": path.stem} for path in paths if "_default_" not in path.name
    ]
    return [config for config in configs if isinstance(config.get("task"), str)]


def _with_shots(config: dict[str, Any], splits: Splits, shots: int) -> dict[str, Any]:
    """Without a split for examples, they are other items of the test. BBH has its own in the task."""
    own = {"num_fewshot": shots, "test_split": "test", "training_split": None, "validation_split": None}
    if "samples" not in config.get("fewshot_config", {}):
        if len(splits.get("shots", splits["test"][1:])) < shots:
            raise InputError(f"{config['task']}: has too few examples for {shots} shots.")
        own |= {"fewshot_split": "shots"} if "shots" in splits else {"fewshot_split": "test", "fewshot_config": None}
    if config["task"].startswith("agieval"):
        own["doc_to_target"] = lambda item: item["gold"][0]  # The harness's gives a list, which no example can show.
    return {key: value for key, value in config.items() if key != "subject"} | own


def _task(config: dict[str, Any], splits: Splits) -> Any:
    dataset = datasets.DatasetDict({split: datasets.Dataset.from_list(items) for split, items in splits.items()})
    return ConfigurableTask(config=config | {"custom_dataset": lambda **_: dataset})


@cache
def _manager() -> Any:
    return lm_eval.tasks.TaskManager()


def _other_tasks(name: str, shots: int | None) -> list[Any]:
    if name not in _manager().all_tasks:
        raise InputError(
            f"--task {name}: no such file or harness task, and none of: {', '.join([*SUITES, *BENCHMARKS])}."
        )
    try:
        tasks = list(_manager().load(name)["tasks"].values())
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{name}: the hub did not give its data ({first_line(error)[:120]}). {HUB_REMEDY}") from None
    for task in tasks:
        if shots is not None and task.get_config("num_fewshot") != 0:
            task.set_config("num_fewshot", shots)
    return tasks
