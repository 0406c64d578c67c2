"""Curate, and look into what was curated."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from penjing.core.errors import InputError
from penjing.core.folder import StrPath, claim, file_hash, finish, read_json, read_manifest, update_manifest, user_path
from penjing.core.progress import say
from penjing.core.settings import Overrides, Settings
from penjing.curation.decisions import DecisionLog
from penjing.curation.engine import Engine, read_shard, thread_runner
from penjing.curation.ledger import LEDGER, ledger_shards
from penjing.curation.pipeline import run_stages
from penjing.curation.publish import publish
from penjing.curation.recipe import Recipe, load_recipe
from penjing.curation.summary import summarize
from penjing.formats.files import find_files
from penjing.report.curation import curation_sections
from penjing.report.page import write_report

if TYPE_CHECKING:
    from penjing.text.assess import Assessment

Inputs = StrPath | Iterable[StrPath]
CURATED = "curated folder"


def curate(
    inputs: Inputs,
    output: StrPath,
    *,
    recipe: StrPath = "medical",
    cluster: str | None = None,
    settings: Overrides | None = None,
) -> dict[str, Any]:
    """Turn raw files into a curated folder that accounts for every record. Running it again resumes.

    >>> penjing.curate("dialogues.txt", "data", settings={"dedup.semantic": False})["routes"]
    """
    chosen, output = load_recipe(recipe, settings), user_path(output)
    chosen.load_packs()
    files, skipped = find_files(inputs)
    if clash := [
        file.path for file in files if file.path.resolve().parent == output.resolve() and read_manifest(output)
    ]:
        raise InputError(f"{clash[0]}: the input lies in the output folder, and would be overwritten. Change -o.")
    if cluster:
        from penjing.curation.cluster import ray_runner
    with ray_runner(cluster) if cluster else thread_runner() as runner, claim(output, CURATED) as folder:
        hashes = {str(file.path): file_hash(file.path) for file in files}
        engine = Engine(folder / ".work", runner, cores=1 if cluster else pl.thread_pool_size())
        ledger, norms = run_stages(engine, files, list(hashes.values()), chosen)
        stages = [
            "read",
            "dedup",
            "rules",
            *["risk"] * bool(chosen.load_packs().risk),
            *["perplexity"] * chosen.perplexity.enabled,
        ]
        manifest = {
            "settings": chosen.model_dump(mode="json"),
            "inputs": hashes,
            "skipped": [str(path) for path in skipped],
            "stages": stages,
            "perplexity_norms": {name: norm._asdict() for name, norm in norms.items()}
            if chosen.perplexity.enabled
            else None,
        }
        summary = write_curated(folder, map(read_shard, ledger.files), manifest)
        engine.drop_unused()
    for line in (*summary["warnings"], *summary["notes"]):
        say(line)
    return summary


def write_curated(folder: Path, ledger: Iterable[pl.DataFrame], manifest: dict[str, Any]) -> dict[str, Any]:
    """The five files, the ledger, the report and the summary, with any reviewers' decisions applied."""
    publish(folder, ledger, Recipe.resolve(manifest["settings"]))
    update_manifest(folder, **manifest)
    summary = summarize(folder, manifest) | manifest.get("figures", {})
    write_report(folder, "Curation report", curation_sections(folder, summary, manifest))
    return finish(folder, summary)


def curated_folder(given: StrPath) -> tuple[Path, Recipe]:
    """The folder, or the data folder of a `penjing run`, and its recipe."""
    folder = user_path(given)
    folder = folder / "data" if read_manifest(folder).get("kind") == "run" else folder
    manifest = read_manifest(folder)
    if manifest.get("kind") != CURATED:
        raise InputError(f"{given}: not a curated folder. Make one with `penjing curate`.")
    if "settings" not in manifest or not (folder / LEDGER).exists():
        raise InputError(f"{given}: its curation did not finish. Run the same `penjing curate` again.")
    return folder, Recipe.resolve(manifest["settings"])


def apply_decisions(folder: StrPath) -> dict[str, Any]:
    """Bring a curated folder's files in line with its reviewers' decisions. No model runs. Returns its summary."""
    path, _ = curated_folder(folder)
    manifest = read_manifest(path)
    if manifest["finished"] and not DecisionLog(path).since(manifest["decisions_applied"]):
        return dict(read_json(path / "summary.json"))
    say("Applying the review decisions.")
    with claim(path, CURATED):
        own = {key: value for key, value in manifest.items() if key not in ("decisions_applied", "finished")}
        return write_curated(path, ledger_shards(path), own)


def review(folder: StrPath, *, settings: Overrides | None = None) -> dict[str, Any]:
    """Serve the review page on loopback until Ctrl-C, then apply the decisions. Returns the folder's summary."""
    from penjing.reviewing.desk import Desk
    from penjing.reviewing.server import ReviewSettings, serve

    chosen = ReviewSettings.resolve(settings)
    path, recipe = curated_folder(folder)
    apply_decisions(path)
    serve(Desk(path, recipe), chosen, lambda: apply_decisions(path))
    return apply_decisions(path)


def explain(folder: StrPath, query: str, *, settings: Overrides | None = None) -> dict[str, Any]:
    """What became of a record, found by its id, its FILE:LINE or some of its text: `records`, each with its `story`."""
    from penjing.reviewing.explain import find_records, story

    Settings.resolve(settings)
    path, recipe = curated_folder(folder)
    rows, matches = find_records(path, query, recipe.load_packs())
    return {"matches": matches, "records": [row | {"story": story(row)} for row in rows]}


def assess(
    messages: Sequence[Mapping[str, str]], *, recipe: StrPath = "medical", settings: Overrides | None = None
) -> "Assessment":
    """The risk tier of one dialogue, with the spans that caused it.

    >>> penjing.assess([{"role": "user", "content": "我爸叫不醒了"}]).tier
    <Tier.CRISIS: 'CRISIS'>
    """
    from penjing.curation.ingest import build_records
    from penjing.curation.safety import assess_one
    from penjing.formats.shapes import to_record

    chosen = load_recipe(recipe, settings)
    # A question of its own lets an answer be assessed alone, where reading would trim it.
    first = next((message.get("role") for message in messages if message.get("role") != "system"), None)
    opening = [{"role": "user", "content": "?"}] if first == "assistant" else []
    raw = to_record(1, {"messages": [*opening, *map(dict, messages)]}, chosen.read)
    if raw.fault:
        raise InputError(f"These messages cannot be assessed: {raw.fault}.")
    packs = chosen.load_packs()
    return assess_one(build_records([("", raw)], packs, chosen.clean)["turns"], packs, chosen.risk)
