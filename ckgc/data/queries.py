"""A file of queries."""

from pathlib import Path

from ckgc.data import columns, text
from ckgc.errors import UserError

IN_ORDER = columns.in_order("head,relation,tail")

Query = tuple[str | None, str | None, str | None]
"""Head, relation and tail, with None or "?" for the end that is asked for."""


def read_queries(path: Path, encoding: str = "utf-8") -> tuple[list[Query], list[int]]:
    """The file's queries and their line numbers."""
    queries: list[Query] = []
    lines, separator = [], ""
    for first_line, block in text.blocks(path, encoding):
        separator = separator or text.find_separator(block, path, len(columns.FACT))
        rows = text.split(block, first_line, separator)
        if first_line == 1:
            headers = [columns.from_header(row, None) for row in text.sample(rows[:5], separator)]
            rows = rows[headers.index(IN_ORDER) + 1 :] if IN_ORDER in headers else rows
        if (ragged := rows.widths() != len(columns.FACT)).any():
            row = ragged.argmax()
            raise UserError(
                f"{path}, line {rows.lines[row]}: expected `head TAB relation TAB ?` or `? TAB relation TAB tail`."
            )
        queries += zip(*(text.unquote(rows.column(at), separator).to_pylist() for at in range(3)), strict=True)
        lines += rows.lines.tolist()
    return queries, lines
