"""A model card, drawn from the manifests of a model and of those that it was trained from."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from penjing import __version__
from penjing.core.folder import read_json
from penjing.models.names import lineage

_LIMITS = """## Limits

A small model is often wrong. It is not a medical device, and gives no medical, legal or financial advice.
The guard of `penjing chat` and `penjing serve` is not part of these weights. Masking misses some private details.
"""


def model_card(name: str, parameters: int) -> str:
    manifests = list(lineage(name))
    origin = manifests[-1][1].get("base") if manifests else name
    hub_base = f"base_model: {origin}\n" if origin and not Path(origin).is_absolute() else ""
    start = "It was trained from scratch."
    if origin:
        start = f"It starts from `{origin if hub_base else Path(origin).name}`, whose licence applies."
    history = "".join(
        f"### {manifest['method'][0].upper()}{manifest['method'][1:]}\n\n"
        + "".join(f"- {line}\n" for line in _facts(read_json(folder / "summary.json"), manifest))
        + "\n"
        for folder, manifest in reversed(manifests)
        if "method" in manifest
    )
    return (
        f"---\nlibrary_name: transformers\npipeline_tag: text-generation\n{hub_base}---\n\n# Model card\n\n"
        f"A language model of {parameters / 1e6:,.1f}M parameters, exported by Penjing {__version__}. {start}\n\n"
        + (history and f"## Training\n\n{history}")
        + _LIMITS
    )


def _facts(summary: dict[str, Any], manifest: dict[str, Any]) -> Iterator[str]:
    if "steps" in summary:
        yield "{steps:,} steps, {tokens:,} tokens. Held-out loss went from {loss_before} to {loss_after}.".format(
            **summary
        )
    if "trained_records" in summary:
        yield f"It was trained on {summary['trained_records']:,} records."
    elif "records" in summary:
        yield f"It was given {summary['records']:,} records to train on."
    for source, data in manifest.get("data", {}).items():
        state = "curated" if data["curated"] else "masked, but not curated"
        yield (
            f"Data `{source}`: "
            + (f"a {data['derived_by']} from data that was " if "derived_by" in data else "")
            + f"{state}."
        )
        for file, digest in data.get("files", {}).items():
            yield f"Its `{Path(file).name}` has the SHA-256 `{digest}`."
        if (
            curated := (data.get("curated_files") or data.get("files", {})).get("train.jsonl")
            if data["curated"]
            else None
        ):
            yield f"Its data sheet is the `datasheet.html` whose `train.jsonl` has a hash that begins `{curated[:12]}`."
    if summary.get("referral_examples"):
        yield f"{summary['referral_examples']:,} model-written referral examples were mixed in."
    for file, digest in (manifest.get("base_weights") or {}).items():
        yield f"The base's `{file}` had the SHA-256 `{digest}`."
    if libraries := manifest.get("libraries"):
        yield f"Libraries: {', '.join(f'{name} {version}' for name, version in libraries.items())}."
