"""The hook in a Windows CPython, and gpuforge itself there."""

import json
import os
import shutil
import zipfile

import pytest

from gpuforge.base import locations
from gpuforge.commands import verify
from hip_rebuild_support import machines, running, wine_host

pytestmark = pytest.mark.wine


def members(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return [(member.filename, member.CRC, member.external_attr) for member in archive.infolist()]


def test_from_a_download_to_a_working_triton_with_only_an_embedded_python(windows, wheels, tmp_path):
    """This Python has no venv and no pip, and is too old for gpuforge. Every program that runs is a Windows one."""
    machine = windows("3.10").add_triton("3.7.1.post27")
    download = tmp_path / "Юрий downloads" / "gpuforge"
    for name in ("tools", "pins"):
        shutil.copytree(locations.PROJECT / name, download / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("run", "tasks.py", "noxfile.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(locations.PROJECT / name, download)
    wine_host.add_missing_dll(machine.env, tmp_path / "dll")
    machine.env = {name: value for name, value in machine.env.items() if not name.startswith(("PIP_", "GPUFORGE_"))}
    env = wine_host.mirror(tmp_path / "mirror", "3.10", running.default_release("hip").wheel)
    env["GPUFORGE_CACHE"] = machine.inner(tmp_path / "caché")
    wine_host.lend_headers(tmp_path / "caché")
    before = machine.listing()

    def run(action, *options):
        options = options or ("--python-exe", machine.inner(machine.folder))
        argv = [machine.inner(download / "run"), "rebuild", action, *options]
        done = machine.run(*argv, env=env)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    assert run("install")[0] == machine.inner(machine.hook)
    run("wheel", "--system", "linux", "--output", machine.inner(tmp_path / "wheels"))
    assert members(tmp_path / "wheels" / wheels("linux").name) == members(wheels("linux"))
    shutil.rmtree(tmp_path / "caché/v1/slots/downloads")
    machines.assert_launched(machine.launch())
    assert run("install")[0] == machine.inner(machine.hook)
    run("uninstall")
    assert machine.listing() == before


def test_a_portable_folder_that_reads_no_pth_file_is_cured_moved_and_upgraded(windows):
    machine = windows("3.14").add_triton("3.6.0.post26").add_rocm()
    shipped = b"stdlib\r\n.\r\nLib\\site-packages\r\n\r\n# Uncomment to run site.main() automatically\r\n#import site"
    machine.pth.write_bytes(shipped)
    result = json.loads(machine.install("--json").stdout)
    assert result["hook"]["changed"] == [str(machine.pth)] and result["hook"]["bytes"] < 310e6
    assert verify.main([str(machine.hook)]) == 0

    machine.folder = machine.folder.rename(machine.folder.with_name("moved à côté"))
    machines.assert_launched(machine.launch("hip"))
    [served] = machine.triton_cache.glob("*/hip_utils*.pyd")
    assert b"_get_path_to_hip_runtime_dylib" in served.read_bytes()  # Only our adapter asks Triton for the path.
    machines.assert_launched(machine.add_triton("3.8.0.post29").launch())

    assert machine.tool("uninstall").returncode == 0
    assert machine.pth.read_bytes() == shipped
    assert [name for name in os.listdir(machine.site) if not name.startswith("triton")] == []


def test_status_names_what_an_embedded_python_lacks(windows):
    machine = windows("3.10").add_triton("3.7.1.post27")
    done = machine.tool("status", "--backend", "cuda", env=machine.with_driver())
    assert done.returncode == 4 and "CC is stale" in done.stderr and "no C headers" in done.stderr
    assert not machine.triton_cache.exists()


def test_functions_of_cpu_tensors_equal_eager(windows):
    machine = windows("3.12").add_torch()
    machine.install()
    report = machine.compile_functions("special+variance+gather", "bf16")
    assert report["compiler"].startswith("gpuforge-") and report["vectors"].startswith("avx")
