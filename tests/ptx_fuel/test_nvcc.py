"""`ptx-fuel nvcc`, with the real nvcc, CMake and linker."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuforge.base import locations
from ptx_fuel.commands import nvcc as nvcc_command
from ptx_fuel.compiling import toolchain
from ptx_fuel_support import KERNELS, programs
from ptx_fuel_support.commands import script, write

PROJECT = KERNELS.parent / "cmake_project"
KERNEL = 'extern "C" __global__ void k(int *x) { while (*x % 7) *x += x[1]; }\n'
# The sum of the Collatz steps of 1 to 1,024.
RESULTS = ("no GPU\n", "61317\n")
slow = pytest.mark.slow


@pytest.fixture
def nvcc():
    return programs.toolchain().nvcc()


@pytest.fixture
def linkable(nvcc):
    """The pinned toolkit has its libraries where its own nvcc does not look."""
    return {"LIBRARY_PATH": str(nvcc.parents[1] / "lib")}


def metered(path):
    """The kernels that a cubin or a PTX text in this file tells `exec` about."""
    return set(map(bytes.decode, re.findall(rb"__fuel_tag_(\w+)", path.read_bytes())))


def test_every_architecture_is_metered_and_the_dependency_file_is_nvccs(command, nvcc, tmp_path):
    write(tmp_path / "a é/k.cu", f'#include "k.h"\n{KERNEL}')
    write(tmp_path / "a é/k.h", "")
    arguments = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=[sm_90,compute_90]"]
    arguments += ["--keep", "-MD", "-MF", "k.d", "-fatbin", "a é/k.cu", "-o", "k.fatbin"]
    assert not command("nvcc", nvcc, *arguments).stderr
    kept = {path.name: metered(path) for pattern in ("*.ptx", "*.cubin") for path in tmp_path.glob(pattern)}
    assert list(kept.values()) == [{"k"}] * 4
    ours = (tmp_path / "k.d").read_text()
    subprocess.run([nvcc, *arguments], cwd=tmp_path, check=True)
    assert ours == (tmp_path / "k.d").read_text()
    assert metered(tmp_path / "k.fatbin") == set()


def test_what_compiles_no_device_code_is_left_to_nvcc(command, nvcc):
    for arguments in (["--version"], ["--no-such-option"]):
        plain = subprocess.run([nvcc, *arguments], capture_output=True, text=True)
        done = command("nvcc", "--nvcc", nvcc, *arguments, code=plain.returncode)
        assert (done.stdout, done.stderr) == (plain.stdout, plain.stderr)
    assert "no program /absent/nvcc" in command("nvcc", "/absent/nvcc", "k.cu", code=4).stderr


@pytest.mark.parametrize(
    ("argv", "ours"),
    [
        ("--lines --profile count -c k.cu --lines", 3),
        ("--profile=tig --nvcc /a/nvcc -h", 4),
        ("--profile k.cu", 0),
        ("--line k.cu", 0),
        ("/usr/bin/nvcc --help", 0),
    ],
)
def test_our_options_come_first(argv, ours):
    assert nvcc_command.split(argv.split()) == (argv.split()[:ours], argv.split()[ours:])


@slow
def test_a_compile_error_is_nvccs(command, nvcc, tmp_path):
    write(tmp_path / "k.cu", "__global__ void k() { missing(); }")
    plain = subprocess.run([nvcc, "-cubin", "k.cu"], cwd=tmp_path, capture_output=True, text=True)
    assert command("nvcc", nvcc, "-cubin", "k.cu", code=plain.returncode).stderr == plain.stderr != ""


@slow
def test_lines_are_counted_on_request(command, nvcc, tmp_path):
    source = write(tmp_path / "k.cu", KERNEL)
    write(tmp_path / "plain.ptx", command("nvcc", nvcc, "-ptx", "k.cu", "-o", "/dev/stdout").stdout)
    assert metered(tmp_path / "plain.ptx") == {"k"}
    command("nvcc", "--lines", nvcc, "-ptx", "k.cu", "-o", "flag.ptx")
    command("nvcc", nvcc, "-ptx", "k.cu", "-o", "variable.ptx", PTX_FUEL_LINES="1")
    plain, flag, variable = ((tmp_path / f"{name}.ptx").read_text() for name in ("plain", "flag", "variable"))
    assert (flag == variable, f'"{source}"' in flag, ".loc" in plain) == (True, True, False)
    assert not command("nvcc", "--lines", nvcc, "-G", "-cubin", "k.cu").stderr
    assert metered(tmp_path / "k.cubin") == {"k"}


@slow
def test_what_cannot_be_metered_still_builds_with_a_warning(command, nvcc, tmp_path):
    write(tmp_path / "k.cu", KERNEL)
    assert "k.cu is not metered: with -dlto" in command("nvcc", nvcc, "-dlto", "-dc", "k.cu").stderr
    write(tmp_path / "k.cu", f"__device__ int __fuel_mine;\n{KERNEL.replace('x[1]', '__fuel_mine')}")
    assert "k.cu is not metered" in command("nvcc", nvcc, "-cubin", "k.cu").stderr
    assert (tmp_path / "k.cubin").read_bytes().startswith(b"\x7fELF")


@slow
def test_a_kernel_that_could_have_1024_threads_still_can(command, nvcc, tmp_path):
    code = """extern "C" __global__ void k(volatile int *x) {
  int v[COUNT];
  _Pragma("unroll") for (int i = 0; i < COUNT; i++) v[i] = x[i];
  while (!x[0]);
  _Pragma("unroll") for (int i = 0; i < COUNT; i++) x[i] = v[i];
}"""
    write(tmp_path / "k.cu", code)
    arguments = ["-DCOUNT=57", "-arch=sm_90", "-cubin", "--keep", "-Xptxas=-v", "k.cu"]
    plain = subprocess.run([nvcc, *arguments], cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    counts = [int(re.search(r"Used (\d+)", log)[1]) for log in (plain, command("nvcc", nvcc, *arguments).stderr)]
    assert (max(counts) <= 64, ".maxnreg 64" in (tmp_path / "k.ptx").read_text()) == (True, True)


@slow
def test_cuda_12_is_wrapped_too(command, tmp_path):
    write(tmp_path / "k.cu", KERNEL)
    older = toolchain.for_tig(None, None)
    command("nvcc", older.nvcc(), *toolchain.host_compiler(older), "-arch=sm_70", "-cubin", "k.cu")
    assert metered(tmp_path / "k.cubin") == {"k"}


@slow
def test_a_script_called_nvcc_can_call_us_and_the_pinned_one_links_a_program_that_runs(command, tmp_path):
    stand_in = script(tmp_path / "bin/nvcc", f'exec {shlex.quote(sys.executable)} -m ptx_fuel nvcc "$@"')
    for folder in os.get_exec_path():
        for program in ("gcc", "g++", "as", "ld", "sh"):
            if shutil.which(program, path=folder) and not (stand_in.parent / program).exists():
                (stand_in.parent / program).symlink_to(Path(folder, program))
    command("nvcc", "--no-compress", PROJECT / "whole.cu", "-o", "whole", pinned=True, PATH=str(stand_in.parent))
    assert metered(tmp_path / "whole") == {"_Z7collatzPj"}
    assert subprocess.check_output(tmp_path / "whole", text=True) in RESULTS


@slow
@pytest.mark.cmake
def test_a_cmake_project_builds_unchanged_and_rebuilds_what_a_header_touches(nvcc, linkable, results_cache, tmp_path):
    source, build = shutil.copytree(PROJECT, tmp_path / "a project"), tmp_path / "build"
    environment = os.environ | linkable | {"PYTHONPATH": str(locations.PACKAGES), "GPUFORGE_CACHE": str(results_cache)}

    def cmake(*arguments):
        done = subprocess.run(["cmake", *arguments], env=environment, capture_output=True, text=True)
        assert (done.returncode, "not metered" in done.stdout + done.stderr) == (0, False), done.stdout + done.stderr
        return sorted(re.findall(r"Building CUDA object \S+/(\w+)\.cu", done.stdout))

    settings = {
        "COMPILER": nvcc,
        "COMPILER_LAUNCHER": f"{sys.executable};-m;ptx_fuel;nvcc;--lines",
        "ARCHITECTURES": "80-real;90",
        "FLAGS": f"--no-compress -L{linkable['LIBRARY_PATH']}",
    }
    cmake("-S", source, "-B", build, *(f"-DCMAKE_CUDA_{name}={value}" for name, value in settings.items()))
    assert cmake("--build", build) == ["linked", "steps", "whole"]
    assert (metered(build / "whole"), metered(build / "linked")) == (
        {"_Z7collatzPj"},
        {"_Z14collatz_linkedPj", "_Z13collatz_stepsy"},
    )
    for program in ("whole", "linked"):
        assert subprocess.check_output(build / program, text=True) in RESULTS
    assert cmake("--build", build) == []
    (source / "common.h").touch()
    assert cmake("--build", build, "--target", "whole") == ["whole"]
