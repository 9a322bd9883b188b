"""A module's text, with its metered bodies and the meter's own declarations."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ptx_fuel import contract
from ptx_fuel.emit import calling_convention, host_totals
from ptx_fuel.emit.options import Options
from ptx_fuel.ptx import editing
from ptx_fuel.ptx.module import Function, parse
from ptx_fuel.ptx.statements import Kind, PtxError, Statement


def text(
    options: Options, bodies: Mapping[str, str], registers: Mapping[str, int], host_charges: Mapping[str, int]
) -> str:
    """Join the module's items again, with the metered `bodies` in place of the original ones.

    `registers` maps kernels to their register caps. `host_charges` has what TIG's network would charge for
    initialize_kernel and finalize_kernel, if anything.
    """
    module, has_host = options.module, isinstance(options.totals, host_totals.HostTotals)
    pieces = []
    last_setting = module.setting(".address_size")
    for item in module.items:
        if isinstance(item, Statement):
            pieces += ["" if has_host and _declared_global(item) else item.source]
            pieces += [_preamble(options, has_host)] if item is last_setting else []
        elif has_host and item.name in contract.KERNELS:
            pieces += [_with_prologue(item, options.profile, host_charges.get(item.name, 0))]
        else:
            is_sharing = item.name in options.calls.sharing
            header = (calling_convention.header(item.header, options) if is_sharing else item.header).source
            if item.body and item.name in registers:
                # `.maxnreg` is only for kernels, and would forbid a link to any callee that takes more registers.
                is_local = module.has_local_caps and (options.calls.relocatable or not item.is_kernel)
                cap = ".local_maxnreg" if is_local else ".maxnreg"
                header = re.sub(rf"\{cap}\s+\w+", "", header) + f"\n{cap} {registers[item.name]}"
            pieces += [header]
            pieces += [bodies[item.name]] if item.body and item.name in bodies else [each.source for each in item.body]
    defined = module.definitions()
    for name, source in host_totals.KERNELS.items():
        if has_host and name not in defined:
            pieces += ["\n", _with_prologue(parse(source).definitions()[name], options.profile, 0, is_ours=True), "\n"]
    return "".join(pieces)


def _declared_global(directive: Statement) -> str | None:
    """Which of the host's globals a directive declares, if any. Those move to the top, before all their uses."""
    found = [name for name in contract.GLOBALS if name in directive.operands and directive.name != ".section"]
    if not found:
        return None
    is_wide = not {".u64", ".b64", ".s64"}.isdisjoint(directive.tokens)
    if not is_wide or ".global" not in directive.tokens or "," in directive.operands:
        raise PtxError(directive.line, f"{found[0]} is not a 64-bit global of its own", "declare it so, or not at all")
    return found[0]


def _preamble(options: Options, has_host: bool) -> str:
    lines = [f"{contract.MARK}: format 1, profile {options.profile}"]
    if has_host:
        declared = {_declared_global(directive): directive.text for directive in options.module.directives()}
        lines += [declared.get(name, f".visible .global .align 8 .u64 {name};") for name in contract.GLOBALS]
    return "\n".join(["", "", *lines, *options.totals.declarations(), ""])


def _with_prologue(kernel: Function, profile: str, charge: int, *, is_ours: bool = False) -> str:
    """The text of initialize_kernel or finalize_kernel, with the meter's code before its first instruction."""
    if not kernel.body:
        return kernel.source
    first = next(at for at, statement in enumerate(kernel.body) if at and statement.kind is not Kind.DIRECTIVE)
    texts = [statement.source for statement in kernel.body]
    # Without these bounds, ptxas saves registers by loading the shards a few at a time, which is slower.
    is_free = {".maxntid", ".reqntid", ".minnctapersm", ".maxnreg"}.isdisjoint(kernel.header.operands)
    bounds = "\n.maxntid 256\n.minnctapersm 1" if is_free else ""
    prologue = editing.inserted(host_totals.prologue(kernel, profile, charge, is_ours=is_ours))
    return "".join([kernel.header.source, bounds, *texts[:first], prologue, *texts[first:]])
