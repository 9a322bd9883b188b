"""The PTX that closes an account: the lanes that finish together add their fuel and their path hashes to a shard."""

from __future__ import annotations

from typing import NamedTuple

from ptx_fuel.emit import counter, shards
from ptx_fuel.emit.registers import FUEL, HASH, PATH, A, B, C, D, P, Q, X, Y, Z

# 32 values of this many bits have a signed 32-bit sum. What a thread owes fits too: see counter.LARGEST_COST.
_BITS = 26
_MULTIPLIER = 0x85EBCA6B
_WARP = "0xffffffff"


class Forecast(NamedTuple):
    """How most threads of a kernel are expected to finish."""

    fuel: int
    path: int


def settle(label: str, forecast: Forecast | None = None) -> list[str]:
    """With a forecast, the launch's first thread pays it for every thread, and a warp adds only its difference."""
    done = f"{label}_done"
    lines = [*counter.read(FUEL), f"activemask.b32 {D};"]
    if forecast:
        lines += _as_forecast(forecast, label, done)
    lines += [
        # The hash is not linear in PATH, so that one thread's change of path cannot make up for another's.
        f"mul.wide.u32 {X}, {PATH}, {_MULTIPLIER:#x};",
        f"mov.b64 {{{A}, {B}}}, {X};",
        f"xor.b32 {A}, {A}, {B};",
        f"shr.u32 {HASH}, {A}, {32 - _BITS};",
    ]
    if forecast:
        lines += [f"sub.s32 {FUEL}, {FUEL}, {forecast.fuel};", f"sub.s32 {HASH}, {HASH}, {_hash(forecast.path)};"]
    lines += [
        f"mov.u32 {A}, %smid;",
        f"and.b32 {A}, {A}, {shards.SHARD_COUNT - 1};",
        f"mov.u64 {Z}, {shards.SHARDS};",
        f"mad.wide.u32 {Z}, {A}, {shards.SHARD_BYTES}, {Z};",
    ]
    lines += [*_whole_warp(label, done), *_lanes_alike(label, done)]
    return [*lines, *_add(FUEL, Z), *_add(HASH, f"{Z}+8"), f"{done}:"]


def _hash(path: int) -> int:
    high, low = divmod(path * _MULTIPLIER, 1 << 32)
    return (high ^ low) >> (32 - _BITS)


def _add(value: str, address: str, guard: str = "") -> list[str]:
    return [f"cvt.s64.s32 {X}, {value};", f"{guard}red.global.add.u64 [{address}], {X};"]


def _as_forecast(forecast: Forecast, label: str, done: str) -> list[str]:
    lines = [
        f"mov.u32 {A}, %ctaid.x;",
        f"setp.ne.u32 {Q}, {A}, 0;",
        f"setp.eq.and.u32 {P}, {FUEL}, {forecast.fuel}, {Q};",
        f"setp.eq.and.u32 {P}, {PATH}, {forecast.path:#x}, {P};",
        f"vote.sync.all.pred {P}, {P}, {D};",
        f"@{P} bra {done};",
        f"@{Q} bra {label}_rest;",
    ]
    for index in ("%ctaid.y", "%ctaid.z", "%tid.x", "%tid.y", "%tid.z"):
        lines += [f"mov.u32 {B}, {index};", f"or.b32 {A}, {A}, {B};"]
    lines += [f"setp.ne.u32 {P}, {A}, 0;", f"@{P} bra {label}_rest;", *counter.thread_count(Y)]
    for offset, each in ((0, forecast.fuel), (8, _hash(forecast.path))):
        lines += [f"mul.lo.u64 {X}, {Y}, {each};", f"red.global.add.u64 [{shards.SHARDS}+{offset}], {X};"]
    return [*lines, f"{label}_rest:"]


def _whole_warp(label: str, done: str) -> list[str]:
    """One butterfly makes both sums: even lanes gather the fuel, and odd lanes the hashes."""
    lines = [
        f"setp.ne.u32 {Q}, {D}, {_WARP};",
        f"@{Q} bra {label}_partial;",
        f"mov.u32 {C}, %laneid;",
        f"and.b32 {A}, {C}, 1;",
        f"setp.eq.u32 {Q}, {A}, 0;",
        f"selp.b32 {A}, {FUEL}, {HASH}, {Q};",
        f"selp.b32 {B}, {HASH}, {FUEL}, {Q};",
    ]
    for distance in (1, 2, 4, 8, 16):
        sent = B if distance == 1 else A
        lines += [f"shfl.sync.bfly.b32 {B}, {sent}, {distance}, 31, {_WARP};", f"add.s32 {A}, {A}, {B};"]
    lines += [f"mad.wide.u32 {Y}, {C}, 8, {Z};", f"setp.lt.u32 {Q}, {C}, 2;", *_add(A, Y, f"@{Q} ")]
    return [*lines, f"bra {done};", f"{label}_partial:"]


def _lanes_alike(label: str, done: str) -> list[str]:
    """If all lanes took one path, the highest pays for them."""
    lines = [
        f"bfind.u32 {C}, {D};",
        f"shfl.sync.idx.b32 {A}, {FUEL}, {C}, 31, {D};",
        f"shfl.sync.idx.b32 {B}, {HASH}, {C}, 31, {D};",
        f"setp.eq.u32 {Q}, {A}, {FUEL};",
        f"setp.eq.and.u32 {Q}, {B}, {HASH}, {Q};",
        f"vote.sync.all.pred {Q}, {Q}, {D};",
        f"@!{Q} bra {label}_unlike;",
        f"mov.u32 {A}, %laneid;",
        f"setp.eq.u32 {Q}, {A}, {C};",
        f"popc.b32 {A}, {D};",
    ]
    for value, offset in ((FUEL, 0), (HASH, 8)):
        lines += [f"mul.wide.s32 {X}, {value}, {A};", f"@{Q} red.global.add.u64 [{Z}+{offset}], {X};"]
    return [*lines, f"bra {done};", f"{label}_unlike:"]
