"""Which of lm-evaluation-harness's tasks a name stands for, and where their items come from."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from string import ascii_uppercase
from typing import Any, NamedTuple

import datasets
import lm_eval.tasks
from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks._yaml_loader import load_yaml

from penjing.core.errors import InputError, first_line
from penjing.core.folder import user_path
from penjing.evaluate.own_tasks import own_task, translation_tasks
from penjing.io.benchmarks import benchmark_items
from penjing.io.files import find_files

Item = dict[str, Any]


class Benchmark(NamedTuple):
    task: str
    """The harness's name."""
    shots: int
    """As in the MindLLM paper."""
    configs: str = ""
    """Where the harness keeps the task for each local file, as a pattern on the file's subject."""


BENCHMARKS = {
    "mmlu": Benchmark("mmlu", 5, "mmlu/default/mmlu_{}.yaml"),
    "agieval": Benchmark("agieval_nous", 4, "agieval/{}.yaml"),
    "ceval": Benchmark("ceval-valid", 5, "ceval/ceval-valid_{}.yaml"),
    "cmmlu": Benchmark("cmmlu", 4, "cmmlu/cmmlu_{}.yaml"),
    "arithmetic": Benchmark("arithmetic", 5),
    "gsm8k": Benchmark("gsm8k", 4, "gsm8k/gsm8k.yaml"),
    "math": Benchmark("hendrycks_math", 4),
    **{name: Benchmark(name, 5) for name in ("hellaswag", "winogrande", "logiqa", "pubmedqa", "piqa", "mathqa")},
    "bbh": Benchmark("bbh_fewshot", 3, "bbh/fewshot/{}.yaml"),
    "flores": Benchmark("flores", 8),
}
SUITES = {
    "english": ("mmlu", "agieval"),
    "chinese": ("ceval", "cmmlu"),
    "mathematics": ("arithmetic", "gsm8k", "math"),
    "reasoning": ("hellaswag", "winogrande", "logiqa", "pubmedqa", "piqa", "mathqa", "bbh"),
    "bilingual": ("flores",),
    "medical": ("mmlu", "ceval", "cmmlu", "pubmedqa"),
}
_ALIASES = {benchmark.task: name for name, benchmark in BENCHMARKS.items()} | {"ntrex": "flores", "c-eval": "ceval"}
_MEDICAL = re.compile("anatomy|clinical|medic|physician|genetics|nutrition|virology|pubmedqa")
_TRANSLATED = ("ntrex", "flores")


def load_tasks(name: str, data: Path | None, shots: int | None) -> Iterator[tuple[str, list[Any]]]:
    """Each benchmark that `name` stands for, with its harness tasks."""
    if path := next((path for path in (user_path(name), data) if path and path.is_file()), None):
        yield name, [_task(*own_task(path, shots))]
        return
    key = _ALIASES.get(name.lower(), name.lower())
    members = SUITES.get(key, (key,))
    if data and len(members) > 1:  # Of a suite, what the folder has.
        members = tuple(member for member in members if _folder(data, member) != data)
        if not members:
            raise InputError(f"{data}: holds no folder named {' or '.join(SUITES[key])}.")
    for member in members:
        benchmark = BENCHMARKS.get(member)
        count = benchmark.shots if shots is None and benchmark else shots
        if member == "flores":
            tasks = [_task(*task) for task in translation_tasks(data and _folder(data, member), count or 0)]
        elif data:
            tasks = list(_local(member, _folder(data, member), count))
        else:
            tasks = _from_hub(benchmark.task if benchmark else name, count, medical=key == "medical")
        tasks = [task for task in tasks if key != "medical" or _MEDICAL.search(task.task_name)]
        if tasks:
            yield (f"medical/{member}" if key == "medical" else member if key in SUITES else name), tasks


def _folder(data: Path, member: str) -> Path:
    names = _TRANSLATED if member == "flores" else (member,)
    return next((data / name for name in names if (data / name).is_dir()), data)


def _task(config: dict[str, Any], splits: dict[str, list[Item]]) -> Any:
    dataset = datasets.DatasetDict({split: datasets.Dataset.from_list(items) for split, items in splits.items()})
    return ConfigurableTask(config=config | {"custom_dataset": lambda **_: dataset})


@cache
def _manager() -> Any:
    return lm_eval.tasks.TaskManager()


def _from_hub(name: str, shots: int | None, medical: bool) -> list[Any]:
    if name not in _manager().all_tasks:
        raise InputError(
            f"--task {name}: no such file or harness task, and none of: {', '.join([*SUITES, *BENCHMARKS])}."
        )
    subjects = [
        task
        for task in _manager().all_subtasks
        if medical and task.startswith(name) and _MEDICAL.search(task) and _is_plain(task, name)
    ]
    try:
        tasks = list(_manager().load(subjects if medical else name)["tasks"].values())
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name}: its data could not be fetched from the hub "
            f"({first_line(error)[:120]}). Give local files with --data."
        ) from None
    for task in tasks:
        if shots is not None and task.get_config("num_fewshot") != 0:
            task.set_config("num_fewshot", shots)
    return tasks


def _is_plain(task: str, benchmark: str) -> bool:
    """Whether a task is a subject of this benchmark, and not of a variant with the same start, such as mmlu_pro."""
    pattern = BENCHMARKS[_ALIASES[benchmark]].configs
    return task == benchmark or (bool(pattern) and _config_path(pattern, task.removeprefix(f"{benchmark}_")).exists())


def _config_path(pattern: str, subject: str) -> Path:
    return Path(lm_eval.tasks.__file__).parent / pattern.format(subject)


def _local(name: str, folder: Path, shots: int | None) -> Iterator[Any]:
    """The harness's own task for each subject, fed from files in the layout that the benchmark was published in."""
    if name not in _AS_ON_THE_HUB:
        raise InputError(f"--task {name}: --data reads {', '.join(_AS_ON_THE_HUB)} and flores, or a file of your own.")
    subjects: dict[str, dict[str, Path]] = {}
    for file in find_files(folder)[0]:
        if {folder.name, *file.path.relative_to(folder).parts} & (BENCHMARKS.keys() - {name}):
            continue  # Benchmarks share the names of their subjects.
        stem = file.path.name.partition(".")[0]
        split = next(
            (part for part in (file.path.parent.name, stem) if part in ("dev", "val", "test", "train")), "test"
        )
        subjects.setdefault("" if stem == split else stem.removesuffix(f"_{split}"), {})[split] = file.path
    known = {
        subject: files
        for subject, files in subjects.items()
        if _config_path(BENCHMARKS[name].configs, subject).exists()
    }
    if not known:
        raise InputError(f"{folder}: holds no subject of {name}. docs/evaluation.md shows each benchmark's layout.")
    for subject, files in known.items():
        config = load_yaml(_config_path(BENCHMARKS[name].configs, subject), resolve_func=True) | {"num_fewshot": shots}
        needed = {config.get("test_split") or config["validation_split"], config.get("fewshot_split")} - {None}
        if missing := needed - files.keys():
            raise InputError(f"{folder}: {name} {subject} has no {missing.pop()} file.")
        yield _task(config, {split: [*map(_AS_ON_THE_HUB[name], benchmark_items(files[split]))] for split in needed})


def _lettered(question: str, answer: str) -> Callable[[Item], Item]:
    return lambda item: {
        question: item["question"],
        **dict(zip("ABCD", item["choices"], strict=False)),
        answer: item["answer"],
    }


def _agieval(item: Item) -> Item:
    """AGIEval's zero-shot prompt, which is how the harness's copy on the hub was made."""
    last = ascii_uppercase[len(item["choices"]) - 1]
    query = (
        f"{item['passage'] or ''}Q: {item['question']} Answer Choices: {' '.join(item['choices'])}\nA: "
        f"Among A through {last}, the answer is"
    )
    return {
        "query": query,
        "choices": item["choices"],
        "gold": [ascii_uppercase.index(letter) for letter in item["answer"]],
    }


_AS_ON_THE_HUB: dict[str, Callable[[Item], Item]] = {
    "mmlu": lambda item: {
        "question": item["question"],
        "choices": item["choices"],
        "answer": "ABCD".index(item["answer"]),
    },
    "cmmlu": _lettered("Question", "Answer"),
    "ceval": _lettered("question", "answer"),
    "agieval": _agieval,
    "gsm8k": lambda item: {"question": item["question"], "answer": item["answer"]},
    "bbh": lambda item: {"input": item["question"], "target": item["answer"]},
}
