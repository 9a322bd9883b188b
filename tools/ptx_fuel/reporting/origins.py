"""Which source line each statement came from."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ptx_fuel.ptx.module import Function, Module


class Line(NamedTuple):
    file: str
    number: int


class Origins:
    def __init__(self, module: Module, ptx_name: str, base: Path, own_files: Mapping[str, Path]) -> None:
        """Code inlined from other files counts on the line that used it. PTX without `.loc` is its own source."""
        self._ptx_name = ptx_name
        self._own = own_files
        known = {os.path.realpath(path): name for name, path in own_files.items()}
        self._files = {key: known.get(os.path.realpath(base / name), name) for key, name in module.files().items()}

    def of(self, function: Function) -> Iterator[Line]:
        """One for each statement of the body."""
        shown: dict[tuple[str, ...], Line] = {}
        current = None
        for statement in function.body:
            if statement.name == ".loc" and _number(statement.operands[1]):  # line 0 means "none in particular"
                place, caller = statement.operands[:3], statement.operands[-3:]
                current = Line(self._files.get(_number(place[0]), "?"), _number(place[1]))
                if "inlined_at" in statement.operands and current.file not in self._own:
                    current = shown.get(caller) or Line(self._files.get(_number(caller[0]), "?"), _number(caller[1]))
                shown[place] = current
            yield current or Line(self._ptx_name, statement.line)


def _number(token: str) -> int:
    return int(token) if token.isdigit() and len(token) < 10 else 0
