"""Penjing: from raw Chinese and English domain text to a safe training set and a small, evaluated language model.

Each command is a function here. Nothing heavy is imported until one is used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from penjing.core.errors import InputError, PenjingError
    from penjing.workflows.benchmarks import bench
    from penjing.workflows.chatting import chat
    from penjing.workflows.curation import apply_decisions, assess, curate, explain, review
    from penjing.workflows.exporting import export
    from penjing.workflows.fits import fit_scaling, rate
    from penjing.workflows.judging import arena
    from penjing.workflows.labelling import distill, label_prices
    from penjing.workflows.main_job import demo, run
    from penjing.workflows.selection import select
    from penjing.workflows.studies import study
    from penjing.workflows.tokenizers import extend_tokenizer, train_tokenizer
    from penjing.workflows.training import finetune, pretrain

_HOMES = {
    "core.errors": ("InputError", "PenjingError"),
    "workflows.benchmarks": ("bench",),
    "workflows.chatting": ("chat",),
    "workflows.curation": ("apply_decisions", "assess", "curate", "explain", "review"),
    "workflows.exporting": ("export",),
    "workflows.fits": ("fit_scaling", "rate"),
    "workflows.judging": ("arena",),
    "workflows.labelling": ("distill", "label_prices"),
    "workflows.main_job": ("demo", "run"),
    "workflows.selection": ("select",),
    "workflows.studies": ("study",),
    "workflows.tokenizers": ("extend_tokenizer", "train_tokenizer"),
    "workflows.training": ("finetune", "pretrain"),
}

__all__ = [
    "InputError", "PenjingError", "apply_decisions", "arena", "assess", "bench", "chat", "curate", "demo", "distill",
    "explain", "export", "extend_tokenizer", "finetune", "fit_scaling", "label_prices", "pretrain", "rate", "review",
    "run", "select", "study", "train_tokenizer",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"penjing.{home}"), name)
    raise AttributeError(f"module 'penjing' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
