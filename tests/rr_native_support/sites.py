"""A stand-in checkout, capture and model side by side, and the ways in which tests use and disturb them."""

import json
import os
import shutil
import subprocess
import sys
import uuid

from gpuforge.base import locations
from gpuforge.base.digests import of_content
from rr_native import standin

COMMAND = [sys.executable, "-m", "rr_native"]
OUR_EXTRAS = {"gpuforge-receipt.json", "rr.translated.txt"}

# Every script starts with this, so that a test can watch or break it without changing its key.
_PROBE = (
    "import os, sys; exec(os.environ.get('PROBE', ''), {'os': os, 'sys': sys, 'script': sys.argv[0].split('/')[-1]})"
)


class Site:
    def __init__(self, root):
        self.root = root
        self.d4r, self.capture, self.model = root / "d4r", root / "capture", root / "model"
        self.sources = self.d4r / "engine" / "rr"

    @classmethod
    def create(cls, root, arena_bytes=4096):
        """A site none of whose steps is in the cache."""
        site = cls(root)
        standin.write_checkout(site.d4r)
        standin.write_capture(site.capture, arena_bytes)
        standin.write_model(site.model)
        for script in site.sources.glob("*.py"):
            script.write_text(f"if __name__ == '__main__': {_PROBE}\n{script.read_text()}")
        site.make_cold()
        return site

    def copy(self, root):
        return Site(shutil.copytree(self.root, root))

    def make_cold(self):
        for name in ("phase_dump.py", "gen_enc0_m.py", "rrmath.py", "enc1_pack.py", "rr_exact.glsl"):
            self.touch(name)

    def touch(self, name):
        """Change a source's bytes to some that were never seen, but not what it does."""
        with (self.sources / name).open("a") as file:
            file.write(f"{'#' if name.endswith('.py') else '//'} {uuid.uuid4()}\n")

    def launch(self, stage, frame=2):
        return sorted(self.capture.glob(f"replay/*swin_{stage}*"))[frame - 1]

    def words(self, *more):
        return [self.capture, self.model, "--d4r-dir", self.d4r, *more]

    def run(self, *more, **variables):
        return run(*self.words(*more), **variables)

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


def environment(**variables):
    ours = {name: value for name, value in os.environ.items() if not name.startswith("D4R_")}
    return ours | {"PYTHONPATH": str(locations.PACKAGES), "GPUFORGE_CACHE": str(locations.cache())} | variables


def run(*words, cwd=None, **variables):
    done = subprocess.run([*COMMAND, *words], cwd=cwd, env=environment(**variables), capture_output=True, text=True)
    assert 'rr_native/cli.py", line' not in done.stderr, done.stderr
    return done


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
    words = (model / "rr.txt").read_text().split()
    return [of_content(model / word) if word.endswith((".spv", ".bin", ".args")) else word for word in words]
