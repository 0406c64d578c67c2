"""Harness tasks for what the harness lacks: a user's own file, and translation between English and Chinese."""

from collections.abc import Iterator
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from penjing.core.errors import InputError
from penjing.evaluate.items import from_hub
from penjing.io.benchmarks import benchmark_items
from penjing.io.files import open_text, read_head

Item = dict[str, Any]
TaskParts = tuple[dict[str, Any], dict[str, list[Item]]]
"""A task's configuration and its splits."""

_MOST_LABELS = 20
_LANGUAGES = {
    "English": ("en", "eng_Latn"),
    "Simplified Chinese": ("zh", "zho_Hans"),
    "Traditional Chinese": ("zh-hant", "zho_Hant"),
}
_GENERATED = {
    "output_type": "generate_until",
    "generation_kwargs": {"until": ["\n"], "do_sample": False, "max_gen_toks": 256},
}
_TRANSLATION = _GENERATED | {"metric_list": [{"metric": "bleu", "aggregation": "bleu", "higher_is_better": True}]}


def own_task(path: Path, shots: int | None) -> TaskParts:
    """Multiple choice if it has choices, translation if it has sources, classification if its few answers recur."""
    items = list(benchmark_items(path))
    labels = sorted({item["answer"] for item in items})
    config: dict[str, Any] = {
        "output_type": "multiple_choice",
        "doc_to_choice": "choices",
        "metric_list": [{"metric": "acc"}],
    }
    if any(item["choices"] for item in items):
        rows = _multiple_choice(items, path)
    elif any(name.lower() in ("source", "src") and text == items[0]["question"] for name, text in items[0].items()):
        config, rows = (
            _TRANSLATION,
            [{"prompt": f"Source: {item['question']}\nTranslation:", "target": item["answer"]} for item in items],
        )
    elif 1 < len(labels) <= min(_MOST_LABELS, len(items) / 2):
        rows = [{"prompt": _asked(item), "choices": labels, "target": labels.index(item["answer"])} for item in items]
    else:
        exact = {"metric": "exact_match", "ignore_case": True, "regexes_to_ignore": [r"^\s+", r"[\s.。]+$"]}
        config, rows = (
            _GENERATED | {"metric_list": [exact]},
            [{"prompt": _asked(item), "target": item["answer"]} for item in items],
        )
    return _parts(path.name.partition(".")[0], config, rows, shots or 0)


def translation_tasks(folder: Path | None, shots: int) -> Iterator[TaskParts]:
    """English to and from both scripts, from files of parallel lines or from Flores on the hub."""
    lines = {language: found for language, names in _LANGUAGES.items() if (found := _lines(folder, names))}
    if "English" not in lines or len(lines) < 2 or len({len(found) for found in lines.values()}) > 1:
        raise InputError(f"{folder}: needs en.txt, and zh.txt or zh-hant.txt, with as many lines each.")
    for other in list(lines)[1:]:
        for source, target in (("English", other), (other, "English")):
            rows = [
                {"prompt": f"{source}: {a}\n{target}:", "target": b}
                for a, b in zip(lines[source], lines[target], strict=True)
            ]
            yield _parts(f"flores_{_LANGUAGES[source][0]}_to_{_LANGUAGES[target][0]}", _TRANSLATION, rows, shots)


def _lines(folder: Path | None, names: tuple[str, str]) -> list[str]:
    if folder is None:
        return list(from_hub("mteb/flores")["devtest"][names[1]])
    for path in (path for name in names for path in sorted(folder.rglob(f"{name}.*"), reverse=True)):
        with open_text(path, read_head(path)[1], None) as file:
            return [line.strip() for line in file.read().strip().split("\n")]
    return []


def _parts(name: str, config: dict[str, Any], rows: list[Item], shots: int) -> TaskParts:
    """The last items are the examples, and are not scored."""
    if len(rows) <= shots:
        raise InputError(f"{name}: {len(rows)} items are too few for {shots} shots.")
    shared = {
        "task": name,
        "test_split": "test",
        "doc_to_text": "prompt",
        "doc_to_target": "target",
        "num_fewshot": shots,
    }
    examples = {"fewshot_split": "dev", "fewshot_config": {"sampler": "first_n"}} if shots else {}
    return config | shared | examples, {"test": rows[: len(rows) - shots], **({"dev": rows[-shots:]} if shots else {})}


def _asked(item: Item, choices: str = "") -> str:
    text = "\n".join(filter(None, (item["passage"], item["question"], choices)))
    return text + ("\nAnswer:" if len(text.encode()) < 1.3 * len(text) else "\n答案：")


def _multiple_choice(items: list[Item], path: Path) -> list[Item]:
    """The whole file names its answers one way: by letter, by number from 0 or from 1, or by the choice's own text."""

    def ways(item: Item) -> list[list[str]]:
        places = range(len(item["choices"] or ()))
        return [
            [ascii_uppercase[n] for n in places],
            [f"{n}" for n in places],
            [f"{n + 1}" for n in places],
            item["choices"] or [],
        ]

    def target(item: Item, way: int) -> int | None:
        given = item["answer"] if way else item["answer"].strip("()（）. ").upper()
        return names.index(given) if given in (names := ways(item)[way]) else None

    targets = min(([target(item, way) for item in items] for way in range(4)), key=lambda found: found.count(None))
    if None in targets:
        line = items[targets.index(None)]["line"]
        raise InputError(f"{path}:{line}: the answer is not the letter, the number or the text of one of its choices.")
    return [
        {
            "prompt": _asked(item, "\n".join(map("{}. {}".format, ascii_uppercase, item["choices"]))),
            "choices": ways(item)[0],
            "target": gold,
        }
        for item, gold in zip(items, targets, strict=True)
    ]
