"""The studies. Each is a function that returns a `Study`: its arms, and what to compare."""

from collections.abc import Callable
from typing import Any

from penjing.core.errors import InputError
from penjing.core.folder import Inputs, StrPath, claim, file_hash, finish
from penjing.core.page import Bar, Bars, Block, Text, write_report
from penjing.core.result import Result
from penjing.core.settings import Overrides, fingerprint
from penjing.curation.config import repeatable
from penjing.io.files import as_list, find_files
from penjing.models.names import ModelLike, local_name, model_fingerprint
from penjing.research.studies import pretraining, tuning
from penjing.research.studies.abilities import add_abilities
from penjing.research.studies.grid import Study, compare, mean, run_grid, values
from penjing.research.studies.setup import Setup, StudySettings
from penjing.train.commands import check_steps

STUDIES: dict[str, Callable[[Setup], Study]] = {
    define.__name__: define
    for define in (
        *(pretraining.scaling, pretraining.sources, pretraining.order, pretraining.bilingual),
        *(tuning.entropy, tuning.ability, tuning.length, tuning.reasoning, tuning.curation, tuning.compare),
    )
}


class Findings(Result):
    study: str
    question: str
    conclusion: list[str]
    runs: dict[str, list[dict[str, Any]]]
    law: dict[str, Any] | None = None
    error: float | None = None
    weights: dict[str, float] | None = None
    points: list[tuple[float, float]] | None = None


@repeatable
def study(
    name: str,
    inputs: Inputs,
    output: StrPath,
    *,
    model: ModelLike = None,
    steps: int | None = None,
    settings: Overrides | None = None,
) -> Findings:
    """Answer one question with a grid of small trainings. Running it again resumes.

    >>> penjing.study("order", ["corpus"], "order", steps=300).conclusion
    """
    if name not in STUDIES:
        raise InputError(f"{name}: no such study. Choose one of: {', '.join(STUDIES)}.")
    check_steps(steps)
    chosen, base = StudySettings.resolve(settings), local_name(model) if model else None
    hashes = [file_hash(file.path) for file in find_files(inputs)[0]]
    with claim(output, "study") as folder:
        defined = STUDIES[name](Setup(as_list(inputs), folder, base, steps, chosen))
        identity = fingerprint(
            name, hashes, base and model_fingerprint(base), steps, chosen.model_dump(exclude={"seeds", "score"})
        )
        results = run_grid(defined, chosen.seeds or defined.seeds, folder / "models" / identity[:8])
        abilities, warnings = add_abilities(results, chosen, folder)
        metrics = [*abilities, *defined.metrics]
        finding = defined.conclude(results)
        conclusion = [line for metric in metrics for line in compare(results, metric)] + warnings + finding.conclusion
        charts: list[Block] = []
        for metric in metrics:
            spans = {arm: (min(found := values(results, arm, metric.name)), max(found)) for arm in results}
            bars = [
                Bar(arm, average := mean(results, arm, metric.name), f"{average:.4g}", span)
                for arm, span in spans.items()
            ]
            charts.append(Bars(bars, f"{metric.title} ({'lower' if metric.lower_is_better else 'higher'} is better)"))
        question = (STUDIES[name].__doc__ or "").splitlines()[0]
        write_report(folder, f"Study: {name}", {question: [*map(Text, conclusion), *charts, *finding.blocks]})
        return finish(
            folder, Findings(study=name, question=question, conclusion=conclusion, runs=results, **finding.figures)
        )
