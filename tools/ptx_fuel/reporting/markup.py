"""What the HTML pages share. A page loads nothing and runs nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

START = '<!doctype html>\n<html lang="en">\n<meta name="generator" content="ptx-fuel">\n'
_HEAD = """<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="content-security-policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 78rem; margin: 1.5rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin: 0; overflow-wrap: anywhere }
h2 { font-size: 1.15rem; margin: 1.5rem 0 0; overflow-wrap: anywhere }
p { margin: .3rem 0 .6rem; overflow-wrap: anywhere }
table { border-collapse: collapse; margin-bottom: 1rem }
th, td { padding: .1rem .7rem; text-align: left; vertical-align: baseline; white-space: nowrap }
th { border-bottom: 1px solid #8888 }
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
:target { outline: 2px solid }
"""


def page(title: str, parts: Iterable[str]) -> str:
    head = f"{START}{_HEAD}\n<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n<h1>{escape(title)}</h1>"
    return "\n".join([head, *parts, "</html>"])


def code(text: str) -> str:
    return f"<code>{escape(text)}</code>"


def warning(text: str) -> str:
    return f'<p class="warning">{escape(text)}'


def number(value: int) -> str:
    return f'<td class="number">{value:,}'


def cost(value: int, whole: int) -> str:
    """A cell with a bar."""
    return f'<td class="cost" style="--share:{value / (whole or 1):.0%}">{value:,}'


def table(headings: Sequence[str], rows: Iterable[str]) -> str:
    return "\n<tr>".join(["<table>", "".join(f"<th>{heading}" for heading in headings), *rows]) + "\n</table>"
