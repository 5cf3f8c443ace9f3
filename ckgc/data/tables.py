"""Any supported file or frame to one kind of table: head, relation, tail and perhaps time, as strings."""

import itertools
import json
import lzma
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ckgc.data import columns, text
from ckgc.data.columns import FACT, HOW, Positions
from ckgc.data.facts import Ids
from ckgc.errors import UserError
from ckgc.settings import DataSettings

if TYPE_CHECKING:
    import pandas as pd

RDFS_LABEL = "http://www.w3.org/2000/01/rdf-schema#label"
TRUTH_VALUES = {"0", "1", "-1", "0.0", "1.0", "true", "false", "yes", "no"}
NO_FACTS = pa.table({name: pa.array([], pa.string()) for name in FACT} | {"line": pa.array([], pa.int64())})


@dataclass(frozen=True)
class Source:
    """What one file holds. `facts` has a column `line` for messages."""

    name: str
    facts: pa.Table
    notes: tuple[str, ...] = ()
    names: pa.Table | None = None
    may_have_header: bool = False
    """The first fact could be a header with words that we do not know."""


def read_file(path: Path, settings: DataSettings) -> Source:
    compressed = fsspec.utils.infer_compression(path.name.lower())
    suffix = (path.with_suffix("") if compressed else path).suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".ttl", ".rdf", ".owl"):
        raise UserError(f"{path}: {suffix} files are not read. Save it as CSV, Parquet, JSON Lines or N-Triples.")
    try:
        if suffix in (".parquet", ".pq"):
            with open(path, "rb") as raw, text.decompressed(raw, path) as stream:
                return _from_named_columns(pq.read_table(stream), str(path), settings)
        if suffix in (".jsonl", ".ndjson", ".json"):
            return _read_json_lines(path, settings)
        if suffix == ".nt":
            return _read_ntriples(path, settings)
        return _read_delimited(path, settings)
    except (OSError, EOFError, UnicodeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, pa.ArrowInvalid) as error:
        raise UserError(f"{path} cannot be read: {error}") from None


def read_frame(frame: "pd.DataFrame", settings: DataSettings) -> Source:
    mixed = {name: "string" for name, dtype in frame.dtypes.items() if dtype == "object"}
    table = pa.Table.from_pandas(frame.astype(mixed), preserve_index=False)
    return _from_named_columns(table, "The frame", settings)


def _from_named_columns(table: pa.Table, name: str, settings: DataSettings, lines: Ids | None = None) -> Source:
    positions = _header(table.column_names, name, settings)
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
    notes = _ignored_columns(table.column_names, sample, positions, name, settings)
    return Source(name, _checked(facts, name), notes)


def _read_json_lines(path: Path, settings: DataSettings) -> Source:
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


def _read_ntriples(path: Path, settings: DataSettings) -> Source:
    import pyoxigraph as rdf

    def identity(term: object) -> str:
        return term.value if isinstance(term, rdf.NamedNode) else str(term)

    parts, labels, literals = [NO_FACTS], {}, 0
    for first_line, block in text.blocks(path, settings.encoding):
        rows = []
        try:
            for subject, predicate, value, _ in rdf.parse(block, rdf.RdfFormat.N_TRIPLES):
                if not isinstance(value, rdf.Literal):
                    rows.append((identity(subject), predicate.value, identity(value), first_line))
                elif predicate.value != RDFS_LABEL:
                    literals += 1
                elif identity(subject) not in labels or value.language == "en":
                    labels[identity(subject)] = value.value
        except SyntaxError as error:
            raise UserError(f"{path}, line {first_line + (error.lineno or 1) - 1}: {error.msg}") from None
        if rows:
            parts.append(pa.table([pa.array(column) for column in zip(*rows, strict=True)], schema=NO_FACTS.schema))
    names = pa.table({"id": pa.array(labels, pa.string()), "name": pa.array(labels.values(), pa.string())})
    notes = (f"{path}: left out {literals:,} statements whose object is a literal.",) if literals else ()
    return Source(str(path), pa.concat_tables(parts), notes, names)


def _read_delimited(path: Path, settings: DataSettings) -> Source:
    blocks = text.blocks(path, settings.encoding)
    first = next(blocks, (1, ""))
    separator = settings.separator or text.find_separator(first[1], path, len(FACT))
    parts: Iterator[text.Rows] = (
        text.split(block, line, separator) for line, block in itertools.chain([first], blocks)
    )
    rows = next(parts)
    if not len(rows):
        return Source(str(path), NO_FACTS)
    sample = text.sample(rows, separator)

    start, header, positions = _layout(sample, rows.lines, path, settings)
    width = len(header) if header else settings.columns.count(",") + 1 if settings.columns else len(FACT)
    notes = _ignored_columns(header, sample[start:], positions, str(path), settings)
    tables = []
    for part in itertools.chain([rows[start:]], parts):
        widths = part.widths()
        for row in np.flatnonzero((widths > width) | (widths <= max(positions.values())))[:1]:
            raise UserError(
                f"{path}, line {part.lines[row]}: expected {width} columns separated by {separator!r}, but found "
                f"{widths[row]}. Mend the line, or describe the file with --separator and --columns."
            )
        cells = {role: text.unquote(part.column(at), separator) for role, at in positions.items()}
        tables.append(_checked(pa.table(cells | {"line": part.lines}), str(path)))
    facts = pa.concat_tables(tables)
    if header:  # Files that were joined end to end repeat their header.
        facts = facts.filter(
            (pc.field("head") != header[positions["head"]]) | (pc.field("tail") != header[positions["tail"]])
        )
    elif _is_openke(sample, path):
        facts = _resolve_openke(facts, int(sample[0][0]), path, settings)
    elif not settings.columns:
        _refuse_other_order(facts, path)
    return Source(str(path), facts, notes, may_have_header=not header and settings.header is None)


def _layout(
    sample: list[list[str]], lines: Ids, path: Path, settings: DataSettings
) -> tuple[int, list[str], Positions]:
    """The row where the facts start, the header above them if any, and the roles' positions."""
    titles = next((i for i, row in enumerate(sample) if len(row) >= len(FACT) and row[0][:2] not in ("# ", "#")), 0)
    if settings.header is not False:
        for at, row in enumerate(sample[: titles + 10]):
            if positions := _header(row, f"{path}, line {lines[at]}", settings):
                return at + 1, row, positions
    if "=" in (settings.columns or ""):
        raise UserError(f"{path}: no line has the headers that --columns names; it begins {', '.join(sample[titles])}.")
    if not settings.columns and len(sample[titles]) > len(FACT) and len({len(row) for row in sample[titles:]}) == 1:
        raise UserError(
            f"{path}, line {lines[titles]}: there are {len(sample[titles])} columns, and "
            f"{sample[titles][3]!r} could be a time, a label or part of a fact. {HOW}"
        )
    openke = _is_openke(sample, path)
    positions = columns.in_order(settings.columns or ("head,tail,relation" if openke else ",".join(FACT)))
    if settings.header:
        return titles + 1, sample[titles], positions
    # Without a header, a short first line may be a broken fact, so only comments are passed over.
    comments = itertools.takewhile(lambda row: row[0][:2] in ("# ", "#") or row[0].startswith("sep="), sample)
    return (1 if openke else len(list(comments))), [], positions


def _header(row: Sequence[str], where: str, settings: DataSettings) -> Positions | None:
    try:
        return columns.from_header(row, settings.columns)
    except UserError as error:
        raise UserError(f"{where}: {error}") from None


def _ignored_columns(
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


def _checked(facts: pa.Table, name: str) -> pa.Table:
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


def _refuse_other_order(facts: pa.Table, path: Path) -> None:
    """Relations are few and entities many. A middle column that says otherwise is probably not the relation."""
    spread = facts.take(np.arange(0, len(facts), len(facts) // 10_000 + 1))
    heads, relations, tails = (pc.count_distinct(spread[role]).as_py() for role in FACT)
    if relations > 3 * min(heads, tails) + 10:
        raise UserError(
            f"{path}: the second column has far more different values than the "
            f"{'first' if heads < tails else 'third'}, "
            f"so it may not be the relation. {HOW}"
        )


def _is_openke(sample: list[list[str]], path: Path) -> bool:
    return len(sample[0]) == 1 and all(cell.isdecimal() for row in sample for cell in row)


def _resolve_openke(facts: pa.Table, count: int, path: Path, settings: DataSettings) -> pa.Table:
    """Replace OpenKE's numbers by the ids in entity2id.txt and relation2id.txt, where these exist."""
    if count != len(facts):
        raise UserError(f"{path}, line 1: the count is {count:,}, but {len(facts):,} facts follow.")
    for role, listing in zip(FACT, ("entity2id.txt", "relation2id.txt", "entity2id.txt"), strict=True):
        if (path.parent / listing).exists():
            lines = "".join(block for _, block in text.blocks(path.parent / listing, settings.encoding)).split("\n")
            pairs = [pair for line in lines if len(pair := line.rsplit(None, 1)) == 2]
            ids, numbers = (pa.array([pair[side].strip() for pair in pairs], pa.string()) for side in (0, 1))
            found = ids.take(pc.index_in(facts[role], numbers))
            if found.null_count:
                row = pc.index(found.is_null(), True).as_py()
                raise UserError(f"{path}, line {facts['line'][row]}: {facts[role][row]} is not in {listing}.")
            facts = facts.set_column(facts.column_names.index(role), role, found)
    return facts
