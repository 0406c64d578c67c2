"""The command: raw input to a curated folder."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.engine import Engine, thread_runner
from penjing.core.errors import InputError
from penjing.core.folder import CURATED, StrPath, claim, read_manifest, user_path
from penjing.core.progress import say
from penjing.core.settings import Overrides
from penjing.curation.cluster import ray_runner
from penjing.curation.config import repeatable
from penjing.curation.judged import JUDGE_FOLDER
from penjing.curation.own_stages import Filter, Scorer, own_stages
from penjing.curation.publish import check_folder, publish_run
from penjing.curation.recipe import load_recipe
from penjing.curation.result import Curation
from penjing.curation.stages import make_ledger
from penjing.io.files import find_files
from penjing.io.ledger import Ledger
from penjing.io.read import with_questions
from penjing.judging.asking import Asker
from penjing.models.names import ModelLike
from penjing.privacy.mask import mask_paths, with_sources


@repeatable
def curate(
    inputs: Any,
    output: StrPath,
    *,
    recipe: StrPath = "medical",
    judge: ModelLike | None = None,
    policy: StrPath | None = None,
    cluster: str | None = None,
    stages: Sequence[Filter | Scorer] = (),
    settings: Overrides | None = None,
) -> Curation:
    """Turn raw input into a curated folder that accounts for every record. Running it again resumes.

    `inputs` is a path, a Polars or pandas frame, a `datasets.Dataset`, a list of dictionaries, or a list of these.
    `judge` is a model that overrules the reader, or "batch". `policy` is "patient", "clinician" or a TOML file.

    >>> penjing.curate("dialogues.txt", "data", settings={"dedup.semantic": False}).routes
    """
    chosen, output, own = load_recipe(recipe, settings, policy), user_path(output), own_stages(stages)
    packs = chosen.load_packs()
    files, skipped = find_files(inputs)
    asker = None if judge is None else Asker(judge, output / JUDGE_FOLDER, chosen.judge)
    for file in files if read_manifest(output) else ():
        if file.rows is None and str(file.path.resolve().parent) == os.path.realpath(output):
            raise InputError(f"{file.path}: the input lies in the output folder, and would be overwritten. Change -o.")
    with ray_runner(cluster) if cluster else thread_runner() as runner, claim(output, CURATED) as folder:
        check_folder(folder, chosen)
        engine = Engine(folder / ".work", runner, cores=1 if cluster else pl.thread_pool_size())
        ledger = make_ledger(engine, with_sources(with_questions(files), packs), chosen, own, asker)
        ran = {
            "read": True,
            "dedup": True,
            "rules": True,
            "risk": packs.has_tiers,
            "perplexity": chosen.perplexity.enabled,
        }
        manifest = (
            {"judge": None}
            | engine.figures
            | {
                "recipe": mask_paths([Path(Path(recipe).name)], packs)[0],
                "skipped": mask_paths(skipped, packs),
                "stages": [name for name, enabled in ran.items() if enabled],
            }
        )
        summary = publish_run(folder, Ledger(ledger.scan(), ledger.frames), chosen, manifest)
        engine.drop_unused()
    for line in (*summary.warnings, *summary.notes):
        say(line)
    return summary
