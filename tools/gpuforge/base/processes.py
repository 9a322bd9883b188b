"""Child processes. No shell is involved, so every argument arrives whole; and none outlives an interrupt."""

from __future__ import annotations

import os
import shlex
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpuforge.base import interrupts, locks
from gpuforge.errors import BuildError, MissingError

Command = Sequence[str | Path]

# Time for an interrupted child to clear up. A door waits longer, because its child has children to wait for.
_GRACE_SECONDS = 5
_DOOR_GRACE_SECONDS = 60


def run(
    argv: Command,
    *,
    step: str,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    check: bool = True,
    timeout: float | None = None,
    keep_locks: bool = False,
    fix: str = "correct what it reports, and run again",
) -> subprocess.CompletedProcess[str]:
    """Run a program and collect its output. If it fails and `check` is set, raise an error that shows that output.

    `step` says what the program is doing, such as "compiling k.cu". `env` is its whole environment. With
    `keep_locks`, our locks stay held until it ends even if we alone are killed, so that a rerun cannot overlap it.
    """
    options: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    if keep_locks and os.name == "posix":
        options["pass_fds"] = locks.descriptors()
    with started(argv, cwd=cwd, env=env, encoding="utf-8", errors="surrogateescape", **options) as child:
        try:
            stdout, stderr = child.communicate(stdin, timeout)
        except subprocess.TimeoutExpired:
            child.kill()
            raise BuildError(f"{step} did not finish in {timeout:g} s: {quoted(argv)}", fix) from None
    done = subprocess.CompletedProcess(list(map(str, argv)), child.returncode, stdout, stderr)
    if check and done.returncode:
        raise BuildError(describe_failure(step, done), fix)
    return done


def call(
    argv: Command, *, cwd: Path | None = None, env: Mapping[str, str] | None = None, stdout: int | None = None
) -> int:
    """Run a program on our own stdin, stdout and stderr, and return its exit code as a shell would give it."""
    with started(argv, grace=_DOOR_GRACE_SECONDS, cwd=cwd, env=env, stdout=stdout) as child:
        code = child.wait()
    return code if code >= 0 else 128 - code


@contextmanager
def started(argv: Command, *, grace: float = _GRACE_SECONDS, **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """A running `Popen`, which is signalled when we are, and has ended when the block has."""
    if interrupts.received():
        raise KeyboardInterrupt
    try:
        child = subprocess.Popen(argv, **options)
    except (FileNotFoundError, PermissionError) as error:
        if os.fspath(error.filename or argv[0]) != os.fspath(argv[0]):
            raise  # the working directory, not the program
        raise MissingError(f"cannot run {argv[0]}: {error.strerror}", "install it, or check its path") from None

    def interrupt(number: int) -> None:
        deadline = threading.Timer(grace, child.kill)  # a worker thread would wait for ever on a child that is deaf
        deadline.daemon = True
        deadline.start()
        child.send_signal(number)

    interrupts.children.add(interrupt)
    try:
        if number := interrupts.received():  # it came while the child was starting
            interrupt(number)
        yield child
    finally:
        _end(child, grace)
        interrupts.children.discard(interrupt)
    if interrupts.received():
        raise KeyboardInterrupt


def describe_failure(step: str, done: subprocess.CompletedProcess[str]) -> str:
    ending = f"exit code {done.returncode}" if done.returncode > 0 else f"signal {-done.returncode}"
    output = "\n".join(part.rstrip() for part in (done.stdout, done.stderr) if part.strip())
    return f"{step} failed ({ending})\n$ {quoted(done.args)}\n{output}".rstrip()


def quoted(argv: Command) -> str:
    """The command as it would be typed in a shell."""
    return shlex.join(map(str, argv))


def _end(child: subprocess.Popen[Any], grace: float) -> None:
    if child.poll() is None and not interrupts.received():
        child.terminate()
    try:
        child.wait(grace)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
    for pipe in (child.stdout, child.stderr):
        if pipe:
            pipe.close()
