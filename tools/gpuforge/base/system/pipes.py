"""Feeding a child and reading its output as it comes, in constant memory."""

import os
import select
import sys
import threading
import time
from contextlib import suppress
from subprocess import Popen, TimeoutExpired
from typing import IO, Callable, List, Mapping, Optional

Takers = Mapping[IO[bytes], Callable[[bytes], None]]

_CHUNK_BYTES = 1 << 16
_POLL_SECONDS = 0.2
# How long output is still taken after the child has ended, from a process that it started.
_LINGER_SECONDS = 1.0


def feed(pipe: IO[bytes], data: bytes) -> None:
    """Write a child's whole input. A thread does it, since the child may fill its output pipes first."""

    def write() -> None:
        with suppress(OSError), pipe:  # The child need not read it all.
            pipe.write(data)

    if data:
        threading.Thread(target=write, daemon=True).start()
    else:
        pipe.close()


def drain(child: "Popen[bytes]", takers: Takers, timeout: Optional[float]) -> Optional[int]:
    """Hand the output of each pipe to its taker. Returns the exit code, or None if the child is killed for its time.

    This does not wait for the end of the pipes, which a daemon that the child started may keep open for ever.
    """
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    open_pipes, ended = list(takers), False
    while open_pipes and time.monotonic() < deadline:
        if not ended and child.poll() is not None:
            ended, deadline = True, time.monotonic() + _LINGER_SECONDS
        ready = _readable(open_pipes)
        if ended and not ready:
            break
        for pipe in ready:
            data = os.read(pipe.fileno(), _CHUNK_BYTES << 4 if ended else _CHUNK_BYTES)
            if data:
                takers[pipe](data)
            else:
                open_pipes.remove(pipe)
    try:
        return child.wait(None if timeout is None else max(0, deadline - time.monotonic()))
    except TimeoutExpired:
        child.kill()
        return None


def _readable(pipes: List[IO[bytes]]) -> List[IO[bytes]]:
    """The pipes that have data or have ended, after a short wait for one."""
    if sys.platform == "win32":  # Its select takes only sockets.
        import _winapi
        import msvcrt

        def is_ready(pipe: IO[bytes]) -> bool:
            try:
                return bool(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe.fileno()))[0])
            except OSError:
                return True

        end = time.monotonic() + _POLL_SECONDS
        while not any(map(is_ready, pipes)) and time.monotonic() < end:
            time.sleep(0.002)
        return list(filter(is_ready, pipes))

    return select.select(pipes, [], [], _POLL_SECONDS)[0]
