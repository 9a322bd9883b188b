"""RUN.json: what a program or a test suite launched, and what that cost."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field, fields, is_dataclass, replace
from functools import cache
from itertools import dropwhile
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from gpuforge.base import files, shapes, text
from gpuforge.errors import UsageError
from gpuforge.store import publish

FORMAT = 2
KIND = "ptx-fuel run"
# Why a kernel's count varies, where that is only by a few in a million.
RETRIES = "it polls a barrier, which seldom takes a second try"
_LANES = 1 << 14  # An H100 has about this many.
_LARGEST = 1 << 30
_FIX = "check that ptx-fuel wrote it, or record it again"


@dataclass(frozen=True)
class Kernel:
    """Every metered kernel of one symbol name, in all processes together."""

    name: str
    launches: int
    fuel: int
    profile: str = "weighted"
    stopped: bool = False  # by the limit of fuel or of seconds
    varies: str | None = None  # why the same input may give another count
    complete: bool = True  # if not, some launches were never read, and the fuel is a lower bound
    threads: int = 0  # over all its launches
    timed_out: bool = False

    @property
    def serial_fuel(self) -> int:
        """Roughly what is spent in series, since a GPU works for only so many threads at once."""
        width = self.threads // self.launches if self.threads and self.launches else _LANES
        return self.fuel // min(max(width, 1), _LANES)


@dataclass(frozen=True)
class Unmetered:
    name: str
    launches: int
    reason: str
    threads: int = 0  # over all its launches; format 1 did not record them
    timed_out: bool = False


@dataclass(frozen=True)
class SassCount:
    """What the machine code of one kernel did, on one source line or, without a `file`, anywhere else."""

    name: str
    instructions: int = 0  # as warps execute them
    sectors: int = 0  # of global memory, 32 bytes each
    ideal_sectors: int = 0  # what the same accesses would take if they were coalesced
    file: str = ""
    line: int = 0


@dataclass(frozen=True)
class Line:
    number: int
    hits: int  # how often threads reached its most-reached instruction; 0 for a line that was never reached
    instructions: int  # how often threads reached any of its instructions
    fuel: int
    has_read: bool = False  # whether a thread reached a load from global memory, or a matrix product
    has_written: bool = False  # whether one reached a write to global memory


@dataclass(frozen=True)
class Function:
    """Where a kernel begins in a source file, whether or not it was launched."""

    name: str
    line: int


@dataclass(frozen=True)
class SourceFile:
    path: str  # absolute, or for generated code a relative name such as `cupy/cupy_sum.cu`
    text: str | None  # None if it could not be read
    lines: list[Line]  # those that have code, in order
    varies: bool = False  # whether it has code of a module in which some kernel's count varies
    functions: list[Function] = field(default_factory=list)
    selected: list[int] = field(default_factory=list)  # Triton statements that ran, as a launch's constants show


@dataclass(frozen=True)
class Process:
    pid: int
    program: str
    complete: bool


@dataclass(frozen=True)
class Context:
    """A named part of a run, such as one test."""

    name: str
    kernels: list[Kernel] = field(default_factory=list)
    unmetered: list[Unmetered] = field(default_factory=list)
    files: list[SourceFile] = field(default_factory=list)  # These are not stored: RUN.json has only their sum.
    problems: list[str] = field(default_factory=list)
    sass: list[SassCount] = field(default_factory=list)
    copied: int = 0  # the bytes that the driver copied or filled for the program, which takes no kernel

    @property
    def fuel(self) -> int:
        return sum(kernel.fuel for kernel in self.kernels)

    @property
    def has_launched(self) -> bool:
        return bool(self.kernels or self.unmetered)


@dataclass(frozen=True)
class Run:
    command: list[str]  # cut down by `identity`, since arguments may be secrets
    profile: str = "weighted"
    limit: int | None = None
    exit_code: int = 0  # as a shell gives it: 128 plus the number of a fatal signal
    signal: str | None = None
    problems: list[str] = field(default_factory=list)  # each says why some count is missing or is a lower bound
    processes: list[Process] = field(default_factory=list)  # those that used CUDA
    kernels: list[Kernel] = field(default_factory=list)
    unmetered: list[Unmetered] = field(default_factory=list)
    files: list[SourceFile] = field(default_factory=list)  # empty without --lines
    seconds: float | None = None  # the limit for one launch
    root: str = ""  # the project's folder; the sources under it are the user's own
    machine: dict[str, str] = field(default_factory=dict)  # "gpu", "driver", "compiler", and each framework's version
    contexts: list[Context] = field(default_factory=list)  # The totals above include them.
    sass: list[SassCount] = field(default_factory=list)
    copied: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "command", identity(self.command))

    @property
    def work(self) -> Context:
        """The whole run as one context."""
        return Context("", self.kernels, self.unmetered, self.files, self.problems, self.sass, self.copied)

    def with_work(self, work: Context) -> Run:
        return replace(self, **{name: value for name, value in vars(work).items() if name != "name"})

    @property
    def fuel(self) -> int:
        return self.work.fuel

    @property
    def complete(self) -> bool:
        """Whether the command ended by itself, and all that it launched was counted."""
        return not (self.problems or self.signal) and all(kernel.complete for kernel in self.kernels)

    @property
    def out_of_fuel(self) -> bool:
        """Where a run has contexts, the limit holds for each of them."""
        spent = max((context.fuel for context in self.contexts), default=self.fuel)
        return self.limit is not None and spent > self.limit

    def to_data(self) -> dict[str, Any]:
        """The three totals are there for scripts. A reader derives them again."""
        totals = {"fuel": self.fuel, "complete": self.complete, "out_of_fuel": self.out_of_fuel}
        stored = replace(self, contexts=[replace(context, files=[]) for context in self.contexts])
        return {"format": FORMAT, "kind": KIND, **totals, **to_data(stored)}


def identity(command: Sequence[str]) -> list[str]:
    """The program's name and, for Python, its script or module. Any other word of a command may be a secret."""
    words = list(command)
    if words and os.path.basename(words[0]) == "env":
        started = list(dropwhile(lambda word: re.match(r"\w+=", word), words[1:]))
        words = started if started and not started[0].startswith("-") else words[:1]
    program = list(map(os.path.basename, words[:1]))
    if not (program and re.fullmatch(r"python[\d.]*t?", program[0])):
        return program
    match list(dropwhile(lambda word: re.fullmatch(r"-[BEIOPSbdsu]+", word), words[1:])):
        case ["-m", module, *_]:
            return [*program, "-m", module]
        case [script, *_] if script.endswith(".py") and not script.startswith("-"):
            return [*program, os.path.basename(script)]
    return program


def check_output(path: Path, kind: str = "the record of a run", start: str = f'(?s).*"{KIND}"') -> None:
    """Refuse to replace anything but an earlier output, which begins with the pattern `start`."""
    files.refuse_special(path)
    if path.is_dir():
        raise UsageError(f"{path} is a folder", "name a file")
    if path.exists():
        with path.open("rb") as file:
            found = file.read(200)
        if found and not re.match(start.encode(), found):
            cause = f"{path} exists, and is not {kind}: ptx-fuel did not make it"
            raise UsageError(cause, "remove it, or name another file")


def write(path: Path, run: Run) -> None:
    publish.file(path, encode(run.to_data()))


def encode(data: dict[str, Any]) -> bytes:
    """JSON with a line for each kernel, file and test, so that version control shows which of them changed."""

    def value(member: Any) -> str:
        if member and isinstance(member, list) and isinstance(member[0], dict):
            return "[\n" + ",\n".join(f"    {json.dumps(record)}" for record in member) + "\n  ]"
        return json.dumps(member)

    return ("{\n" + ",\n".join(f'  "{key}": {value(member)}' for key, member in data.items()) + "\n}\n").encode()


def read(path: Path) -> Run:
    data = text.read_json(path, limit=_LARGEST)
    if data.get("kind") != KIND:
        raise UsageError(f"{path} is not the record of a run", _FIX)
    text.check_format(path, data.get("format"), FORMAT)
    shapes.check(data, {"kernels": list} | _shape(Run), f"{path} is damaged", _FIX)
    try:
        run: Run = from_data(Run, data)
        # A merge in version control can leave a line twice.
        for where, records in (("kernels", run.kernels), ("contexts", run.contexts)):
            for name, count in Counter(each.name for each in records).items():
                if count > 1:
                    raise ValueError(f"{name} stands twice in {where}")
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}", _FIX) from None
    return run


def to_data(record: Any, *, brief: bool = False) -> Any:
    """A record as JSON data, if `brief` without its defaults. `dataclasses.asdict` is several times slower."""
    if isinstance(record, list):
        return [to_data(each, brief=brief) for each in record]
    if not is_dataclass(record):
        return record
    return {
        name: to_data(value, brief=brief) if isinstance(value, list) else value
        for name, value in vars(record).items()
        if not (brief and value == getattr(type(record), name, []))
    }


def from_data(kind: Any, value: Any) -> Any:
    """The reverse of `to_data`. An absent key has its default, and an unknown one is ignored."""
    if isinstance(value, list):
        (member,) = get_args(kind)
        return [from_data(member, each) for each in value]
    if type(value) is int and not 0 <= value < 1 << 128:
        raise ValueError(f"{value} is not a count")
    if not (isinstance(kind, type) and is_dataclass(kind)):
        return value
    return kind(**{name: from_data(each, value[name]) for name, each in _field_types(kind).items() if name in value})


@cache
def _field_types(record: Any) -> dict[str, Any]:
    return get_type_hints(record)


def _shape(kind: Any) -> Any:
    """A field's type, as `shapes` writes it."""
    if isinstance(kind, type) and is_dataclass(kind):
        required = {each.name for each in fields(kind) if each.default is each.default_factory is MISSING}
        return {name if name in required else f"{name}?": _shape(each) for name, each in _field_types(kind).items()}
    members = [None if each is NoneType else _shape(each) for each in get_args(kind)]
    if get_origin(kind) is dict:
        return {str: members[1]}
    return tuple(members) if isinstance(kind, UnionType) else members or kind
