"""The GitHub Actions workflow, as far as it can be checked away from GitHub."""

import json
import os
from pathlib import Path

import pytest
import yaml

from gpuforge.base import locations, processes
from gpuforge.provision import toolchains

WORKFLOW = locations.PROJECT / ".github/workflows/ci.yml"


@pytest.mark.slow
def test_actionlint_accepts_it():
    programs = toolchains.ensure("test-programs") / "bin"
    env = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}  # it finds shellcheck there
    done = processes.run([programs / "actionlint", WORKFLOW], step="actionlint", env=env, check=False)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.slow
def test_its_matrix_has_every_check_and_every_folder_of_tests(shell):
    [script] = (step["run"] for step in yaml.safe_load(WORKFLOW.read_text())["jobs"]["list"]["steps"] if "run" in step)
    output = shell.cwd / "output"
    shell.at(Path(shell.env["CHECKOUT"])).out(script, GITHUB_OUTPUT=str(output))
    sessions = json.loads(output.read_text().removeprefix("sessions="))
    folders = {path.parent.name for path in (locations.PROJECT / "tests").glob("*/test_*.py")}
    assert set(sessions) >= {"lint", "typecheck", *(f"test({folder})" for folder in folders)}
