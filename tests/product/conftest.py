"""These tests use gpuforge as a stranger does: from a copy of the checkout, in a real bash."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from gpuforge import TOOLS
from gpuforge.base import locations
from gpuforge.store import cache
from gpuforge_support.shells import Shell


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """A folder of commands that start invoke, nox and the tools in the tests' own interpreter."""
    folder = tmp_path_factory.mktemp("programs")
    for module in ("invoke", "nox", "gpuforge", *TOOLS):
        script = folder / module.replace("_", "-")
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m {module} "$@"\n')
        script.chmod(0o755)
    return folder


@pytest.fixture
def developer(programs, tmp_path):
    """A shell that uses this checkout and the machine's cache as they are, which is quick."""
    env = users_environment() | {"GPUFORGE_CACHE": str(locations.cache()), "CHECKOUT": str(locations.PROJECT)}
    return Shell(tmp_path, env).with_programs(programs).at(tmp_path / "Zoë's work")


def users_environment():
    ours = ("GPUFORGE_", "NOX", "PYTEST_", "PYTHON", "VIRTUAL_ENV", "D4R_")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)}


@pytest.fixture(scope="session")
def copy_checkout():
    def copy(folder):
        listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        for name in subprocess.check_output(listing, cwd=locations.PROJECT, text=True).split("\0")[:-1]:
            if (locations.PROJECT / name).is_file():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(locations.PROJECT / name, folder / name)
        return folder

    return copy


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("product") / "Zoë's home"
    folder.mkdir()
    yield folder
    shutil.rmtree(folder)  # gigabytes, which pytest would keep


@pytest.fixture(scope="session")
def stranger(home):
    """A shell with nothing of gpuforge in it. Its cache is empty, but for the downloads that the machine has."""
    downloads = cache.slots() / "downloads"
    downloads.mkdir(parents=True, exist_ok=True)
    link = home / "cache" / downloads.relative_to(locations.cache())
    link.parent.mkdir(parents=True)
    link.symlink_to(downloads)
    return Shell(home, users_environment() | {"GPUFORGE_CACHE": str(home / "cache")})


@pytest.fixture(scope="session")
def checkout(home, stranger, copy_checkout):
    folder = copy_checkout(home / "gpu forgé")
    stranger.at(folder).out("./run --list")
    return folder


@pytest.fixture
def shell(stranger, checkout, request):
    """A shell with .venv activated, in an empty folder below the checkout, where invoke finds the tasks."""
    name = f"{request.node.originalname[5:45]} {os.urandom(3).hex()}"
    activated = stranger.with_programs(checkout / ".venv/bin").at(checkout / "build" / name)
    return activated._replace(env=activated.env | {"CHECKOUT": str(checkout)})
