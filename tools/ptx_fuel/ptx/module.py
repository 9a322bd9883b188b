"""A PTX module: its directives and its functions."""

from __future__ import annotations

import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ptx_fuel.ptx.directives import FUNCTIONS, SECTIONS, is_identifier
from ptx_fuel.ptx.statements import Kind, PtxError, Statement, split

MAX_NESTING = 256


class Parameter(NamedTuple):
    name: str
    type: str  # This is a type such as "u64", or "b8" for a structure.


@dataclass(frozen=True)
class Function:
    """A kernel or a device function. A declaration has no body; a definition's includes its braces."""

    header: Statement
    name: str
    body: Sequence[Statement]

    @property
    def is_kernel(self) -> bool:
        return ".entry" in self.header.tokens

    @property
    def source(self) -> str:
        return self.header.source + "".join(statement.source for statement in self.body)

    def parameters(self) -> list[Parameter]:
        listed = " ".join(self.header.operands[name_position(self.header) :])
        found = re.findall(r"\.param (?:\.align \d+ )?\.(\w+) (?:\.\w+ |\d+ )*(\S+)", listed)
        return [Parameter(name, kind) for kind, name in found]

    def instructions(self) -> list[Statement]:
        return [statement for statement in self.body if statement.opcode]

    @cached_property
    def opcodes(self) -> set[str]:
        return {statement.opcode for statement in self.body}


@dataclass(frozen=True)
class Module:
    items: Sequence[Statement | Function]

    @property
    def source(self) -> str:
        return "".join(item.source for item in self.items)

    @cached_property
    def version(self) -> tuple[int, int]:
        setting = self.setting(".version")
        found = re.fullmatch(r"(\d+)\.(\d+)", setting.operands[0])
        if not found:
            raise PtxError(setting.line, "the directive .version is malformed")
        return int(found[1]), int(found[2])

    @cached_property
    def target(self) -> str:
        """Its architecture without the prefix, such as "90a"."""
        setting = self.setting(".target")
        found = re.search(r" (?:sm|compute)_(\d{2,4}[a-z]?) ", f" {' '.join(setting.operands)} ")
        if not found:
            raise PtxError(setting.line, ".target names no architecture")
        return found[1]

    @property
    def architecture(self) -> int:
        return int(self.target.rstrip(string.ascii_lowercase))

    @property
    def has_warp_sums(self) -> bool:
        """Whether its target and version allow `redux`, which sums over a warp in one instruction."""
        return self.architecture >= 80 and self.version >= (7, 0)

    @property
    def has_local_caps(self) -> bool:
        """Whether its ptxas knows `.local_maxnreg`, which caps one function's registers and not its callees'."""
        return self.version >= (9, 0)

    def definitions(self) -> dict[str, Function]:
        return {item.name: item for item in self.items if isinstance(item, Function) and item.body}

    def undefined(self) -> list[str]:
        """The functions and kernels that it declares, and leaves to another module or to the driver."""
        defined = self.definitions()
        return [item.name for item in self.items if isinstance(item, Function) and item.name not in defined]

    def directives(self, name: str = "") -> list[Statement]:
        """The module's own directives: all of them, or those called `name`."""
        return [item for item in self.items if isinstance(item, Statement) and name in ("", item.name)]

    def files(self) -> dict[int, str]:
        """The source files that `.loc` refers to, by number."""
        listed = (directive.operands for directive in self.directives(".file"))
        paths = {number: unescaped(quoted[1:-1].encode(errors="replace")) for number, quoted, *_ in listed}
        return {int(n): path.decode(errors="replace").replace("\0", "") for n, path in paths.items() if n.isdigit()}

    def setting(self, name: str) -> Statement:
        """The module's `.version`, `.target` or `.address_size`, which must be there."""
        found = self.directives(name)
        if not found:
            raise PtxError(1, f"there is no {name} directive", "check that this is a whole PTX module")
        return found[0]


def parse(text: str) -> Module:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    items: list[Statement | Function] = []
    defined: dict[str, Statement] = {}
    statements = split(text)
    for statement in statements:
        if statement.kind not in (Kind.DIRECTIVE, Kind.END):
            raise PtxError(statement.line, f"{statement.name} stands outside any function", "check that this is PTX")
        if statement.name in SECTIONS or FUNCTIONS.isdisjoint(statement.tokens):
            items.append(statement)
            continue
        name = statement.operands[name_position(statement)]
        body = () if statement.text.endswith(";") and ";" not in statement.operands else _body(name, statements)
        if body and defined.setdefault(name, statement) is not statement:
            raise PtxError(statement.line, f"{name} is defined twice")
        items.append(Function(statement, name, body))
    return Module(items)


def name_position(statement: Statement) -> int:
    """The index of the operand that names the function in a header, a call or a prototype.

    It is the first name outside parentheses, since a result may come before it.
    """
    depth = 0
    for position, token in enumerate(statement.operands):
        depth += (token == "(") - (token == ")")
        if depth == 0 and is_identifier(token):
            return position
    raise PtxError(statement.line, f"{statement.name} names no function")


def is_indirect(call: Statement) -> bool:
    """Whether a call goes through a pointer, which shows in the prototype or list of targets at its end.

    The name alone does not tell, since a pointer may have the name of a function.
    """
    return name_position(call) < len(call.operands) - 1 and call.operands[-1] != ")"


def unescaped(path: bytes) -> bytes:
    """Decode a path as compilers quote it, with octal escapes for the bytes outside ASCII."""
    return re.sub(rb"\\(?:([0-3][0-7][0-7])|(.))", lambda match: match[2] or bytes([int(match[1], 8)]), path)


def _body(name: str, statements: Iterator[Statement]) -> list[Statement]:
    body = []
    depth = 0
    for statement in statements:
        body.append(statement)
        depth += (statement.kind is Kind.OPEN) - (statement.kind is Kind.CLOSE)
        if depth > MAX_NESTING:
            raise PtxError(statement.line, f"{name} nests braces past the limit of {MAX_NESTING}", "flatten them")
        if statement.kind is Kind.DIRECTIVE and (".entry" in statement.tokens or ".func" in statement.tokens):
            if statement.text.endswith(";"):
                raise PtxError(statement.line, f"{name} holds a .func declaration", "move it outside the function")
            break
        if depth == 0 and statement.kind is Kind.CLOSE:
            return body
    raise PtxError(body[0].line, f"the body of {name} is not closed")
