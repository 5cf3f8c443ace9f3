"""The report as one page that needs nothing else: no script, no request."""

import base64
from pathlib import Path

import jinja2

from ckgc.report.plots import draw, rendered
from ckgc.report.results import Results
from ckgc.report.tables import tables
from ckgc.terminal import track


def render_html(results: Results) -> str:
    template = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(
        Path(__file__).with_name("page.html").read_text("utf-8")
    )
    pictures = [(plot, base64.b64encode(rendered(plot, "svg")).decode()) for plot in track(draw(results), "Drawing")]
    sources = list(
        dict.fromkeys([*(sweep.name for sweep in results.sweeps), *(entry.source for entry in results.entries)])
    )
    return template.render(sources=sources, tables=tables(results), pictures=pictures)
