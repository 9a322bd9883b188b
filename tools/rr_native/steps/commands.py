"""Running one step in an empty folder, and refusing a result that its program wrongly calls a success."""

import errno
import functools
import os
import re
import resource
import shutil
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gpuforge.base import files, locations, locks, processes
from gpuforge.errors import BuildError
from gpuforge.provision import environments, toolchains
from gpuforge.store import publish
from rr_native.inputs import checkout
from rr_native.inputs.snapshot import DLL, Snapshot
from rr_native.model import check
from rr_native.request import FromCapture, Request
from rr_native.steps import dependencies, plan
from rr_native.steps.dependencies import Read
from rr_native.steps.plan import Prefix, Step

SCRIPTS_PYTHON, SCRIPTS_LOCK = "3.12", "rr_native_scripts"
_DEPFILE, _TRACE = "included.d", "trace.log"
_ALMOST_FULL_BYTES = 1 << 20


class Commands:
    def __init__(self, request: Request, snapshot: Snapshot) -> None:
        self.request, self.snapshot = request, snapshot
        self.toolchain = toolchains.ensure(check.TOOLCHAIN)
        self.replay_scratch = Path(request.d4r, "build", "rr")

    @functools.cached_property
    def python(self) -> Path:
        """Checking the environment takes a tenth of a second, which a change to a shader need not wait for."""
        return environments.ensure(SCRIPTS_PYTHON, SCRIPTS_LOCK)

    def run(self, step: Step, taken: Mapping[str, Path], folder: Path) -> list[str]:
        """Leave in `folder` what the step makes, and return the inputs that it read."""
        for name, path in taken.items():
            if path.is_dir():
                (folder / name).symlink_to(path)
            else:
                shutil.copyfile(path, folder / name)

        if step.action == "compile":
            read = self._compile(step, taken, folder)
        elif step.action == "dump":
            read = self._dump(step, folder)
        else:
            dump = f"; to take the dump anew, delete {next(iter(taken.values()))}" if step.action == "extract" else ""
            read = self._script(step, folder, f"correct what it reports, and run again{dump}{_dll_hint(step)}")
        _refuse_full_disk(folder)
        if step.prefix:
            self._join(step, step.prefix, folder)

        for name, stamps in (dict.fromkeys(step.reads, ()) | read).items():
            if not self.snapshot.is_unchanged(name, stamps):
                raise BuildError(f"{step.title}: {self.snapshot.path(name)} changed during the build", "run again")
        for made in (folder / name for name in step.makes):
            if not (any(made.iterdir()) if made.is_dir() else made.is_file() and made.stat().st_size):
                raise self._unexpected(step, f"did not write {made.name}")
        for path in folder.iterdir():
            if path.name not in (name.split("/")[0] for name in step.makes):
                files.discard(path)
        return sorted(read)

    def _script(self, step: Step, folder: Path, fix: str, launcher: Sequence[str] = ()) -> Read:
        # The steps already use every core, and the checkout is only read.
        environment = self.snapshot.environment | {"OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        environment |= {"PYTHONPATH": str(Path(__file__).with_name("tracer")), "RR_NATIVE_TRACE": str(folder / _TRACE)}
        if step.action == "translate":
            environment["PATH"] = os.pathsep.join([str(self.toolchain / "bin"), *os.get_exec_path()])
        command = [*launcher, str(self.python), *self.snapshot.argv(step.command[1:])]
        # These two start programs of their own, which must end when they do, or when we do.
        own_group = step.action in ("dump", "translate")
        done = processes.run(
            command, step=step.title, cwd=folder, env=environment, keep_locks=True, own_group=own_group, fix=fix
        )
        if step.action == "widen":
            if not re.fullmatch("[0-9]+", done.stdout.strip()):
                raise self._unexpected(step, f"printed no offset, but {done.stdout!r}")
            (folder / plan.WIDE_OFFSET).write_text(done.stdout.strip(), encoding="ascii")

        scratch = [self.replay_scratch] if step.action == "dump" else []
        read = dependencies.of_script(folder / _TRACE, self.snapshot, scratch)
        if not any(name.startswith("d4r/") for name in read):
            _refuse_full_disk(folder)
            cause = f"{step.title}: what the script reads could not be recorded, so its result cannot be cached"
            raise BuildError(cause, "keep gpuforge in a folder whose path has no colon")
        return read

    def _dump(self, step: Step, folder: Path) -> Read:
        assert isinstance(self.request.source, FromCapture)
        # The cap is on data and not on address space, of which a GPU driver reserves far more than it uses.
        wanted, (_, ceiling) = self.request.source.dump_memory, resource.getrlimit(resource.RLIMIT_DATA)
        cap = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
        capped = ["sh", "-c", 'ulimit -d "$0" && exec "$@"', str(cap >> 10)]
        fix = f"correct what it reports, and run again; if it ran out of its {cap / 2**30:g} GiB, raise --dump-memory"

        scratch = self.replay_scratch / f"phase-{step.stage}"
        with locks.held(locations.store() / "rr-dump.lock", "the GPU"), publish.claim(scratch):
            # If its replay is killed, d4r's script goes on with whatever an earlier replay left here.
            (scratch / "arena.out.bin").unlink(missing_ok=True)
            read = self._script(step, folder, fix, capped)
        if not _holds_operands(folder / step.makes[0]):
            raise BuildError(f"{step.title} left no whole dump, or one of nothing but zeros", "check the ZLUDA replay")
        # The script goes through all variables only to pass them on. Those that a replay heeds are in the plan.
        read.pop("$D4R_*", None)
        return read

    def _compile(self, step: Step, taken: Mapping[str, Path], folder: Path) -> Read:
        places = dependencies.copy_shaders(step.command[-1], taken, self.snapshot, folder)
        command = [str(self.toolchain / "bin" / step.command[0]), *step.command[1:], "--depfile", _DEPFILE]
        generated = " and ".join(str(path) for name, path in taken.items() if name != plan.WIDE_OFFSET)
        fix = f"correct the shader in {self.snapshot.path(checkout.SOURCES)}; it was compiled with {generated}"
        # With no environment, no setting of the user's can load another build of the compiler's libraries.
        processes.run(command, step=step.title, cwd=folder, env={}, fix=fix)
        _refuse_full_disk(folder)
        if problems := check.validate(self.toolchain, (folder / step.makes[0]).read_bytes()):
            raise BuildError(f"{step.title}: {step.makes[0]} {problems[0]}", fix)
        return dependencies.of_shader(folder / _DEPFILE, places, self.snapshot)

    def _join(self, step: Step, prefix: Prefix, folder: Path) -> None:
        start = (folder / plan.PREFIX).read_bytes() if plan.PREFIX in step.takes else b""
        if isinstance(prefix.source, str):
            start = Path(self.snapshot.path(prefix.source)).read_bytes().ljust(prefix.size, b"\0")
        if len(start) != prefix.size:
            raise self._unexpected(step, f"got a table that has {len(start)} bytes, and must have {prefix.size}")
        if not (folder / plan.ENC0_BLOB).is_file():
            raise self._unexpected(step, f"did not write {plan.ENC0_BLOB}")
        (folder / step.makes[0]).write_bytes(start + (folder / plan.ENC0_BLOB).read_bytes())

    def _unexpected(self, step: Step, what: str) -> BuildError:
        fix = f"use d4r at commit {checkout.pinned_commit(self.request)}{_dll_hint(step)}"
        return BuildError(f"{step.title} {what}", fix)


def _dll_hint(step: Step) -> str:
    return f"; d4r may not know this version of {DLL}" if DLL in step.reads else ""


def _refuse_full_disk(folder: Path) -> None:
    """On a full disk, glslang and d4r's packers leave a short file and still exit with 0."""
    if shutil.disk_usage(folder).free < _ALMOST_FULL_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(locations.cache()))


def _holds_operands(dump: Path) -> bool:
    """Whether `dump` is an intact .npz with a byte other than 0 in an array, whose header ends at its first newline."""
    with suppress(FileNotFoundError, zipfile.BadZipFile, zlib.error, EOFError), zipfile.ZipFile(dump) as arrays:
        contents = (arrays.read(name).partition(b"\n")[2] for name in arrays.namelist())
        return arrays.testzip() is None and any(content.strip(b"\0") for content in contents)
    return False
