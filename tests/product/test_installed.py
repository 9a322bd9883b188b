"""Installed into a clean environment, with the source gone."""

import shutil
import sys
from pathlib import Path

import pytest

from gpuforge import TOOLS
from gpuforge.base import locations
from triton_pins_support.origins import git

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, stranger, home, copy_checkout):
    root = home / f"from {request.param}"
    source = copy_checkout(root / "source")
    if request.param == "wheel":
        stranger.out('"$1" -m build --no-isolation --outdir "$2" "$3"', sys.executable, root / "dist", source)
        [requirement] = (root / "dist").glob("*.whl")
    else:
        for words in (["init"], ["add", "."], ["commit", "--message", "Release"]):
            git(source, *words)
        requirement = f"git+{source.as_uri()}"
    stranger.out(
        '"$1" -m venv "$2" && "$2/bin/python" -m pip install -q "$3"', sys.executable, root / "env", requirement
    )
    shutil.rmtree(source)
    return stranger.with_programs(root / "env/bin").at(root / "work")


def test_the_main_job_runs(installed):
    path = Path(installed.out("gpuforge rebuild --backend hip"))
    assert path.is_relative_to(installed.cwd)
    assert installed.out('gpuforge verify "$1" --rebuild', path) == str(path)
    assert (
        installed.out("gpuforge rebuild --backend hip --json | jq '.helpers[0] | .sha256 == .recorded_sha256'")
        == "true"
    )


@pytest.mark.parametrize("tool", TOOLS)
def test_every_console_script_works(installed, tool):
    command = "hip-rebuild" if tool == "hip_rebuild" else f"{tool.replace('_', '-')} example"
    for path in installed.out(command).split("\n"):
        assert installed.out('gpuforge verify "$1"', path) == path


def test_every_pin_is_shipped(installed):
    count = len([path for path in locations.PINS.rglob("*") if path.suffix in (".json", ".txt")])
    assert installed.out("gpuforge pins-verify --offline") == f"{count} well-formed"


def test_the_zipapp_can_be_made(installed):
    assert installed.out('python "$(gpuforge rocm-jax-zipapp)" --version').startswith("rocm-jax ")


def test_work_on_the_source_asks_for_a_checkout(installed):
    done = installed.run("gpuforge lint")
    assert done.returncode == 2
    assert "run it in a checkout" in done.stderr
