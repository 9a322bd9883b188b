"""`install --cache-only`, into a stock Triton on Windows CPython whose compiler does not exist."""

from pathlib import Path

import pytest

from gpuforge.base import digests
from gpuforge.commands import verify
from hip_rebuild import releases
from hip_rebuild.backends import HIP
from hip_rebuild_support import machines

pytestmark = pytest.mark.wine
USE_TRITON = """
from triton.backends.amd.driver import HIPUtils
from triton.backends.nvidia.driver import CudaUtils
print(HIPUtils().get_device_properties(0)["arch"], CudaUtils().launch.__name__)
"""


def install(machine, *argv):
    return machine.tool("install", "--cache-only", *argv)


# The two releases make their cache keys differently.
@pytest.mark.parametrize("version", ["3.7.1.post27", "3.8.0.post29"])
def test_one_command_fixes_triton(windows, version):
    machine = windows("3.10").add_triton(version).add_rocm()
    before = machine.run("-Xutf8", "-c", USE_TRITON)
    assert before.returncode and machines.STALE_CC in before.stdout + before.stderr

    done = install(machine)
    assert done.returncode == 0, done.stderr
    cuda, hip = map(Path, done.stdout.splitlines())
    assert cuda.name == "cuda_utils.cp310-win_amd64.pyd"
    assert digests.of_content(hip) == releases.pinned(HIP, "3.10").named(version).helper_sha256
    assert verify.main([str(hip), "--rebuild"]) == 0
    assert machine.run("-c", USE_TRITON).stdout.split() == ["gfx1100", "launch"]
    assert not machine.hook.exists()


def test_without_rocm_it_fixes_cuda_and_keeps_what_was_there(windows):
    machine = windows("3.14").add_triton("3.6.0.post26")
    done = install(machine, "--backend", "hip")
    assert done.returncode == 4 and "cannot locate amdhip64.dll" in done.stderr

    done = install(machine)
    [helper] = map(Path, done.stdout.splitlines())
    assert "no hip helper can be installed" in done.stderr
    assert "warning: Triton 3.6.0.post26 also compiles a launcher" in done.stderr
    ours = helper.read_bytes()
    helper.write_bytes(b"compiled by Triton")
    helper.with_name("manifest.json").write_text("mine")
    assert "is kept as" in install(machine, "--backend", "cuda").stderr
    assert helper.read_bytes() == ours
    assert [path.read_bytes() for path in helper.parent.glob("*.old")] == [b"compiled by Triton"]

    assert machine.tool("uninstall").stdout == f"{helper}\n"
    left = {path.name: path.read_bytes() for path in helper.parent.iterdir()}
    assert left == {helper.name: b"compiled by Triton", "manifest.json.edited": b"mine"}


def test_a_triton_that_is_absent_or_changed_is_refused(windows):
    machine = windows("3.10")
    done = install(machine)
    assert done.returncode == 4 and "has no triton-windows" in done.stderr

    machine.add_triton("3.7.1.post27")
    assert "would build the CUDA helper of Triton 3.7.1.post27 for CPython 3.10" in install(machine, "--dry-run").stdout
    with (machine.own_triton() / "backends/nvidia/driver.c").open("a") as source:
        source.write("// patched\n")
    done = install(machine)
    assert done.returncode == 3 and "is not that of release 3.7.1.post27" in done.stderr
    assert "from that Triton's own source" in machine.install("--dry-run").stdout
