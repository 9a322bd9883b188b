"""The PTX with which threads finish: the lanes that are together add their fuel and their path hashes to a shard."""

from __future__ import annotations

from collections.abc import Sequence

from ptx_fuel.analysis.plan import ExpectedPath
from ptx_fuel.emit import counter
from ptx_fuel.emit.addresses import WORD, Address
from ptx_fuel.emit.options import Options
from ptx_fuel.emit.registers import FUEL, HASH, LINES, OWED, PATH, A, B, C, D, P, Q, X, Y, Z

# 32 values of this many bits have a signed 32-bit sum. What a thread owes fits too: see plan.LARGEST_COST.
_BITS = 26
_MULTIPLIER = 0x85EBCA6B
_WARP = "0xffffffff"
_DONE = "$__fuel_flushed"


def flush(options: Options, shard: Address, expected: ExpectedPath | None = None) -> list[str]:
    """The launch's first thread pays the `expected` path for every thread, and a warp adds only its difference."""
    lines = [*(_skip_if_expected(expected, options, shard) if expected else []), f"activemask.b32 {D};"]
    lines += [f"mov.u32 {C}, %lanemask_lt;", f"and.b32 {C}, {C}, {D};", f"setp.eq.u32 {Q}, {C}, 0;"]
    # C is 0 in the lane that adds. With it, ptxas cannot take the address for uniform, and sum over the warp again.
    lines += _own_shard(Z, shard, options, C if options.has_warp_sums else "0")
    lines += [f"sub.s32 {OWED}, {FUEL}, {expected.fuel if expected else 0};"]
    if options.hashes_paths:
        lines += [
            # The hash is not linear in PATH, so that one thread's change of path cannot make up for another's.
            f"mul.wide.u32 {X}, {PATH}, {_MULTIPLIER:#x};",
            f"mov.b64 {{{A}, {B}}}, {X};",
            f"xor.b32 {A}, {A}, {B};",
            f"shr.u32 {HASH}, {A}, {32 - _BITS};",
            *([f"sub.s32 {HASH}, {HASH}, {_hash(expected.path)};"] if expected else []),
        ]
    values = [OWED, HASH] if options.hashes_paths else [OWED]
    if options.has_warp_sums:
        lines += [f"redux.sync.add.s32 {value}, {value}, {D};" for value in values]
        lines += _add(values, shard, f"@{Q} ")
    else:
        lines += _lanes_alike(values, shard) if options.architecture >= 70 else []
        lines += [*_whole_warp(values, shard), *_add(values, shard)]
    return ["{", *lines, f"{_DONE}:", "}"]


def withdraw(expected: ExpectedPath, shard: Address) -> list[str]:
    """For a thread that is stopped: it will not flush, so it takes back what the first thread pays for it."""
    return [*_pay_for_launch([expected.fuel], shard), f"red.global.add.u64 {shard.operand()}, {-expected.fuel};"]


def find_line_counters(first: Address, options: Options) -> list[str]:
    return [*_own_shard(LINES, first, options), f"add.u64 {LINES}, {LINES}, {first.offset};"]


def count_threads(line_counter: int) -> list[str]:
    """The lowest lane adds for all. Its 0 is part of the count, or ptxas would sum over the warp again."""
    lines = [f"activemask.b32 {D};", f"mov.u32 {A}, %lanemask_lt;", f"and.b32 {A}, {A}, {D};"]
    lines += [f"setp.eq.u32 {Q}, {A}, 0;", f"popc.b32 {B}, {D};", f"add.u32 {B}, {B}, {A};", f"cvt.u64.u32 {X}, {B};"]
    return [*lines, f"@{Q} red.global.add.u64 [{LINES}+{WORD * line_counter}], {X};"]


def _own_shard(register: str, first: Address, options: Options, zero: str = "0") -> list[str]:
    """The register gets the address of this multiprocessor's shard, but for the offset of `first`."""
    lines = [
        f"mov.u32 {A}, %smid;",
        f"or.b32 {A}, {A}, {zero};",
        f"and.b32 {A}, {A}, {options.totals.shard_count - 1};",
    ]
    return [*lines, *first.base(register), f"mad.wide.u32 {register}, {A}, {options.totals.shard_bytes}, {register};"]


def _hash(path: int) -> int:
    high, low = divmod(path * _MULTIPLIER, 1 << 32)
    return (high ^ low) >> (32 - _BITS)


def _add(values: Sequence[str], shard: Address, guard: str = "", times: str = "1") -> list[str]:
    lines = []
    for number, value in enumerate(values):
        lines += [f"mul.wide.s32 {X}, {value}, {times};"]
        lines += [f"{guard}red.global.add.u64 [{Z}+{shard.offset + WORD * number}], {X};"]
    return lines


def _skip_if_expected(expected: ExpectedPath, options: Options, shard: Address) -> list[str]:
    """Shuffles sum only a whole warp. So where they may be needed, no lane leaves unless all can."""
    vote = [f"activemask.b32 {D};", f"vote.sync.all.pred {P}, {P}, {D};"]
    lines = [
        f"mov.u32 {A}, %ctaid.x;",
        f"setp.ne.u32 {Q}, {A}, 0;",
        f"setp.eq.and.u32 {P}, {FUEL}, {expected.fuel}, {Q};",
        *([f"setp.eq.and.u32 {P}, {PATH}, {expected.path:#x}, {P};"] if options.hashes_paths else []),
        *([] if options.has_warp_sums or expected.has_one_alternative else vote),
        f"@{P} bra {_DONE};",
        f"@{Q} bra $__fuel_later_block;",
    ]
    each = [expected.fuel, _hash(expected.path)] if options.hashes_paths else [expected.fuel]
    return [*lines, *_pay_for_launch(each, shard), "$__fuel_later_block:"]


def _pay_for_launch(each: Sequence[int], shard: Address) -> list[str]:
    lines = [f"mov.u32 {A}, %ctaid.x;"]
    for index in ("%ctaid.y", "%ctaid.z", "%tid.x", "%tid.y", "%tid.z"):
        lines += [f"mov.u32 {B}, {index};", f"or.b32 {A}, {A}, {B};"]
    lines += [f"setp.ne.u32 {P}, {A}, 0;", f"@{P} bra $__fuel_not_first;"]
    lines += counter.launch_threads(Y)
    for number, value in enumerate(each):
        lines += [f"mul.lo.u64 {X}, {Y}, {value};", f"red.global.add.u64 {shard.operand(number)}, {X};"]
    return [*lines, "$__fuel_not_first:"]


def _lanes_alike(values: Sequence[str], shard: Address) -> list[str]:
    """If all lanes took one path, the lowest pays for them."""
    if len(values) == 2:
        lines = [f"mov.b64 {X}, {{{values[0]}, {values[1]}}};", f"match.all.sync.b64 {A}|{P}, {X}, {D};"]
    else:
        lines = [f"match.all.sync.b32 {A}|{P}, {values[0]}, {D};"]
    lines += [f"@!{P} bra $__fuel_unlike;", f"popc.b32 {A}, {D};", *_add(values, shard, f"@{Q} ", A)]
    return [*lines, f"bra {_DONE};", "$__fuel_unlike:"]


def _whole_warp(values: Sequence[str], shard: Address) -> list[str]:
    """One butterfly makes both sums: even lanes gather the fuel, and odd lanes the hashes."""
    first, second = values[0], values[-1]
    lines = [
        f"setp.ne.u32 {Q}, {D}, {_WARP};",
        f"@{Q} bra $__fuel_partial;",
        f"mov.u32 {C}, %laneid;",
        f"and.b32 {A}, {C}, 1;",
        f"setp.eq.u32 {Q}, {A}, 0;",
        f"selp.b32 {A}, {first}, {second}, {Q};",
        f"selp.b32 {B}, {second}, {first}, {Q};",
    ]
    for distance in (1, 2, 4, 8, 16):
        sent = B if distance == 1 else A
        lines += [f"shfl.sync.bfly.b32 {B}, {sent}, {distance}, 31, {_WARP};", f"add.s32 {A}, {A}, {B};"]
    lines += [
        f"mad.wide.u32 {Z}, {C}, {WORD}, {Z};",
        f"setp.lt.u32 {Q}, {C}, {len(values)};",
        *_add([A], shard, f"@{Q} "),
    ]
    return [*lines, f"bra {_DONE};", "$__fuel_partial:"]
