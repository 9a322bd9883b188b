"""Tables, which every report is made of, for a terminal and for Markdown. markup.py shows them on a page."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuforge.base import console


class Link(NamedTuple):
    """A cell that leads to a source, where a page has that."""

    text: str
    path: str
    line: int = 0
    hint: str = ""


Cell = int | str | Link


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    numbers: int  # This many columns, from the left, hold numbers.
    title: str = ""  # on a page

    def text(self, top: int) -> Iterator[str]:
        """A blank line and the first rows. A table without rows gives nothing."""
        if self.rows:
            rows = [list(map(shown, row)) for row in self.rows[:top]]
            yield from ("", *console.table([self.headings, *rows], right=range(self.numbers)), *self.rest(top))

    def markdown(self, top: int) -> Iterator[str]:
        if self.rows:
            rule = ["--:" if at < self.numbers else "---" for at in range(len(self.headings))]
            cells = (list(map(shown, row)) for row in self.rows[:top])
            rows = [[*row[: self.numbers], *map(_code_span, row[self.numbers :])] for row in cells]
            yield ""
            for row in (self.headings, rule, *rows):
                yield "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
            yield from (f"\n{line}" for line in self.rest(top))

    def rest(self, top: int) -> list[str]:
        return [f"and {len(self.rows) - top:,} more"] if len(self.rows) > top else []


def shown(cell: Cell) -> str:
    return f"{cell:,}" if isinstance(cell, int) else cell.text if isinstance(cell, Link) else cell


def _code_span(text: str) -> str:
    """Markdown in which the text can neither format, link, nor mention anyone."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {console.printable(text)} {fence}" if text.strip() else ""


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def change(old: int | None, new: int | None) -> tuple[str, str, str]:
    """The cells for two counts and their difference."""
    if old == new:
        difference = "no change"
    elif new is None or not old:
        difference = "gone" if new is None else "new"
    else:
        percent = (new - old) * 100 / old
        difference = f"{percent:+.2f}%" if abs(percent) >= 0.005 else f"{new - old:+,}"
    return "-" if old is None else f"{old:,}", "-" if new is None else f"{new:,}", difference
