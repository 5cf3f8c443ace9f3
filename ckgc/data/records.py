"""Facts from formats whose columns have names: Parquet, JSON Lines and pandas frames."""

import itertools
import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ckgc.arrays import Ids
from ckgc.data import columns, text
from ckgc.data.columns import FACT, HOW
from ckgc.data.settings import DataSettings
from ckgc.data.source import NO_FACTS, Source, checked, header_positions, ignored_columns
from ckgc.errors import UserError

if TYPE_CHECKING:
    import pandas as pd


def read_parquet(path: Path, settings: DataSettings) -> Source:
    with open(path, "rb") as raw, text.decompressed(raw, path) as stream:
        return _from_named_columns(pq.read_table(stream), str(path), settings)


def read_frame(frame: "pd.DataFrame", settings: DataSettings) -> Source:
    mixed = {name: "string" for name, dtype in frame.dtypes.items() if dtype == "object"}
    table = pa.Table.from_pandas(frame.astype(mixed), preserve_index=False)
    return _from_named_columns(table, "The frame", settings)


def read_json_lines(path: Path, settings: DataSettings) -> Source:
    # Numbers are kept as they were written, so that 1e5 stays an id of its own.
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode
    parts = []
    for first_line, block in text.blocks(path, settings.encoding):
        records, lines = [], []
        for number, line in enumerate(block.split("\n"), first_line):
            if line.strip():
                try:
                    record = decode(line)
                except (json.JSONDecodeError, RecursionError):
                    raise UserError(f"{path}, line {number}: not a JSON value; each line must hold one fact.") from None
                if not isinstance(record, dict | list):
                    raise UserError(f"{path}, line {number}: expected an object or a list.")
                records.append(record if isinstance(record, dict) else {str(i): cell for i, cell in enumerate(record)})
                lines.append(number)
        keys = dict.fromkeys(itertools.chain.from_iterable(records))
        table = pa.table({key: _json_column([record.get(key) for record in records]) for key in keys})
        if records:
            parts.append(_from_named_columns(table, str(path), settings, np.array(lines)))
    facts = pa.concat_tables([NO_FACTS, *(part.facts for part in parts)], promote_options="default")
    return Source(str(path), facts, parts[0].notes if parts else ())


def _json_column(values: list[object]) -> pa.Array:
    """Text stays text; a list or an object is no id, and counts as an empty cell."""
    return pa.array([str(value) if isinstance(value, str | bool) else None for value in values], pa.string())


def _from_named_columns(table: pa.Table, name: str, settings: DataSettings, lines: Ids | None = None) -> Source:
    positions = header_positions(table.column_names, name, settings)
    if positions is None:
        numbered = table.column_names == ["0", "1", "2"]
        if "=" in (settings.columns or "") or not (settings.columns or numbered):
            raise UserError(f"{name} has the columns {', '.join(table.column_names)}. {HOW}")
        positions = columns.in_order(settings.columns or ",".join(FACT))
    if max(positions.values()) >= table.num_columns:
        raise UserError(f"{name} has {table.num_columns} columns, fewer than --columns names.")
    for role in FACT:
        kind = table.schema.field(positions[role]).type
        if pa.types.is_floating(kind) or pa.types.is_nested(kind):
            raise UserError(f"{name}: the {role} column holds {kind} values. Ids must be text or whole numbers.")
    cells = {role: pc.utf8_trim_whitespace(table[at].cast(pa.string())).fill_null("") for role, at in positions.items()}
    facts = pa.table(cells | {"line": np.arange(1, len(table) + 1) if lines is None else lines})
    facts = facts.filter(pc.not_equal(pc.binary_join_element_wise(*(cells[role] for role in FACT), ""), ""))
    sample = [list(map(str, row.values())) for row in table[: text.SAMPLE_LINES].to_pylist()]
    notes = ignored_columns(table.column_names, sample, positions, name, settings)
    return Source(name, checked(facts, name), notes)
