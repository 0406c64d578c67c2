"""Score models on benchmarks."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from penjing.core.errors import InputError, require_extra
from penjing.core.folder import StrPath, claim, file_hash, finish, read_json, user_path, write_json, write_jsonl
from penjing.core.page import write_report
from penjing.core.progress import say
from penjing.core.result import Result
from penjing.core.settings import Overrides, Settings, fingerprint
from penjing.evaluate.report import bench_sections
from penjing.io.files import as_list
from penjing.models.names import ModelLike, local_name, model_fingerprint, named


class BenchSettings(Settings):
    limit: int | None = Field(None, ge=1)
    """The most items of each benchmark, shared out among its subjects."""
    shots: int | None = Field(None, ge=0)
    """Examples in each prompt. By default the paper's, and none for a file of your own."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """By default bf16 where the hardware has it. In fp32, batching changes no answer."""


class Benchmarks(Result):
    scores: dict[str, float]
    """Of the first model."""
    models: dict[str, dict[str, Any]]
    """Every figure of each model on each benchmark."""


def bench(
    models: ModelLike,
    output: StrPath,
    *,
    tasks: str | Iterable[str],
    data: StrPath | None = None,
    settings: Overrides | None = None,
) -> Benchmarks:
    """Score models with lm-evaluation-harness.

    Running it again scores only the models and benchmarks that are new or changed.

    >>> penjing.bench("out/model", "scores", tasks=["cmmlu", "medical"]).scores
    """
    chosen, names = BenchSettings.resolve(settings), {name: local_name(model) for name, model in named(models).items()}
    local = user_path(data) if data else None
    if local and not local.exists():
        raise InputError(f"{data}: no such file or folder.")
    require_extra("lm_eval", "bench")
    from penjing.evaluate.harness import harness_model, score_tasks
    from penjing.evaluate.tasks import load_tasks

    asked = [
        part for task in map(str, as_list(tasks)) for part in ([task] if user_path(task).exists() else task.split(","))
    ]
    benchmarks = {name: found for task in asked for name, found in load_tasks(task, local, chosen.shots)}
    shared, load = _contents(local), lru_cache(maxsize=1)(harness_model)
    with claim(output, "benchmark") as folder:
        results: dict[str, dict[str, Any]] = {given: {} for given in names}
        items = []
        for (given, name), (benchmark, its_tasks) in product(names.items(), benchmarks.items()):
            key = fingerprint(model_fingerprint(name), benchmark, _contents(user_path(benchmark)), shared, chosen)
            if not (done := folder / ".work" / f"{key}.json").exists():
                say(f"{given} on {benchmark}")
                write_json(done, score_tasks(load(name, chosen.precision), its_tasks, chosen.limit))
            results[given][benchmark], own = read_json(done)
            items += [{"model": given} | item for item in own]
        write_jsonl(folder / "items.jsonl", items)
        summary = Benchmarks(
            scores={task: found["score"] for task, found in next(iter(results.values())).items()}, models=results
        )
        write_report(folder, "Benchmark report", bench_sections(summary))
        return finish(folder, summary)


def _contents(path: Path | None) -> list[str]:
    """The hashes of a file, or of those in a folder."""
    return [file_hash(file) for file in (path, *sorted(path.rglob("*"))) if file.is_file()] if path else []
