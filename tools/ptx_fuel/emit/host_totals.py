"""The totals of TIG's host contract, and the two kernels that reset and read them.

Atomic additions to one address queue, so warps add to one of several shards. A shard holds a sum of fuel and a sum of
path hashes. finalize_kernel moves what those sums have gained since its last run into the host's globals.
"""

from __future__ import annotations

from collections.abc import Sequence

from ptx_fuel.contract import ERROR, FINALIZE, FUEL, GLOBALS, INITIALIZE, LIMIT, OUT_OF_FUEL, SIGNATURE
from ptx_fuel.emit.registers import Address, Addresses
from ptx_fuel.ptx.module import Function
from ptx_fuel.ptx.statements import PtxError

SHARDS = "__fuel_shards"
# More shards would slow finalize_kernel, and shards that were closer together would share a slice of the L2 cache.
SHARD_COUNT, SHARD_BYTES = 32, 1024
# This global counts the loop trips and calls for which TIG's prices may charge nothing.
FREE_TRIPS = "__fuel_free_trips"
# finalize_kernel keeps the two sums of the shards in the first of these, and the total that it gave the host in the
# second.
_FOLDED, _LAST_TOTAL = "__fuel_folded", "__fuel_last_total"

KERNELS = {
    INITIALIZE: f"""
.visible .entry {INITIALIZE}(.param .u64 seed)
{{
	.reg .b64 %seed;
	ld.param.u64 %seed, [seed];
	st.global.u64 [{SIGNATURE}], %seed;
	st.global.u64 [{FUEL}], 0;
	st.global.u64 [{ERROR}], 0;
	ret;
}}
""",
    FINALIZE: f"""
.visible .entry {FINALIZE}(.param .u64 fuel, .param .u64 signature, .param .u64 error)
{{
	.reg .b64 %fuel, %signature, %error, %host<2>, %total<3>;
	ld.param.u64 %fuel, [fuel];
	ld.param.u64 %signature, [signature];
	ld.param.u64 %error, [error];
	ld.u64 %host0, [%fuel];
	ld.u64 %host1, [%signature];
	ld.global.u64 %total0, [{FUEL}];
	ld.global.u64 %total1, [{SIGNATURE}];
	ld.global.u64 %total2, [{ERROR}];
	add.u64 %total0, %total0, %host0;
	xor.b64 %total1, %total1, %host1;
	st.global.u64 [{FUEL}], %total0;
	st.global.u64 [{SIGNATURE}], %total1;
	st.u64 [%fuel], %total0;
	st.u64 [%signature], %total1;
	st.u64 [%error], %total2;
	ret;
}}
""",
}


def plain_contract() -> str:
    """The globals and kernels that an unmetered module needs, so that the same host can launch it."""
    return "".join([*(f".global .align 8 .u64 {name};\n" for name in GLOBALS), *KERNELS.values()])


class HostTotals:
    """The addresses of the totals. It has the interface of `CounterArray`, but all kernels share one total."""

    shard_bytes, shard_count = SHARD_BYTES, SHARD_COUNT
    alarm = None

    def declarations(self) -> list[str]:
        return [
            f".global .align {SHARD_BYTES} .b8 {SHARDS}[{SHARD_COUNT * SHARD_BYTES}];",
            f".global .align 16 .b8 {_FOLDED}[16];",
            f".global .align 8 .u64 {FREE_TRIPS};",
            f".global .align 8 .u64 {_LAST_TOTAL};",
        ]

    def load_limit(self, register: str) -> list[str]:
        return [f"mov.u64 {register}, {LIMIT};"]

    def addresses(self, kernel: int | None) -> Addresses:
        return Addresses(Address(FUEL), Address(ERROR), Address(SHARDS))


def prologue(kernel: Function, profile: str, charge: int, *, is_ours: bool) -> list[str]:
    """The code that goes at the top of initialize_kernel or finalize_kernel.

    `charge` is fuel that TIG's network would charge for that kernel itself. It shows in the next reading.
    """
    parameters = [each.name for each in kernel.parameters()]
    if not kernel.is_kernel or len(parameters) != (1 if kernel.name == INITIALIZE else 3):
        contract = f"{INITIALIZE}(u64 seed) and {FINALIZE}(u64 *fuel, u64 *signature, u64 *error)"
        raise PtxError(kernel.header.line, f"{kernel.name} is not the host's: those are {contract}", "rename it")
    lines = _reset() if kernel.name == INITIALIZE else _fold(parameters, profile, is_ours)
    return ["{", *lines, *([f"red.global.add.u64 [{SHARDS}], {charge};"] if charge else []), "}"]


def _shards() -> list[str]:
    return [f"{SHARDS}+{number * SHARD_BYTES}" for number in range(SHARD_COUNT)]


def _reset() -> list[str]:
    pairs = [f"st.global.v2.u64 [{pair}], {{0, 0}};" for pair in (*_shards(), _FOLDED)]
    return [*pairs, f"st.global.u64 [{FREE_TRIPS}], 0;", f"st.global.u64 [{_LAST_TOTAL}], 0;"]


def _fold(parameters: Sequence[str], profile: str, is_ours: bool) -> list[str]:
    """Sum the shards into the host's globals, and set the error if the total is past the limit.

    The signature is xor-ed with a hash of the new sum of path hashes and with a hash of the previous sum. The previous
    one cancels, so the result does not depend on how often this runs. If the kernel `is_ours`, this code does its job
    too, which saves a second trip to memory.
    """
    fuel, paths, old_fuel, old_paths, total, signature, error, host, given, part = (f"%__fuel_{n}" for n in range(10))
    pointers = [f"%__fuel_host{number}" for number in range(3)]
    lines = [
        f".reg .b64 %__fuel_<10>, %__fuel_host<3>, %__fuel_fuel<{SHARD_COUNT}>, %__fuel_paths<{SHARD_COUNT}>;",
        ".reg .pred %__fuel_over;",
        *(f"ld.param.u64 {pointer}, [{name}];" for pointer, name in zip(pointers, parameters, strict=True)),
        *(f"cvta.to.global.u64 {pointer}, {pointer};" for pointer in pointers),
        f"ld.global.u64 {host}, [{pointers[0]}];",
        f"ld.global.u64 {given}, [{pointers[1]}];",
        *(f"ld.global.u64 {value}, [{name}];" for value, name in zip((signature, total, error), GLOBALS, strict=True)),
        f"ld.global.v2.u64 {{{old_fuel}, {old_paths}}}, [{_FOLDED}];",
        *(f"ld.global.v2.u64 {{%__fuel_fuel{n}, %__fuel_paths{n}}}, [{at}];" for n, at in enumerate(_shards())),
        f"mov.u64 {fuel}, 0;",
        f"mov.u64 {paths}, 0;",
    ]
    for number in range(SHARD_COUNT):
        lines += [f"add.u64 {fuel}, {fuel}, %__fuel_fuel{number};", f"add.u64 {paths}, {paths}, %__fuel_paths{number};"]
    lines.append(f"st.global.v2.u64 [{_FOLDED}], {{{fuel}, {paths}}};")
    for value in (paths, old_paths):
        lines += [
            f"mul.lo.u64 {value}, {value}, 0x9e3779b97f4a7c15;",
            f"shr.u64 {part}, {value}, 32;",
            f"xor.b64 {value}, {value}, {part};",
            f"xor.b64 {signature}, {signature}, {value};",
        ]
    lines += [f"add.u64 {total}, {total}, {fuel};", f"sub.u64 {total}, {total}, {old_fuel};"]
    lines += [f"add.u64 {host}, {host}, {total};"]
    lines += (
        _network_verdict(total, host, part) if profile == "tig" else [f"setp.gt.u64 %__fuel_over, {host}, {LIMIT};"]
    )
    lines += [f"selp.b64 {error}, {OUT_OF_FUEL}, {error}, %__fuel_over;", f"xor.b64 {given}, {given}, {signature};"]
    totals = (host, given, error) if is_ours else (total, signature, error)
    for places in ([FUEL, SIGNATURE, ERROR], pointers) if is_ours else ([FUEL, SIGNATURE, ERROR],):
        lines += [f"st.global.u64 [{place}], {value};" for place, value in zip(places, totals, strict=True)]
    return [*lines, "ret;"] if is_ours else lines


def _network_verdict(total: str, with_host: str, last: str) -> list[str]:
    """Decide whether a run is out of fuel under `tig`.

    The network tests the limit only in a thread that reports, and before it adds what that thread spent. So it is sure
    to fail a launch that began at the limit, and may pass any other. Those others fail here only at twice the limit.
    """
    return [
        ".reg .b64 %__fuel_half;",
        f"ld.global.u64 {last}, [{_LAST_TOTAL}];",
        f"shr.u64 %__fuel_half, {total}, 1;",
        f"setp.gt.u64 %__fuel_over, %__fuel_half, {LIMIT};",
        f"setp.ge.or.u64 %__fuel_over, {last}, {LIMIT}, %__fuel_over;",
        f"setp.ne.and.u64 %__fuel_over, {total}, {last}, %__fuel_over;",
        f"st.global.u64 [{_LAST_TOTAL}], {with_host};",
        f"st.global.u64 [{FREE_TRIPS}], 0;",
    ]
