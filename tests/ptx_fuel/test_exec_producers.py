"""The patches on the real Inductor, CuPy, JAX, Numba and cuda.core, as far as each goes without a GPU."""

import json
import subprocess
import textwrap

import pytest

from gpuforge.provision import environments, toolchains
from gpuforge_support.running import tree
from ptx_fuel_support.standin import machine
from ptx_fuel_support.standin.machine import counts

pytestmark = pytest.mark.slow

PRELUDE = """\
from ptx_fuel_support.standin import gpu
SOURCE = 'extern "C" __global__ void once(int *out, int n) { *out = n; }'
"""
# This PyTorch is built for the CPU, so it is told that there is a GPU. Its autotuner and its cache are the real ones.
INDUCTOR = """
gpu.start()
import sys, torch, triton, triton.language as tl
from torch._dynamo import device_interface
torch.cuda.is_available, torch.cuda.get_device_capability = lambda: True, lambda device=0: (9, 0)
torch.cuda.current_device = torch._C._cuda_getCurrentRawStream = zero = lambda *_: 0
class Device(device_interface.DeviceInterface):
    current_device = exchange_device = maybe_exchange_device = get_raw_stream = synchronize = staticmethod(zero)
device_interface.init_device_reg()
device_interface.register_interface_for_device("cuda", Device)
from torch._inductor import compile_fx
from torch._inductor.runtime import benchmarking, hints, triton_heuristics

if "clock" in sys.argv:
    times = iter([1.0, 2.0, 3.0])
    benchmarking.benchmarker.benchmark_gpu = lambda launch, **_: launch() or next(times)
configs = [{"STEP": step, "num_warps": 1} for step in (1, 4, 2)]
device = hints.DeviceProperties("cuda", 0, 132, 90, 9, warp_size=32)
meta = {"signature": {"out": "*i32", "n": "i32", "STEP": "constexpr"}, "constants": {}, "configs": [{}]}
grid = {"grid_type": "FixedGrid", "fixed_grid": [1, 1, 1], "extra_launcher_args": [], "backend_hash": "stand-in"}

@triton_heuristics.user_autotune(configs, meta | {"device": device}, __file__, grid, custom_kernel=True)
@triton.jit
def fill(out, n, STEP: tl.constexpr):
    at = 0
    while at != n:
        tl.store(out + at, at)
        at = (at + STEP) & 63

fill.run(torch.zeros(64, dtype=torch.int32), 8, stream=0)
print(fill.launchers[0].config.kwargs["STEP"])
"""


def run(folder, code, *options, python=None, arguments=(), **variables):
    (folder / "program.py").write_text(PRELUDE + textwrap.dedent(code))
    python = python or environments.ensure("3.12", "ptx_fuel_producers")
    done, record = machine.run_exec(folder, python, "program.py", *arguments, options=options, **variables)
    assert (done.returncode, record.unmetered, record.problems) == (0, [], []), done.stderr
    assert "not supported" not in done.stderr
    return done.stdout, record


def test_inductor_takes_the_least_fuel_and_neither_reads_nor_writes_a_remembered_choice(tmp_path):
    packages = environments.ensure("3.12", "ptx_fuel_triton").parents[1] / "lib/python3.12/site-packages"
    settings = {
        "python": toolchains.ensure("test-pytorch") / "bin/python",
        "PYTHONPATH": f"{machine.environment()['PYTHONPATH']}:{packages}",
        "PYTHONDONTWRITEBYTECODE": "1",
        "TRITON_LIBCUDA_PATH": str(machine.library().parent),
        "TRITON_CACHE_DIR": str(tmp_path / "triton"),
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor"),
    }
    printed, by_time = run(tmp_path, INDUCTOR, "--autotune", arguments=["clock"], **settings)
    (remembered,) = tmp_path.rglob("*.best_config")
    assert (printed, counts(by_time)["fill"][0], json.loads(remembered.read_text())["STEP"]) == ("1\n", 1, 1)

    printed, by_fuel = run(tmp_path, INDUCTOR, **settings)
    assert (printed, counts(by_fuel)["fill"][0], json.loads(remembered.read_text())["STEP"]) == ("4\n", 1, 1)
    assert by_fuel.fuel < by_time.fuel


def test_cupys_compiler_gives_ptx_with_lines_and_leaves_the_users_cache(tmp_path):
    """CuPy's calls of the CUDA runtime are replaced, since that needs private parts of the real driver."""
    code = """
        import types
        from cupy.cuda import compiler
        class Module:
            _set_mapping = print
            def load(self, image):
                gpu.launch(gpu.Module(image).function("once"))
        compiler.function = types.SimpleNamespace(Module=Module)
        compiler.runtime.driverGetVersion = lambda: 13000
        compiler._get_arch_for_options_for_nvrtc = compiler._get_arch_for_options_for_nvrtc.__wrapped__
        gpu.start()
        compiler._compile_with_cache_cuda(SOURCE, ("--no-cache",), "90")
    """
    _, record = run(tmp_path, code, "--lines", CUPY_CACHE_DIR="mine")
    assert [(file.path, "*out = n" in file.text) for file in record.files] == [("cupy/once.cu", True)]
    assert (counts(record)["once"][0], (tmp_path / "mine").exists()) == (1, False)


def test_a_cubin_of_cuda_core_holds_its_ptx(tmp_path):
    code = """
        gpu.start()
        from cuda.core import Program, ProgramOptions
        cubin = Program(SOURCE, "c++", ProgramOptions(arch="sm_90", no_cache=True)).compile("cubin").code
        gpu.launch(gpu.Module(cubin, library=True).function("once"))
    """
    _, record = run(tmp_path, code)
    assert (counts(record)["once"][0], "cuda.core" in record.machine) == (1, True)


def test_numba_is_asked_for_lines(tmp_path):
    code = """
        gpu.start()
        import numpy, types
        numpy.row_stack = numpy.vstack
        from numba.cuda import dispatcher
        dispatcher.get_current_device = lambda: types.SimpleNamespace(compute_capability=(9, 0))
        dispatcher.compile_cuda = lambda *given, lineinfo, **named: print(lineinfo) or exit()
        dispatcher._Kernel(print, ())
    """
    assert run(tmp_path, code)[0] == "True\n"


def test_xla_takes_the_options_and_only_a_plain_run_writes_to_jaxs_cache(tmp_path):
    code = """
        gpu.start()
        import json, jax
        jax.config.update("jax_compilation_cache_dir", "mine")
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        assert jax.jit(lambda x: x * x)(3) == 9
        print(json.dumps(dict(jax._src.compiler.get_compile_options(1, 1).env_option_overrides)))
    """
    printed, _ = run(tmp_path, code)
    options, timed = json.loads(printed), json.loads(run(tmp_path, code, "--autotune")[0])
    assert options["xla_gpu_generate_line_info"] is timed["xla_gpu_generate_line_info"] is True
    assert (options["xla_gpu_autotune_level"], timed.get("xla_gpu_autotune_level")) == (0, None)
    assert not (tmp_path / "mine").exists()
    plain = [environments.ensure("3.12", "ptx_fuel_producers"), "program.py"]
    subprocess.run(plain, cwd=tmp_path, env=machine.environment(), check=True)
    assert tree(tmp_path / "mine")


def test_xlas_trials_run_without_a_meter_and_do_not_count(tmp_path):
    """XLA for the CPU tunes nothing, so a backend of ours does what that for CUDA does as it compiles."""
    code = """
        gpu.start()
        import threading, types, jax
        from ptx_fuel_support.standin import modules
        def compile_and_load(*given, **named):
            candidate = gpu.Module(modules.plain())
            assert not [name for name in candidate.code.machine.symbols if "__fuel_" in name]
            gpu.launch(candidate.function("count"))
            for function in (candidate.function("count"), metered.function("once")):
                gpu.driver.standin_launch_on_a_native_thread(function)
            other = threading.Thread(target=lambda: gpu.launch(gpu.Module(modules.plain()).function("once")))
            other.start(), other.join()
        metered, compiler = gpu.Module(modules.plain()), jax._src.compiler
        options, module = compiler.get_compile_options(1, 1), jax.jit(abs).lower(1).compiler_ir()
        compiler.backend_compile_and_load(types.SimpleNamespace(**globals()), module, None, options, [])
    """
    _, record = run(tmp_path, code, "--profile=count", "--autotune")
    assert counts(record) == {"once": (2, 8)}
