"""Text for a terminal."""

from __future__ import annotations

from collections.abc import Sequence

from gpuforge.base import console


def printable(line: str) -> str:
    """Source text and kernel names must not steer the terminal."""
    return line if line.isprintable() else "".join(each if each.isprintable() else " " for each in line)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def columns(headings: Sequence[str], rows: Sequence[Sequence[str]], *, numbers: int) -> list[str]:
    """A blank line and a table whose first `numbers` columns are set to the right. No rows give nothing."""
    if not rows:
        return []
    cells = [headings, *rows]
    widths = [max(len(row[at]) for row in cells) if at < numbers else 0 for at in range(len(headings))]
    return ["", *map(printable, console.table([list(map(str.rjust, row, widths)) for row in cells]))]
