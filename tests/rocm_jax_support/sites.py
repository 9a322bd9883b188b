"""A folder with a stand-in JAX tree and ROCm, and rocm-jax run in it as a user would."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import files
from rocm_jax_support import pinned, stand_ins

PYTHONS = ("3.11", "3.12")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    def ok(self):
        assert self.code == 0, self.err
        return self

    def refused(self, code, *phrases):
        assert self.code == code, self.err
        assert "fix: " in self.err
        for phrase in phrases:
            assert phrase in self.err, self.err
        return self

    @property
    def json(self):
        return json.loads(self.out)


class Site:
    """`tools` is a folder that several sites share for the repair tools, which are slow to install."""

    def __init__(self, folder, tools=None, jax_version="0.6.0"):
        self.folder = Path(folder)
        self.jax, self.rocm, self.cache = self.folder / "jax", self.folder / "rocm", self.folder / "cache"
        self.wheelhouse = self.jax / "wheelhouse"
        self.program = [sys.executable, "-m", "rocm_jax"]
        stand_ins.write_jax(str(self.jax), jax_version)
        stand_ins.write_rocm(str(self.rocm), "6.4.1")
        (self.jax / "build/build.py").rename(self.jax / "build/standin.py")
        shutil.copy(Path(__file__).with_name("scripted_build.py"), self.jax / "build/build.py")
        (self.folder / "home").mkdir()
        (self.folder / "bin").mkdir()
        for version in PYTHONS:
            (self.folder / f"bin/python{version}").symlink_to(pinned.python(version))
        self.tools = tools
        if tools:
            (tools / "environments").mkdir(exist_ok=True)
            (self.cache / "v1/slots").mkdir(parents=True)
            (self.cache / "v1/slots/environments").symlink_to(tools / "environments")

    def cache_link(self):
        """An environment's key holds the cache's path, so sites that share one name their caches by the same link."""
        link = self.tools / "cache"
        if os.path.realpath(link) != os.path.realpath(self.cache):
            files.discard(link)
            link.symlink_to(self.cache)
        return link

    def environment(self, script=None, **more):
        return {
            **os.environ,
            "PYTHONPATH": str(pinned.TOOLS),
            "PATH": str(self.folder / "bin") + os.pathsep + os.environ["PATH"],
            "GPUFORGE_CACHE": str(self.cache_link() if self.tools else self.cache),
            "HOME": str(self.folder / "home"),
            "XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME")
            or os.path.expanduser("~/.config"),  # For pip's mirror.
            "GIT_CONFIG_GLOBAL": str(self.folder / "home/.gitconfig"),
            "EVENTS": str(self.folder / "events"),
            "SCRIPT": json.dumps(script or {}),
            "LC_ALL": "C",  # as in a container
            **more,
        }

    def start(self, *arguments, script=None, env=None, **popen):
        popen = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.folder, **popen}
        argv = [*self.program, *map(str, arguments)]
        return subprocess.Popen(argv, env=self.environment(script, **(env or {})), **popen)

    def run(self, *arguments, **options):
        return finish(self.start(*arguments, **options))

    def build(self, *arguments, **options):
        return self.run(*self.build_argv(), *arguments, **options)

    def build_argv(self):
        return ["jax", "--rocm-path", "rocm", "--rocm-version", "6.4.1", "--python-versions", "3.12"]

    def events(self, kind):
        path = self.folder / "events"
        lines = path.read_text().splitlines() if path.exists() else []
        return [event for event in map(json.loads, lines) if kind in event]

    def built(self):
        """What build.py has compiled since this was last asked."""
        steps = [event["built"] for event in self.events("built")]
        (self.folder / "events").write_text("")
        return steps

    def wait_for(self, kind):
        wait_until(lambda: self.events(kind))
        return self.events(kind)[0][kind]


def finish(process):
    out, err = (stream.decode() if stream else "" for stream in process.communicate(timeout=300))
    assert "Traceback" not in err, err
    return Outcome(process.returncode, out, err)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
