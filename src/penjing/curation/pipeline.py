"""The stages, in order. Each adds columns and deletes no row."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial

from penjing.curation.contamination import find_contamination
from penjing.curation.dedup import find_candidates, find_duplicates
from penjing.curation.engine import Engine, Table
from penjing.curation.ingest import Ingest, identify, ingest
from penjing.curation.perplexity import Norm, score_perplexity
from penjing.curation.phrases import remove_site_phrases
from penjing.curation.recipe import Recipe
from penjing.curation.route import rank, route
from penjing.curation.rules import measure, measure_density
from penjing.curation.safety import assess_records
from penjing.formats.files import InputFile


def run_stages(
    engine: Engine, files: Sequence[InputFile], hashes: Sequence[str], recipe: Recipe
) -> tuple[Table, dict[str, Norm]]:
    """The ledger, and what perplexity is usual in each language.

    Dedup comes after the filters have measured, because a keeper must not be a record that they reject.
    """
    packs = recipe.load_packs()
    records = ingest(engine, files, hashes, packs, Ingest(read=recipe.read, clean=recipe.clean))
    texts = records.select("turns", "document")
    wanted = recipe.rules.min_density > 0
    side_by_side = ThreadPoolExecutor(6)  # Where one stage has a step that runs alone, the others use the idle cores.
    try:
        perplexity = side_by_side.submit(score_perplexity, engine, records, recipe.perplexity)  # The longest chain.
        pending = (
            side_by_side.submit(find_candidates, engine, records, packs, recipe.dedup),
            side_by_side.submit(engine.map, "risk", partial(assess_records, packs=packs, settings=recipe.risk), texts),
            side_by_side.submit(engine.map, "rules", partial(measure, packs=packs), texts),
            side_by_side.submit(engine.map, "density", partial(measure_density, wanted=wanted), texts),
            side_by_side.submit(find_contamination, engine, records, recipe.decontaminate),
        )
        ids = identify(engine, records)
        for stage in as_completed(pending):  # A bad file of test items is reported at once.
            stage.result()
        candidates, risks, measures, density, contamination = (stage.result() for stage in pending)
        scores, norms = perplexity.result()
    finally:
        side_by_side.shutdown(wait=False)
    ranks = engine.map(
        "rank",
        partial(rank, rules=recipe.rules, perplexity=recipe.perplexity, norms=norms),
        records.select("document", "defect", "language", "link_characters"),
        measures,
        density,
        risks.select("risk"),
        scores,
    )
    duplicates = find_duplicates(engine, records, candidates, ids, ranks, packs, recipe.dedup)
    phrases = remove_site_phrases(engine, records, duplicates, recipe.phrases)
    columns = (records, ids, measures, density, risks, scores, duplicates, phrases, contamination)
    return engine.map("route", partial(route, recipe=recipe, norms=norms), *columns), norms
