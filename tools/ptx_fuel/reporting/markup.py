"""What the HTML pages share. A page loads nothing, and may run only the script that sorts its tables."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import starmap

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import CudaLexer, PythonLexer

from ptx_fuel.reporting.tables import Cell, Link, Table, shown

START = '<!doctype html>\n<html lang="en">\n<meta name="generator" content="ptx-fuel">\n'
_SCRIPT = """
addEventListener("click", ({ target }) => {
  if (!target.matches(":is(.scrolls, details) th")) return;
  const [, ...rows] = target.closest("table").rows, falling = target.ariaSort != "descending";
  const order = new Intl.Collator("en", { numeric: true });
  const key = row => row.cells[target.cellIndex].textContent.replaceAll(",", "");
  for (const heading of target.parentNode.cells) heading.ariaSort = null;
  target.ariaSort = falling ? "descending" : "ascending";
  rows.sort((a, b) => order.compare(key(a), key(b)) * (falling ? -1 : 1));
  for (const row of rows) row.parentNode.append(row);
});
"""
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
_HEAD = f"""<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="content-security-policy" content="default-src 'none'; style-src 'unsafe-inline';
  script-src 'sha256-{_SCRIPT_HASH}'">"""
SORTER = f"<script>{_SCRIPT}</script>"
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 78rem; margin: 1.5rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin: 0; overflow-wrap: anywhere }
h2 { font-size: 1.15rem; margin: 1.5rem 0 0; overflow-wrap: anywhere }
p { margin: .3rem 0 .6rem; overflow-wrap: anywhere }
table { border-collapse: collapse; margin-bottom: 1rem }
th, td { padding: .1rem .7rem; text-align: left; vertical-align: baseline; white-space: nowrap }
th { border-bottom: 1px solid #8888 }
th::first-letter { text-transform: uppercase }
tr:hover td { background-color: #8882 }
code { white-space: pre-wrap; font-size: 13px; overflow-wrap: anywhere; tab-size: 4 }
.number, .cost { text-align: right; font-variant-numeric: tabular-nums }
.cost { width: 8rem; background: linear-gradient(to right, #e8833a66 var(--share), transparent 0) }
.text { white-space: normal; overflow-wrap: anywhere }
.warning { border-left: 4px solid #d9a400; padding-left: .6rem }
.source { width: 100% }
.source td { padding-block: 0; font-size: 13px }
.source :is(td, th):last-child { width: 100% }
.source td:first-child, .gap { color: #888 }
.reached { background: rgb(240 110 30 / var(--heat)) }
.unreached { background: #3b82f630 }
:is(.scrolls, details) th { cursor: pointer; position: sticky; top: 0; background: Canvas }
[aria-sort=descending]::after { content: " ▾" }
[aria-sort=ascending]::after { content: " ▴" }
.scrolls { max-height: 17rem; overflow: auto }
summary { margin-top: 1.5rem; cursor: pointer }
code [class^=c] { color: #888 }
code :is([class^=k], .ow) { color: light-dark(#a626a4, #d19ae8) }
code :is([class^=s], [class^=m]) { color: light-dark(#22763a, #98c379) }
code :is(.nf, .nd) { color: light-dark(#1f5fbf, #78b4f5) }
:target { outline: 2px solid }
"""


def page(title: str, parts: Iterable[str]) -> str:
    head = f"{START}{_HEAD}\n<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n<h1>{escape(title)}</h1>"
    return "\n".join([head, *parts, "</html>"])


def coloured(path: str, lines: Sequence[str]) -> list[str]:
    """The HTML of each line of a Python or CUDA source."""
    lexer = (PythonLexer if path.endswith(".py") else CudaLexer)(stripnl=False)
    # Pygments would take a lone carriage return for the end of a line.
    text = "".join(f"{line}\n" for line in lines).replace("\r", " ")
    return highlight(text, lexer, HtmlFormatter(nowrap=True)).split("\n")[: len(lines)]


def warning(text: str) -> str:
    return f'<p class="warning">{escape(text)}'


def table(table: Table, anchors: Mapping[str, str]) -> str:
    """`anchors` has the id of each source that is on the page. Counts in the first column get bars."""
    largest = max((row[0] for row in table.rows if isinstance(row[0], int)), default=0)

    def cell(at: int, value: Cell) -> str:
        text = escape(shown(value))
        if at == 0 and isinstance(value, int):
            return f'<td class="cost" style="--share:{value / (largest or 1):.0%}">{text}'
        if isinstance(value, Link) and value.path in anchors:
            target = anchors[value.path] + (f"-{value.line}" if value.line else "")
            text = f'<a href="#{target}" title="{escape(value.hint)}">{text}</a>'
        kind = "number" if at < table.numbers else "text"
        return f'<td class="{kind}">' + (f"<code>{text}</code>" if table.headings[at] == "source" else text)

    rows = ("".join(starmap(cell, enumerate(row))) for row in table.rows)
    headings = "".join(f"<th>{escape(heading)}" for heading in table.headings)
    return "\n<tr>".join(["<table>", headings, *rows]) + "\n</table>"
