"""A stand-in checkout beside a DLL, or beside a capture and a model, and how tests use and disturb them."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import uuid
from unittest import mock

from gpuforge.base import locations
from gpuforge.base.digests import of_content
from rr_native import cli, example
from rr_native_support.serial import STAGES

COMMAND = [sys.executable, "-m", "rr_native"]
OUR_EXTRAS = {"gpuforge-receipt.json", "rr.translated.txt"}

# Every script starts with this, so that a test can watch or break it. The tracer does not see the variable being read.
_PROBE = (
    "import os, posix, sys;"
    " exec(posix.environ.get(b'PROBE', ''), {'os': os, 'sys': sys, 'script': sys.argv[0].split('/')[-1]})"
)
_USED_BY_EVERY_STEP = (
    *("phase_dump.py", "gen_enc0_m.py", "rrmath.py", "enc1_pack.py", "rr_exact.glsl", "widen_weights.py"),
    *("spv_exact_convert.py", "../compile_rr.py", "../../kernels/tools/extract_dlss_ptx.py"),
)


class Site:
    """A checkout, a capture and a translated model."""

    def __init__(self, root):
        self.root = root
        self.d4r, self.capture, self.model = root / "d4r", root / "capture", root / "model"
        self.sources, self.dll = self.d4r / "engine" / "rr", root / "nvngx_dlssd.dll"

    @classmethod
    def create(cls, root, salt=None):
        """A site whose steps are in the cache only if one with the same `salt` has been built."""
        site = cls(root)
        example.write_checkout(site.d4r)
        site.write_inputs()
        for script in site.d4r.rglob("*.py"):
            script.write_text(f"if __name__ == '__main__': {_PROBE}\n{script.read_text()}")
        site.make_cold(salt)
        return site

    def write_inputs(self):
        example.write_capture(self.capture)
        example.write_model(self.model)

    def copy(self, root):
        return type(self)(shutil.copytree(self.root, root))

    def make_cold(self, salt=None):
        for name in _USED_BY_EVERY_STEP:
            self.touch(name, salt)

    def touch(self, name, salt=None):
        """Change a source's bytes to some that were never seen, but not what it does."""
        with (self.sources / name).open("a") as file:
            file.write(f"{'#' if name.endswith('.py') else '//'} {salt or uuid.uuid4()}\n")

    def launch(self, stage, frame=2):
        return sorted(self.capture.glob(f"replay/*swin_{stage}*"))[frame - 1]

    def argv(self, *more):
        return [self.capture, self.model, "--d4r-dir", self.d4r, *more]

    def run(self, *more, **variables):
        return run(*self.argv(*more), **variables)

    def build(self, *more, **variables):
        """Build, and return the steps that ran, as `stage action`."""
        return self.statuses("ran", *more, **variables)

    def would_run(self, *more, **variables):
        return self.statuses("run", "--dry-run", *more, **variables)

    def statuses(self, status, *more, **variables):
        done = self.run("--json", *more, **variables)
        assert done.returncode == 0, done.stderr
        steps = json.loads(done.stdout)["steps"]
        return {f"{step['stage']} {step['action']}" for step in steps if step["status"] == status}


class DllSite(Site):
    """A checkout and a DLL. The model is the output."""

    def write_inputs(self):
        self.dll.write_bytes(example.dll_image(example.ptx_modules().values()))

    def argv(self, *more):
        return ["--dll", self.dll, "--preset", "E", self.model, "--d4r-dir", self.d4r, *more]


def environment(**variables):
    ours = {name: value for name, value in os.environ.items() if not name.startswith("D4R_")}
    return ours | {"PYTHONPATH": str(locations.PACKAGES), "GPUFORGE_CACHE": str(locations.cache())} | variables


def run(*argv, cwd=".", **variables):
    """Run the command in this process, which saves starting Python. An exception other than an exit fails the test."""
    with (
        mock.patch.dict(os.environ, environment(**variables), clear=True),
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
    ):
        try:
            code = cli.main([*map(str, argv)])
        except SystemExit as error:
            code = error.code
    return subprocess.CompletedProcess(argv, code, stdout.getvalue(), stderr.getvalue())


def start(site, *more, **variables):
    command = [*COMMAND, *site.argv(*more)]
    return subprocess.Popen(command, env=environment(**variables), stderr=subprocess.PIPE, text=True, process_group=0)


def steps(action, *stages):
    return {f"{stage} {action}" for stage in stages or STAGES}


def replace(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def tree(folder):
    """The hash of everything in the folder, with None for a subfolder."""
    return {str(path.relative_to(folder)): of_content(path) if path.is_file() else None for path in folder.rglob("*")}


def model_files(model):
    """The tree, without what rr-native keeps for itself."""
    return {name: data for name, data in tree(model).items() if name not in OUR_EXTRAS and "native-work" not in name}


def loaded(model):
    """What d4r's loader would read now: rr.txt, with the hash of each file in place of its name."""
    fields = (model / "rr.txt").read_text().split()
    return [of_content(model / field) if field.endswith((".spv", ".bin", ".args")) else field for field in fields]
