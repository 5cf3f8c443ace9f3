"""Delimited text, as people and spreadsheets save it, to rows of strings with their line numbers."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ckgc.arrays import Ids
from ckgc.errors import UserError

MAX_LINE = 100_000
MAX_LINES = 200_000_000
BLOCK = 8_000_000
SAMPLE_LINES = 200

# Stand-ins for a separator or line break inside quotes, while the text is split. Unicode
# reserves these two code points for a program's own use.
_SEPARATOR, _BREAK = "\ufdd0", "\ufdd1"
_QUOTED = r'"(?:[^"]|"")*"'


@dataclass(frozen=True)
class Rows:
    cells: pa.ListArray
    lines: Ids

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> "Rows":
        return Rows(self.cells[rows], self.lines[rows])

    def widths(self) -> Ids:
        return pc.list_value_length(self.cells).to_numpy()

    def column(self, position: int) -> pa.Array:
        cells = pc.utf8_trim_whitespace(pc.list_element(self.cells, position))
        return pc.replace_substring(cells, _BREAK, "\n") if has(cells, _BREAK) else cells


def has(cells: pa.Array, text: str) -> bool:
    """Whether the array's buffer holds `text`: far quicker than asking each cell."""
    buffer = cells.buffers()[2]
    return buffer is not None and text.encode() in buffer.to_pybytes()


def blocks(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """The file's text in blocks of whole lines, each with the number of its first line."""
    line = 1
    with open(path, "rb") as raw, decompressed(raw, path) as stream:
        text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
        while block := text.read(BLOCK):
            block += text.readline(MAX_LINE + 1)
            is_open, rest = block.count('"') % 2, list[str]()
            while is_open and len(rest) < SAMPLE_LINES:  # A quoted cell may go on over the next lines.
                rest.append(text.readline(MAX_LINE + 1))
                is_open ^= rest[-1].count('"') % 2
            block += "".join(rest)
            _check(block, path, line, encoding)
            yield line, block.removeprefix("\ufeff")
            line += block.count("\n")
            if line > MAX_LINES:
                raise UserError(f"{path} has more than the limit of {MAX_LINES:,} lines.")


def decompressed(raw: BinaryIO, path: Path) -> BinaryIO:
    return fsspec.compression.compr[fsspec.utils.infer_compression(path.name.lower())](raw, mode="rb")


def _check(block: str, path: Path, first_line: int, encoding: str) -> None:
    def refuse(position: int, cause: str) -> UserError:
        return UserError(f"{path}, line {first_line + block.count(chr(10), 0, position)}: {cause}")

    unreadable = None if block.isascii() and "\0" not in block else re.search("[\0\udc80-\udcff]", block)
    if unreadable:
        raise refuse(
            unreadable.start(),
            f"this is not {encoding} text. Name its encoding, as in --encoding cp1252 or --encoding utf-16.",
        )
    start = 0
    while start + MAX_LINE < len(block):
        end = block.rfind("\n", start, start + MAX_LINE + 1)
        if end < 0:
            raise refuse(start, f"the line is longer than the limit of {MAX_LINE:,} characters.")
        start = end + 1


def find_separator(block: str, path: Path, columns: int) -> str:
    """The separator that gives most of the first lines one width of at least `columns`."""
    sample = "\n".join(block.lstrip("\n").split("\n", SAMPLE_LINES)[:SAMPLE_LINES])
    if declared := re.match(r'"?sep=(.)"?\n', sample):
        return declared[1]
    fit = {}
    for separator in "\t,;| ":
        widths = Counter(split(sample, 1, separator).widths())
        fit[separator] = max((count for width, count in widths.items() if width >= columns), default=0)
    lines = [line for line in sample.split("\n") if line.strip(" \t,;|") and not line.startswith("#")]
    if 2 * fit["\t"] >= len(lines):
        return "\t"
    best = [separator for separator in ",;|" if fit[separator] == max(fit[other] for other in ",;|")]
    if 2 * fit[best[0]] < len(lines):
        # Spaces are part of names where most lines have another separator, even with too few columns.
        present = {separator: sum(separator in line for line in lines) for separator in "\t,;|"}
        commonest = max(present, key=present.__getitem__)
        return commonest if 2 * present[commonest] >= len(lines) else " "
    if len(best) > 1:
        raise UserError(f"{path}: both {best[0]!r} and {best[1]!r} could separate the columns. Use --separator.")
    return best[0]


def split(block: str, first_line: int, separator: str) -> Rows:
    """Cut a block into cells, leaving out empty rows. Quotes stay; `unquote` removes them."""
    mark = re.escape(separator)
    if separator != "\t" and '"' in block:
        holds_separator = rf'"(?<![^{mark}\n ]")(?:[^"{mark}\n]++|"")*+[{mark}\n](?:[^"]++|"")*+"(?= *(?:[{mark}\n]|$))'
        hide = str.maketrans({separator: _SEPARATOR, "\n": _BREAK})

        def hidden(match: re.Match[str]) -> str:
            before = block[max(match.start() - 20, 0) : match.start()].rstrip(" ")[-1:]
            return match[0].translate(hide) if separator == " " or before in (separator, "\n", "") else match[0]

        block = re.sub(holds_separator, hidden, block)
    lines = pc.split_pattern(pa.array([block]), "\n").flatten()
    numbers = first_line + np.arange(len(lines))
    if _BREAK in block:
        numbers[1:] += np.cumsum(pc.count_substring(lines, _BREAK).to_numpy())[:-1]
    filled = pc.greater(pc.binary_length(pc.utf8_trim(lines, f' \t\xa0"{separator}')), 0)
    lines = pc.utf8_rtrim(lines.filter(filled), " " + separator)
    if separator == " ":
        cells = pc.ascii_split_whitespace(pc.utf8_ltrim_whitespace(lines))
    else:
        cells = pc.split_pattern(lines, separator)
    if _SEPARATOR in block:
        cells = pa.ListArray.from_arrays(cells.offsets, pc.replace_substring(cells.values, _SEPARATOR, separator))
    return Rows(cells, numbers[filled.to_numpy(zero_copy_only=False)])


def unquote(cells: pa.Array, separator: str) -> pa.Array:
    """Remove the quotes that a CSV writer put round cells, and keep those that are part of a name.

    Tab-separated files are mostly written without quoting. There, `"Heroes"` keeps its quotes
    unless the whole column is quoted: a writer had no other reason to add them.
    """
    if not has(cells, '"'):
        return cells
    quoted = pc.match_substring_regex(cells, f"^{_QUOTED}$")
    inner = pc.utf8_slice_codeunits(cells, 1, -1)
    if separator == "\t" and not pc.all(quoted).as_py():
        quoted = pc.and_(quoted, pc.match_substring_regex(inner, '[",;]'))
    return pc.if_else(quoted, pc.utf8_trim_whitespace(pc.replace_substring(inner, '""', '"')), cells)


def sample(rows: Rows, separator: str) -> list[list[str]]:
    """The first rows as lists of clean cells."""
    return [
        unquote(pa.array([cell.strip() for cell in row]), separator).to_pylist()
        for row in rows.cells[:SAMPLE_LINES].to_pylist()
    ]
