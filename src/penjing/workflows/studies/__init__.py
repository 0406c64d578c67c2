"""The studies. Each is a function that returns a `Study`: its arms, and what to compare."""

from collections.abc import Callable
from typing import Any

from penjing.core.errors import InputError
from penjing.core.folder import StrPath, claim, file_hash, finish
from penjing.core.settings import Overrides, fingerprint
from penjing.evaluate.study import Study, compare, mean, run_grid, values
from penjing.formats.files import as_list, find_files
from penjing.models.names import local_name, model_fingerprint
from penjing.report.page import Bar, Bars, Block, Text, write_report
from penjing.workflows.curation import Inputs
from penjing.workflows.studies import pretraining, tuning
from penjing.workflows.studies.setup import Setup, StudySettings
from penjing.workflows.training import check_steps

STUDIES: dict[str, Callable[[Setup], Study]] = {
    define.__name__: define
    for define in (
        *(pretraining.scaling, pretraining.sources, pretraining.order, pretraining.bilingual),
        *(tuning.entropy, tuning.ability, tuning.length, tuning.reasoning, tuning.curation),
    )
}


def study(
    name: str,
    inputs: Inputs,
    output: StrPath,
    *,
    model: StrPath | None = None,
    steps: int | None = None,
    settings: Overrides | None = None,
) -> dict[str, Any]:
    """Answer one question with a grid of small trainings. Running it again resumes.

    >>> penjing.study("order", ["corpus"], "order", steps=300)["conclusion"]
    """
    if name not in STUDIES:
        raise InputError(f"{name}: no such study. Choose one of: {', '.join(STUDIES)}.")
    check_steps(steps)
    chosen, base = StudySettings.resolve(settings), local_name(model) if model else None
    hashes = [file_hash(file.path) for file in find_files(inputs)[0]]
    with claim(output, "study") as folder:
        defined = STUDIES[name](Setup(as_list(inputs), folder, base, steps, chosen))
        identity = fingerprint(
            name, hashes, base and model_fingerprint(base), steps, chosen.model_dump(exclude={"seeds"})
        )
        results = run_grid(defined, chosen.seeds or defined.seeds, folder / ".work" / identity)
        finding = defined.conclude(results)
        conclusion = [line for metric in defined.metrics for line in compare(results, metric)] + finding.conclusion
        charts: list[Block] = []
        for metric in defined.metrics:
            spans = {arm: (min(found := values(results, arm, metric.name)), max(found)) for arm in results}
            bars = [
                Bar(arm, average := mean(results, arm, metric.name), f"{average:.4g}", span)
                for arm, span in spans.items()
            ]
            charts.append(Bars(bars, f"{metric.title} ({'lower' if metric.lower_is_better else 'higher'} is better)"))
        question = (STUDIES[name].__doc__ or "").splitlines()[0]
        write_report(folder, f"Study: {name}", {question: [*map(Text, conclusion), *charts, *finding.blocks]})
        return finish(
            folder, {"study": name, "question": question, "conclusion": conclusion, **finding.figures, "runs": results}
        )
