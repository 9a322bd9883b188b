"""nox's own flags, judged by what then runs and what is on disk, and never by the log."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from gpuforge.base import locations
from gpuforge.provision import interpreters
from gpuforge_support import registries
from gpuforge_support.running import wait_until
from gpuforge_support.shells import finish

NOX = 'nox -f "$CHECKOUT/noxfile.py" --envdir "$ENVDIR"'
# This needs no lock and no toolchain, and builds a file.
ZIPAPP = "-- zipapp -o made.pyz"
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def envdir(developer):
    """Its path is short, because under a long one nox gives environments hashes for names."""
    with tempfile.TemporaryDirectory() as folder:
        developer.env["ENVDIR"] = folder
        yield Path(folder)


@contextmanager
def running_tool(shell, flags, module):
    """The /proc folder of the tool. It cannot end, because its stdout is a pipe that is already full."""
    read, write = os.pipe2(os.O_NONBLOCK)
    with suppress(BlockingIOError):
        while True:
            os.write(write, bytes(4096))
    os.set_blocking(write, True)
    line = ["bash", "-c", f"exec {NOX} {flags} -- --help"]
    with subprocess.Popen(line, cwd=shell.cwd, env=shell.env, stdout=write, start_new_session=True) as nox:

        def tools():
            assert nox.poll() is None
            for child in Path(f"/proc/{nox.pid}/task/{nox.pid}/children").read_text().split():
                with suppress(OSError):
                    if f"\0-m\0{module}\0".encode() in Path(f"/proc/{child}/cmdline").read_bytes():
                        yield Path("/proc", child)

        try:
            wait_until(lambda: any(tools()), 600)
            yield next(tools())
        finally:
            os.killpg(nox.pid, signal.SIGKILL)
            os.close(read)
            os.close(write)


def interpreter_of(shell, flags, module):
    with running_tool(shell, flags, module) as process:
        return interpreters.describe((process / "exe").readlink())


def test_each_session_declares_its_cpython(developer):
    listed = json.loads(developer.out(f"{NOX} --list --json -s hip_rebuild ptx_fuel triton_pins rocm_jax rr_native"))
    assert {each["session"]: each["python"] for each in listed} == {
        "hip_rebuild(cuda)": "3.11",
        "hip_rebuild(hip)": "3.12",
        "ptx_fuel": "3.11",
        "triton_pins": "3.12",
        "rocm_jax": "3.6",
        "rr_native": "3.12",
    }
    assert all(each["python"] for each in json.loads(developer.out(f"{NOX} --list --json -k 'not nothing'")))


@pytest.mark.parametrize(
    ("flags", "module", "version"),
    [
        ("-s rocm_jax", "rocm_jax", "3.6"),
        ("-s rocm_jax -P 3.12", "rocm_jax", "3.12"),
        pytest.param("-s rocm_jax -P 3.6", "rocm_jax", "3.6", marks=slow),
        pytest.param("-s rocm_jax --extra-pythons 3.11 -p 3.11", "rocm_jax", "3.11", marks=slow),
        pytest.param("-s ptx_fuel", "ptx_fuel", "3.11", marks=slow),
        pytest.param("-s 'hip_rebuild(cuda)'", "hip_rebuild", "3.11", marks=slow),
        pytest.param("-s 'hip_rebuild(hip)'", "hip_rebuild", "3.12", marks=slow),
        pytest.param("-s 'hip_rebuild(hip)' -P 3.11", "hip_rebuild", "3.11", marks=slow),
        pytest.param("-s hip_rebuild -p 3.12", "hip_rebuild", "3.12", marks=slow),
        pytest.param("-s triton_pins -fb virtualenv", "triton_pins", "3.12", marks=slow),
        pytest.param("-s rr_native", "rr_native", "3.12", marks=slow),
    ],
)
def test_the_tool_runs_on_the_cpython_asked_for(developer, flags, module, version):
    assert interpreter_of(developer, flags, module).version == version


@slow
def test_an_interpreter_can_be_a_path_the_pinned_one_or_that_of_nox(developer):
    pinned = interpreters.pinned("3.11").resolve()
    developer.env["PINNED"] = str(pinned)
    assert interpreter_of(developer, '-s rocm_jax -P "$PINNED"', "rocm_jax").path == pinned
    assert interpreter_of(developer, "-s rocm_jax -P 3.11 --download-python always", "rocm_jax").path == pinned
    assert interpreter_of(developer, "-s rocm_jax --no-venv", "rocm_jax") == interpreters.describe(sys.executable)


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("-s triton_pins -P 3.6", 2),
        pytest.param("-s triton_pins -P 3.6 -R", 2, marks=slow),
        pytest.param("-s triton_pins -P 3.99", 1, marks=slow),
        ("-s triton_pins -p 3.6", 3),
    ],
)
def test_a_version_that_a_session_cannot_use_is_an_error(developer, flags, code):
    for _ in range(1 + ("-R" in flags)):
        assert developer.run(f"{NOX} {flags}").returncode == code
    assert not (developer.cwd / "build").exists()


def test_install_only_makes_the_environment_and_builds_nothing(developer):
    assert developer.out(f"{NOX} -s triton_pins --install-only") == ""
    assert os.listdir(developer.cwd) == []
    developer.out("$ENVDIR/triton_pins/bin/python -I -c 'import rattler, triton_pins'")
    [made] = developer.out(f"{NOX} -s triton_pins", **registries.offline_settings()).split("\n")
    assert Path(made).is_dir()


def test_the_report_holds_each_result_and_the_tools_exit_code_passes_through(developer):
    def results(flags, code):
        assert developer.run(f'{NOX} --report "$PWD/report.json" {flags}').returncode == code
        report = json.loads((developer.cwd / "report.json").read_text())
        return report["result"], [(each["name"], each["result"]) for each in report["sessions"]]

    both = f"-s triton_pins rocm_jax {ZIPAPP}"
    assert results(f"-x {both}", 2) == (0, [("triton_pins", "failed")])
    assert not (developer.cwd / "made.pyz").exists()
    assert results(both, 2) == (0, [("triton_pins", "failed"), ("rocm_jax", "success")])
    assert (developer.cwd / "made.pyz").exists()


@pytest.mark.parametrize(
    ("flag", "reused"),
    [
        ("", True),
        ("-N", False),
        *(pytest.param(flag, True, marks=slow) for flag in ("-r", "-R", "--reuse-venv=always")),
        *(pytest.param(flag, False, marks=slow) for flag in ("--reuse-venv=no", "--reuse-venv=never")),
    ],
)
def test_the_reuse_flags(developer, envdir, flag, reused):
    developer.out(f"{NOX} -s rocm_jax --install-only")
    (envdir / "rocm_jax/mine").touch()
    developer.out(f"{NOX} -s rocm_jax {flag} {ZIPAPP}")
    assert (envdir / "rocm_jax/mine").exists() == reused
    assert (developer.cwd / "made.pyz").exists()


@slow
def test_no_install_leaves_a_reused_environment_as_it_is(developer, envdir):
    developer.out(f"{NOX} -s rocm_jax --install-only")
    [link] = envdir.glob("rocm_jax/lib/*/site-packages/gpuforge.pth")
    link.unlink()
    assert developer.run(f"{NOX} -s rocm_jax --no-install {ZIPAPP}").returncode == 1
    assert not link.exists()
    developer.out(f"{NOX} -s rocm_jax {ZIPAPP}")


@slow
def test_an_environment_that_a_kill_left_unfinished_is_made_again_once(developer, envdir):
    developer.out(f"{NOX} -s rocm_jax --install-only")
    (envdir / "rocm_jax/gpuforge-stamp").unlink()
    shutil.rmtree(envdir / "rocm_jax/bin")
    runs = [finish(each) for each in [developer.start(f"{NOX} -s rocm_jax -- zipapp -o {n}.pyz") for n in range(4)]]
    assert [run.returncode for run in runs] == [0] * 4
    assert len(list(developer.cwd.glob("*.pyz"))) == 4


@slow
def test_a_python_that_does_not_work_is_tried_again_only_for_a_new_environment(developer):
    shim = developer.cwd / "shims/python3.6"
    shim.parent.mkdir()
    shim.write_text('#!/bin/sh\necho >> "$0.calls"; exit 127\n')
    shim.chmod(0o755)
    calls = []
    for flag in ("", "", "-N"):
        developer.with_programs(shim.parent).out(f"{NOX} -s rocm_jax --install-only {flag}")
        calls.append(shim.with_name("python3.6.calls").stat().st_size)
    assert calls[0] == calls[1] < calls[2]


@slow
def test_an_environment_holds_exactly_its_lock(developer):
    developer.out(f"{NOX} -s triton_pins --install-only")
    code = "import importlib.metadata as m; print(*(f'{d.name}=={d.version}'.lower() for d in m.distributions()))"
    installed = developer.out('$ENVDIR/triton_pins/bin/python -I -c "$1"', code).replace("_", "-").split()
    lock = (locations.PINS / "locks/base.txt").read_text()
    assert installed
    assert [each for each in installed if f"\n{each} " not in lock] == []


@slow
def test_the_pinned_3_6_runs_from_a_folder_with_accents_in_the_c_locale(stranger, developer):
    cache = stranger.env["GPUFORGE_CACHE"]
    made = developer.out(f"{NOX} -s rocm_jax {ZIPAPP}", LC_ALL="C", GPUFORGE_CACHE=cache, GPUFORGE_PYTHONS="pinned")
    assert made == str(developer.cwd / "made.pyz")
