"""The hook in a Windows CPython, and gpuforge itself there."""

import json
import os
import shutil
from pathlib import Path

import pytest

from gpuforge.base import digests, locations
from gpuforge.commands import verify
from hip_rebuild import releases
from hip_rebuild.backends import CUDA
from hip_rebuild_support import machines, running, wine_host

pytestmark = pytest.mark.wine


def test_from_a_download_to_a_working_triton_with_only_an_embedded_python(windows, tmp_path):
    """This Python has no venv and no pip, and is too old for gpuforge. Every program that runs is a Windows one."""
    machine = windows("3.10").add_triton("3.7.1.post27")
    release = releases.pinned(CUDA, "3.10").named("3.7.1.post27")
    download = tmp_path / "Юрий downloads" / "gpuforge"
    for name in ("tools", "pins"):
        shutil.copytree(locations.PROJECT / name, download / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("run", "tasks.py", "noxfile.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(locations.PROJECT / name, download)
    wine_host.add_missing_dll(machine.env, tmp_path / "dll")
    machine.env = {name: value for name, value in machine.env.items() if not name.startswith(("PIP_", "GPUFORGE_"))}
    env = wine_host.mirror(tmp_path / "mirror", "3.10", release.wheel)
    env["GPUFORGE_CACHE"] = machine.inner(tmp_path / "caché")
    before = machine.listing()

    def run(action):
        argv = [machine.inner(download / "run"), "rebuild", action, "--python-exe", machine.inner(machine.python)]
        done = machine.run(*argv, env=env)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    helper = machine.hook / "helpers/cuda/cuda_utils.cp310-win_amd64.pyd"
    assert run("install")[0] == machine.inner(helper)
    assert digests.of_content(helper) == release.helper_sha256
    shutil.rmtree(tmp_path / "caché/v1/slots/downloads")
    machines.assert_launched(machine.launch())
    assert run("install")[0] == machine.inner(helper)
    run("uninstall")
    assert machine.listing() == before


def test_a_portable_folder_that_reads_no_pth_file_is_cured_moved_and_upgraded(windows):
    machine = windows("3.14").add_triton("3.6.0.post26").add_rocm()
    shipped = b"stdlib\r\n.\r\nLib\\site-packages\r\n\r\n# Uncomment to run site.main() automatically\r\n#import site"
    machine.pth.write_bytes(shipped)
    result = json.loads(machine.install("--json").stdout)
    assert result["hook"]["changed"] == [str(machine.pth)] and result["hook"]["bytes"] < 300e6
    assert [helper["backend"] for helper in result["helpers"]] == ["cuda", "hip"]
    for helper in result["helpers"]:
        assert digests.of_content(helper["path"]) == helper["sha256"] == helper["recorded_sha256"]
    assert verify.main([result["helpers"][1]["path"], "--rebuild"]) == 0

    machine.folder = machine.folder.rename(machine.folder.with_name("moved à côté"))
    machines.assert_launched(machine.launch("hip"))
    [served] = machine.triton_cache.glob("*/hip_utils*.pyd")
    assert digests.of_content(served) == result["helpers"][1]["sha256"]
    machines.assert_launched(machine.add_triton("3.8.0.post29").launch())

    assert machine.tool("uninstall").returncode == 0
    assert machine.pth.read_bytes() == shipped
    assert [name for name in os.listdir(machine.site) if not name.startswith("triton")] == []


def test_a_distribution_of_another_name_gets_the_recorded_helper_by_its_source(windows):
    machine = windows("3.10").add_triton("3.7.1.post27")
    next(machine.site.glob("*.dist-info")).rename(machine.site / "triton-3.7.1.dist-info")
    plan = json.loads(machine.install("--dry-run", "--json").stdout)
    [helper] = plan["helpers"]
    assert helper["triton"] == "3.7.1" and helper["wheels"] == ["triton_windows-3.7.1.post27-cp310-cp310-win_amd64.whl"]
    assert not Path(helper["path"]).exists()
    done = running.run("status", "--python-exe", machine.python, cwd=machine.folder, env=machine.env)
    assert done.returncode == 4 and "CC is stale" in done.stderr and "no C headers" in done.stderr
