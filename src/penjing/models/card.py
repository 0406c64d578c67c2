"""A model card, drawn from the manifests of a model and of those that it was trained from."""

from pathlib import Path

from penjing import __version__
from penjing.core.folder import read_json, read_manifest


def model_card(name: str, parameters: int) -> str:
    history: list[str] = []
    origin: str | None = name
    seen = set()
    while origin and origin not in seen and (manifest := read_manifest(Path(origin))):
        seen.add(origin)
        summary, lines = read_json(Path(origin) / "summary.json"), []
        if "steps" in summary:
            lines.append(
                f"{summary['steps']:,} steps, {summary['tokens']:,} tokens. Held-out loss went from "
                f"{summary['loss_before']} to {summary['loss_after']} nats a token."
            )
        for source, data in manifest.get("data", {}).items():
            routes = ", ".join(f"{count:,} {route}" for route, count in data.get("routes", {}).items())
            lines.append(
                f"Data `{source}`: " + (f"curated ({routes})." if data["curated"] else "masked, but not curated.")
            )
        if summary.get("referral_examples"):
            lines.append(f"{summary['referral_examples']} model-written referral examples were mixed in.")
        if "method" in manifest:
            history = [
                f"### {manifest['method'][0].upper()}{manifest['method'][1:]}",
                "",
                *(f"- {line}" for line in lines),
                "",
                *history,
            ]
        origin = manifest.get("base")
    hub_base = origin if origin and not Path(origin).is_absolute() else None
    start = (
        f"It starts from `{hub_base or Path(origin).name}`, whose licence applies."
        if origin
        else "It was trained from scratch."
    )
    return "\n".join(
        [
            "---",
            "library_name: transformers",
            "pipeline_tag: text-generation",
            *([f"base_model: {hub_base}"] if hub_base else []),
            "---",
            "",
            "# Model card",
            "",
            f"A language model of {parameters / 1e6:,.1f}M parameters, exported by Penjing {__version__}. {start}",
            "",
            *(["## Training", "", *history] if history else []),
            "## Limits",
            "",
            "A small model is often wrong. It is not a medical device, and "
            "gives no medical, legal or financial advice.",
            "The risk check of `penjing chat` is not part of these weights. Masking misses some private details.",
            "",
        ]
    )
