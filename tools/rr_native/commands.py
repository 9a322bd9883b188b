"""Running one step in an empty folder, and refusing a result that its program wrongly calls a success."""

import errno
import json
import os
import re
import resource
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from gpuforge.base import digests, locations, locks, processes
from gpuforge.errors import BuildError
from gpuforge.provision import environments, toolchains
from gpuforge.store import publish
from rr_native import check, plan
from rr_native.checkout import Checkout
from rr_native.plan import Step
from rr_native.request import FUSE, Request

INCLUDED = "included.json"
_DEPFILE = "included.d"
_ALMOST_FULL_BYTES = 1 << 20


class Commands:
    def __init__(self, request: Request, checkout: Checkout, hashes: Mapping[str, str]) -> None:
        self.request, self.checkout, self.hashes = request, checkout, hashes
        self.toolchain = toolchains.ensure(plan.TOOLCHAIN)
        self.python = environments.ensure(plan.SCRIPTS_PYTHON, plan.SCRIPTS_LOCK)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", FUSE))}
        # Bytecode is trusted by time and size, which an edit can keep; and the steps already use every core.
        self.environment = inherited | dict(request.variables, PYTHONDONTWRITEBYTECODE="1", OPENBLAS_NUM_THREADS="1")

    def run(self, step: Step, taken: Mapping[str, Path], folder: Path) -> None:
        # A compiler looks beside the source first, so a header left in the checkout would beat the generated one.
        beside = {path.name: path for path in step.inputs.values() if step.action == "compile"}
        for name, path in (beside | dict(taken)).items():
            shutil.copyfile(path, folder / name)

        if step.action == "dump":
            self._dump(step, folder)
        elif step.action == "compile":
            self._compile(step, taken, folder)
        else:
            self._script(step, folder, self._fix(step, taken))
        self._refuse_doubtful(step, folder)

        for path in folder.iterdir():
            if path.name not in (*step.makes, INCLUDED):
                publish.discard(path)

    def _script(self, step: Step, folder: Path, fix: str, launcher: processes.Command = ()) -> None:
        command = [*launcher, self.python, *step.command[1:]]
        processes.run(command, step=step.title, cwd=folder, env=self.environment, keep_locks=True, fix=fix)

    def _dump(self, step: Step, folder: Path) -> None:
        # The cap is on data and not on address space, of which a GPU driver reserves far more than it uses.
        _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
        cap = self.request.dump_memory if ceiling == resource.RLIM_INFINITY else min(self.request.dump_memory, ceiling)
        capped = ["sh", "-c", 'ulimit -d "$0" && exec "$@"', str(cap >> 10)]
        fix = f"correct what it reports, and run again; if it ran out of its {cap / 2**30:g} GiB, raise --dump-memory"

        replayed = self.checkout.replay_output(step.stage)
        with locks.held(locations.store() / "rr-dump.lock", "the GPU"), publish.claim(replayed.parent):
            # If its replay is killed, d4r's script goes on with whatever an earlier replay left here.
            replayed.unlink(missing_ok=True)
            self._script(step, folder, fix, capped)
        if not _holds_operands(folder / step.makes[0]):
            raise BuildError(f"{step.title} left no whole dump, or one of nothing but zeros", "check the ZLUDA replay")

    def _compile(self, step: Step, taken: Mapping[str, Path], folder: Path) -> None:
        command = [self.toolchain / "bin" / step.command[0], *step.command[1:], "--depfile", _DEPFILE]
        fix = f"correct the shader in {self.checkout.sources}; the generated files are in {self.request.work}"
        processes.run(command, step=step.title, cwd=folder, fix=fix)
        _refuse_full_disk(folder)
        if problems := check.validate(self.toolchain, folder / step.makes[0]):
            raise BuildError(f"{step.title}: {step.makes[0]} {problems[0]}", fix)

        words = re.findall(r"(?:\\.|\S)+", (folder / _DEPFILE).read_text(encoding="utf-8", errors="surrogateescape"))
        opened = {Path(word.replace("\\", "")).name for word in words} - taken.keys()
        included = {name: self.hashes[name] for name, path in step.includes.items() if path.name in opened}
        (folder / INCLUDED).write_text(json.dumps(included), encoding="utf-8")

    def _refuse_doubtful(self, step: Step, folder: Path) -> None:
        _refuse_full_disk(folder)
        for name in step.makes:
            if not (folder / name).is_file() or not (folder / name).stat().st_size:
                raise BuildError(f"{step.title} did not write {name}", "check that d4r is at the pinned commit")
        for name, path in step.inputs.items():
            if digests.of_file(path) != self.hashes[name]:
                raise BuildError(f"{step.title}: {path} changed during the build", "run again")

    @staticmethod
    def _fix(step: Step, taken: Mapping[str, Path]) -> str:
        redo = f"; to take the dump anew, delete {taken[step.takes[0]]}" if step.action == "extract" else ""
        return f"correct what it reports, and run again{redo}"


def _refuse_full_disk(folder: Path) -> None:
    """On a full disk, glslang and d4r's packers leave a short file and still exit with 0."""
    if shutil.disk_usage(folder).free < _ALMOST_FULL_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(locations.cache()))


def _holds_operands(dump: Path) -> bool:
    """Whether `dump` is an intact .npz with a byte other than 0 in an array, whose header ends at its first newline."""
    try:
        with zipfile.ZipFile(dump) as arrays:
            return arrays.testzip() is None and any(
                arrays.read(name).partition(b"\n")[2].strip(b"\0") for name in arrays.namelist()
            )
    except (FileNotFoundError, zipfile.BadZipFile, zlib.error, EOFError):
        return False
