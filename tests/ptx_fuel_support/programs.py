"""Seeded random PTX, and the tests' own kernels compiled."""

import functools
import random
import re

import pytest

from gpuforge.errors import MissingError
from ptx_fuel import metering
from ptx_fuel.bench.workloads import DATA
from ptx_fuel.compiling import compiler, sources
from ptx_fuel.compiling.toolchain import choose
from ptx_fuel.driver import Device
from ptx_fuel.ptx.module import parse
from ptx_fuel_support import KERNELS

HEAD = ".version 7.0\n.target sm_75\n.address_size 64\n"


@functools.cache
def compiled(name, *flags):
    """The PTX of one of the tests' kernels, or of the product's."""
    source = KERNELS / name if (KERNELS / name).exists() else DATA / name
    return compiler.to_ptx(sources.single(source, fast_math=True), toolchain(), None, flags).ptx


@functools.cache
def toolchain():
    """The pinned nvcc; on a GPU host, which may be offline, its own."""
    return choose(None, None, prefer_installed=has_gpu())


@functools.cache
def has_gpu():
    try:
        return bool(Device())
    except MissingError:
        return False


def meter_program(ptx, profile="weighted", **options):
    """The text and the layout of a module of a whole program."""
    metered = metering.meter(parse(ptx), profile, **options)
    return metered.text, metered.layout


def seeds(quick, total):
    """For `parametrize`. Those past the first few are in the slow tier."""
    return [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= quick)) for seed in range(total)]


def kernel_names(ptx):
    return re.findall(r"\.entry (\w+)", ptx)


def kernel(body, name="k", before=""):
    """A module whose kernel has (out, n) in %out and %n, the thread's number in %i, and %x, %y, %z and %p to spare."""
    return f"""{HEAD}{before}
.visible .entry {name}(.param .u64 out, .param .u32 n)
{{
    .reg .b32 %i, %n, %x, %y, %z;
    .reg .b64 %out;
    .reg .pred %p;
    ld.param.u64 %out, [out];
    ld.param.u32 %n, [n];
    mov.u32 %x, %ctaid.x;
    mov.u32 %y, %ntid.x;
    mov.u32 %z, %tid.x;
    mad.lo.u32 %i, %x, %y, %z;
    mad.wide.u32 %out, %i, 4, %out;
{body}
}}
"""


def random_graph(seed):
    """Any graph at all, with calls. Each thread takes its own path, and jumps forward only once %z runs out."""
    rng = random.Random(seed)
    size = rng.randint(1, 12)
    forward_only = rng.random() < 0.25
    lines = ["mad.lo.u32 %x, %i, 2654435761, %n;", f"mov.u32 %z, {rng.choice([5, 40])};"]
    for block in range(size):
        lines += [f"B{block}:", "mad.lo.u32 %x, %x, 1664525, 1013904223;", "shr.u32 %y, %x, 24;", "st.u32 [%out], %x;"]
        lines += rng.choices(["add.u32 %x, %x, 3;", "popc.b32 %y, %y;", "{ xor.b32 %x, %x, %i; }"], k=rng.randrange(3))
        later = [f"B{rng.randint(block + 1, size)}" for _ in range(3)]
        test = f"setp.lt.u32 %p, %y, {rng.choice([30, 128, 230])};"
        back = f"B{rng.choice([block, rng.randint(0, block), rng.randrange(size)])}"
        forward = [
            [],
            [test, f"@%p bra {later[0]};"],
            [test, f"@!%p bra {later[0]};", f"bra {later[1]};"],
            ["setp.lt.u32 %p, %y, 30;", f"@%p {rng.choice(['ret', 'exit'])};"],
            ["rem.u32 %y, %y, 3;", f"T{block}: .branchtargets {', '.join(later)};", f"brx.idx %y, T{block};"],
        ]
        loop = [test, "sub.s32 %z, %z, 1;", "setp.gt.and.s32 %p, %z, 0, %p;", f"@%p bra {back};"]
        lines += rng.choice(forward if forward_only else [*forward, *[loop] * 5, [test, "@%p call leaf, (%y);"]])
    leaf = """
.func leaf(.param .b32 word)
{
    .reg .b32 %k;
    .reg .pred %p;
    ld.param.b32 %k, [word];
    setp.lt.u32 %p, %k, 9;
    @%p exit;
HALVE:
    shr.u32 %k, %k, 1;
    setp.ne.u32 %p, %k, 0;
    @%p bra HALVE;
    ret;
}
"""
    return kernel("\n".join([*lines, f"B{size}:", "ret;"]), before=leaf)


def random_counted_loop(seed):
    """A loop that looks counted, with its numbers near where they wrap round. Many of these never finish."""
    rng = random.Random(seed)
    bits, sign = rng.choice([32, 64]), rng.choice("su")
    anchor = rng.choice([0, 0, 100, 1 << bits - 1])
    start, bound = ((anchor + rng.randint(-12, 12) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1) for _ in range(2))
    step = rng.choice([1, 1, -1, -1, 2, 3, -4, 0, 1 << bits - 2])
    add = f"add.s{bits} %{{}}, %at, {rng.choice([step, '%step'])};"
    sides = rng.sample(["%{}", rng.choice([str(bound), "%bound"])], 2)
    test = f"setp.{rng.choice(['lt', 'le', 'gt', 'ge', 'ne', 'eq'])}.{sign}{bits} %p, {', '.join(sides)};"
    move = f"mov.b{bits} %at, %next;"
    trip = rng.choice(
        [
            [add.format("at"), test.format("at")],
            [test.format("at"), add.format("at")],
            [add.format("next"), test.format("next"), move],
            [add.format("next"), test.format("at"), move],
            [add.format("next"), move, test.format("at")],
            [test.format("next"), add.format("next"), move],
        ]
    )
    if rng.random() < 0.25:
        sabotage = [f"mov.b{bits} %at, {start};", f"add.s{bits} %bound, %bound, %step;", f"mov.b{bits} %step, 0;"]
        trip.insert(rng.randint(0, len(trip)), rng.choice([*sabotage, "setp.eq.u32 %p, %n, %n;"]))
    guard = rng.choice(["%p", "%p", "!%p", "%both", "!%both"])
    trip += [
        f"setp.{rng.choice(['eq', 'ne'])}.u32 %other, %n, %n;",
        f"{rng.choice(['and', 'or'])}.pred %both, %other, %p;",
    ]
    ending = rng.choice([[f"@{guard} bra LOOP;"], [f"@{guard} bra DONE;", "bra LOOP;"]])
    values = {"at": start, "next": start, "bound": bound, "step": step}
    lines = [
        *(f"mov.b{bits} %{name}, {value};" for name, value in values.items()),
        "LOOP:",
        *trip,
        *ending,
        "DONE:",
        "ret;",
    ]
    return kernel("\n".join(lines)).replace(
        ".reg .pred", f".reg .b{bits} %at, %next, %bound, %step;\n    .reg .pred %both, %other,"
    )


def ways_to_lose():
    """By name, modules in which TIG's script does not charge for all of a function. Each has the kernel `k`."""
    loop = "and.b32 %z, %i, 7;\nL:\nadd.u32 %x, %x, 1;\nsub.s32 %z, %z, 1;\nsetp.gt.s32 %p, %z, 0;\n@%p bra L;\n"
    odd, scope = "and.b32 %y, %i, 1;\nsetp.eq.u32 %p, %y, 1;\n", "{\nxor.b32 %x, %x, 1;\n}\n"
    call = "{ // call\n.param .b32 a;\nst.param.b32 [a], %i;\ncall f, (a);\n} // call\n"

    def callee(header, ending="ret;"):
        registers = ".reg .b32 %i, %x, %y, %z;\n.reg .pred %p;\nld.param.u32 %i, [a];\nmov.u32 %x, 0;\n"
        return f"{header} f(.param .b32 a)\n{{\n{registers}{loop}{ending}\n}}\n"

    return {
        "a lone brace": kernel(f"{loop}{scope}ret;"),
        "a lone brace after the ret": kernel(f"{loop}{odd}@%p bra C;\nB:\nret;\nC:\n{scope}min.u32 %x, %x, 3;\nbra B;"),
        "a call sequence": kernel(loop + call.replace(" // call", "") + "ret;", before=callee(".func")),
        "exit": kernel(f"{loop}exit;"),
        "exit in some threads": kernel(f"{loop}{odd}@%p exit;\nadd.u32 %x, %x, 1;\nret;"),
        "a predicated ret": kernel(f"{loop}{odd}@%p ret;\nadd.u32 %x, %x, 1;\nret;"),
        "a ret with a comment": kernel(f"{loop}ret; // done"),
        "no ret": kernel(loop),
        "a brace beside the header": kernel(f"{loop}ret;").replace(")\n{", ") {"),
        "a hidden entry": kernel(f"{loop}{call}ret;", before=callee(".func")).replace(".visible ", ""),
        "a weak function": kernel(f"{loop}{call}ret;", before=callee(".weak .func")),
        "a visible function": kernel(f"{loop}{call}ret;", before=callee(".visible .func")),
        "exit in a callee": kernel(f"{loop}{call}ret;", before=callee(".func", f"{odd}@%p exit;\nret;")),
    }


def matrix_kernel(instruction, loop):
    """`loop` with the instruction for MATRIX. It finds the thread's number mod 64 in %z, and is endless if n is 0."""
    setup = ".reg .b32 %a<5>;\n.reg .b64 %d;\n.reg .pred %on;\nsetp.ne.u32 %on, %n, 7;\n"
    setup += "mov.u64 %d, tiles;\nshr.u64 %d, %d, 4;\nand.b64 %d, %d, 0x3fff;\nor.b64 %d, %d, 0x1000080000;\n"
    setup += "".join(f"mov.u32 %a{n}, %n;\n" for n in range(5))
    keep = "".join(f"st.volatile.u32 [%out], %a{n};\n" for n in range(4))
    text = {
        "mma": "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%a0, %a1}, {%a2, %a3}, {%a4}, {%a0, %a1};",
        "wgmma": "wgmma.fence.sync.aligned;\n"
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%a0, %a1, %a2, %a3}, %d, %d, %on, 1, 1, 0, 0;\n"
        "wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;",
    }[instruction]
    body = f"{setup}and.b32 %z, %i, 63;\n{loop.replace('MATRIX', text)}\n{keep}ret;"
    module = kernel(body, before=".shared .align 1024 .b8 tiles[8192];")
    return module.replace("7.0", "8.0").replace("sm_75", "sm_90a") if instruction == "wgmma" else module


# One lane never leaves its loop, and the others wait for it.
ONE_LANE_STUCK = """
setp.ne.u32 %p, %z, 5;
@%p bra JOIN;
L:
st.volatile.u32 [%out], %z;
setp.eq.u32 %p, %n, 0;
@%p bra L;
JOIN:
bar.sync 0;
MATRIX"""
# Lanes spend at different rates, so they run out on different trips.
UNEVEN_TRIPS = """
L:
bar.sync 0;
MATRIX
setp.lt.u32 %p, %z, 40;
@%p bra SKIP;
st.volatile.u32 [%out], %z;
st.volatile.u32 [%out], %z;
SKIP:
setp.eq.u32 %p, %n, 0;
@%p bra L;"""
