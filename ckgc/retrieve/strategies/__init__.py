"""Continual methods, by name. Other packages add theirs under the entry point group `ckgc.strategies`."""

from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING

from ckgc.errors import UserError, did_you_mean

if TYPE_CHECKING:
    from ckgc.retrieve.hooks import Strategy

GROUP = "ckgc.strategies"
_CLASSES = "Paal Finetune Snapshot Retrain Pnn Cwr Ewc Si Emr Gem Lkge IncDe FastKge".split()
BUILT_IN = {name.lower(): EntryPoint(name.lower(), f"{__name__}.{name.lower()}:{name}", GROUP) for name in _CLASSES}


def strategy_class(name: str) -> type["Strategy"]:
    """Only installed packages are asked, so a stored run cannot name code of its own."""
    known = BUILT_IN if name in BUILT_IN else {entry.name: entry for entry in entry_points(group=GROUP)} | BUILT_IN
    if name not in known:
        raise UserError(f"Unknown strategy {name}. {did_you_mean(name, known)}")
    return known[name].load()
