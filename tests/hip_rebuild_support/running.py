"""Running the tool as a user does, and the registries that it may find."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

from gpuforge.base import locations
from gpuforge.provision import downloads, toolchains
from hip_rebuild import releases
from hip_rebuild.backends import BACKENDS
from hip_rebuild.helper import recipes

COMMAND = [sys.executable, "-m", "hip_rebuild"]


def start(*argv, cwd, env=None, command=COMMAND, **options):
    environment = {**os.environ, "PYTHONPATH": str(locations.PACKAGES), **(env or {})}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen([*command, *map(str, argv)], cwd=cwd, env=environment, **pipes, **options)


def finish(process):
    stdout, stderr = process.communicate(timeout=900)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run(*argv, **options):
    return finish(start(*argv, **options))


def helpers(*argv, **options):
    """What a run that must succeed reports with --json."""
    done = run(*argv, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["helpers"]


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def checkout(folder):
    """A second copy of the tool and its pins. Returns the variables that make a run use it."""
    for package in ("gpuforge", "hip_rebuild"):
        shutil.copytree(locations.PACKAGES / package, folder / "tools" / package)
    shutil.copytree(locations.PINS, folder / "pins")
    return {"PYTHONPATH": str(folder / "tools")}


def default_release(name):
    catalogue = releases.pinned(BACKENDS[name], BACKENDS[name].python)
    return catalogue.named(catalogue.default)


def mirror(folder):
    """A local registry with what the two default builds download. Returns the variables that point at it."""
    for name, backend in BACKENDS.items():
        needed = recipes.cross(backend, backend.python).toolchains.values()
        for package in [default_release(name).wheel, *(each for tool in needed for each in toolchains.packages(tool))]:
            place = folder / "conda-forge" / package["subdir"] if "subdir" in package else folder
            place.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(downloads.fetch(package), place / package["file"])
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": folder.as_uri(), "CONDA_CHANNEL_ALIAS": folder.as_uri()}


@contextmanager
def no_network():
    """Variables under which both registries refuse every connection."""
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        pip = {"CONFIG_FILE": os.devnull, "INDEX_URL": url, "EXTRA_INDEX_URL": url, "FIND_LINKS": "", "RETRIES": "0"}
        yield {"CONDA_CHANNEL_ALIAS": url, "PIP_NO_INDEX": "", **{f"PIP_{name}": value for name, value in pip.items()}}
