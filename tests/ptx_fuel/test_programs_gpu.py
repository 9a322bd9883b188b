"""`exec`, `budget` and `run` on a real GPU, with the real PyTorch, Triton, CuPy, JAX, Numba, cuda.core and CMake."""

import functools
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuforge.base import locations
from gpuforge_support.running import tree
from ptx_fuel.collector.tally import BINARY
from ptx_fuel.data import runfile
from ptx_fuel_support import KERNELS, programs

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not programs.has_gpu(), reason="there is no NVIDIA GPU")]

PROGRAMS = KERNELS.parent / "gpu_programs"
PTX_FUEL = [sys.executable, "-m", "ptx_fuel"]


def call(folder, *argv, code=0, **variables):
    """The user's caches and ours are all in `folder`."""
    caches = {
        "TRITON_CACHE_DIR": "user/triton",
        "TORCHINDUCTOR_CACHE_DIR": "user/inductor",
        "CUPY_CACHE_DIR": "user/cupy",
    }
    environment = os.environ | {
        name: str(folder / path) for name, path in (caches | {"GPUFORGE_CACHE": "ours"}).items()
    }
    environment |= {"PYTHONPATH": f"{locations.PACKAGES}:{KERNELS.parents[1]}", "TORCHINDUCTOR_COMPILE_THREADS": "2"}
    environment |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    # A tuned kernel may sum in another order, so the plain run takes XLA's default ones too.
    if "exec" not in argv:
        environment["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
    done = subprocess.run(
        list(map(str, argv)), env=environment | variables, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == code, done.stderr[-4000:]
    return done.stdout


def metered(folder, *argv, options=(), code=0, tool=PTX_FUEL):
    folder.mkdir(exist_ok=True)
    output = folder / f"run-{os.urandom(4).hex()}.json"
    printed = call(folder, *tool, "exec", "-o", output, *options, "--", *argv, code=code)
    return printed, runfile.read(output)


def together(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]


def ten_runs(folder, *argv):
    """What the plain program prints, and ten metered runs that agree. One has cold caches, and counts lines."""
    run = functools.partial(metered, folder, *argv, options=["--profile=count"])
    plain, cold = together(
        lambda: call(folder, *argv), lambda: metered(folder / "cold", *argv, options=["--profile=count", "--lines"])
    )
    caches = tree(folder / "user")
    runs = [cold, *together(*[run] * 9)]
    for _, each in runs:
        assert each.complete, each.problems
        assert (each.kernels, each.unmetered) == (cold[1].kernels, cold[1].unmetered)
    assert {each.reason for each in cold[1].unmetered} <= {BINARY}
    assert [name for name, content in tree(folder / "user").items() if caches.get(name) != content] == []
    assert [name for name, data in tree(folder / "cold/user").items() if b"__fuel_" in data or "best" in name] == []
    print(f"{cold[1].fuel:,} fuel in {sum(kernel.launches for kernel in cold[1].kernels)} launches: {cold[1].machine}")
    return plain, [printed for printed, _ in runs], cold[1]


def unreached(run, name):
    (file,) = (file for file in run.files if file.path.endswith(name))
    return [file.text.splitlines()[line.number - 1].strip() for line in file.lines if not line.hits]


def test_a_compiled_training_step(tmp_path):
    plain, printed, run = ten_runs(tmp_path, sys.executable, PROGRAMS / "train_step.py")
    # Its backward pass adds with atomics, so two plain runs differ in their last digits too.
    assert [json.loads(each) for each in printed] == [pytest.approx(json.loads(plain), rel=1e-4)] * 10
    assert len(run.kernels) > 10
    assert all(kernel.launches % 5 == 0 for kernel in run.kernels)
    assert run.unmetered
    assert not any("triton" in each.name for each in run.unmetered)
    assert any(file.path.startswith("inductor/") and "tl.store" in file.text for file in run.files)


def test_a_training_step_in_cuda_graphs(tmp_path):
    _, run = metered(tmp_path, sys.executable, PROGRAMS / "train_step.py", "--graphs")
    assert run.complete, run.problems
    assert len(run.kernels) > 10
    assert all(kernel.launches % 5 == 0 for kernel in run.kernels)
    print(f"{run.fuel:,} fuel")


@pytest.mark.parametrize(
    ("name", "kernel", "launches", "source", "never_reached"),
    [
        ("attention.py", "attention", 3, "attention.py", "tl.store(out + rows, total)"),
        ("compiled.py", "triton_", 3, None, None),
        ("cupy_program.py", "collatz", 7, "cupy/collatz.cu", "steps[n] = -1;"),
        ("jax_program.py", "fusion", None, None, None),
        ("numba_program.py", "waves", 3, "numba_program.py", "x[0] = 77"),
        ("nvrtc_program.py", "wide", 3, None, None),
    ],
)
def test_each_framework(tmp_path, name, kernel, launches, source, never_reached):
    argv, counter = [sys.executable, PROGRAMS / name], [sys.executable, PROGRAMS / "count_naively.py"]
    (plain, printed, run), (_, naive) = together(
        lambda: ten_runs(tmp_path, *argv), lambda: metered(tmp_path / "naive", *argv, tool=counter)
    )
    assert printed == [plain] * 10
    assert run.fuel == naive.fuel > 0
    found = {each.launches for each in run.kernels if kernel in each.name}
    assert found == {launches} if launches else found
    assert not [each.name for each in run.unmetered if kernel in each.name]
    assert not source or never_reached in unreached(run, source)


def test_an_export_is_plain_and_loads(tmp_path):
    argv = [sys.executable, PROGRAMS / "compiled.py"]
    plain, (printed, run) = together(
        lambda: call(tmp_path / "plain", *argv, tmp_path / "expected"),
        lambda: metered(tmp_path, *argv, tmp_path / "saved"),
    )
    assert (printed, bool(run.kernels)) == (plain, True)
    saved = tree(tmp_path / "saved")
    assert any(name.endswith(".py") for name in saved)
    assert not [name for name, data in saved.items() if b"__fuel_" in data]


@pytest.mark.parametrize("kernel", ["loop", "lock", "tma"])
def test_an_endless_kernel_is_named_at_its_time_limit(tmp_path, kernel):
    printed, run = metered(tmp_path, sys.executable, PROGRAMS / "endless.py", kernel, options=["--seconds=2"], code=1)
    (launched,) = printed.split()
    print(f"the run ended {time.time() - float(launched):.2f} s after the launch")
    assert [(each.name, each.timed_out) for each in run.kernels] == [(kernel, True)]


def built(folder, *settings):
    argv = ["cmake", "-S", PROGRAMS / "cmake", "-B", folder, "-DCMAKE_CUDA_ARCHITECTURES=native", *settings]
    call(folder, *argv)
    call(folder, "cmake", "--build", folder, "-j2", PTX_FUEL_LINES="1")
    return folder / "sums"


@pytest.mark.parametrize("separable", ["OFF", "ON"])
def test_a_cmake_project(tmp_path, separable):
    settings = [f"-DCMAKE_CUDA_SEPARABLE_COMPILATION={separable}"]
    launcher = f"-DCMAKE_CUDA_COMPILER_LAUNCHER={';'.join(PTX_FUEL)};nvcc"
    original, program = together(
        lambda: built(tmp_path / "original", *settings), lambda: built(tmp_path / "metered", *settings, launcher)
    )
    plain, printed, run = ten_runs(tmp_path, program)
    assert [plain, *printed] == [call(tmp_path, original)] * 11
    assert [kernel.launches for kernel in run.kernels if kernel.launches] == [7, 4]
    assert not run.unmetered
    assert any("weigh" in kernel.name for kernel in run.kernels) == (separable == "ON")
    once, reset, aborted, endless, unmetered = (
        each
        for _, each in together(
            lambda: metered(tmp_path, program, "once"),
            lambda: metered(tmp_path, program, "reset"),
            lambda: metered(tmp_path, program, "abort", code=-6),
            lambda: metered(tmp_path, program, "endless", options=["--limit=1e10"], code=1),
            lambda: metered(tmp_path, original),
        )
    )
    assert 7 * once.kernels[0].fuel == run.kernels[0].fuel
    assert reset.kernels == run.kernels
    assert (aborted.signal, aborted.complete) == ("SIGABRT", False)
    assert any(kernel.stopped for kernel in endless.kernels)
    assert [each.launches for each in unmetered.unmetered] == [7, 4]


@pytest.mark.parametrize("options", [["-arch=native", "-lineinfo"], ["-gencode=arch=compute_75,code=compute_75"]])
def test_a_program_that_plain_nvcc_built_with_its_ptx(tmp_path, options):
    source = (PROGRAMS / "cmake/halve.cu").read_text() + (PROGRAMS / "cmake/main.cu").read_text()
    (tmp_path / "sums.cu").write_text(source)
    call(tmp_path, "nvcc", *options, tmp_path / "sums.cu", "-o", tmp_path / "sums")
    printed, run = metered(tmp_path, tmp_path / "sums")
    assert (printed, run.unmetered, run.complete) == (call(tmp_path, tmp_path / "sums"), [], True)
    assert [kernel.launches for kernel in run.kernels] == [7, 4]


@pytest.mark.parametrize("under_exec", [False, True])
@pytest.mark.parametrize("program", ["budget_triton.py", "budget_cupy.py"])
def test_budgets(tmp_path, program, under_exec):
    print(call(tmp_path, *[*PTX_FUEL, "exec", "--"] * under_exec, sys.executable, PROGRAMS / program))
    assert not [path for path in tmp_path.glob("user/**/*") if path.is_file() and b"__fuel_" in path.read_bytes()]


def test_workers_of_a_pool_count(tmp_path):
    (tmp_path / "pool.py").write_text("""
import multiprocessing
def work(n):
    import cupy
    return float(cupy.arange(1000.0)[n])
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(work, range(6)))
""")
    _, run = metered(tmp_path, sys.executable, tmp_path / "pool.py")
    assert run.complete, run.problems
    assert [kernel.launches for kernel in run.kernels] == [6]


def test_a_profiler_in_the_program_does_not_disturb_the_count(tmp_path):
    (tmp_path / "profiled.py").write_text("""
import torch
x = torch.ones(8, device="cuda")
with torch.profiler.profile(activities=list(torch.profiler.supported_activities())):
    x.neg_()
print(x.neg_().cpu().sum().item())
""")
    printed, run = metered(tmp_path, sys.executable, tmp_path / "profiled.py")
    assert printed == "8.0\n"
    assert [each.launches for each in run.unmetered] == [2, 1]


def test_run_gives_more_than_48_kb_of_shared_memory(tmp_path):
    (tmp_path / "k.cu").write_text("""extern "C" __global__ void k(int *out, int last) {
    extern __shared__ int tile[];
    tile[last - threadIdx.x] = last;
    __syncthreads();
    if (tile[last] != last) __trap();
}""")
    argv = [*PTX_FUEL, "run", tmp_path / "k.cu", "k", "zeros:4", "16383", "--block=32", "--json"]
    assert json.loads(call(tmp_path, *argv, "--shared=65536"))["status"] == "ok"
    call(tmp_path, *argv, "--shared=1000000", code=2)


def test_run_launches_a_cooperative_kernel(tmp_path):
    (tmp_path / "k.cu").write_text("""#include <cooperative_groups.h>
extern "C" __global__ void k(int *arrived) {
    atomicAdd(arrived, 1);
    cooperative_groups::this_grid().sync();
    if (atomicAdd(arrived, 0) != gridDim.x * blockDim.x) __trap();
}""")
    argv = [*PTX_FUEL, "run", tmp_path / "k.cu", "k", "zeros:4", "--block=32", "--json"]
    assert json.loads(call(tmp_path, *argv, "--grid=16"))["status"] == "ok"
    call(tmp_path, *argv, "--grid=100000", code=2)


def test_a_cupy_kernel_keeps_its_largest_block(tmp_path):
    """Some of these kernels take just the 64 registers that a block of 1,024 threads can have."""
    (tmp_path / "wide.py").write_text("""
import cupy
SOURCE = '''template <int N> __global__ void wide(float *x, int n) {
    float kept[N];
    for (int i = 0; i < N; i++) kept[i] = x[i];
    while (x[n++] > 0) for (int i = 0; i < N; i++) kept[i] = kept[i] * kept[(i + 1) % N] + n;
    for (int i = 0; i < N; i++) x[i] = kept[i];
}'''
names = [f"wide<{n}>" for n in range(48, 64)]
module = cupy.RawModule(code=SOURCE, name_expressions=names)
print([module.get_function(name).max_threads_per_block for name in names])
module.get_function(names[0])((1,), (1024,), (cupy.zeros(64, "f4"), 0))
""")
    plain = json.loads(call(tmp_path, sys.executable, tmp_path / "wide.py"))
    printed, run = metered(tmp_path, sys.executable, tmp_path / "wide.py", options=["--lines"])
    assert plain[0] == 1024 > plain[-1]
    assert all(after >= before for before, after in zip(plain, json.loads(printed), strict=True))
    assert (len(run.kernels), run.unmetered) == (1, [])


def test_a_million_launches_take_no_more_memory_than_a_thousand(tmp_path):
    """The driver's own queues grow as it runs ahead of the GPU, so the plain program is the baseline."""
    (tmp_path / "many.py").write_text("""
import cupy
kernel = cupy.RawKernel('extern "C" __global__ void k() {}', "k").kernel
def kilobytes_after(launches):
    for _ in range(launches):
        kernel((1,), (1,), ())
    cupy.cuda.runtime.deviceSynchronize()
    return int(open("/proc/self/status").read().partition("VmRSS:")[2].split()[0])
print([kilobytes_after(launches) for launches in (1000, 999_000, 1_000_000)])
""")
    argv = [sys.executable, tmp_path / "many.py"]
    plain, (printed, run) = json.loads(call(tmp_path, *argv)), metered(tmp_path, *argv)
    sizes = json.loads(printed)
    print(plain, sizes)
    assert run.kernels[0].launches == 2_000_000
    assert sizes[2] - sizes[0] < plain[2] - plain[0] + 1000


def test_max_autotune_counts_only_what_it_chose(tmp_path):
    (tmp_path / "tuned.py").write_text(f"""
import os
os.environ.update(TORCHINDUCTOR_CACHE_DIR="{tmp_path}/user/a", TRITON_CACHE_DIR="{tmp_path}/user/b")
import torch, torch._inductor.config
torch._inductor.config.max_autotune_gemm_backends = "TRITON"
x = torch.ones(64, 64, device="cuda", dtype=torch.float16)
print(torch.compile(lambda x: (x @ x).relu(), mode="max-autotune-no-cudagraphs")(x)[0, 0].item())
""")
    printed, run = metered(tmp_path, sys.executable, tmp_path / "tuned.py")
    assert printed.endswith("64.0\n")
    assert {kernel.launches for kernel in run.kernels} == {1}
    assert not any("triton" in each.name for each in run.unmetered)
    assert not [name for name, data in tree(tmp_path / "user").items() if b"__fuel_" in data]
