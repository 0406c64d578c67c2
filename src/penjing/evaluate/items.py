"""A benchmark's items, from local files or the hub, with the columns that the harness's task reads."""

import re
import zipfile
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import datasets
from huggingface_hub import hf_hub_download

from penjing.core.errors import InputError
from penjing.core.hub import cached_or_fetched
from penjing.io.benchmarks import benchmark_items
from penjing.io.files import find_files
from penjing.io.read import read_rows
from penjing.models.names import scratch_models

Item = dict[str, Any]
Splits = dict[str, list[Item]]
"""The items to `test` on, and if there are any, those to take `shots` from."""
Files = dict[str, dict[str, Path]]
"""By subject and split."""

datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
_SPLIT = re.compile(r"(?i)(?:^|[_-])(train|dev|val|test)(?:id(?:ation)?|_xl)?$")


def local_files(folder: Path, other_benchmarks: Collection[str]) -> Files:
    """The split is in a file's name or its folder's, and the subject in the other. With no split, it is the test."""
    files: Files = {}
    for file in find_files(folder)[0]:
        parts = file.path.relative_to(folder).parts
        if {folder.name, *parts} & {*other_benchmarks}:
            continue  # Benchmarks share the names of their subjects.
        names = [file.path.name.partition(".")[0], *parts[-2:-1]]
        split = next((found[1].lower() for name in names if (found := _SPLIT.search(name))), "test")
        subject = next(filter(None, (_SPLIT.sub("", name) for name in names)), "")
        files.setdefault(subject, {})[split] = file.path
    return files


def local_splits(name: str, config: dict[str, Any], files: Files, alone: bool) -> Splits:
    """Nothing, if the subject has no file. `alone` says that the benchmark has no subjects."""
    on_the_hub = config.get("dataset_kwargs", {}).get("data_files", {}).values()
    names = ["", name] if alone else [config.get("dataset_name"), *(Path(url).stem for url in on_the_hub)]
    names += [config["subject"], config["subject"].partition("_")[2] or None]
    if not (own := next((files[subject] for subject in names if subject in files), None)):
        return {}
    # A benchmark whose test has no published answers is scored on its validation split.
    scored: tuple[str, ...] = ("test", "val") if config.get("test_split") == "test" else ("val", "dev", "test")
    if config.get("fewshot_split") == "dev":
        scored, shots = (config.get("test_split") or "val",), "dev"
        if missing := {*scored, shots} - own.keys():
            raise InputError(f"{next(iter(own.values()))}: this subject of {name} has no {min(missing)} file.")
    else:
        shots = "train"
    if not (test := next((own[split] for split in scored if split in own), None)):
        raise InputError(f"{next(iter(own.values()))}: there is no {scored[0]} file beside it.")
    return {"test": [*_read(name, test)]} | ({"shots": [*_read(name, own[shots])]} if shots in own else {})


def _read(name: str, path: Path) -> Iterator[Item]:
    if name in _FROM_ANY_TABLE:
        for given in benchmark_items(path):
            try:
                yield _FROM_ANY_TABLE[name](given)
            except (TypeError, ValueError):
                raise InputError(
                    f"{path}:{given['line']}: an item of {name} needs choices, and one's letter."
                ) from None
        return
    for line, row in read_rows(path, lambda cells: None):
        plain = {key.lower(): value for key, value in row.items() if value is not None} if isinstance(row, dict) else {}
        if missing := [column for column in _COLUMNS[name] if column.lower() not in plain]:
            raise InputError(f"{path}:{line}: an item of {name} needs {', '.join(missing)}.")
        item = {column: plain[column.lower()] for column in _COLUMNS[name]}
        yield item | {column: kind(item[column]) for column, kind in _KINDS.get(name, {}).items()}


def hub_splits(name: str, config: dict[str, Any]) -> Splits:
    """Three come from elsewhere, since the harness's copies are scripts, which `datasets` no longer runs."""
    if name == "cmmlu":
        return local_splits(name, config, _cmmlu_files(), alone=False)
    if name == "pubmedqa":
        rows = from_hub("qiaojin/PubMedQA", "pqa_labeled")["train"]
        return {
            "test": [
                {
                    "QUESTION": row["question"],
                    "CONTEXTS": row["context"]["contexts"],
                    "final_decision": row["final_decision"],
                }
                for row in rows
            ]
        }
    if name == "logiqa":
        return {"test": [*map(_logiqa, from_hub("hails/agieval-logiqa-en")["test"])]}
    found = from_hub(config["dataset_path"], config.get("dataset_name"), **config.get("dataset_kwargs") or {})
    test, shots = (
        config.get("test_split") or config["validation_split"],
        config.get("fewshot_split") or config.get("training_split"),
    )
    return {"test": found[test].to_list()} | ({"shots": found[shots].to_list()} if shots else {})


def from_hub(path: str, config: str | None = None, **options: Any) -> Any:
    repository = re.search("hf://datasets/([^/]+/[^/]+)", str(options))
    return cached_or_fetched(
        repository[1] if repository else path, partial(datasets.load_dataset, path, config, **options)
    )


@cache
def _cmmlu_files() -> Files:
    name, folder = "haonan-li/cmmlu", Path(scratch_models().name, "cmmlu")
    archive = cached_or_fetched(name, lambda: hf_hub_download(name, "cmmlu_v1_0_1.zip", repo_type="dataset"))
    with zipfile.ZipFile(archive) as packed:
        packed.extractall(folder)
    return local_files(folder, ())


def _logiqa(row: Item) -> Item:
    """AGIEval holds LogiQA's test, already written as prompts."""
    context, _, question = row["query"].rpartition(" Answer Choices:")[0].rpartition("Q: ")
    options = [re.sub(r"^\([A-D]\)", "", choice) for choice in row["choices"]]
    return {"context": context, "question": question, "options": options, "label": "abcd"[row["gold"][0]]}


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


_FROM_ANY_TABLE: dict[str, Callable[[Item], Item]] = {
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
_COLUMNS = {
    "arithmetic": ("context", "completion"),
    "math": ("problem", "solution"),
    "hellaswag": ("activity_label", "ctx_a", "ctx_b", "endings", "label"),
    "winogrande": ("sentence", "option1", "option2", "answer"),
    "logiqa": ("context", "question", "options", "label"),
    "pubmedqa": ("QUESTION", "CONTEXTS", "final_decision"),
    "piqa": ("goal", "sol1", "sol2", "label"),
    "mathqa": ("Problem", "options", "correct"),
}
_KINDS: dict[str, dict[str, Callable[[Any], Any]]] = {
    "winogrande": {"answer": str},
    "logiqa": {"label": lambda label: "abcd"[label] if isinstance(label, int) else label.lower()},
    "pubmedqa": {"CONTEXTS": lambda text: [text] if isinstance(text, str) else text},
    "piqa": {"label": int},
}
