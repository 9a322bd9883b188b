"""`install`, into a stock Triton on Windows CPython whose compiler does not exist."""

import shutil
import subprocess
from pathlib import Path

import pytest

from gpuforge.base import digests
from gpuforge.commands import verify
from gpuforge.provision import archives, downloads, toolchains
from hip_rebuild import cli, load_test, request, windows
from hip_rebuild_support import running

pytestmark = pytest.mark.wine
USE_TRITON = """
from triton.backends.amd.driver import HIPUtils
from triton.backends.nvidia.driver import CudaUtils
print(HIPUtils().get_device_properties(0)["arch"], CudaUtils().launch.__name__)
"""


class Machine:
    """A user's Windows: a Python with no headers, as the embedded one has none, and the whole Triton wheel."""

    def __init__(self, folder, environment):
        self.folder = folder / "Program Files" / "Pythön"
        self.python = self.folder / "python.exe"
        self.packages = self.folder / "Lib/site-packages"
        shutil.copytree(toolchains.ensure("windows-python-3.12"), self.folder, ignore=shutil.ignore_patterns("include"))
        self.env = environment | {"CC": "no-such-compiler.exe"}

    def add_triton(self, version):
        for old in self.packages.glob("triton*"):
            shutil.rmtree(old)
        [wanted] = request.resolve(cli.parser().parse_args(["--backend", "hip", "--triton", version]))
        archives.extract(downloads.fetch(wanted.release.wheel), self.packages)
        return wanted

    def add_rocm(self, wanted):
        shutil.copytree(load_test.standin(wanted).parent, self.packages / "torch/lib", dirs_exist_ok=True)

    def use_triton(self):
        command = [*windows.launcher(), self.python, "-c", USE_TRITON]
        return subprocess.run(command, env=self.env, input="", capture_output=True, text=True, errors="replace")

    def install(self, *words):
        return running.run(*words, "install", "--python-exe", self.python, cwd=self.folder, env=self.env)


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wine")
    with windows.pristine(folder) as environment:
        yield environment
    shutil.rmtree(folder)


@pytest.fixture
def machine(tmp_path, wine):
    yield Machine(tmp_path, wine)
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("version", ["3.7.1.post27", "3.8.0.post29"])  # their cache keys are made differently
def test_one_command_fixes_triton(machine, version):
    wanted = machine.add_triton(version)
    machine.add_rocm(wanted)
    before = machine.use_triton()
    assert before.returncode and "no-such-compiler.exe" in before.stdout + before.stderr

    done = machine.install()
    assert done.returncode == 0, done.stderr
    cuda, hip = map(Path, done.stdout.splitlines())
    assert cuda.name == "cuda_utils.cp312-win_amd64.pyd"
    assert digests.of_content(hip) == wanted.recorded_sha256
    assert verify.main([str(hip), "--rebuild"]) == 0
    assert machine.use_triton().stdout.split() == ["gfx1100", "launch"]


def test_without_rocm_it_fixes_cuda_and_keeps_what_was_there(machine):
    machine.add_triton("3.6.0.post26")
    done = machine.install("--backend", "hip")
    assert done.returncode == 4 and "cannot locate amdhip64.dll" in done.stderr

    done = machine.install()
    [helper] = map(Path, done.stdout.splitlines())
    assert "no hip helper can be installed" in done.stderr
    assert "warning: Triton 3.6.0.post26 also compiles a launcher" in done.stderr
    ours = helper.read_bytes()
    helper.write_bytes(b"compiled by Triton")
    assert "is kept as" in machine.install("--backend", "cuda").stderr
    assert helper.read_bytes() == ours
    assert [path.read_bytes() for path in helper.parent.glob("*.old")] == [b"compiled by Triton"]


def test_a_triton_that_is_absent_or_changed_is_refused(machine):
    done = machine.install()
    assert done.returncode == 4 and "has no triton-windows" in done.stderr

    machine.add_triton("3.7.1.post27")
    assert "would build the CUDA helper of Triton 3.7.1.post27 for CPython 3.12" in machine.install("--dry-run").stdout
    with (machine.packages / "triton/backends/nvidia/driver.c").open("a") as source:
        source.write("// patched\n")
    done = machine.install()
    assert done.returncode == 3 and "is not that of release 3.7.1.post27" in done.stderr
