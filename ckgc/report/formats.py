"""The tables as Markdown, LaTeX, CSV and JSON. Every cell is text, whatever a user named it."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ckgc.errors import UserError, did_you_mean
from ckgc.evaluate.metrics import over_seeds
from ckgc.report.cells import Cell, Table
from ckgc.report.results import Results
from ckgc.report.tables import tables
from ckgc.spreadsheet import inert

SUFFIXES = {".md": "md", ".tex": "latex", ".csv": "csv", ".html": "html", ".htm": "html"}
LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After \\, a bracket or a star would be read as its option.
    "*": "{*}",
    "-": "{-}",
    "±": r"$\pm$",
    "≈": r"$\approx$",
    "†": r"\dag{}",
    "–": "--",
}


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", text)


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]|<>&~$#!]|(?<![^\W_])_|_(?![^\W_])", lambda found: "\\" + found[0], _one_line(text))


def markdown_table(table: Table) -> str:
    def text(cell: Cell) -> str:
        if cell.is_command:
            fence = "`" * (1 + max(map(len, re.findall("`+", cell.text)), default=0))
            return f"{fence} {_one_line(cell.text)} {fence}".replace("|", r"\|")
        written = cell.text if cell.is_figure else _markdown_text(cell.text)
        return f"**{written}**" if cell.bold else written

    rules = ["---:" if cell.is_figure else "---" for cell in table.rows[0]]
    lines = [map(_markdown_text, table.header), rules, *(map(text, row) for row in table.rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def markdown(results: Results) -> str:
    sections = (
        (f"## {_markdown_text(table.title)}\n", markdown_table(table), _markdown_text(table.note) + "\n")
        for table in tables(results)
    )
    return "\n".join(part for section in sections for part in section if part.strip())


def _latex_text(text: str) -> str:
    return "".join(LATEX.get(character) or _latex_letter(character) for character in _one_line(text))


def _latex_letter(character: str) -> str:
    """pdfLaTeX stops at a letter that it does not know, so one beyond Latin-1 is named where it cannot be shown."""
    if ord(character) < 0x7F or (0xC0 <= ord(character) <= 0xFF and character not in "ÐÞðþ"):
        return character
    name = unicodedata.name(character, "")
    greek = name.removeprefix("GREEK SMALL LETTER ").lower().replace("lamda", "lambda")
    if name.startswith("GREEK SMALL LETTER ") and greek.isalpha() and greek != "omicron":
        return f"$\\{greek}$"
    return f"{{[}}U+{ord(character):04X}]"


def latex(results: Results) -> str:
    def text(cell: Cell) -> str:
        written = _latex_text(cell.text)
        written = written.replace("{-}", "$-$") if cell.is_figure else written
        return rf"\textbf{{{written}}}" if cell.bold else rf"\texttt{{{written}}}" if cell.is_command else written

    lines = [
        r"\documentclass{article}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\usepackage{booktabs,graphicx}",
        r"\begin{document}",
    ]
    for table in tables(results):
        columns = "".join("p{9cm}" if cell.is_command else "r" if cell.is_figure else "l" for cell in table.rows[0])
        lines += [
            "",
            r"\begin{table}[!htbp]\centering\small",
            rf"\caption{{{_latex_text(f'{table.title}. {table.note}'.strip())}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            " & ".join(map(_latex_text, table.header)) + r" \\",
            r"\midrule",
            *(" & ".join(map(text, row)) + r" \\" for row in table.rows),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join([*lines, "", r"\mbox{}\end{document}", ""])


def as_csv(results: Results) -> str:
    """One tidy table of numbers: the tested runs' figures, then each trial's validation MRR where it stopped."""
    rows: list[list[Any]] = [
        ["method", "data", "trial", "status", "sessions", "uses_old_facts", "metric", "mean", "std", "n"]
    ]
    for (method, data, old, metric), values in results.metrics.groupby(
        ["method", "data", "uses_old_facts", "metric"], sort=False
    )["value"]:
        rows.append([method, data, None, "tested", None, old, metric, *over_seeds(values).values()])
    for sweep in results.sweeps:
        for trial in sweep.trials:
            about = [trial.variant or sweep.name, trial.data, trial.number, trial.status, len(trial.steps)]
            rows.append([*about, None, "valid.mrr", *trial.valid().values()])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return text.getvalue()


def as_json(results: Results) -> dict[str, Any]:
    written = [
        {
            "title": table.title,
            "header": table.header,
            "rows": [[cell.text for cell in row] for row in table.rows],
            "note": table.note,
        }
        for table in tables(results)
    ]
    return {"tables": written, "metrics": results.metrics.to_dict("records")}


def _html(results: Results) -> str:
    from ckgc.report.html import render_html  # matplotlib takes a while to import

    return render_html(results)


def renderer(name: str | None, out: Path | None) -> Callable[[Results], str]:
    renderers = {"md": markdown, "latex": latex, "csv": as_csv, "html": _html}
    chosen = (name or SUFFIXES.get(out.suffix.lower() if out else "", "md")).lower()
    if chosen not in renderers:
        raise UserError(f"Unknown format {name}. {did_you_mean(chosen, renderers)}")
    return renderers[chosen]
