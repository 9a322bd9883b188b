"""The hooks of `exec` in the real Triton, which compiles without a GPU, in a Python that does not have gpuforge."""

import json
import subprocess

import pytest

from gpuforge.provision import environments
from ptx_fuel_support.standin import machine

pytestmark = pytest.mark.slow

PROGRAM = """\
import importlib.util, json, os
os.environ["TRITON_CACHE_DIR"] = os.path.abspath("mine")
import triton, triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime.errors import OutOfResources

@triton.jit
def fill(out, n):
    for at in range(n):
        tl.store(out + at, at)

def run(*arguments, BLOCK, **options):
    launches.append(BLOCK)
    if BLOCK == 1:
        raise OutOfResources(2, 1, "shared memory")

source = triton.compiler.ASTSource(fill, {"out": "*i32", "n": "i32"})
cubin = triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"]
launches, fill.run = [], run
if "PTX_FUEL_HOOKS" in os.environ:
    triton.autotune([triton.Config({"BLOCK": size}) for size in (1, 2, 3)], key=[])(fill)[(1,)]()
print(json.dumps([b"__fuel_tag_fill" in cubin, launches, bool(importlib.util.find_spec("gpuforge"))]))
"""


def test_triton_compiles_metered_kernels_into_our_cache_alone(tmp_path):
    command = [environments.ensure("3.12", "ptx_fuel_triton"), "program.py"]
    (tmp_path / "program.py").write_text(PROGRAM)
    plain = subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, check=True)
    assert json.loads(plain.stdout) == [False, [], False]
    users_files = sorted((tmp_path / "mine").rglob("*"))

    without_gpuforge = ["sh", "-c", 'PYTHONPATH="${PYTHONPATH%%:*}" exec "$@"', "sh", *command]
    done, _ = machine.run_exec(tmp_path, *without_gpuforge, options=["--lines"])
    assert done.returncode == 0, done.stderr
    # The first configuration cannot be launched, the second is tried once and then used, and the third is never tried.
    assert json.loads(done.stdout) == [True, [1, 2, 2], False]
    assert sorted((tmp_path / "mine").rglob("*")) == users_files
