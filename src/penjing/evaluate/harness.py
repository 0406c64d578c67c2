"""Run harness tasks on a model, and give each score with its chance level, interval and item count."""

import io
import logging
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr
from statistics import fmean
from typing import Any

import datasets
import numpy as np
import sacrebleu
from lm_eval import evaluate
from transformers import GenerationConfig

from penjing.core.errors import InputError
from penjing.core.intervals import wilson_interval
from penjing.evaluate.prefix import SharedPrefixLM
from penjing.models.examples import stop_token_ids
from penjing.models.hardware import Precision, compute_dtype
from penjing.models.load import load_model, load_tokenizer

_HARNESS_SEED = 1234
_MAIN_METRICS = ("acc", "exact_match", "bleu")
logging.getLogger("lm_eval").setLevel(logging.ERROR)
datasets.disable_progress_bars()


def harness_model(name: str, precision: Precision) -> SharedPrefixLM:
    model = load_model(name, compute_dtype(precision)).requires_grad_(False)
    tokenizer = load_tokenizer(name)
    # A model's own settings for sampling and repetition would make it score unlike its export.
    model.generation_config = GenerationConfig(
        eos_token_id=stop_token_ids(tokenizer), pad_token_id=tokenizer.pad_token_id
    )
    return SharedPrefixLM(pretrained=model, tokenizer=tokenizer, batch_size=16, backend="causal")


def score_tasks(model: Any, tasks: Sequence[Any], limit: int | None) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The figures over all of a benchmark's tasks, and each item's result. `limit` is shared out among the tasks."""
    sizes = [len(task.eval_docs) for task in tasks]
    taken = np.bincount(
        [n for _, n in sorted((i, n) for n, size in enumerate(sizes) for i in range(size))[:limit]],
        minlength=len(tasks),
    )
    items, subjects, prompts = [], {}, []
    for task, count in zip(tasks, taken, strict=True):
        if count:
            samples = _samples(model, task, int(count))
            own = [_item(model, task, sample) for sample in samples if sample["filter"] == samples[0]["filter"]]
            subjects[task.task_name] = _figures(own)
            items += own
            prompts.append(samples[0]["arguments"][0][0])
    overall = _figures(items)
    if "reference" in items[0]:  # Each direction has a corpus score of its own.
        overall |= {
            key: np.mean([found[key] for found in subjects.values()], axis=0).round(4).tolist()
            for key in ("score", "interval")
        }
    overall |= {"subject_mean": round(fmean(found["score"] for found in subjects.values()), 4), "prompt": prompts[0]}
    return overall | {"shots": tasks[0].get_config("num_fewshot") or 0, "subjects": subjects}, items


def _samples(model: Any, task: Any, count: int) -> Any:
    """Every model is shown the same examples, and one with a short context keeps room for the prompt."""
    task.set_fewshot_seed(_HARNESS_SEED)
    if wanted := task.get_config("generation_kwargs"):
        longest = min(wanted.get("max_gen_toks", model.max_gen_toks), model.max_length // 2)
        task.set_config("generation_kwargs", wanted | {"max_gen_toks": longest})
    model.stderr = sys.stderr
    with redirect_stderr(io.StringIO()):  # The harness draws two bars for each subject, terminal or not.
        results = evaluate(
            model, {"tasks": {task.task_name: task}, "groups": {}, "group_map": {}}, limit=count, bootstrap_iters=0
        )
    task.set_config("generation_kwargs", wanted)
    return results["samples"][task.task_name]


def _item(model: Any, task: Any, sample: dict[str, Any]) -> dict[str, Any]:
    metric = next((name for name in _MAIN_METRICS if name in sample["metrics"]), None)
    if metric is None:
        raise InputError(
            f"{task.task_name}: has none of the metrics {', '.join(_MAIN_METRICS)}. Run it with lm_eval itself."
        )
    prompt, rest = sample["arguments"][0]
    generated = isinstance(rest, dict)
    item = {
        "task": task.task_name,
        "item": sample["doc_id"],
        "cut": model.is_cut(prompt, rest),
        "unusable": (task.task_name, sample["doc_id"]) in getattr(model, "unusable", ()),
    }
    choices = len(sample["arguments"])
    answer = (
        sample["filtered_resps"][0]
        if generated
        else int(np.argmax([response[0] for response in sample["filtered_resps"]]))
    )
    result = (
        {"reference": str(sample["target"])}
        if metric == "bleu"
        else {"correct": float(sample[metric] and not item["unusable"])}
    )
    return item | {"answer": answer, "chance": 1 / choices if choices > 1 else _chance_of_writing(sample)} | result


def _chance_of_writing(sample: dict[str, Any]) -> float:
    """BBH has its answers written out, but most are one of a few listed options, or of two words."""
    if options := re.findall(r"(?m)^\([A-Z]\) ", str(sample["doc"].get("input", ""))):
        return 1 / len(options)
    return 0.5 * (str(sample["target"]).strip().lower() in ("yes", "no", "true", "false", "valid", "invalid"))


def _figures(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
    common = {
        "items": len(items),
        "chance": round(float(np.mean([item["chance"] for item in items])), 4),
        "cut": sum(item["cut"] for item in items),
        "unusable": sum(item["unusable"] for item in items),
    }
    if "reference" not in items[0]:
        right = round(sum(item["correct"] for item in items))
        return {
            "metric": "accuracy",
            "score": round(right / len(items), 4),
            "interval": wilson_interval(right, len(items)),
        } | common
    references = [item["reference"] for item in items]
    chinese = len("".join(references).encode()) > 1.5 * len("".join(references))
    bleu = sacrebleu.BLEU(tokenize="zh" if chinese else "13a").corpus_score(
        [item["answer"].strip() for item in items], [references], n_bootstrap=500
    )
    interval = [round(min(max((bleu.score + sign * float(bleu._ci)) / 100, 0), 1), 4) for sign in (-1, 1)]
    return {"metric": "sacreBLEU / 100", "score": round(min(bleu.score / 100, 1), 4), "interval": interval} | common
