"""Metering at load. The real ptxas, nvcc and NVRTC make the images, and the stand-in driver loads them."""

import io
import json
import shlex
import sys

import pytest

from gpuforge.binaries import elf, regions
from ptx_fuel.collector.tally import BINARY
from ptx_fuel.loading import images, line_tables
from ptx_fuel_support.standin import compilers, machine, modules
from ptx_fuel_support.standin.machine import counts
from ptx_fuel_support.standin.modules import fuel

slow = pytest.mark.slow
KERNEL = 'extern "C" __global__ void once(int *out, int n) { *out = n + __CUDA_ARCH__; }\n'
LAUNCH = "module = gpu.Module(open('image', 'rb').read(), library=True); launch(module.function('once'), 1)"


def reasons(record):
    return [each.reason for each in record.unmetered]


def section(image, name):
    return elf.sections(regions.of_bytes(image))[name][0]


def test_text_and_cubins_are_metered_however_they_are_loaded(run, tmp_path):
    (tmp_path / "k.cubin").write_bytes(modules.binary("-lineinfo"))
    (tmp_path / "binary.cubin").write_bytes(modules.binary())
    code = """
        from pathlib import Path
        cubin = Path("k.cubin")
        for module in (load("plain"), gpu.Module(cubin), gpu.Module(cubin.read_bytes(), library=True)):
            launch(module.function("count"), 5)
            assert module.output == 4
        launch(gpu.Module(Path("binary.cubin")).function("once"))
    """
    _, record = run(code, "--profile=count")
    assert (counts(record), reasons(record), record.complete) == ({"count": (3, 3 * fuel(5))}, [BINARY], True)
    assert record.machine["compiler"].startswith("ptxas 13.0")


@slow
@pytest.mark.parametrize(
    ("options", "output"),
    [
        (["-gencode=arch=compute_80,code=compute_80", "-gencode=arch=compute_80,code=sm_80"], 801),
        (["-gencode=arch=compute_80,code=compute_80", "-gencode=arch=compute_90,code=sm_90", "-lineinfo"], 901),
        (["-arch=sm_90", "-lineinfo", "-Xfatbin=-compress-all"], 901),
        (["-gencode=arch=compute_80,code=compute_80", "-gencode=arch=compute_90,code=sm_90"], None),
    ],
)
def test_a_fatbin_is_metered_only_from_the_ptx_of_the_code_that_would_run(run, tmp_path, options, output):
    (tmp_path / "once.cu").write_text(KERNEL)
    compilers.nvcc(tmp_path, "-fatbin", *options, "once.cu", "-o", "image")
    done, record = run(f"{LAUNCH}; print(module.output)")
    assert (done.stdout, reasons(record)) == ((f"{output}\n", []) if output else ("0\n", [BINARY]))


@slow
@pytest.mark.parametrize("options", [["-cubin"], ["-fatbin", "--no-compress"]])
def test_of_a_large_cubin_without_ptx_only_the_names_are_read(tmp_path, options):
    class Counting(io.BytesIO):
        bytes_read = 0

        def read(self, size):
            self.bytes_read += size
            return super().read(size)

    (tmp_path / "large.cu").write_text("__device__ int table[1 << 18] = {1};\n" + KERNEL)
    compilers.nvcc(tmp_path, *options, "-arch=sm_90", "large.cu", "-o", "image")
    data = (tmp_path / "image").read_bytes()
    assert images.chosen(regions.of_file(image := Counting(data)), data.index(0), 90, forces_ptx=False) is None
    assert image.bytes_read < len(data) / 100


@slow
def test_machine_code_that_was_edited_is_left_alone(run, tmp_path):
    image = bytearray(modules.binary("-lineinfo"))
    image[section(bytes(image), ".text.once").start + 20] ^= 1
    (tmp_path / "image").write_bytes(image)
    assert reasons(run(LAUNCH)[1]) == ["its machine code is not what ptxas makes of its PTX"]


@slow
def test_a_link_of_several_parts_is_left_alone(run, tmp_path):
    (tmp_path / "a.cu").write_text("__device__ int f(int);\n" + KERNEL.replace("n + __CUDA_ARCH__", "f(n)"))
    (tmp_path / "b.cu").write_text("__device__ int f(int n) { return 2 * n; }")
    compilers.nvcc(tmp_path, "-arch=sm_90", "-lineinfo", "-rdc=true", "-dlink", "-cubin", "a.cu", "b.cu", "-o", "image")
    (reason,) = reasons(run(LAUNCH.replace("launch(", "driver.standin_register(gpu._load, None); launch("))[1])
    assert "linked from several parts" in reason


@slow
@pytest.mark.parametrize(
    ("code", "variables", "reason"),
    [
        ("load('plain')", {"STANDIN_REJECTS_METERS": "1"}, "the driver rejects its metered code"),
        ("gpu.Module(modules.plain(), options={1: 64})", {}, "the JIT option 1"),
        ("gpu.Module(modules.plain().replace('sm_75', 'sm_13'))", {}, "the meter refused it"),
        ("gpu.Module(modules.plain().replace('.loc 1 7 0', '.pragma nonsense;'))", {}, "ptxas rejects it"),
    ],
)
def test_after_any_failure_the_original_runs_and_the_reason_is_given(run, code, variables, reason):
    done, record = run(f"module = {code}; launch(module.function('once'), 9); print(module.output)", **variables)
    assert (done.stdout, record.kernels) == ("9\n", [])
    assert reason in record.unmetered[0].reason


@slow
def test_the_options_of_a_cubin_and_its_largest_block_are_kept(run, tmp_path):
    """These kernels take about the 64 registers that a block of 1,024 threads can have."""
    source = """extern "C" __global__ void wide(float *x, int n) {
        float kept[%d];
        for (int i = 0; i < sizeof kept / 4; i++) kept[i] = x[i];
        while (x[n++] > 0) for (int i = 0; i < sizeof kept / 4; i++) kept[i] = kept[i] * kept[(i + 1) %% 50] + n;
        for (int i = 0; i < sizeof kept / 4; i++) x[i] = kept[i];
    }"""
    for size in (54, 56):
        options = ["-arch=sm_90", "-lineinfo", "--fmad=false", "--maxrregcount=128"]
        (tmp_path / f"{size}.cubin").write_bytes(compilers.nvrtc(source % size, "k.cu", options, "CUBIN"))
    code = """
        import ctypes
        images, load_code = [], gpu._Code
        gpu._Code = lambda handle, image: images.append(image) or load_code(handle, image)
        for size in (54, 56):
            module, told = gpu.Module(open(f"{size}.cubin", "rb").read()), ctypes.c_int()
            driver.cuFuncGetAttribute(ctypes.byref(told), 4, module.function("wide"))
            plain, metered = list(gpu.loaded.values())[-2:]
            assert b"__fuel_" in images[-1] and b"-fmad false" in images[-1]
            assert told.value == plain.registers
            print(plain.registers, metered.registers)
    """
    pairs = [list(map(int, line.split())) for line in run(code, "--lines", "--seconds=99")[0].stdout.splitlines()]
    assert any(56 < plain <= 64 for plain, _ in pairs), pairs
    assert all(metered <= 64 for plain, metered in pairs if plain <= 64)


@slow
def test_a_second_run_assembles_nothing_and_a_damaged_entry_is_made_again(run, tmp_path):
    code, variables = "launch(load('plain').function('once'))", {"GPUFORGE_CACHE": str(tmp_path / "cache")}
    variables["PATH"] = f"{compilers.toolchains.ensure('nvcc')}/nvidia/cu13/bin:/usr/bin:/bin"
    first = counts(run(code, **variables)[1])
    (cubin,) = tmp_path.glob("cache/**/metered.cubin")
    made = cubin.stat().st_mtime_ns
    assert (counts(run(code, **variables)[1]), cubin.stat().st_mtime_ns) == (first, made)
    cubin.write_bytes(b"junk")
    assert counts(run(code, **variables)[1]) == first != {}


@slow
def test_loads_that_stall_or_break_off_hold_up_no_other(run):
    code = """
        import socket
        signal.alarm(60)
        os.chdir(os.environ["PTX_FUEL_RECORDS"])
        stalled = [socket.socket(socket.AF_UNIX) for _ in range(6)]
        for at, each in enumerate(stalled):
            each.connect("service")
            if at % 2:
                each.close()
            launch(gpu.Module(modules.plain()).function("count"), 5)
    """
    assert counts(run(code, "--profile=count")[1]) == {"count": (6, 6 * fuel(5))}


@slow
def test_a_script_that_sets_pythonpath_and_an_isolated_python_are_metered(tmp_path):
    path = [*machine.environment()["PYTHONPATH"].split(":"), str(machine.HERE / "site")]
    code = f"import sys; sys.path += {path}; import cupy; cupy.RawKernel({KERNEL!r}, 'once')(1)"
    script = f"PYTHONPATH=src {shlex.join([sys.executable, '-I', '-c', code])}"
    done, record = machine.run_exec(tmp_path, "sh", "-c", script, options=["--lines"], CUPY_CACHE_DIR="mine")
    assert [(each.name, each.launches) for each in record.kernels] == [("once", 1)], done.stderr
    assert [(file.path, file.text) for file in record.files] == [("cupy/once.cu", KERNEL)]
    assert not (tmp_path / "mine").exists()


@slow
def test_lines_of_a_cubin_stand_beside_the_text_that_was_loaded(run, tmp_path):
    folder = tmp_path / "a é"
    folder.mkdir()
    source = KERNEL.replace("{ ", "{ // caf\xe9\n if (n == 7)\n out[1] = n * n * n;\n") + KERNEL.replace(
        "once", "never"
    )
    (folder / "k.cu").write_bytes(source.encode("latin-1"))
    compilers.nvcc(tmp_path, "-cubin", "-arch=sm_90", "-lineinfo", folder / "k.cu", "-o", "image")
    _, record = run(f"{LAUNCH}; open({json.dumps(str(folder / 'k.cu'))}, 'w').write('saved')", "--lines")
    (file,) = record.files
    assert (file.path, file.text) == (str(folder / "k.cu"), source.replace("\xe9", "\ufffd"))
    assert {line.number: line.hits for line in file.lines if line.number > 1} == {2: 1, 3: 0, 4: 1, 5: 0}


@slow
def test_a_module_that_is_never_launched_has_its_lines(run):
    _, record = run("load('plain')", "--lines")
    assert [{line.hits for line in file.lines} for file in record.files] == [{0}]


@slow
def test_a_built_module_that_the_cuda_runtime_never_loads_has_its_lines(run, command, tmp_path):
    (tmp_path / "idle.cu").write_text(source := KERNEL.replace("__CUDA_ARCH__", "1"))
    command("nvcc", "--lines", "-arch=sm_90", "-shared", "-Xcompiler=-fPIC", "idle.cu", "-o", "idle.so")
    _, record = run("import ctypes; ctypes.CDLL('./idle.so'); launch(load().function('once'))", "--lines")
    (file,) = record.files
    assert (file.text, [line.hits for line in file.lines], file.functions[0].name) == (source, [0], "once")


def test_line_tables_give_each_instruction_that_survives_its_own_line():
    cubin = modules.binary("-lineinfo")
    blanked = section(cubin, ".nv_debug_ptx_txt").read().replace(b"\0", b"\n").decode()
    pairs = zip(line_tables.restored(blanked, cubin).split("\n"), modules.plain().split("\n"), strict=False)
    restored = [(ours, theirs.strip()) for ours, theirs in pairs if ours.startswith(".loc") and ours != ".loc 1 0 0"]
    assert len(restored) >= 6
    assert all(ours == theirs for ours, theirs in restored)
