"""The prices of the `weighted` profile: roughly how long an instruction occupies its unit, in 32-bit additions."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple


class Group(NamedTuple):
    price: int
    opcodes: str
    wide_integer: int = 0  # This is the price on 64-bit integers, or 0 if it is the same.
    double: int = 0  # This is the price on .f64, or 0 if it is the same.


GROUPS = (
    Group(1, "mov cvta selp slct mapa getctarank isspacep istypep createpolicy stacksave stackrestore alloca"),
    Group(
        1,
        "add sub addc subc neg abs min max and or xor not cnot lop3 shl shr shf prmt set setp testp copysign "
        "szext bmsk",
        wide_integer=2,
        double=4,
    ),
    Group(1, "mul mad madc fma mul24 mad24", wide_integer=4, double=4),
    Group(
        2,
        "cvt sad dp2a dp4a bfe bfi vadd vadd2 vadd4 vsub vsub2 vsub4 vabsdiff vabsdiff2 vabsdiff4 vmin vmin2 vmin4 "
        "vmax vmax2 vmax4 vavrg2 vavrg4 vset vset2 vset4 vshl vshr vmad",
        double=4,
    ),
    Group(4, "popc clz bfind brev fns clmad sin cos tanh ex2 lg2", wide_integer=8),
    Group(16, "div rem rcp sqrt rsqrt", wide_integer=64, double=64),
    Group(2, "bra brx ret exit trap brkpt pmevent"),
    Group(2, "shfl vote match redux activemask elect movmatrix"),
    Group(8, "call bar barrier mbarrier membar fence nanosleep griddepcontrol setmaxnreg clusterlaunchcontrol"),
    Group(8, "ld ldu st prefetch prefetchu applypriority discard ldmatrix stmatrix"),
    Group(16, "tex tld4 txq suld sust sured suq cp tensormap fabric spcompress spdecompress"),
    Group(32, "atom red multimem mma wmma"),
    Group(128, "wgmma tcgen05"),
)
# Loads, stores and atomics cost less on memory that is nearer, and approximations cost less than exact results.
NEAR_MEMORY = {"param": 1, "const": 1, "shared": 2, "local": 4}
SHARED_ATOMIC = 8
APPROXIMATE = 4

BY_OPCODE = {opcode: group for group in GROUPS for opcode in group.opcodes.split()}


@cache
def weighted(name: str) -> int:
    """The price of an instruction such as `ld.shared.f32`."""
    opcode, *modifiers = (word.partition("::")[0] for word in name.split("."))
    group = BY_OPCODE[opcode]
    if opcode in ("ld", "st"):
        return next((NEAR_MEMORY[word] for word in modifiers if word in NEAR_MEMORY), group.price)
    if opcode in ("atom", "red") and "shared" in modifiers:
        return SHARED_ATOMIC
    if "f64" in modifiers:
        return group.double or group.price
    if "approx" in modifiers or "full" in modifiers:
        return APPROXIMATE
    if not {"s64", "u64", "b64"}.isdisjoint(modifiers):
        return group.wide_integer or group.price
    return group.price
