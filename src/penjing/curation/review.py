"""The commands that open a curated folder again: review it, apply the decisions, explain a record."""

from contextlib import suppress

from penjing.core.errors import InputError
from penjing.core.folder import CURATED, StrPath, claim, read_json, read_manifest
from penjing.core.progress import say
from penjing.core.settings import Overrides, Settings
from penjing.curation.publish import publish
from penjing.curation.result import Curation, curated_folder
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
            return Curation(folder=path, **read_json(path / "summary.json"))
    say("Applying the review decisions.")
    with claim(path, CURATED), reading_ledger(path):
        log.upgrade()
        own = {key: value for key, value in manifest.items() if key not in ("finished", "format_version", "penjing")}
        return publish(path, open_ledger(path), recipe, own)


def review(folder: StrPath, *, settings: Overrides | None = None) -> Curation:
    """Serve the review page on loopback until Ctrl-C, then apply the decisions."""
    from penjing.reviewing.desk import Desk
    from penjing.reviewing.server import ReviewSettings, serve

    chosen = ReviewSettings.resolve(settings)
    path, recipe = curated_folder(folder)
    apply_decisions(path)
    serve(Desk(path, recipe.load_packs(), recipe.risk, recipe.policy), chosen, lambda: apply_decisions(path))
    return apply_decisions(path)


def explain(folder: StrPath, query: str, *, settings: Overrides | None = None) -> Explanation:
    """What became of a record, found by its id, its FILE:LINE or some of its text."""
    Settings.resolve(settings)
    path, recipe = curated_folder(folder)
    return explain_records(path, query, recipe.load_packs())
