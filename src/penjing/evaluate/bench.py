"""Score models on benchmarks."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from pydantic import Field

from penjing.core.errors import InputError, require_extra
from penjing.core.folder import StrPath, claim, file_hash, finish, read_json, user_path, write_json, write_jsonl
from penjing.core.hub import import_bitsandbytes_offline
from penjing.core.packs import load_packs
from penjing.core.page import write_report
from penjing.core.progress import say
from penjing.core.result import Result
from penjing.core.settings import Overrides, Settings, fingerprint
from penjing.curation.config import repeatable
from penjing.evaluate.report import bench_sections
from penjing.io.files import as_list
from penjing.models.names import ModelLike, is_function, is_remote, local_name, model_fingerprint, named
from penjing.models.servers import origin
from penjing.privacy.private_model import PrivateModel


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
    suites: dict[str, dict[str, float]]
    """For each suite and model, the mean over the members that were scored."""
    skipped: dict[str, str]
    """The members of suites that could not be loaded, and why."""


@repeatable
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
    chosen, local = BenchSettings.resolve(settings), user_path(data) if data else None
    entrants = {given: model if _is_asked(model) else local_name(model) for given, model in named(models).items()}
    if local and not local.exists():
        raise InputError(f"{data}: no such file or folder.")
    require_extra("lm_eval", "bench")
    import_bitsandbytes_offline()
    from penjing.evaluate.asked import AskedLM
    from penjing.evaluate.harness import harness_model, score_tasks

    benchmarks, skipped = _load(map(str, as_list(tasks)), local, chosen.shots)
    shared, load = _contents(local), lru_cache(maxsize=1)(harness_model)
    alone = len({origin(model) for model in entrants.values() if is_remote(model)}) == 1
    with claim(output, "benchmark") as folder:
        results: dict[str, dict[str, Any]] = {given: {} for given in entrants}
        items = []
        for (given, model), (member, its_tasks) in product(entrants.items(), benchmarks.items()):
            if _is_asked(model):  # Its replies are kept instead, so that an unusable one is asked for again.
                packs = load_packs(["privacy", "people"]) if member.own_file else None
                asked = AskedLM(PrivateModel(model, packs, folder / "replies.sqlite", alone))
                results[given][member.label], own = score_tasks(asked, its_tasks, chosen.limit)
            else:
                key = fingerprint(model_fingerprint(model), member, _contents(member.own_file), shared, chosen)
                if not (done := folder / ".work" / f"{key}.json").exists():
                    say(f"{given} on {member.label}")
                    write_json(done, score_tasks(load(model, chosen.precision), its_tasks, chosen.limit))
                results[given][member.label], own = read_json(done)
            if unusable := results[given][member.label]["unusable"]:
                say(f"{given} on {member.label}: {unusable:,} replies could not be used, and count as wrong.")
            items += [{"model": given} | item for item in own]
        write_jsonl(folder / "items.jsonl", items)
        suites = {
            suite: {
                given: round(fmean(own[member.label]["score"] for member in benchmarks if member.suite == suite), 4)
                for given, own in results.items()
            }
            for suite in dict.fromkeys(member.suite for member in benchmarks)
            if suite
        }
        scores = {task: found["score"] for task, found in next(iter(results.values())).items()}
        summary = Benchmarks(scores=scores, models=results, suites=suites, skipped=skipped)
        write_report(folder, "Benchmark report", bench_sections(summary))
        return finish(folder, summary)


def _is_asked(model: ModelLike) -> bool:
    return is_remote(model) or is_function(model)


def _load(tasks: Iterable[str], data: Path | None, shots: int | None) -> tuple[dict[Any, list[Any]], dict[str, str]]:
    """A suite goes on without a member that fails, as long as one is left."""
    from penjing.evaluate.tasks import load_tasks, members_of

    benchmarks, skipped = {}, {}
    for task in (part for given in tasks for part in ([given] if user_path(given).exists() else given.split(","))):
        for member in (members := members_of(task, data)):
            try:
                benchmarks[member] = load_tasks(member, data, shots)
            except InputError as error:
                skipped[member.label] = str(error)
        if not benchmarks.keys() & set(members):
            raise InputError(" ".join(skipped[member.label] for member in members))
    for label, cause in skipped.items():
        say(f"Skipped {label}. {cause}")
    return benchmarks, skipped


def _contents(path: Path | None) -> list[str]:
    """The hashes of a file, or of those in a folder."""
    return [file_hash(file) for file in (path, *sorted(path.rglob("*"))) if file.is_file()] if path else []
