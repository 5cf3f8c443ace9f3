"""Presets, and how a preset and a user's values resolve to complete settings."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from ckgc.errors import UserError, did_you_mean
from ckgc.retrieve.strategies import BUILT_IN, strategy_class
from ckgc.settings import Settings, StrategySettings, flatten
from ckgc.strict import Strict
from ckgc.yaml_files import read_mapping


@cache
def presets() -> dict[str, Any]:
    return read_mapping(Path(__file__).with_suffix(".yaml"))


def resolve(preset: str = "default", values: Mapping[str, Any] | None = None) -> Settings:
    """The preset with `values`, by dotted key, on top."""
    if preset not in presets():
        raise UserError(f"Unknown preset {preset}. {did_you_mean(preset, presets())}")
    chosen = flatten(values or {})
    layers = _lineage(preset)
    base = {key: value for layer in layers for key, value in layer.get("set", {}).items()}
    named = Settings(strategy=StrategySettings()).dotted() | base | chosen
    resolved: dict[str, Any] = {}
    for layer in layers:
        resolved |= layer.get("set", {}) | _conditional(layer, named)
    return from_dotted(resolved | chosen)


def implied(values: Mapping[str, Any]) -> dict[str, Any]:
    """What `default` sets along with these values."""
    return _conditional(presets()["default"], values)


def _conditional(layer: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    holding = {f"{key}={value}".lower() for key, value in values.items()}
    applying = (extra for condition, extra in layer.get("when", {}).items() if condition in holding)
    return {key: value for extra in applying for key, value in extra.items()}


def _lineage(preset: str) -> list[dict[str, Any]]:
    layer = presets()[preset]
    return [*(_lineage(layer["base"]) if "base" in layer else []), layer]


def from_dotted(values: Mapping[str, Any]) -> Settings:
    kinds: dict[str, Any] = {name: field.annotation for name, field in Settings.model_fields.items()}
    strategy = str(values.get("strategy.name", StrategySettings().name))
    strategy = strategy.lower() if strategy.lower() in BUILT_IN else strategy
    kinds["strategy"] = strategy_class(strategy).Options
    known = [f"{section}.{name}" for section, kind in kinds.items() for name in kind.model_fields]
    sections: dict[str, dict[str, Any]] = {section: {} for section in kinds}
    for key, value in {**values, "strategy.name": strategy}.items():
        if key not in known:
            owner = f" for the strategy {strategy}" if key.startswith("strategy.") else ""
            same_name = [each for each in known if each.partition(".")[2] == key.rpartition(".")[2]]
            hint = f"Did you mean {' or '.join(same_name)}?" if same_name else did_you_mean(key, known)
            raise UserError(f"Unknown setting {key}{owner}. {hint}")
        section, _, name = key.partition(".")
        sections[section][name] = value
    parsed: dict[str, Strict] = {name: kind.parse(sections[name], f"{name}.") for name, kind in kinds.items()}
    return Settings.model_validate(parsed)
