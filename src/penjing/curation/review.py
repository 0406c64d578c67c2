"""The commands that open a curated folder again: review it, apply the decisions, explain a record."""

from contextlib import suppress
from pathlib import Path

from penjing.core.errors import InputError
from penjing.core.folder import CURATED, MODEL, StrPath, claim, read_json, read_manifest, user_path, write_json
from penjing.core.progress import say
from penjing.core.settings import Overrides, Settings
from penjing.core.words import Words
from penjing.curation.data_sheet import write_data_sheet
from penjing.curation.provenance import explain_in_model
from penjing.curation.publish import publish
from penjing.curation.report import write_run_report
from penjing.curation.result import Curation, curated_folder
from penjing.curation.summary import summarize
from penjing.io.ledger import open_ledger, reading_ledger
from penjing.reviewing.decisions import DecisionLog
from penjing.reviewing.explain import Explanation, explain_records


def apply_decisions(folder: StrPath) -> Curation:
    """Bring a curated folder's files in line with its reviewers' decisions. No model runs."""
    path, recipe = curated_folder(folder)
    manifest, log = read_manifest(path), DecisionLog(path)
    log.check()
    if manifest["finished"] and not log.since(manifest["decisions_applied"]):
        with suppress(InputError, FileNotFoundError):  # A damaged summary is made again.
            summary = Curation(folder=path, **read_json(path / "summary.json"))
            if summary.review.get("agreement", {}).get("read_twice", 0) == len(log.second_readings()):
                if not (path / "datasheet.html").exists():  # The folder is from before format 3.
                    with suppress(OSError), reading_ledger(path):
                        write_data_sheet(path, summarize(path, manifest, log.since()), manifest)
                return summary
    say("Applying the review decisions.")
    with claim(path, CURATED), reading_ledger(path):
        log.upgrade()
        own = {key: value for key, value in manifest.items() if key not in ("finished", "format_version", "penjing")}
        summary = publish(path, open_ledger(path), recipe, own)
        _update_run(path, summary)
        return summary


def _update_run(data: Path, summary: Curation) -> None:
    """The summary and the report of the `penjing run` that this is the data of."""
    folder = data.resolve().parent
    if data.resolve().name == "data" and (run := read_manifest(folder)).get("kind") == "run" and run["finished"]:
        earlier = Words(
            "The model was tuned before the latest review decisions. To include them, tune again with "
            "`penjing finetune`.",
            "该模型是在最近的审核决定之前微调的。要纳入这些决定，请用 `penjing finetune` 重新微调。",
        )
        figures = read_json(folder / "summary.json") | summary | {"warnings": [earlier, *summary.warnings]}
        write_run_report(folder, figures)
        write_json(folder / "summary.json", figures)


def review(folder: StrPath, *, settings: Overrides | None = None) -> Curation:
    """Serve the review page on loopback until Ctrl-C, then apply the decisions."""
    from penjing.reviewing.desk import Desk
    from penjing.reviewing.server import ReviewSettings, serve

    chosen = ReviewSettings.resolve(settings)
    path, recipe = curated_folder(folder)
    apply_decisions(path)
    serve(
        Desk(path, recipe.load_packs(), recipe.risk, recipe.policy, chosen.read_twice),
        chosen,
        lambda: apply_decisions(path),
    )
    return apply_decisions(path)


def explain(folder: StrPath, query: str, *, settings: Overrides | None = None) -> Explanation:
    """What became of a record, found by its id, its FILE:LINE or some of its text.

    Given a model's folder, also whether the model was trained on it.
    """
    Settings.resolve(settings)
    if read_manifest(user_path(folder)).get("kind") in (MODEL, "export"):
        return explain_in_model(user_path(folder), query.strip())
    path, recipe = curated_folder(folder)
    return explain_records(path, query, recipe.load_packs())
