"""What every format is read into, and the checks that all formats share."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ckgc.data import columns, text
from ckgc.data.columns import FACT, HOW, Positions
from ckgc.data.settings import DataSettings
from ckgc.errors import UserError

TRUTH_VALUES = {"0", "1", "-1", "0.0", "1.0", "true", "false", "yes", "no"}
# Made without `pa.array`, which imports pandas: a tenth of a prediction's time.
NO_FACTS = pa.Table.from_batches([], pa.schema(dict.fromkeys(FACT, pa.string()) | {"line": pa.int64()}))


@dataclass(frozen=True)
class Source:
    """What one file holds. `facts` has a column `line` for messages."""

    name: str
    facts: pa.Table
    notes: tuple[str, ...] = ()
    names: pa.Table | None = None
    may_have_header: bool = False
    """The first fact could be a header with words that we do not know."""


def header_positions(row: Sequence[str], where: str, settings: DataSettings) -> Positions | None:
    try:
        return columns.from_header(row, settings.columns)
    except UserError as error:
        raise UserError(f"{where}: {error}") from None


def ignored_columns(
    header: Sequence[str], sample: list[list[str]], positions: Positions, name: str, settings: DataSettings
) -> tuple[str, ...]:
    ignored = [at for at in range(len(header)) if at not in positions.values() and header[at]]
    if settings.columns or not ignored:
        return ()
    for at in ignored:
        values = {row[at].casefold() for row in sample if at < len(row)}
        if header[at].casefold() == "label" or (len(values) > 1 and len(sample) > 2 and values <= TRUTH_VALUES):
            raise UserError(
                f"{name}: the column {header[at]!r} may say which rows are true, and every row would be read as a "
                f"true fact. Remove the false rows, then skip the column. {HOW}"
            )
    return (f"{name}: ignored the columns {', '.join(header[at] for at in ignored)}.",)


def checked(facts: pa.Table, name: str) -> pa.Table:
    for role in FACT:
        empty = pc.index(facts[role], "").as_py()
        if empty >= 0:
            raise UserError(f"{name}, line {facts['line'][empty]}: the {role} is empty.")
        if any(text.has(chunk, "\n") for chunk in facts[role].chunks):
            broken = pc.index(pc.match_substring(facts[role], "\n"), True).as_py()
            if broken >= 0:
                raise UserError(
                    f"{name}, line {facts['line'][broken]}: the {role} runs over lines. Is a quote left open?"
                )
    return facts
