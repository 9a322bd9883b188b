"""torch.compile on CPU tensors, with the real PyTorch on Linux."""

import json
import os
import shutil

import pytest

from hip_rebuild_support import machines

pytestmark = pytest.mark.slow
WHICH_COMPILER = """
import sys, torch
torch.__version__ = sys.argv[1] or torch.__version__
from torch._inductor import cpp_builder
print(cpp_builder.get_cpp_compiler())
"""
BUILD_ONE = """
from torch._inductor.codecache import CppCodeCache
print(CppCodeCache.load('#include <Python.h>\\nextern "C" int answer() { return 42; }').answer())
"""
# Each thread marks what it did, under every kind of directive that Inductor writes.
THREADS = r'''
import ctypes, torch
from torch._inductor.codecache import CppCodeCache
source = """
#include <omp.h>
extern "C" void run(int *even, int *dealt, int *counts, long size) {
  #pragma omp parallel num_threads(3)
  {
    #pragma omp for
    for (long i = 0; i < size; i++) even[i] += omp_get_thread_num() + 1;
    #pragma omp for schedule(static, 1)
    for (int i = 0; i < size; i++) dealt[i] += omp_get_thread_num() + 1;
    #pragma omp single
    counts[0] += omp_get_num_threads();
  }
  #pragma omp parallel
  if (omp_get_thread_num() == 0) counts[1] = omp_get_num_threads();
}
"""
torch.set_num_threads(2)
for size in (7, 2):
    arrays = [(ctypes.c_int * count)() for count in (size, size, 2)]
    CppCodeCache.load(source).run(*arrays, ctypes.c_long(size))
    print(*map(list, arrays))
'''


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch")
    machine = machines.LinuxWithTorch(folder)
    machine.without_the_hook = machine.tool("status", "--json", env=machine.bare)
    machine.left_by_status = os.listdir(machine.temporary)
    machine.install()
    yield machine
    shutil.rmtree(folder)


def test_status_fails_without_the_hook_and_passes_with_it(machine):
    report = json.loads(machine.without_the_hook.stdout)
    assert report["compile"]["cpu"] is False and "no C++ compiler" in report["causes"][0]
    assert "hip-rebuild install" in report["cure"] and machine.left_by_status == []
    done = machine.tool("status", env=machine.bare)
    assert done.returncode == 0 and "torch.compile cpu: works" in done.stdout, done.stderr


def test_functions_equal_eager_with_vectors_and_threads(machine):
    report = machine.compile_functions()
    assert len(report["functions"]) >= 20 and report["compiler"].startswith("gpuforge-")
    assert report["vectors"].startswith(("avx", "amx")) and "Python.h" not in report["stderr"]
    sources = [path.read_text() for path in machine.temporary.rglob("*.main.cpp")]
    assert any("#pragma omp parallel" in source and "Vectorized" in source for source in sources)


def test_status_names_a_file_that_a_crash_left_empty(machine, tmp_path):
    env = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    machine.compile_functions("pointwise", env=env)
    [module] = tmp_path.glob("*/*.main.so")
    module.write_bytes(b"")
    assert machine.run(machines.CPU_FUNCTIONS, "pointwise", env=env).returncode
    report = json.loads(machine.tool("status", "--json", env=machine.bare | env).stdout)
    assert (report["ok"], report["cure"]) == (False, f'delete "{module}"')
    module.unlink()
    machine.compile_functions("pointwise", env=env)


def test_threads_share_the_work_and_follow_torchs_setting(machine):
    done = machine.run("-c", THREADS)
    wanted = ["[1, 1, 1, 2, 2, 3, 3] [1, 2, 3, 1, 2, 3, 1] [3, 2]", "[1, 2] [1, 2] [3, 2]"]
    assert done.stdout.splitlines() == wanted, done.stderr


def test_python_headers_of_the_machine_are_passed_over(machine):
    """Debian's include a file that only its own gcc finds."""
    headers = machine.folder / "include/python3.12"
    headers.mkdir()
    (headers / "Python.h").write_text("#include <x86_64-linux-gnu/python3.12/pyconfig.h>\n")
    done = machine.run("-c", BUILD_ONE)
    shutil.rmtree(headers)
    assert done.stdout == "42\n", done.stderr


@pytest.mark.own_gcc
def test_a_compiler_of_the_users_is_left_in_charge_only_if_it_works(machine):
    """Inductor quotes neither torch's folder nor the temporary one, which have a space and an apostrophe here."""
    own = {"CXX": "g++", "PATH": os.environ["PATH"]}
    assert machine.run("-c", WHICH_COMPILER, "", env=own).stdout.startswith("gpuforge-")  # There is no Python.h.
    own["CPATH"] = str(machine.hook / "python" / machine.version)
    done = machine.run("-c", WHICH_COMPILER + BUILD_ONE, "", env=own)
    assert done.stdout == "g++\n42\n", done.stderr


def test_on_a_release_that_it_does_not_know_it_steps_aside(machine):
    done = machine.run("-c", WHICH_COMPILER, "2.99.0")
    assert "InvalidCxxCompiler" in done.stderr and "gpuforge" not in done.stderr
