"""Running the tool, in this process or another, and looking at what it left."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import locations
from gpuforge.base.files import write
from triton_pins_support.origins import git

BACKEND = "third_party/backend"
LEAF = f"{BACKEND}/vendor/leaf"


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


def start(*arguments, cwd=None, path_first=None):
    env = os.environ | {"PYTHONPATH": str(locations.PACKAGES)}
    if path_first:
        env["PATH"] = f"{path_first}{os.pathsep}{env['PATH']}"
    argv = [sys.executable, "-m", "triton_pins", *map(str, arguments)]
    return subprocess.Popen(argv, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    out, err = process.communicate(timeout=120)
    return Outcome(process.returncode, out, err)


def git_wrapper(folder, script):
    """A folder with a `git` that runs the shell `script` and then the real git, which the script knows as $GIT."""
    text = f'#!/bin/sh\nGIT={shlex.quote(shutil.which("git"))}\n{script}\nexec "$GIT" "$@"\n'
    # A killed run's child may just be starting the last wrapper, which cannot be written to until it has.
    write(folder / "git", text.encode(), durable=False, mode=0o755)
    return folder


def wheel(name, version, *requires):
    """Write a wheel that has only metadata, and return the option that names it."""
    path = f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requires)]
        archive.writestr(f"{name}-{version}.dist-info/METADATA", "\r\n".join(fields))
    return f"--wheel={path}"


def files(folder):
    """The content of every file in a checkout, but for git's own."""
    paths = (path for path in Path(folder).rglob("*") if ".git" not in path.relative_to(folder).parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.is_file()}


def state(folder):
    """All that two checkouts of the same thing must share."""
    return {
        "files": files(folder),
        "log": git(folder, "log", "--format=%H %D"),
        "submodules": git(folder, "submodule", "status", "--recursive"),
        "status": git(folder, "status", "--porcelain", "--ignore-submodules=none"),
        "index": git(folder, "ls-files", "-v", "--stage"),
    }
