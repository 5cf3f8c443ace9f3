"""Frozen, typed records that refuse what they do not know, and say what was meant."""

from collections.abc import Mapping
from types import NoneType
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from ckgc.errors import UserError, did_you_mean


class Strict(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        """Take a choice in any letter case and `none` for unset, but never `true` for the number 1."""
        annotation = cls.model_fields[info.field_name or ""].annotation
        kinds = (annotation, *get_args(annotation))
        if isinstance(value, bool) and bool not in kinds:
            raise ValueError("true or false is not a value of this setting")
        if isinstance(value, str) and NoneType in kinds and value.lower() in ("none", "null", ""):
            return None
        return value.lower() if isinstance(value, str) and value.lower() in kinds else value

    @classmethod
    def parse(cls, values: Mapping[str, Any], where: str = "") -> Self:
        """Validate `values`. Messages put `where` before each key."""
        for key in values:
            if key not in cls.model_fields:
                known = (where + name for name in cls.model_fields)
                raise UserError(f"Unknown key {where}{key}. {did_you_mean(f'{where}{key}', known)}")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ").rstrip(".")
            key = where + ".".join(str(part) for part in first["loc"])
            if not first["loc"]:
                raise UserError(f"{cause}.") from None
            shown = "" if first["type"] == "missing" else f" = {first['input']!r}"
            raise UserError(f"{key}{shown}: {cause}.") from None
