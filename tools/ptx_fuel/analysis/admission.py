"""Decides which functions of a module are metered, and refuses code that could get round the meter."""

from __future__ import annotations

import re
from collections.abc import Iterable, Set

from gpuforge.errors import UsageError
from ptx_fuel import contract
from ptx_fuel.analysis.calls import POINTER, Calls, is_system_call
from ptx_fuel.ptx.module import Function, Module, parse
from ptx_fuel.ptx.statements import Kind, PtxError, Statement

# Older targets flush subnormal numbers to zero, so their code would compute other results under a newer target.
_OLDEST_ARCHITECTURE = 20

_STATE = frozenset({*contract.GLOBALS, *contract.KERNELS})
_OWN_STATE = (f"{contract.PRIVATE}shards", f"{contract.PRIVATE}limit_")
# The meter's own code reads these special registers. A module that redeclared one could keep its fuel from being
# counted.
_SPECIAL_REGISTERS = frozenset({"%tid", "%ntid", "%ctaid", "%nctaid", "%laneid", "%lanemask_lt", "%smid"})
_AGAIN = "meter the original source, once"


def metered_names(module: Module, skip: Iterable[str]) -> tuple[set[str], set[str]]:
    """Return the symbols of the functions to meter, and the symbols that the names in `skip` stand for."""
    symbols: dict[str, set[str]] = {}
    for item in module.items:
        if isinstance(item, Function):
            for name in (item.name, source_name(item.name)):
                symbols.setdefault(name, set()).add(item.name)
    skipped: set[str] = set()
    for name in skip:
        if name not in symbols:
            raise UsageError(f"there is no function {name} to skip", "`ptx-fuel report` lists the functions")
        skipped |= symbols[name]
    return module.definitions().keys() - skipped - set(contract.KERNELS), skipped


def source_name(symbol: str) -> str:
    """Return a mangled C++ symbol's name without its namespaces, template arguments and parameters."""
    start = re.match(r"_Z(NK?)?L?(?=\d)", symbol)
    name, at = symbol, start.end() if start else len(symbol)
    while length := re.match(r"\d{1,4}", symbol[at : at + 4]):
        at += length.end() + int(length[0])
        name = symbol[at - int(length[0]) : at]
        if start and not start[1]:
            break
    return name or symbol


def admitted(module: Module) -> Module:
    """Refuse a module that cannot be metered soundly, and raise the version of one that is too old for the meter."""
    module = _upgraded(module)
    size = module.setting(".address_size")
    if size.operands != ("64",):
        raise PtxError(size.line, "the meter needs 64-bit addresses", "compile it for a 64-bit host")
    for item in module.items:
        for statement in (item.header, *item.body) if isinstance(item, Function) else (item,):
            if statement.kind is Kind.DIRECTIVE and (hidden := _SPECIAL_REGISTERS.intersection(statement.operands)):
                raise PtxError(statement.line, f"a declaration hides the special register {min(hidden)}", "rename it")
            if contract.PRIVATE in statement.text or contract.LIMIT in statement.text:
                _check_unmetered(statement, item.name if isinstance(item, Function) else "the module")
    for directive in module.directives():
        if directive.name == ".alias":
            raise PtxError(directive.line, f"the alias {directive.operands[0]} cannot be metered", "call its target")
        if "=" in directive.operands:
            _check_names(directive, directive.operands[directive.operands.index("=") :], "an initializer")
    return module


def _upgraded(module: Module) -> Module:
    """The meter uses `activemask`, of PTX 6.2, and shuffles, of sm_30. Older PTX means the same under those."""
    version, target = module.setting(".version"), module.setting(".target")
    if module.architecture < _OLDEST_ARCHITECTURE:
        raise PtxError(target.line, "the meter needs sm_20 or newer", "compile it for a newer GPU")
    texts = {}
    if module.version < (6, 2):
        texts[version] = ".version 6.2"
    if module.architecture < 30:
        texts[target] = re.sub(r"_2\d", "_30", target.text)
    if not module.directives(".address_size"):  # ptxas then takes the host's size.
        texts[target] = f"{texts.get(target, target.text)} .address_size 64"
    if not texts:
        return module
    edited = (
        item._replace(text=texts[item]) if isinstance(item, Statement) and item in texts else item
        for item in module.items
    )
    return parse("".join(item.source for item in edited))


def check_functions(functions: Iterable[Function], calls: Calls, skipped: Set[str]) -> None:
    """Refuse a function that names the host's totals, or that calls code which is neither in the module nor skipped."""
    absent = {name: name for name in calls.undefined - skipped if not is_system_call(name)}
    if pointed_to := calls.callees[POINTER] & absent.keys():
        absent[POINTER] = min(pointed_to)
    for function in functions:
        for statement in (function.header, *function.body):
            if "gbl_" in statement.text or "_kernel" in statement.text:
                _check_names(statement, statement.tokens, function.name)
        for call in (statement for statement in function.instructions() if statement.opcode == "call"):
            if name := absent.get(calls.callee(call)):
                problem = f"{function.name} calls {name}, whose code is not in the module"
                raise PtxError(call.line, problem, f"compile it into the module, or leave it unmetered: --skip {name}")


def _check_unmetered(statement: Statement, where: str) -> None:
    """Refuse a statement that holds one of the meter's private names, or the placeholder for the limit."""
    for token in statement.tokens:
        if token.startswith(_OWN_STATE) and not {".global", ".const"}.isdisjoint(statement.tokens):
            raise PtxError(statement.line, "this module is already metered", _AGAIN)
        if contract.PRIVATE in token and token[0] != '"':
            raise PtxError(statement.line, f"{where} names {token}, which belongs to the meter", "rename it")
        if contract.LIMIT in token:
            problem = f"{where} holds {contract.LIMIT}, which the host replaces with the limit: is it already metered?"
            raise PtxError(statement.line, problem, f"{_AGAIN}; write such a number in decimal")


def _check_names(statement: Statement, tokens: Iterable[str], where: str) -> None:
    for name in (token.partition(".")[0] for token in tokens):
        if name in _STATE:
            problem = f"{where} names {name}, which belongs to the meter"
            raise PtxError(statement.line, problem, "remove the use, or skip the function if you trust it")
