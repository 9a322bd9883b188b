"""The hook as a wheel: what it holds, and that pip and uv install it, list it and remove it."""

import base64
import csv
import hashlib
import json
import shutil
import subprocess
import sys
import zipfile

import pytest

from gpuforge import __version__
from gpuforge.base import digests
from gpuforge.commands import verify
from gpuforge.provision import downloads, toolchains
from hip_rebuild.hook import distribution
from hip_rebuild_support import machines, running

INFO = f"gpuforge_triton-{__version__}.dist-info"
LICENCES = {"NOTICE", "gpuforge", "zig", "LLVM", "GPL-3.0", "GCC-exception-3.1", "CPython-3.10", "CPython-3.14"}


def succeed(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(machine, *argv):
    """The tests' own pip, run on that machine's Python."""
    return succeed(sys.executable, "-m", "pip", "--python", machine.python, *argv, env=machine.env)


def test_a_dry_run_names_both_wheels_and_writes_nothing(tmp_path):
    plan = json.loads(running.run("wheel", "--dry-run", "--json", cwd=tmp_path).stdout)["wheels"]
    assert [each["path"].rpartition("-")[2] for each in plan] == ["manylinux_2_17_x86_64.whl", "win_amd64.whl"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["licences/NOTICE.txt", "c/omp.h", "runtime/cxx.py"])
def test_a_change_to_any_of_our_files_makes_it_out_of_date(tmp_path, monkeypatch, name):
    monkeypatch.setattr(distribution, "_HERE", shutil.copytree(distribution._HERE, tmp_path / "hook"))
    before = distribution.Distribution(windows=False).key()
    (tmp_path / "hook" / name).write_text("changed")
    assert distribution.Distribution(windows=False).key() != before


@pytest.mark.slow
@pytest.mark.parametrize(("system", "own"), [("linux", {"glibc", "LGPL-2.1"}), ("windows", {"winpthreads", "HIP"})])
def test_it_is_a_sound_wheel_with_its_licences(wheels, system, own):
    assert wheels(system).stat().st_size < 100e6
    with zipfile.ZipFile(wheels(system)) as wheel:
        record = {name: digest for name, digest, _ in csv.reader(wheel.read(f"{INFO}/RECORD").decode().splitlines())}
        assert [*record] == wheel.namelist() and len({name.lower() for name in record}) == len(record)
        for name in wheel.namelist()[:-1]:
            assert (
                record[name] + "="
                == f"sha256={base64.urlsafe_b64encode(hashlib.sha256(wheel.read(name)).digest()).decode()}"
            )
        metadata = wheel.read(f"{INFO}/METADATA").decode()
        assert "Requires-Dist" not in metadata
        for name in LICENCES | own:
            assert f"License-File: {name}.txt\n" in metadata and len(wheel.read(f"{INFO}/licenses/{name}.txt")) > 500
    assert verify.main([str(wheels(system))]) == 0


@pytest.mark.slow
def test_it_is_the_same_from_another_checkout_and_install_writes_the_same_files(wheels, installed, tmp_path):
    env = running.checkout(tmp_path / "copy") | {"TZ": "Asia/Tokyo"}
    for path in (tmp_path / "copy/tools/hip_rebuild/hook").glob("*/*.*"):  # Git on Windows may end lines so.
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    argv = ["wheel", "--system", "linux", "--json"]
    first, again = (json.loads(running.run(*argv, cwd=tmp_path, env=env, umask=0o077).stdout) for _ in range(2))
    assert first["wheels"][0]["sha256"] == digests.of_content(wheels("linux"))
    assert (first["wheels"][0]["up_to_date"], again["wheels"][0]["up_to_date"]) == (False, True)
    with zipfile.ZipFile(wheels("linux")) as wheel:
        different = [name for name in wheel.namelist() if wheel.read(name) != (installed.site / name).read_bytes()]
    assert not different
    shutil.rmtree(tmp_path / "build")


@pytest.mark.slow
@pytest.mark.parametrize(("python", "triton", "hook_first"), [("3.10", "3.1.0", True), ("3.14", "3.9.0", False)])
def test_pip_installs_it_before_or_after_triton_and_removes_it_whole(linux, wheels, python, triton, hook_first):
    machine = linux(python)
    if not hook_first:
        machine.add_triton(triton)
    pip(machine, "install", "--no-index", wheels("linux"))
    assert machine.run("-c", "pass").stderr == ""
    machines.assert_launched(machine.add_triton(triton).launch())
    assert f"gpuforge-triton=={__version__}" in pip(machine, "list", "--format=freeze")
    assert "unpacking" not in machine.install(env={"LD_LIBRARY_PATH": ""}).stderr
    pip(machine, "uninstall", "--yes", "gpuforge-triton")
    assert not [name for name in machine.listing() if "gpuforge" in name]


@pytest.mark.slow
def test_pip_removes_what_install_wrote(cured, installed):
    (cured.site / "other.py").touch()  # pip would take a site folder that has only links in it for an empty one.
    pip(cured, "uninstall", "--yes", "gpuforge-triton")
    (cured.site / "other.py").unlink()
    assert cured.listing() == installed.before


@pytest.mark.slow
def test_uv_syncs_an_application_that_requires_it(linux, wheels, tmp_path):
    machine = linux("3.14")
    (tmp_path / "wheels").mkdir()
    for wheel in (wheels("linux"), wheels("windows"), downloads.fetch(machines.WHEELS["linux"]["3.9.0"]["3.14"])):
        (tmp_path / "wheels" / wheel.name).symlink_to(wheel)
    uv = next(path for path in toolchains.ensure("test-uv").rglob("uv") if path.is_file())

    def sync(*requirements):
        project = (
            f'[project]\nname = "app"\nversion = "1"\nrequires-python = "==3.14.*"\ndependencies = {[*requirements]}\n'
        )
        (tmp_path / "pyproject.toml").write_text(project + '[tool.uv]\nfind-links = ["wheels"]\n')
        options = ["--no-index", "--offline", "--cache-dir", tmp_path / "uv", "--python", machine.python]
        succeed(uv, "sync", *options, cwd=tmp_path, env=machine.env)

    sync("gpuforge-triton", "triton")
    python = tmp_path / ".venv/bin/python"
    assert "gpuforge-triton" in succeed(uv, "pip", "list", "--no-cache", "--python", python)
    launched = succeed(python, machines.LAUNCH, "cuda", machine.driver("cuda"), env=machine.env | machine.bare)
    assert launched.strip() == machines.LAUNCHED
    sync("triton")
    assert not list(tmp_path.glob(".venv/**/*gpuforge*"))


@pytest.mark.wine
@pytest.mark.parametrize(("python", "triton"), [("3.10", "3.1.0.post17"), ("3.14", "3.8.0.post29")])
def test_the_pip_of_windows_installs_it(windows, wheels, python, triton):
    machine = windows(python)
    [own_pip] = toolchains.ensure(f"windows-python-{python}").glob("Lib/ensurepip/_bundled/pip-*.whl")
    hook_first = python == "3.10"
    if not hook_first:
        machine.add_triton(triton)
    start = "import runpy, sys; sys.path.insert(0, sys.argv.pop(1)); runpy.run_module('pip', run_name='__main__')"
    argv = ["--isolated", "install", "--no-index", "--no-cache-dir", machine.inner(wheels("windows"))]
    done = machine.run("-Xutf8", "-c", start, machine.inner(own_pip), *argv)
    assert done.returncode == 0, done.stderr
    machines.assert_launched(machine.add_triton(triton).launch())
