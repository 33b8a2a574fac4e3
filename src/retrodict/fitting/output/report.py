"""A result as HTML: a table for notebooks, and a page that needs no other file.

Every text that comes from a user passes through `escape`, and the page allows no scripts.
"""

import base64
import io
import math
from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from ..inference.estimate import Estimate
from . import summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_MOST_IN_A_NOTEBOOK = 60  # Rows.
_MOST_STARTS = 100  # Rows.
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #d0d7de; }
img { max-width: 100%; }
.scroll { max-height: 45rem; overflow: auto; overflow-wrap: normal; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .15rem .7rem; white-space: nowrap; }
thead th { border-bottom: 1px solid #1b1f24; position: sticky; top: 0; background: #fff; }
.matrix { font-size: 11px; }
.matrix td, .matrix th { padding: .1rem .2rem; }
.matrix thead th { writing-mode: vertical-rl; rotate: 180deg; text-align: left; border: 0; }
@media print { .scroll { max-height: none; } img { break-inside: avoid; } }
"""


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """The first column is aligned left, and the others right."""

    def line(tag: str, cells: Iterable[str]) -> str:
        inner = "".join(
            f'<{tag} style="text-align:{"right" if i else "left"}">{escape(cell)}</{tag}>'
            for i, cell in enumerate(cells)
        )
        return f"<tr>{inner}</tr>\n"

    body = "".join(line("td", row) for row in rows)
    return f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"


def _parameters(result: Estimate, most: int | None = None) -> str:
    intervals, rows = result.intervals(), summary.rows(result)
    cells = []
    for name, value, error, note in rows[:most]:
        low, high = intervals.get(name, (math.nan, math.nan))
        span = "" if error == "-" or math.isnan(low) else f"{low:.5g} to {high:.5g}"
        cells.append((name, value, error, span, note.strip("()")))
    if len(cells) < len(rows):
        cells.append((f"and {len(rows) - len(cells)} more", "", "", "", ""))
    return _table(("parameter", "value", "std. error", "95% interval", ""), cells)


def _warnings(result: Estimate) -> str:
    style = "border-left:4px solid #d97706;background:#d977061f;padding:.4em .8em;margin:.5em 0"
    return "".join(
        f'<p class="warning" style="{style}"><b>Warning:</b> {escape(warning)}</p>\n'
        for warning in result.warnings
    )


def _facts(result: Estimate) -> str:
    return f"<p>{'<br>'.join(map(escape, summary.facts(result)))}</p>"


def fragment(result: Estimate) -> str:
    """For Jupyter. The classes stop it from reading a name with $ in it as mathematics."""
    parts = _parameters(result, _MOST_IN_A_NOTEBOOK), _facts(result), _warnings(result)
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _picture(figure: "Figure", description: str) -> str:
    figure.savefig(stream := io.BytesIO(), format="png", dpi=130)
    encoded = base64.b64encode(stream.getvalue()).decode()
    width = round(96 * figure.get_figwidth())
    return f'<img alt="{description}" width="{width}" src="data:image/png;base64,{encoded}">'


def _correlations(result: Estimate) -> str:
    names, matrix = summary.correlations(result)

    def cell(value: float) -> str:
        if math.isnan(value):
            return "<td></td>"
        colour = f"rgba({'230,110,50' if value > 0 else '60,130,210'},{0.75 * abs(value):.2f})"
        return f'<td style="text-align:right;background:{colour}">{value:.2f}</td>'

    labels = [f"<th>{escape(name)}</th>" for name in names]
    body = "\n".join(
        f"<tr>{label}{''.join(map(cell, row[: i + 1]))}</tr>"
        for i, (label, row) in enumerate(zip(labels, matrix, strict=True))
    )
    head = f"<thead><tr><td></td>{''.join(labels)}</tr></thead>"
    part = f"<p>Of {len(names)} of the {len(result.names)} parameters.</p>"
    table = f"<table{' class=matrix' * (len(names) > 8)}>{head}<tbody>{body}</tbody></table>"
    return f'{part * (len(names) < len(result.names))}<div class="scroll">{table}</div>'


def _starts(result: Estimate) -> str:
    from .plot import plot_starts

    if len(result.starts) < 2:
        return "<p>One start was tried. More, with <code>starts</code>, may find a better fit.</p>"
    rows = []
    for rank, i in enumerate(np.argsort(result.starts, kind="stable")[:_MOST_STARTS]):
        nll, name = result.starts[i], f"{i + 1}{'' if i else ' (as given)'}"
        note = "the model fails" if nll == math.inf else "agrees" * (rank < result.agreeing)
        rows.append((name, "" if nll == math.inf else f"{nll:.7g}", note))
    table = _table(("start", "negative log-likelihood", ""), rows)
    picture = _picture(plot_starts(result), "Where each start ended")
    return f"{picture}<details><summary>Start by start</summary>{table}</details>"


def page(result: Estimate, title: str) -> str:
    """The whole report. A result without its model and data has no fits or residuals in it."""
    sections = {"Parameters": f'<div class="scroll">{_parameters(result)}</div>'}
    if result._problem is not None:
        from .plot import Drawing

        drawing = Drawing(result)
        sections["Fits"] = _picture(drawing.fits(), "The measurements and the fitted curves")
        sections["Residuals"] = _picture(drawing.residuals(), "The residuals' spread and shape")
    if len(result.names) > 1:
        sections["Correlations"] = _correlations(result)
    sections["Starts"] = _starts(result)
    body = "\n".join(f"<h2>{heading}</h2>\n{content}" for heading, content in sections.items())
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{escape(title)}</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>{escape(title)}</h1>
{_facts(result)}
{_warnings(result) or "<p>No warnings.</p>"}
{body}
</body>
</html>
"""
