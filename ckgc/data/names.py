"""entity2text.txt and relation2text.txt: an id, then its name."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ckgc.data import text
from ckgc.data.dataset import Dataset
from ckgc.errors import UserError

NAME_FILES = {
    "entities": ("entity2text", "entity2label"),
    "relations": ("relation2text",),
}


def with_names(dataset: Dataset, folders: Iterable[Path], encoding: str) -> Dataset:
    """Apply the name files in `folders`. A later folder's names replace an earlier one's."""
    for folder in folders:
        for kind, stems in NAME_FILES.items():
            for path in files_called(folder, stems)[:1]:
                dataset = replace(dataset, **{kind: getattr(dataset, kind).named(read_names(path, encoding))})
    return dataset


def files_called(folder: Path, stems: Iterable[str]) -> list[Path]:
    """The folder's files with one of these names before the first dot, in any letter case."""
    files = [path for path in sorted(folder.iterdir()) if path.is_file() and not path.name.endswith(("~", ".bak"))]
    return [path for stem in stems for path in files if path.name.lower().split(".")[0] == stem]


def read_names(path: Path, encoding: str) -> pa.Table:
    ids, names, separator = [], [], ""
    for first_line, block in text.blocks(path, encoding):
        separator = separator or _separator(block)
        rows = text.split(block, first_line, separator)
        named = rows.widths() > 1
        # An id alone has no name, but a line with spaces and no separator is a slip of the hand.
        for cells, line in zip(rows.cells.filter(~named).to_pylist(), rows.lines[~named], strict=True):
            if " " in cells[0] and line > rows.lines[named.argmax()]:
                raise UserError(f"{path}, line {line}: expected an id and a name separated by {separator!r}.")
        cells = rows.cells.filter(named)
        ids.append(text.unquote(pc.utf8_trim_whitespace(pc.list_element(cells, 0)), separator))
        rest = pc.binary_join(pc.list_slice(cells, 1), separator.replace("\t", " "))
        names.append(_unescaped(text.unquote(pc.utf8_trim_whitespace(rest), separator)))
    return pa.table({"id": pa.chunked_array(ids, pa.string()), "name": pa.chunked_array(names, pa.string())})


def _separator(block: str) -> str:
    """A tab, or else the mark that most often comes first in a line: names hold commas, ids rarely."""
    lines = block.split("\n", text.SAMPLE_LINES)[: text.SAMPLE_LINES]
    firsts = [mark[0] for line in lines if (mark := re.search("\t", line) or re.search("[,;|]", line))]
    return max(firsts, key=firsts.count) if 2 * len(firsts) >= sum(map(bool, lines)) > 0 else " "


def _unescaped(names: pa.Array) -> pa.Array:
    r"""Some benchmarks spell characters as \uXXXX."""
    if not text.has(names, "\\u"):
        return names

    def character(match: re.Match[str]) -> str:
        return bytes.fromhex(match[0].replace("\\u", "")).decode("utf-16-be", errors="replace")

    return pa.array([re.sub(r"(?:\\u[0-9a-fA-F]{4})+", character, name) for name in names.to_pylist()])
