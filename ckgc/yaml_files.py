"""Reading settings, spaces and the catalogue."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from ckgc.errors import UserError

MAX_BYTES = 1_000_000


def read_mapping(path: Path) -> dict[str, Any]:
    """A YAML or JSON file that holds a mapping. In YAML 1.2, 1e-4 is a number and a repeated key an error."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
        content = YAML(typ="safe", pure=True).load(path.read_bytes())
    except (OSError, YAMLError, RecursionError) as error:
        raise UserError(f"{path} cannot be read: {error}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold keys and values.")
    return content
