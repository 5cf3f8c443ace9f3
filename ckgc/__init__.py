"""Continual knowledge graph completion.

The names here load on first use, so that importing ckgc does not import PyTorch or Ray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ckgc.errors import UserError

if TYPE_CHECKING:
    from ckgc.report.results import Results, load_results
    from ckgc.run import Run, train
    from ckgc.sweep.driver import run_sweep

__all__ = ["Results", "Run", "UserError", "load_results", "run_sweep", "train"]

_HOMES = {
    "Run": "run",
    "train": "run",
    "run_sweep": "sweep.driver",
    "Results": "report.results",
    "load_results": "report.results",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ckgc' has no attribute {name!r}")
    return getattr(import_module(f"ckgc.{_HOMES[name]}"), name)
