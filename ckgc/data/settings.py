"""How files are read: the settings `data.*`."""

import codecs
from typing import Annotated

from pydantic import Field, field_validator

from ckgc.data import columns
from ckgc.strict import Strict


class DataSettings(Strict):
    columns: str | None = None
    """The columns in order (`tail,relation,head,skip`) or by header (`head=From,relation=Link,tail=To`)."""
    separator: str | None = None
    """One character, or `tab`. Found from the file when unset."""
    header: bool | None = None
    """Whether the first row is a header. Found from the file when unset."""
    encoding: str = "utf-8"
    """The encoding of text files."""
    holdout: Annotated[float, Field(ge=0, lt=0.5)] = 0.1
    """Without valid and test files, the share of facts held out for each. 0 trains on everything."""

    @field_validator("columns")
    @classmethod
    def _names_roles(cls, value: str | None) -> str | None:
        if value is not None:
            columns.check_option(value)
        return value

    @field_validator("separator")
    @classmethod
    def _is_one_character(cls, value: str | None) -> str | None:
        value = "\t" if value in ("tab", "\\t") else value
        if value is not None and (len(value) != 1 or value in '"\n'):
            raise ValueError("expected one character, or tab")
        return value

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, value: str) -> str:
        try:
            "".encode(value)
        except LookupError:
            raise ValueError("not the name of a text encoding") from None
        return codecs.lookup(value).name
