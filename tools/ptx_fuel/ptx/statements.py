"""PTX text as tokens and statements. Joining the statements gives the text back, comments and all."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from gpuforge.errors import UsageError
from ptx_fuel.ptx import directives
from ptx_fuel.ptx.directives import is_identifier

MAX_CHARACTERS = 64 << 20
MAX_LINES = 1_000_000

# A string has no escaped quote, so that no reader of the text can disagree with us about where it ends. For the same
# reason, source text of another language that a section embeds is one token, whose two ends must each end a line.
# Repeated groups are atomic and not possessive: CPython 3.11.2, which Debian 12 has, gets a possessive group wrong.
_TOKEN = re.compile(
    r"""[A-Za-z_$%][\w$]*+(?>(?:\.\w++(?:::\w++)*)*)
    | (?!/\*)[-+*/,;:(){}\[\]=@!|&^~?] | <<? | >>?
    | \d[\d.]*+[eE][-+]\d++ | \d[\w.]*+
    | \.(?!source_begin\b)\w++(?>(?:::\w++)*)
    | \.source_begin[ \t]*\n(?>.*?(?=\.source_end))(?<=[\n\t ])\.source_end(?=[ \t]*\n)
    | "(?>[^"\\\n]*+(?:\\[^"\n][^"\\\n]*+)*)" """,
    re.ASCII | re.DOTALL | re.VERBOSE,
)
# This matches the space and comments before a token, and then the token. If there is none, it takes all the rest.
_LEAD_AND_TOKEN = re.compile(rf"((?>(?:[ \t\n\f]++|//[^\n]*+|/\*.*?\*/)*))({_TOKEN.pattern}|.*)", _TOKEN.flags)
_UNCLOSED = {
    "/*": "a comment is not closed",
    '"': "a string is not closed, or holds an escaped quote",
    ".source_begin": ".source_begin and .source_end must each end a line",
}
_LONGEST_SHAPE = 20


class PtxError(UsageError):
    """PTX that is broken, or that cannot be metered."""

    def __init__(self, line: int, problem: str, fix: str = "correct the PTX, or compile it again") -> None:
        super().__init__(f"line {line}: {problem}", fix)
        self.line = line
        self.problem = problem


class Kind(Enum):
    INSTRUCTION = auto()
    DIRECTIVE = auto()
    LABEL = auto()
    OPEN = auto()
    CLOSE = auto()
    END = auto()  # This holds the space and comments after the last statement.


_PUNCTUATION = {"{": Kind.OPEN, "}": Kind.CLOSE, "": Kind.END}


class Statement(NamedTuple):
    kind: Kind
    lead: str  # This is the space and the comments before the statement.
    text: str
    line: int
    name: str  # This is the opcode with its modifiers, the first word of a directive, or the label.
    operands: tuple[str, ...] = ()  # These are the tokens after the name, without the semicolon.
    guard: str = ""  # This is the predicate, such as "%p" or "!%p".
    opcode: str = ""  # This is an instruction's name without its modifiers, and is empty for other statements.

    @property
    def source(self) -> str:
        return self.lead + self.text

    @property
    def tokens(self) -> tuple[str, ...]:
        return (self.name, *self.operands)

    @property
    def is_annotation(self) -> bool:
        """Whether it is a directive that only describes the code after it."""
        return self.name in (".loc", ".loc_intermediate", ".pragma")


def split(text: str) -> Iterator[Statement]:
    """The statements of `text`, whose line endings must be LF."""
    if len(text) > MAX_CHARACTERS or text.count("\n") > MAX_LINES:
        limit = f"{MAX_LINES:,} lines or {MAX_CHARACTERS >> 20} MiB"
        raise UsageError(f"the PTX is larger than the limit of {limit}", "split it into several modules")
    # Each token makes three pieces: an empty one, its lead, and itself. An empty token stands for the end of the text.
    pieces = _LEAD_AND_TOKEN.split(text)
    tokens = pieces[2::3]
    del tokens[tokens.index("") + 1 :]
    if len(tokens) > 1 and not _TOKEN.fullmatch(rest := tokens[-2]):
        known = (problem for start, problem in _UNCLOSED.items() if rest.startswith(start))
        raise PtxError(text.count("\n", 0, -len(rest)) + 1, next(known, f"unexpected character {rest[0]!r}"))
    at, line = 0, 1
    while at < len(tokens):
        name, lead = tokens[at], pieces[3 * at + 1]
        line += lead.count("\n")
        end, operands, guard, opcode = at + 1, list[str](), "", ""
        if name in _PUNCTUATION:
            kind = _PUNCTUATION[name]
        elif name[0] == ".":
            kind, (operands, end) = Kind.DIRECTIVE, _directive(tokens, at, line)
        elif tokens[end] == ":" and is_identifier(name):
            kind, end = Kind.LABEL, end + 1
        else:
            kind, (guard, name, operands, end) = Kind.INSTRUCTION, _instruction(tokens, at, line)
            opcode = name.partition(".")[0]
        source = "".join(pieces[3 * at + 2 : 3 * end])
        yield Statement(kind, lead, source, line, name, tuple(operands), guard, opcode)
        at, line = end, line + source.count("\n")


def _instruction(tokens: list[str], at: int, line: int) -> tuple[str, str, list[str], int]:
    """Read an instruction's guard, name and operands. The last result is the position after its semicolon."""
    if tokens[at] == tokens[at + 1] == "@":
        raise PtxError(line, "the directive @@DWARF is not supported", "use .section, which replaced it in PTX 2.0")
    try:
        own = tokens[at : tokens.index(";", at)]
    except ValueError:
        own = [tokens[at], ":"]
    # A colon that no `?` awaits is that of a label, so the statement has run on into the next one.
    if ":" in own and min(accumulate((token == "?") - (token == ":") for token in own)) < 0:
        raise PtxError(line, f"the statement that begins with {own[0]} has no semicolon")
    first = 0 if tokens[at] != "@" else 3 if tokens[at + 1] == "!" else 2
    if first >= len(own) or not own[first][0].isalpha():
        raise PtxError(line, f"expected an instruction, and found {[*own, ';'][min(first, len(own))][:40]!r}")
    rest = first + 1
    while rest < len(own) and own[rest][0] == ".":  # Space may stand before a modifier.
        rest += 1
    return "".join(own[1:first]), "".join(own[first:rest]), own[rest:], at + len(own) + 1


def _directive(tokens: list[str], at: int, line: int) -> tuple[list[str], int]:
    """Read a directive's operands. The second result is the position after it."""
    name, start = tokens[at], at + 1
    if problem := directives.start_problem(name):
        raise PtxError(line, problem, "correct it, or upgrade gpuforge if PTX has gained it")
    if name in directives.UNTERMINATED:
        shape = directives.UNTERMINATED[name].match("".join(map(_shape, tokens[start : start + _LONGEST_SHAPE])))
        end = start + shape.end() if shape else None
    elif name in directives.SECTIONS:
        end = _section_end(tokens, start)
    else:
        end = _terminator(tokens, at, line)
        if problem := directives.shape_problem(tokens[at:end]):
            raise PtxError(line, problem)
        return tokens[start:end], end + 1 if tokens[end] == ";" else end
    if end is None:
        raise PtxError(line, f"the directive {name} is malformed")
    return tokens[start:end], end


@lru_cache(1024)
def _shape(token: str) -> str:
    """The character that stands for a token in `directives.UNTERMINATED`."""
    return "0" if re.fullmatch(r"[\d.]{1,20}", token) else "a" if token and is_identifier(token) else token[:1]


def _section_end(tokens: list[str], start: int) -> int | None:
    """A section has at most a name before its braces, and no semicolon in them."""
    depth = 0
    for at in range(start, len(tokens)):
        depth += (tokens[at] == "{") - (tokens[at] == "}")
        if tokens[at] == ";" or depth < 0 or (depth == 0 and at > start):
            return at + 1 if tokens[at] == "}" and depth == 0 else None
    return None


def _terminator(tokens: list[str], start: int, line: int) -> int:
    """The position of a directive's semicolon, or of the brace that opens the body after a function's header."""
    is_header = in_pragma = False  # A `.pragma` in a header has a semicolon that does not end the header.
    for at in range(start, len(tokens)):
        token = tokens[at]
        if (token == ";" and not in_pragma) or (token == "{" and is_header):
            return at
        is_header = is_header or token in directives.FUNCTIONS
        in_pragma = is_header and (token == ".pragma" or (in_pragma and token != ";"))
    raise PtxError(line, f"the directive {tokens[start]} never ends")
