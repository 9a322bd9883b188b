"""On a real GPU."""

import ctypes
import functools
import json
import os
import re
import struct
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import ptx_fuel
from gpuforge.base import locations
from ptx_fuel.analysis import upstream
from ptx_fuel.bench import workloads
from ptx_fuel.driver import Buffer, Device, Program
from ptx_fuel.instrument import read_counters
from ptx_fuel_support import KERNELS, naive, programs
from ptx_fuel_support.emulator import Machine

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not programs.has_gpu(), reason="there is no NVIDIA GPU")]

ENVIRONMENT = os.environ | {"PYTHONPATH": str(locations.PACKAGES)}
NO_LIMIT = 2**64 - 1
# Grid, block and n: one thread, partial warps, whole warps with a ragged end, and several waves of blocks.
SHAPES = [(1, 1, 1), (3, 45, 120), (4, 128, 500), (3000, 100, 299_990)]
# What TIG's script charges for one launch of each workload, as `bench --baseline` shows.
TIG_FUEL = {
    "saxpy": 805306368,
    "adam_step": 104857600,
    "nearest": 19184746496,
    "collatz": 11175591158,
    "matmul": 42127589376,
    "best_move": 1263378374,
    "lower_bound": 2105541896,
    "count_above": 383778816,
}


@functools.cache
def device():
    gpu = Device()
    gpu.set_stack(16 << 10)
    return gpu


@functools.cache
def loaded(ptx):
    return Program(device(), ptx)


@functools.cache
def host(ptx, profile="count", limit=NO_LIMIT, **options):
    with warnings.catch_warnings(action="ignore"):
        return loaded(ptx_fuel.with_limit(ptx_fuel.meter(ptx, profile=profile, **options), limit))


def output(program, kernel, grid, block, n):
    out = Buffer(device(), 4 * grid * block)
    program.launcher(kernel, [grid], [block], [out, ctypes.c_uint(n)])()
    return out.read()


def totals(host, *launch):
    host.initialize()
    output(host, *launch)
    return host.totals()


def take_count(program):
    count = Buffer(device(), 8)
    program.launcher("take_count", [1], [1], [count])()
    return struct.unpack("Q", count.read())[0]


def read_global(program, symbol):
    address, size = device().call("cuModuleGetGlobal", program._module, symbol.encode())
    content = bytearray(size)
    device().call("cuMemcpyDtoH", content, address, size)
    return bytes(content)


def naive_count(ptx, *launch):
    program = loaded(naive.counting(ptx))
    output(program, *launch)
    return take_count(program)


def assert_exact(ptx, *launch):
    expected = naive_count(ptx, *launch)
    for target in ("sm_75", "sm_80"):  # From sm_80 on, a warp has an instruction for its sum.
        assert totals(host(ptx.replace("sm_75", target)), *launch)[::2] == (expected, 0), launch
    assert output(host(ptx), *launch) == output(loaded(ptx), *launch), launch


def command(*arguments):
    argv = [sys.executable, "-m", "ptx_fuel", *map(str, arguments)]
    return subprocess.run(argv, env=ENVIRONMENT, capture_output=True, text=True, timeout=200)


@pytest.mark.parametrize(
    "source",
    [("awkward.ptx",), ("nvrtc.ptx",), ("awkward.cu",), ("awkward.cu", "-lineinfo"), ("awkward.cu", "-G")],
    ids=" ".join,
)
def test_count_is_exact_and_outputs_do_not_change(source):
    ptx = programs.compiled(*source)
    for kernel in programs.kernel_names(ptx):
        for shape in SHAPES[:-1] if kernel == "long_run" else SHAPES:
            assert_exact(ptx, kernel, *shape)


@pytest.mark.parametrize("flags", [(), ("-G",)], ids=["optimized", "debug"])
def test_library_code(flags):
    ptx = programs.compiled("libraries.cu", *flags)
    for kernel in ("doubles", "virtuals", "sorting", "groups", "matrices"):
        assert_exact(ptx, kernel, 20, 128, 1000)


@pytest.mark.parametrize("source", ["awkward.ptx", "awkward.cu"])
def test_the_least_limit_that_suffices_changes_nothing(source):
    ptx = programs.compiled(source)
    for kernel in programs.kernel_names(ptx):
        launch = kernel, *SHAPES[2]
        free = totals(host(ptx), *launch)
        assert totals(host(ptx, limit=free.fuel), *launch) == free, kernel
        assert totals(host(ptx, limit=free.fuel - 1), *launch).error, kernel


def test_random_graphs():
    for seed in range(40):
        assert_exact(programs.random_graph(seed), "k", 7, 77, seed)


def test_loops_that_look_counted_end_as_they_do_on_the_cpu():
    for seed in range(150):
        ptx = programs.random_counted_loop(seed)
        machine = Machine(ptx_fuel.with_limit(ptx_fuel.meter(ptx, profile="count"), 600))
        machine.launch("k", 1, 1, 0, 0)
        assert totals(host(ptx, limit=600), "k", 1, 1, 0) == machine.totals(), seed


def test_totals_past_32_bits():
    ptx = programs.compiled("awkward.cu")
    assert naive_count(ptx, "long_run", 2000, 128, 1000) == totals(host(ptx), "long_run", 2000, 128, 1000).fuel > 2**32
    ten, eleven = (naive_count(ptx, "long_run", 1, 1, n) for n in (10, 11))
    trips = 220_000_000
    assert totals(host(ptx), "long_run", 1, 1, trips).fuel == ten + (trips - 10) * (eleven - ten) > 2**32


@pytest.mark.parametrize("source", ["awkward.ptx", "awkward.cu"])
def test_100_runs_give_one_fuel_and_one_signature(source):
    ptx = programs.compiled(source)
    for kernel in programs.kernel_names(ptx):
        seen = {totals(host(ptx, "weighted"), kernel, 700, 100, 3001) for _ in range(100)}
        assert len(seen) == 1, kernel
        assert seen.pop().signature


@pytest.mark.parametrize("profile", ["weighted", "tig-strict"])
@pytest.mark.parametrize(
    "kernel", ["spin", "idle", "no_step", "around_barrier", "around_shuffle", "before_barrier", "deep", "wide"]
)
def test_runaways_stop_on_time(kernel, profile):
    for grid, block, limit in [(1, 6, 10), (1, 100, 10**7), (4000, 128, 10**10)]:
        result = totals(host(programs.compiled("endless.cu"), profile, limit, stack=8192), kernel, grid, block, 0)
        assert result.error
        assert result.fuel <= limit + (limit if grid > 1 else limit // 50) + 600 * grid * block


@pytest.mark.parametrize("header", [".visible .entry", ".entry"], ids=["charged", "lost"])
@pytest.mark.parametrize("kernel", ["spin", "idle", "no_step", "around_barrier", "before_barrier", "deep", "wide"])
def test_runaways_stop_within_the_margin_of_tig(kernel, header):
    ptx = programs.compiled("endless.cu").replace(".visible .entry", header)
    for grid, block, limit in [(1, 6, 10), (600, 128, 10**9)]:
        result = totals(host(ptx, "tig", limit, stack=8192), kernel, grid, block, 0)
        assert result.error
        assert result.fuel <= (2 + 1.7) * limit + 600 * grid * block


def test_threads_that_start_after_a_stop_spend_nothing():
    result = totals(host(programs.compiled("endless.cu"), "weighted", 10**10), "spin", 200_000, 128, 0)
    assert result.error
    assert result.fuel < 2 * 10**10


@pytest.mark.parametrize("loop", [programs.ONE_LANE_STUCK, programs.UNEVEN_TRIPS], ids=["one lane", "uneven"])
@pytest.mark.parametrize("instruction", ["mma", "wgmma"])
def test_a_kernel_of_matrix_instructions_is_stopped_and_then_works(instruction, loop):
    if instruction == "wgmma" and not re.search("H[12]00", device().name):
        pytest.skip("only Hopper has wgmma")
    ptx = programs.matrix_kernel(instruction, loop)
    assert totals(host(ptx, limit=10**8), "k", 300, 256, 0).status == "out of fuel"
    assert totals(host(ptx, limit=10**8), "k", 300, 256, 1)[::2] == (naive_count(ptx, "k", 300, 256, 1), 0)


def test_tig_has_the_networks_bill_for_what_it_loses():
    prices = json.loads(Path(upstream.__file__).with_name("tig-costs.json").read_bytes())["prices"]
    for way, ptx in programs.ways_to_lose().items():
        reference = loaded(naive.network_count(ptx, prices))
        output(reference, "k", 5, 77, 3)
        assert totals(host(ptx, "tig"), "k", 5, 77, 3)[::2] == (take_count(reference), 0), way


def test_under_tig_a_wait_that_costs_nothing_leaves_one_signature():
    metered = host(programs.compiled("waiting.cu"), "tig")
    assert len({totals(metered, "waits_for_flag", 32, 32, 5000) for _ in range(100)}) == 1


@pytest.mark.parametrize("target", ["sm_75", "sm_80"])
def test_a_programs_kernels_and_lines_equal_a_naive_count(target):
    ptx = programs.compiled("awkward.cu", "-lineinfo").replace("sm_75", target)
    text, layout = programs.meter_program(ptx, tag="t", profile="count", lines=True)
    counting, places = naive.counting_lines(ptx)
    metered, reference, expected = Program(device(), text), Program(device(), counting), {}
    for kernel in programs.kernel_names(ptx):
        assert output(metered, kernel, 40, 100, 500) == output(reference, kernel, 40, 100, 500)
        expected[kernel] = naive_count(ptx, kernel, 40, 100, 500), False
    counts = read_counters(layout, read_global(metered, "__fuel_counters_t"))
    assert counts.kernels == expected
    lines = naive.by_line(places, read_global(reference, naive.LINES))
    assert {place: each[1] for place, each in counts.lines.items() if place in lines} == {
        place: total for place, (_, total) in lines.items()
    }


def test_recursion_stops_on_fuel_alone():
    assert totals(host(programs.compiled("endless.cu"), "weighted", 2000), "deep", 2, 64, 0).status == "out of fuel"


@pytest.mark.parametrize(
    ("kernel", "n", "tig", "count"),
    [
        ("collatz", 1, 32, 16),
        ("collatz", 2, 82, 44),
        ("collatz", 256, 215462, 108496),
        ("collatz", 1024, 1136474, 571306),
    ],
)
def test_figures_measured_with_tigs_script(kernel, n, tig, count):
    ptx = programs.compiled("workloads.cu")
    launch = kernel, -(-n // 256), min(n, 256), n
    assert [totals(host(ptx, profile), *launch).fuel for profile in ("tig", "count")] == [tig, count]


@pytest.mark.parametrize(("n", "tig"), [(256, 12288), (1024, 49152)])
def test_figures_of_saxpy_measured_with_tigs_script(n, tig):
    metered = host(programs.compiled("workloads.cu"), "tig")
    metered.initialize()
    arguments = [Buffer(device(), 4 * n), Buffer(device(), 4 * n), ctypes.c_int(n)]
    metered.launcher("saxpy", [n // 256], [256], arguments)()
    assert metered.totals().fuel == tig


@pytest.mark.parametrize("suite", workloads.SUITES)
def test_workloads(suite):
    ptx, inputs = programs.compiled(f"{suite}.cu"), loaded(programs.compiled("inputs.cu"))

    def run(workload, program):
        arguments = workloads.arguments(workload, inputs)
        program.launcher(workload.kernel, workload.grid, workload.block, arguments)()
        return [hash(argument.read()) for argument in arguments if isinstance(argument, Buffer)]

    for workload in workloads.SUITES[suite]:
        expected = run(workload, loaded(ptx))
        for profile in ("tig", "weighted", "count"):
            host(ptx, profile).initialize()
            assert run(workload, host(ptx, profile)) == expected, workload.kernel
        run(workload, loaded(naive.counting(ptx)))
        assert host(ptx, "count").totals().fuel == take_count(loaded(naive.counting(ptx))), workload.kernel


def test_triton():
    ptx = programs.compiled("triton.ptx")

    def run(program):
        out = Buffer(device(), 4 * 128 * 50)
        unused = [ctypes.c_uint64(0)] * 2  # Triton's scratch pointers
        program.launcher("tiles", [50], [128], [out, ctypes.c_int(6000), *unused], shared=8192)()
        return out.read()

    counting = loaded(naive.counting(ptx))
    host(ptx).initialize()
    assert run(host(ptx)) == run(loaded(ptx)) == run(counting) != bytes(4 * 128 * 50)
    assert host(ptx).totals().fuel == take_count(counting)


def test_run():
    source = workloads.DATA / "workloads.cu"
    saxpy = ["run", source, "saxpy", "zeros:4096", "zeros:4096", 1024, "--grid", 4, "--block", 256, "--profile", "tig"]
    result = json.loads(command(*saxpy, "--json").stdout)
    assert (result["fuel"], result["status"]) == (49152, "ok")
    assert int(result["signature"], 16) ^ 5 == int(
        json.loads(command(*saxpy, "--json", "--seed=5").stdout)["signature"], 16
    )
    for arguments, code, message in [
        (["spin", "zeros:4", 0, "--limit", "1e6"], 1, "out of fuel"),
        (["deep", "zeros:4", 0], 1, "out of stack"),
        (["around_counted_barrier", 0, 0, "--block", 64, "--limit", "1e6"], 1, "a trap"),
        (["spin", "zeros:4"], 2, "takes 2 arguments (u64, u32)"),
        (["spin", "zeros:4", "1.5"], 2, "does not fit"),
        (["spun"], 2, "choose from: spin"),
    ]:
        done = command("run", KERNELS / "endless.cu", *arguments)
        assert (done.returncode, message in done.stdout + done.stderr) == (code, True), done.stderr


def test_bench(tmp_path):
    baseline = tmp_path / "count.ptx"
    assert (
        command("meter", workloads.DATA / "workloads.cu", "--profile=count", "--nvcc=nvcc", "-o", baseline).returncode
        == 0
    )
    kernels = json.loads(command("bench", "--baseline", baseline, "--tight", "--json").stdout)["suites"]["workloads"][
        "kernels"
    ]
    assert {name: found["fuel"]["tig"] for name, found in kernels.items()} == TIG_FUEL
    assert kernels["saxpy"]["fuel"]["baseline"] == 19 * 2**24
    assert all(found["ratio"]["tight"] > 0 for found in kernels.values())


def test_the_manuals_cupy_example(tmp_path):
    pytest.importorskip("cupy")
    [example] = re.findall(r"```python\n(.*?)```", (locations.PROJECT / "docs/ptx_fuel.md").read_text(), re.DOTALL)
    (tmp_path / "kernels.ptx").write_text(programs.compiled("workloads.cu"))
    done = subprocess.run(
        [sys.executable, "-c", example], cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True
    )
    assert re.fullmatch(r"Totals\(fuel=45056, signature=\d+, error=0\)\n", done.stdout), done.stderr
