"""`install`, `uninstall` and `status` on Linux, with their refusals and faults."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gpuforge.base import locations, receipts
from gpuforge.commands import verify
from gpuforge.provision import toolchains
from gpuforge_support import disks
from hip_rebuild.hook import installation
from hip_rebuild_support import machines, running


def fake_triton(machine, version, build="def _build(*arguments): pass"):
    (machine.site / "triton/runtime").mkdir(parents=True)
    (machine.site / "triton/__init__.py").write_text(f"import triton.runtime.build\n__version__ = {version!r}")
    (machine.site / "triton/runtime/build.py").write_text(build)
    return machine


def assert_refused(machine, code, cause, fix, *argv):
    before = machine.listing()
    done = machine.tool("install", *argv)
    said, _, advice = done.stderr.partition("\nfix: ")
    assert (done.returncode, done.stdout) == (code, "") and cause in said and fix in advice, done.stderr
    assert machine.listing() == before


def test_a_triton_that_is_too_old(linux):
    assert_refused(fake_triton(linux(), "3.0.0"), 2, "Triton 3.0.0 has no compile step", 'pip install -U "triton>=3.1')


@pytest.mark.slow
def test_a_triton_that_cannot_be_imported(cured):
    (cured.site / "triton").unlink()
    done = fake_triton(cured, "3.2.0", "import setuptools").tool("install")
    assert done.returncode == 1 and "No module named 'setuptools'" in done.stderr and "need setuptools" in done.stderr


def test_status_of_a_python_with_neither_library(linux):
    done = linux().tool("status")
    assert done.returncode == 4 and "has no triton and no torch" in done.stderr


@pytest.mark.parametrize("variable", [None, "VIRTUAL_ENV", "CONDA_PREFIX"])
def test_the_python_may_be_a_folder_or_the_active_one(linux, tmp_path, variable):
    machine = linux()
    env = machine.env | {"VIRTUAL_ENV": "", "CONDA_PREFIX": ""} | ({variable: str(machine.folder)} if variable else {})
    argv = [] if variable else ["--python-exe", machine.folder]
    assert f"would write {machine.hook}\n" in running.run("install", "--dry-run", *argv, cwd=tmp_path, env=env).stdout


@pytest.mark.slow
def test_a_python_that_is_too_old(tmp_path, refused):
    python = toolchains.ensure("python-3.6") / "bin/python3.6"
    refused(["install", "--python-exe", python], 2, "is Python 3.6", "CPython 3.10 to 3.14")


@pytest.mark.slow
def test_a_backend_that_is_asked_for_must_be_there(cured):
    done = cured.tool("install", "--backend", "hip")
    assert done.returncode == 4 and "no hip driver was found" in done.stderr and "TRITON_LIBHIP_PATH" in done.stderr


@pytest.mark.slow
def test_a_dry_run_names_what_install_makes_and_writes_nothing(linux, installed):
    machine = linux().add_triton("3.6.0")
    plan, result = json.loads(machine.install("--dry-run", "--json").stdout), json.loads(installed.printed.stdout)
    planned, made = (each["hook"]["paths"] for each in (plan, result))
    assert planned == [path.replace(str(installed.folder), str(machine.folder)) for path in made]
    assert machine.listing() == installed.before


@pytest.mark.slow
def test_a_second_install_changes_nothing_and_mends_damage(cured, installed):
    with running.no_network() as offline:
        again = cured.install(env=offline)
    assert "unpacking" not in again.stderr and cured.listing() == installed.listing()
    assert all(map(os.path.exists, again.stdout.splitlines()))

    (cured.hook / "ziglang/zig").unlink()
    (cured.hook / "cxx.py").unlink()
    (cured.hook / "cxx.py").write_text("# mine")
    assert "is kept as" in cured.install().stderr
    assert (cured.hook / "cxx.py.edited").read_text() == "# mine"
    machines.assert_launched(cured.launch())


@pytest.mark.slow
def test_uninstall_removes_all_that_install_left(cured, installed):
    done = cured.tool("uninstall")
    assert done.returncode == 0 and str(cured.hook) in done.stdout.splitlines()
    assert cured.listing() == installed.before


@pytest.mark.slow
def test_uninstall_removes_nothing_else(cured, installed):
    mine = {"gpuforge_triton/python/notes.txt", "gpuforge_triton_notes.pth", "__pycache__/other.pyc"}
    (cured.site / "__pycache__").mkdir()
    for name in [*mine, "gpuforge_triton/hook.json"]:
        (cured.site / name).unlink(missing_ok=True)
        (cured.site / name).write_text("# mine")
    assert "stays, with the files in it that are yours" in cured.tool("uninstall").stderr
    left = {name for name, content in running.contents(cured.site).items() if not name.startswith("triton")}
    assert left == mine | {"gpuforge_triton/hook.json.edited"}
    again = cured.tool("uninstall")
    assert again.returncode == 0 and (cured.site / "gpuforge_triton/hook.json.edited").read_text() == "# mine"


@pytest.mark.slow
def test_a_compiler_that_has_lost_its_mode(cured):
    zig = cured.hook / "ziglang/zig"
    shutil.copyfile(zig, cured.folder / "zig")
    (cured.folder / "zig").replace(zig)
    assert verify.main([str(cured.hook)]) == 3
    assert "unpacking" in cured.install(env={"LD_LIBRARY_PATH": ""}).stderr and os.access(zig, os.X_OK)
    zig.chmod(0o644)
    machines.assert_launched(cured.launch())


@pytest.mark.slow
@pytest.mark.parametrize("lost", [["*/gpuforge-receipt.json"], ["*/RECORD"], ["*/gpuforge-receipt.json", "*/RECORD"]])
def test_a_hook_that_has_lost_its_lists_is_replaced_and_removed(cured, installed, lost):
    def lose():
        for pattern in lost:
            next(cured.site.glob(f"gpuforge{pattern}")).unlink()

    lose()
    (cured.hook / "notes.txt").write_text("mine")
    cured.install(env={"LD_LIBRARY_PATH": ""})
    (cured.hook / "notes.txt").unlink()
    assert cured.listing() == installed.listing()
    lose()
    assert cured.tool("uninstall").returncode == 0 and cured.listing() == installed.before


@pytest.mark.slow
def test_the_hook_of_the_last_release_is_replaced(linux, installed, tmp_path):
    """This runs that release, from the repository's history."""
    archive = subprocess.run(["git", "archive", "8ce0406"], cwd=locations.PROJECT, capture_output=True, check=True)
    subprocess.run(["tar", "-xC", tmp_path, "tools", "pins"], input=archive.stdout, check=True)
    machine = linux().add_triton("3.6.0")
    machine.install(env={"PYTHONPATH": str(tmp_path / "tools"), "LD_LIBRARY_PATH": ""})
    stored = json.loads((machine.hook / "hook.json").read_text())
    assert stored.keys() == json.loads((Path(__file__).with_name("samples") / "hook-1.json").read_text()).keys()
    assert "hook: gpuforge's" in machine.tool("status", "--backend", "cuda").stdout

    copy = machines.Linux(tmp_path / "copy", "3.12").copy_of(machine)
    receipts.inside(copy.hook).unlink()
    assert copy.tool("uninstall").returncode == 0 and copy.listing() == installed.before
    machine.install()
    assert machine.listing() == installed.listing()


def test_a_line_that_the_user_added_after_our_import_of_site_stays_a_line(tmp_path):
    pth = tmp_path / "python312._pth"
    pth.write_bytes(b"python312.zip")
    assert installation.set_import_site(tmp_path / "python.exe", wanted=True) == [pth]
    assert installation.set_import_site(tmp_path / "python.exe", wanted=True) == []
    pth.write_bytes(pth.read_bytes() + b"mine\r\n")
    installation.set_import_site(tmp_path / "python.exe", wanted=False)
    assert pth.read_bytes() == b"python312.zip\r\nmine\r\n"


DIE_AT_NTH_CHANGE = """
import os, signal, sys
left, events = int(os.environ["CHANGES"]), os.environ["EVENTS"].split()
def count(event, arguments):
    global left
    if event in events and "site-packages" in str(arguments[0]) and (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
from hip_rebuild.cli import main
sys.exit(main())
"""


def killed(machine, action, events, changes):
    """Kill the command at that change to the site folder. The Python must then start without a word."""
    env = {"EVENTS": events, "CHANGES": str(changes)}
    done = machine.tool(action, env=env, command=[sys.executable, "-c", DIE_AT_NTH_CHANGE])
    assert done.returncode == -signal.SIGKILL, done.stderr
    assert machine.run("-c", "import triton").stderr == ""


@pytest.mark.slow
def test_a_killed_install_or_uninstall_is_finished_by_the_next(linux, installed):
    machine = linux().add_triton("3.6.0")
    killed(machine, "install", "os.mkdir", 40)
    assert machine.listing() != installed.before
    assert machine.tool("uninstall").returncode == 0 and machine.listing() == installed.before

    for renames in (1, 2000):
        killed(machine, "install", "os.rename", renames)
    machine.install()
    assert machine.listing() == installed.listing()
    machines.assert_launched(machine.launch())

    for removals in (1, 500):
        killed(machine, "uninstall", "os.remove", removals)
    assert machine.tool("uninstall").returncode == 0 and machine.listing() == installed.before


@pytest.mark.slow
def test_installs_that_race_leave_one_hook(linux, installed):
    machine = linux().add_triton("3.6.0")
    argv = ["install", "--python-exe", machine.python]
    runs = [running.finish(each) for each in [running.start(*argv, cwd="/", env=machine.env) for _ in range(3)]]
    assert [done.returncode for done in runs] == [0, 0, 0]
    assert sum("unpacking the hook" in done.stderr for done in runs) == 1
    assert machine.listing() == installed.listing()


@pytest.mark.slow
def test_a_read_only_target_loses_nothing(linux, installed):
    disks.require_namespaces()
    machine = linux().add_triton("3.6.0")
    script = 'mount --bind "$1" "$1" && mount -o remount,bind,ro "$1" && shift && exec "$@"'
    confined = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", machine.folder, *running.COMMAND]
    done = machine.tool("install", command=confined)
    assert done.returncode == 2 and "is read-only" in done.stderr and machine.listing() == installed.before

    machine.copy_of(installed)
    codes = {action: machine.tool(action, command=confined).returncode for action in ("install", "status", "uninstall")}
    assert codes == {"install": 0, "status": 0, "uninstall": 2} and machine.listing() == installed.listing()


@pytest.mark.slow
def test_a_triton_in_the_users_own_folder_gets_the_hook_there(linux, tmp_path):
    machine = linux()
    user_site = tmp_path / "user/lib/python3.12/site-packages"
    machines.link_all(machines.unpacked(machines.WHEELS["linux"]["3.6.0"]["3.12"]), user_site)
    machine.env |= {"PYTHONNOUSERSITE": "", "PYTHONUSERBASE": str(tmp_path / "user")}
    assert str(user_site / "gpuforge_triton") in machine.install().stdout.splitlines()
    assert not os.listdir(machine.site)
    assert str(user_site / "gpuforge_triton") in machine.tool("uninstall").stdout.splitlines()
