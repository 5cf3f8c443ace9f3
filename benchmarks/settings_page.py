"""Writes docs/settings.md from the settings' own definitions."""

import json
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from ckgc.presets import presets, resolve
from ckgc.retrieve.strategies import BUILT_IN, strategy_class
from ckgc.settings import Settings

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
INTRODUCTION = """# Settings

Give a setting as `--set KEY=VALUE`, in a `--config` file, in a space, or in Python's `settings=`. `none` unsets it.
`python -m benchmarks.settings_page` writes this page from the code.
"""


def _value(value: Any) -> str:
    return "unset" if value is None else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _table(title: str, section: str, fields: dict[str, FieldInfo]) -> str:
    lines = [f"## {title}", "", "| Key | Default | |", "| --- | --- | --- |"]
    for name, field in fields.items():
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        if (section, name) == ("strategy", "name"):
            choices = tuple(BUILT_IN)
        text = " ".join((field.description or "").split())
        text += f" One of {', '.join(map(_value, choices))}." if choices else ""
        lines.append(f"| `{section}.{name}` | {_value(field.default)} | {text} |")
    return "\n".join(lines) + "\n"


def _presets() -> str:
    default = resolve().dotted()
    lines = ["## Presets", "", "| Preset | Differs from the defaults in |", "| --- | --- |"]
    for name in presets():
        changed = [
            f"`{key}` {_value(value)}"
            for key, value in resolve(name).dotted().items()
            if default.get(key, value) != value
        ]
        lines.append(f"| `{name}` | {', '.join(changed) or 'nothing'} |")
    note = (
        "Some scorers, strategies and rerankers bring values of their own: see `ckgc/presets.yaml`. "
        "A run stores all that applied."
    )
    return "\n".join([*lines, "", note, ""])


def page() -> str:
    parts = [INTRODUCTION, _presets()]
    for section, field in Settings.model_fields.items():
        parts.append(_table(section, section, field.annotation.model_fields))
        for name in BUILT_IN if section == "strategy" else ():
            if own := {key: each for key, each in strategy_class(name).Options.model_fields.items() if key != "name"}:
                parts.append("#" + _table(name, section, own))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
