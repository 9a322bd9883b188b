"""Running programs: output in constant memory, and no process left behind."""

import errno
import os
import select
import shlex
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from typing import BinaryIO, Iterator, Mapping, Optional, Sequence

from rocm_jax import console, credentials, files
from rocm_jax.errors import BuildError

_CHUNK_BYTES = 1 << 16
_TAIL_BYTES = 8 << 10
_POLL_SECONDS = 0.2
_GRACE_SECONDS = 5
# The leader of each child's process group. Its input ends only if this process dies, by `kill -9` too. It then ends
# the group, and holds our locks until that is done, so that a rerun never works beside an orphan.
_WATCHDOG = ["/bin/sh", "-c", "trap '' INT TERM; read _; kill -TERM 0; sleep 1; kill -KILL 0"]


class ChildError(BuildError):
    def __init__(self, cause: str, fix: str, output: str) -> None:
        super().__init__(cause, fix)
        self.output = output


def run(
    argv: Sequence[str],
    step: str,
    cwd: Optional[str] = None,
    env: Optional[Mapping[str, str]] = None,
    log: Optional[BinaryIO] = None,
    private: Sequence[str] = (),
    timeout: float = float("inf"),
) -> str:
    """Run a program that must succeed, and return the end of its output.

    With a `log`, the output streams to it and to stderr, as bytes, so no character is ever split. Without one, it is
    shown only in a failure. The credentials in the options `private` are masked either way.
    """
    tail = b""
    with _started(argv, cwd, env) as child:
        for data in _output(child, credentials.Mask(private), time.monotonic() + timeout):
            tail = (tail + data)[-_TAIL_BYTES:]
            if log:
                console.relay(data)
                log.write(data)
                log.flush()
        code = child.poll()
    output = tail.decode("utf-8", "replace").strip()
    if code == 0:
        return output
    if not log and os.strerror(errno.ENOSPC) in output:
        raise OSError(errno.ENOSPC, f"{os.strerror(errno.ENOSPC)} while {step}")
    how = "no answer" if code is None else f"exit code {code}" if code > 0 else f"signal {-code}"
    cause = f"{step} failed ({how})"
    if log:
        raise ChildError(cause, f"see its output above or in {log.name}, and run again: finished wheels are kept", "")
    raise ChildError(cause + (":\n" + output if output else ""), "remove the cause and run again", output)


def quoted(argv: Sequence[str]) -> str:
    return " ".join(map(shlex.quote, argv))


@contextmanager
def _started(
    argv: Sequence[str], cwd: Optional[str], env: Optional[Mapping[str, str]]
) -> "Iterator[subprocess.Popen[bytes]]":
    nowhere = subprocess.DEVNULL
    with subprocess.Popen(
        _WATCHDOG,
        stdin=subprocess.PIPE,
        stdout=nowhere,
        stderr=nowhere,
        pass_fds=files.held_locks,
        preexec_fn=os.setpgrp,
    ) as watchdog:

        def prepare() -> None:
            os.setpgid(0, watchdog.pid)
            os.umask(0o022)  # modes end up inside wheels

        child = None
        try:
            child = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=nowhere,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                preexec_fn=prepare,
            )
            yield child
        finally:
            try:
                if child and child.poll() is None:
                    os.killpg(watchdog.pid, signal.SIGTERM)  # Bazel's client has its server cancel the build
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(_GRACE_SECONDS)
            finally:
                os.killpg(watchdog.pid, signal.SIGKILL)
                if child and child.stdout:
                    child.stdout.close()
                    child.wait()


def _output(child: "subprocess.Popen[bytes]", mask: credentials.Mask, deadline: float) -> Iterator[bytes]:
    """The child's output until it has ended. A daemon that it started may keep the pipe open for longer."""
    assert child.stdout
    pipe = child.stdout.fileno()
    while time.monotonic() < deadline:
        ended = child.poll() is not None
        if select.select([pipe], [], [], 0 if ended else _POLL_SECONDS)[0]:
            data = os.read(pipe, _CHUNK_BYTES)
            if not data:
                child.wait()
                break
            yield mask.feed(data)
        elif ended:
            break
    yield mask.rest()
