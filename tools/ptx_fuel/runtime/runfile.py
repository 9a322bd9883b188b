"""RUN.json: what a program launched under `exec`, and what that cost."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, fields, is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from gpuforge.base import text
from gpuforge.errors import UsageError
from gpuforge.store import publish

FORMAT = 1
KIND = "ptx-fuel run"
_FIX = "check that `ptx-fuel exec` wrote it, or run that again"
_TYPE_NAMES = {int: "a whole number from 0 up", str: "text", bool: "true or false", list: "a list"}


@dataclass(frozen=True)
class Kernel:
    """Every metered kernel of one symbol name, in all processes together."""

    name: str
    launches: int
    fuel: int
    profile: str = "weighted"
    stopped: bool = False  # by the limit
    varies: str | None = None  # why the same input may give another count
    complete: bool = True  # if not, some launches were never read, and the fuel is a lower bound


@dataclass(frozen=True)
class Unmetered:
    name: str
    launches: int
    reason: str


@dataclass(frozen=True)
class Line:
    number: int
    hits: int  # how often threads reached its most-reached instruction; 0 for a line that was never reached
    instructions: int  # how often threads reached any of its instructions
    fuel: int


@dataclass(frozen=True)
class SourceFile:
    path: str  # absolute, or for generated code a relative name such as `cupy/cupy_sum.cu`
    text: str | None  # None if it could not be read
    lines: list[Line]  # those that have code, in order
    varies: bool = False  # whether it has code of a module in which some kernel's count varies


@dataclass(frozen=True)
class Process:
    pid: int
    program: str
    complete: bool


@dataclass(frozen=True)
class Run:
    command: list[str]
    profile: str = "weighted"
    limit: int | None = None
    exit_code: int = 0  # as a shell gives it: 128 plus the number of a fatal signal
    signal: str | None = None
    problems: list[str] = field(default_factory=list)  # each says why some count is missing or is a lower bound
    processes: list[Process] = field(default_factory=list)  # those that used CUDA
    kernels: list[Kernel] = field(default_factory=list)
    unmetered: list[Unmetered] = field(default_factory=list)
    files: list[SourceFile] = field(default_factory=list)  # empty without --lines

    @property
    def fuel(self) -> int:
        return sum(kernel.fuel for kernel in self.kernels)

    @property
    def complete(self) -> bool:
        """Whether the command ended by itself, and all that it launched was counted."""
        return not (self.problems or self.signal) and all(kernel.complete for kernel in self.kernels)

    @property
    def out_of_fuel(self) -> bool:
        return self.limit is not None and self.fuel > self.limit

    def to_data(self) -> dict[str, Any]:
        """The three totals are there for scripts. A reader derives them again."""
        totals = {"fuel": self.fuel, "complete": self.complete, "out_of_fuel": self.out_of_fuel}
        return {"format": FORMAT, "kind": KIND, **totals, **asdict(self)}


def write(path: Path, run: Run) -> None:
    publish.file(path, text.to_json(run.to_data()))


def read(path: Path) -> Run:
    data = text.read_json(path)
    if data.get("kind") != KIND:
        raise UsageError(f"{path} is not the record of a run", _FIX)
    text.check_format(path, data.get("format"), FORMAT)
    try:
        run: Run = _checked(Run, data, "")
        _refuse_repeats("kernels", [kernel.name for kernel in run.kernels])
        _refuse_repeats("files", [file.path for file in run.files])
        for file in run.files:
            _refuse_repeats(f"the lines of {file.path}", [line.number for line in file.lines])
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}", _FIX) from None
    return run


@cache
def _field_types(record: Any) -> dict[str, Any]:
    hints = get_type_hints(record)
    return {each.name: hints[each.name] for each in fields(record)}


def _checked(wanted: Any, value: Any, where: str) -> Any:
    """`value` as the type `wanted`. Unknown keys are ignored, so that a later release can add some."""
    if get_origin(wanted) is UnionType:
        (present,) = set(get_args(wanted)) - {NoneType}
        return None if value is None else _checked(present, value, where)
    if isinstance(wanted, type) and is_dataclass(wanted):
        if not isinstance(value, dict):
            raise ValueError(f"{where} is not an object")
        places = {name: f"{where}.{name}".lstrip(".") for name in _field_types(wanted)}
        if missing := next((place for name, place in places.items() if name not in value), None):
            raise ValueError(f"{missing} is missing")
        return wanted(*(_checked(kind, value[name], places[name]) for name, kind in _field_types(wanted).items()))
    plain = get_origin(wanted) or wanted
    if type(value) is not plain or (plain is int and not 0 <= value < 1 << 128):
        raise ValueError(f"{where} is not {_TYPE_NAMES[plain]}")
    if plain is list:
        return [_checked(get_args(wanted)[0], item, f"{where}[{at}]") for at, item in enumerate(value)]
    return value


def _refuse_repeats(where: str, keys: list[Any]) -> None:
    seen = set()
    for key in keys:
        if key in seen:
            raise ValueError(f"{key} stands twice in {where}")
        seen.add(key)
