"""Snippets with which threads finish. Lanes that finish together sum their fuel and path hashes, and add to a shard."""

from __future__ import annotations

from collections.abc import Sequence

from ptx_fuel.analysis.plan import ExpectedPath
from ptx_fuel.emit import counter
from ptx_fuel.emit.options import Options
from ptx_fuel.emit.registers import FUEL, HASH, MASK, OWED, PATH, WARP, WORD, A, Address, B, C, D, P, Q, X, Y, Z
from ptx_fuel.ptx import editing

# A warp's 32 values of this many bits have a sum that fits a signed 32-bit register. Hashes are cut to this size, and
# `plan.LARGEST_COST` keeps what a thread owes within it.
_BITS = 26
_MULTIPLIER = 0x85EBCA6B
_DONE = "$__fuel_flushed"


def flush(options: Options, shard: Address, expected: ExpectedPath | None = None) -> list[str]:
    """Add what the active lanes owe to a shard.

    With an `expected` path, the first thread of the launch adds that path's fuel and hash for every thread. Threads
    that took the path then add nothing, and the others add only their difference from it.
    """
    lines = [f"activemask.b32 {D};", f"sub.s32 {OWED}, {FUEL}, {expected.fuel if expected else 0};"]
    values = [OWED, HASH] if options.hashes_paths else [OWED]
    if options.hashes_paths:
        lines += [
            # This scrambling is not linear, so that one thread's change of path cannot cancel another's.
            f"mul.wide.u32 {X}, {PATH}, {_MULTIPLIER:#x};",
            f"mov.b64 {{{A}, {B}}}, {X};",
            f"xor.b32 {A}, {A}, {B};",
            f"shr.u32 {HASH}, {A}, {32 - _BITS};",
            f"sub.s32 {HASH}, {HASH}, {_hash(expected.path) if expected else 0};",
        ]
    if options.module.has_warp_sums:
        lines += [*lowest_lane(), *own_shard(shard, options, C)]
        lines += [*(f"redux.sync.add.s32 {value}, {value}, {D};" for value in values), *_add(values, shard, "1")]
    else:
        lines += _sum_without_redux(values, shard, options)
    return unless_expected(options, shard, expected, lines)


def unless_expected(
    options: Options, shard: Address, expected: ExpectedPath | None, lines: list[str], tallies: Sequence[str] = ()
) -> list[str]:
    """Skip the `lines` of a flush in threads that took the expected path. The first thread pays for all of those."""
    if not expected:
        return ["{", *lines, f"{_DONE}:", "}"]
    each = [expected.fuel, _hash(expected.path)] if options.hashes_paths else [expected.fuel]
    skip = [*is_expected(options, expected, tallies), f"@{P} bra {_DONE};"]
    return ["{", *skip, *editing.unless(Q, pay_for_launch(each, shard)), *lines, f"{_DONE}:", "}"]


def is_expected(options: Options, expected: ExpectedPath, tallies: Sequence[str] = (), guard: str = "") -> list[str]:
    """Set Q outside the first blocks of the launch. Set P there if `guard` holds and the thread has nothing to flush.

    Line tallies need many lanes, and without `redux` only a whole warp is summed quickly. P is then the same in all.
    """
    values = {
        FUEL: expected.fuel,
        **({PATH: expected.path} if options.hashes_paths else {}),
        **dict.fromkeys(tallies, 0),
    }
    lines = [f"mov.u32 {A}, %ctaid.x;", f"setp.ne.u32 {Q}, {A}, 0;", f"and.pred {P}, {Q}, {guard or Q};"]
    lines += [f"setp.eq.and.u32 {P}, {register}, {value}, {P};" for register, value in values.items()]
    needs_warp = tallies or not (options.module.has_warp_sums or expected.has_one_alternative)
    return [*lines, f"activemask.b32 {D};", f"vote.sync.all.pred {P}, {P}, {D};"] if needs_warp else lines


def withdraw(expected: ExpectedPath, shard: Address) -> list[str]:
    """Take a stopped thread's share of the expected path out of the total, since that thread will never flush.

    If it is the first thread of the launch, it must still add the shares of the others.
    """
    return [*pay_for_launch([expected.fuel], shard), f"red.global.add.u64 {shard.operand()}, {-expected.fuel};"]


def lowest_lane() -> list[str]:
    """Put the lanes of the mask D that are below this one into C, and set Q if there are none."""
    return [f"mov.u32 {C}, %lanemask_lt;", f"and.b32 {C}, {C}, {D};", f"setp.eq.u32 {Q}, {C}, 0;"]


def own_shard(first: Address, options: Options, word: str = "0", chooser: str = "%smid") -> list[str]:
    """Put the address of a word of this multiprocessor's shard, without the offset of `first`, into Z.

    ptxas sums over the warp before any atomic whose address it knows to be uniform, which would be a second sum. A
    `word` or a `chooser` that differs between lanes prevents that, even if only one lane adds.
    """
    totals = options.totals
    lines = [f"mov.u32 {A}, {chooser};", f"and.b32 {A}, {A}, {totals.shard_count - 1};"]
    lines += [f"mad.lo.u32 {A}, {A}, {totals.shard_bytes // WORD}, {word};"]
    return [*lines, *first.base(Z), f"mad.wide.u32 {Z}, {A}, {WORD}, {Z};"]


def _hash(path: int) -> int:
    """What `flush` makes of the path hash `path`."""
    high, low = divmod(path * _MULTIPLIER, 1 << 32)
    return (high ^ low) >> (32 - _BITS)


def _add(values: Sequence[str], shard: Address, times: str) -> list[str]:
    """If Q is set, add the values, multiplied by `times`, to consecutive words from Z on."""
    lines = []
    for number, value in enumerate(values):
        lines += [f"mul.wide.s32 {X}, {value}, {times};"]
        lines += [f"@{Q} red.global.add.u64 [{Z}+{shard.offset + WORD * number}], {X};"]
    return lines


def pay_for_launch(each: Sequence[int], shard: Address) -> list[str]:
    """In the first thread of the launch, add each value times the number of threads to its word of the first shard."""
    lines = [f"mov.u32 {A}, %ctaid.x;"]
    for index in ("%ctaid.y", "%ctaid.z", "%tid.x", "%tid.y", "%tid.z"):
        lines += [f"mov.u32 {B}, {index};", f"or.b32 {A}, {A}, {B};"]
    lines += [f"setp.ne.u32 {P}, {A}, 0;"]
    pay = counter.launch_threads(Y)
    for number, value in enumerate(each):
        pay += [f"mul.lo.u64 {X}, {Y}, {value};", f"red.global.add.u64 {shard.operand(number)}, {X};"]
    return [*lines, *editing.unless(P, pay)]


def _sum_without_redux(values: Sequence[str], shard: Address, options: Options) -> list[str]:
    """Add the values of the active lanes to a shard, by the cheapest of three ways that fits.

    In a whole warp, lane 0 adds the fuel and lane 1 the hash, since one atomic instruction costs less than two.
    """
    first, second = values[0], values[-1]
    lines = [
        f"mov.u32 {C}, %laneid;",
        *own_shard(shard, options, C),
        f"and.b32 {A}, {C}, 1;",
        f"setp.eq.u32 {Q}, {A}, 0;",
    ]
    lines += [f"selp.b32 {A}, {first}, {second}, {Q};", f"selp.b32 {B}, {second}, {first}, {Q};"]
    add_pair = [f"setp.lt.u32 {Q}, {C}, {len(values)};", *_add([A], shard, "1"), f"bra {_DONE};"]
    # If all lanes of a whole warp are alike, their sum is a product. P tells whether the active lanes are alike.
    if options.module.architecture >= 70:
        lines += [f"mov.b64 {X}, {{{FUEL}, {PATH if options.hashes_paths else 0}}};"]
        lines += [f"match.all.sync.b64 {MASK}|{P}, {X}, {D};", f"setp.ne.u32 {Q}, {MASK}, {WARP};"]
        lines += editing.unless(Q, [f"shl.b32 {A}, {A}, 5;", *add_pair])
    else:
        lines += [f"setp.ne.u32 {P}, 0, 0;"]
    # In any other whole warp, one butterfly of shuffles makes both sums, in the even lanes and in the odd ones.
    butterfly = []
    for distance in (1, 2, 4, 8, 16):
        sent = B if distance == 1 else A
        butterfly += [f"shfl.sync.bfly.b32 {B}, {sent}, {distance}, 31, {WARP};", f"add.s32 {A}, {A}, {B};"]
    lines += [f"setp.ne.u32 {Q}, {D}, {WARP};", *editing.unless(Q, [*butterfly, *add_pair])]
    # In part of a warp, the lowest lane adds for all if they are alike. Otherwise each lane adds for itself.
    lines += [*lowest_lane(), f"or.pred {Q}, {Q}, !{P};", f"popc.b32 {B}, {D};", f"selp.b32 {B}, {B}, 1, {P};"]
    return [*lines, *own_shard(shard, options), *_add(values, shard, B)]
