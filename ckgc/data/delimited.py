"""Facts from delimited text: where they start, and which column is which."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ckgc.arrays import Ids
from ckgc.data import columns, text
from ckgc.data.columns import FACT, HOW, Positions
from ckgc.data.openke import is_openke, resolve_openke
from ckgc.data.settings import DataSettings
from ckgc.data.source import NO_FACTS, Source, checked, header_positions, ignored_columns
from ckgc.errors import UserError

MOST_TITLE_ROWS = 10


def read_delimited(path: Path, settings: DataSettings) -> Source:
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
    width = len(header or (settings.columns or ",".join(FACT)).split(","))
    notes = ignored_columns(header, sample[start:], positions, str(path), settings)
    tables = []
    for part in itertools.chain([rows[start:]], parts):
        widths = part.widths()
        ragged = (widths > width) | (widths <= max(positions.values()))
        if ragged.any():
            row = ragged.argmax()
            raise UserError(
                f"{path}, line {part.lines[row]}: expected {width} columns separated by {separator!r}, but found "
                f"{widths[row]}. Mend the line, or describe the file with --separator and --columns."
            )
        cells = {role: text.unquote(part.column(at), separator) for role, at in positions.items()}
        tables.append(checked(pa.table(cells | {"line": part.lines}), str(path)))
    facts = pa.concat_tables(tables)
    if header:  # Files that were joined end to end repeat their header.
        heads, relations, tails = (pc.field(role) != header[positions[role]] for role in FACT)
        facts = facts.filter(heads | relations | tails)
    elif is_openke(sample, path):
        facts = resolve_openke(facts, int(sample[0][0]), path, settings)
    elif not settings.columns:
        _refuse_other_order(facts, path)
    return Source(str(path), facts, notes, may_have_header=not header and settings.header is None)


def _layout(
    sample: list[list[str]], lines: Ids, path: Path, settings: DataSettings
) -> tuple[int, list[str], Positions]:
    """The row where the facts start, the header above them if any, and the roles' positions."""
    titles = next((i for i, row in enumerate(sample) if len(row) >= len(FACT) and not _is_comment(row)), 0)
    if settings.header is not False:
        for at, row in enumerate(sample[: titles + MOST_TITLE_ROWS]):
            # Further down, a row such as `s, r, o` is more likely a fact than a header.
            could_be_header = at <= titles or max(map(len, row)) > 2
            if could_be_header and (positions := header_positions(row, f"{path}, line {lines[at]}", settings)):
                if sum(len(above) == len(row) and all(above) for above in sample[:at]) > 1:
                    raise UserError(
                        f"{path}, line {lines[at]}: this looks like a header, "
                        "but the lines above it look like facts. Move it to the top, or use --no-header."
                    )
                return at + 1, row, positions
    if "=" in (settings.columns or ""):
        raise UserError(f"{path}: no line has the headers that --columns names; it begins {', '.join(sample[titles])}.")
    if not settings.columns and len(sample[titles]) > len(FACT) and len({len(row) for row in sample[titles:]}) == 1:
        raise UserError(
            f"{path}, line {lines[titles]}: there are {len(sample[titles])} columns, and "
            f"{sample[titles][3]!r} could be a time, a label or part of a fact. {HOW}"
        )
    openke = is_openke(sample, path)
    positions = columns.in_order(settings.columns or ("head,tail,relation" if openke else ",".join(FACT)))
    if settings.header:
        return titles + 1, sample[titles], positions
    # Without a header, a short first line may be a broken fact, so only comments are passed over.
    comments = itertools.takewhile(_is_comment, sample)
    return (1 if openke else len(list(comments))), [], positions


def _is_comment(row: list[str]) -> bool:
    return row[0] == "#" or row[0].startswith(("# ", "sep="))


def _refuse_other_order(facts: pa.Table, path: Path) -> None:
    """Relations are few and entities many. A middle column that says otherwise is probably not the relation."""
    spread = facts.take(np.arange(0, len(facts), len(facts) // 10_000 + 1))
    heads, relations, tails = (pc.count_distinct(spread[role]).as_py() for role in FACT)
    if relations > 3 * min(heads, tails) + 10:
        other = "first" if heads < tails else "third"
        raise UserError(
            f"{path}: the second column has far more different values than the {other}, "
            f"so it may not be the relation. {HOW}"
        )
