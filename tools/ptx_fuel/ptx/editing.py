"""Small changes to statements."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ptx_fuel.ptx.prototypes import result_tokens
from ptx_fuel.ptx.statements import Kind, Statement

# A label before one of these directives is that directive's name, and marks no place in the code.
_NAMED = (".branchtargets", ".calltargets", ".callprototype")


def inserted(lines: Iterable[str]) -> str:
    """Format new lines as text that can follow any statement."""
    return "".join(f"\n{line}" if line.endswith(":") else f"\n\t{line}" for line in lines)


def opening(statements: Sequence[Statement]) -> tuple[Sequence[Statement], Sequence[Statement], Sequence[Statement]]:
    """Split a block into its label, the pragmas and `.loc` directives that must stay at its top, and the rest."""
    names = [statement.name for statement in statements[1:2]]
    labels = int(bool(statements) and statements[0].kind is Kind.LABEL and not set(names) & set(_NAMED))
    end = labels
    while end < len(statements) and statements[end].is_annotation:
        end += 1
    return statements[:labels], statements[labels:end], statements[end:]


def with_last_operand(statement: Statement, operand: str) -> Statement:
    return _with_operands(statement, [*statement.operands[:-1], operand])


def with_renamed(statement: Statement, old: str, new: str) -> Statement:
    if old not in statement.operands:
        return statement
    return _with_operands(statement, [new if token == old else token for token in statement.operands])


def with_result_and_arguments(statement: Statement, result: str, first: Sequence[str]) -> Statement:
    """Give a header, a call or a prototype another result, and put `first` before its parameters or arguments."""
    span = result_tokens(statement)
    name, *rest = (token for token in statement.operands[span.stop :] if token != ".noreturn")
    comma = [","] if statement.kind is Kind.INSTRUCTION else []
    rest = rest[len(comma) + 1 :] if rest[: len(comma) + 1] == [*comma, "("] else [")", *rest]
    joint = [] if rest[0] == ")" else [","]
    start = [*statement.operands[: span.start], "(", result, ")", *comma, name, *comma]
    return _with_operands(statement, [*start, "(", ", ".join(first), *joint, *rest])


def negated(guard: str) -> str:
    return guard[1:] if guard.startswith("!") else f"!{guard}"


def _with_operands(statement: Statement, operands: Sequence[str]) -> Statement:
    text = f"@{statement.guard} {statement.name}" if statement.guard else statement.name
    pieces = [text]
    for previous, token in zip(["", *operands], operands, strict=False):
        pieces.append(token if previous in ("(", "[") or token in (",", ")", "[", "]") else f" {token}")
    ending = ";" if statement.text.endswith(";") and ";" not in statement.operands else ""
    return statement._replace(text="".join(pieces) + ending, operands=tuple(operands))


def unless(guard: str, lines: Sequence[str]) -> list[str]:
    """Wrap `lines` in a scope that a thread skips if `guard` holds."""
    # Given an outer label above and an inner one below with the same name, ptxas branches to the outer one. So each
    # depth of nesting has a label of its own.
    label = f"$__fuel_past_{sum(line == '{' for line in lines)}"
    return ["{", f"@{guard} bra {label};", *lines, f"{label}:", "}"]


def only_if(guard: str, lines: list[str]) -> list[str]:
    """The lines, for the threads in which `guard` holds. An empty guard always holds."""
    return unless(negated(guard), lines) if guard and lines else lines
