"""Standing in for TheRock's script: its defaults, and the lines that hand over to us."""

import os
import re
import subprocess
import sys

import pytest

from gpuforge.base import locations
from gpuforge.provision import interpreters
from triton_pins_support.origins import git

# Each test has a cache of its own, in which the interpreter would be installed again.
SHARED_CACHE = str(locations.cache())


@pytest.fixture
def script(world):
    """TheRock's layout in the working directory, with the manual's lines as its script."""
    folder = world.root / "external-builds/pytorch"
    folder.mkdir(parents=True)
    world.torch.rename(folder / "pytorch")
    [lines] = re.findall(r"```python\n(.*?)```", (locations.PROJECT / "docs/triton_pins.md").read_text(), re.DOTALL)
    (folder / "pytorch_triton_repo.py").write_text(lines)
    return folder / "pytorch_triton_repo.py"


def test_from_the_repositorys_root_the_defaults_lie_beside_the_script(world, script, checkout, tool, monkeypatch):
    made = checkout("--no-commit-hipify")
    assert (made["path"], made["commit"]) == (str(script.parent / "triton"), world.pin)
    assert tool("status").code == 0
    monkeypatch.chdir(script.parent)
    assert checkout("--no-commit-hipify")["up_to_date"]


def test_windows_follows_the_pin_beside_the_script(world, script, bare_tool):
    def ref():
        return bare_tool("resolve", "--platform=windows", "--dry-run", "--json").json["ref"]

    assert ref() == "main-windows"
    (script.parent / "ci_commit_pins").mkdir()
    (script.parent / "ci_commit_pins/triton-windows.txt").write_text(f"{world.pin}\r\n")
    assert ref() == world.pin


@pytest.mark.parametrize("version", ["ours", pytest.param("3.10", marks=pytest.mark.slow)])
def test_the_manuals_lines_hand_over(world, script, version, monkeypatch):
    with monkeypatch.context() as shared:
        shared.setenv("GPUFORGE_CACHE", SHARED_CACHE)
        python = interpreters.ensure(version) if version == "3.10" else sys.executable
    launcher = world.root / "bin/triton-pins"
    launcher.parent.mkdir()
    launcher.write_text(f'#!/bin/sh\nPYTHONPATH="{locations.PACKAGES}" exec "{sys.executable}" -m triton_pins "$@"\n')
    launcher.chmod(0o755)
    env = os.environ | {"PATH": f"{launcher.parent}{os.pathsep}{os.environ['PATH']}"}

    def run(*arguments):
        argv = [python, script, "checkout", "--gitrepo-origin", world.url, *arguments]
        return subprocess.run(argv, cwd=launcher.parent, env=env, check=False).returncode

    # These are the command lines of TheRock's workflow and of its checkout_from_manifest.py.
    assert run("--no-commit-hipify") == run("--repo-hashtag", world.pin, "--checkout-dir", "here", "--no-hipify") == 0
    for folder in (script.parent / "triton", launcher.parent / "here"):
        assert git(folder, "rev-parse", "HEAD") == world.pin
    assert run("--repo-hashtag=no-such-branch") == 2
