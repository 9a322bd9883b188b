"""Timing long commands on a machine whose speed changes by more than the cost that is to be measured.

The commands take short turns, and the others are stopped meanwhile, so a slow spell falls on all alike. What a command
only waits for goes on while it is stopped: a sleep, or work queued on the GPU. So this suits those that keep the host
busy.
"""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any

from gpuforge.base import processes, text
from gpuforge.errors import ChildError

_TURN_SECONDS = 0.1
_MARK = "TIME_SLICES"


def seconds(commands: Mapping[str, Sequence[str]]) -> dict[str, float]:
    """The sum of each command's turns. All must succeed."""
    with ExitStack() as stack:
        running = [stack.enter_context(closing(_turns(name, argv))) for name, argv in commands.items()]
        rounds = list(zip_longest(*running, fillvalue=0.0))
    return dict(zip(commands, map(sum, zip(*rounds, strict=True)), strict=True))


def _turns(name: str, argv: Sequence[str]) -> Generator[float, None, None]:
    # A helper may leave the command's process group, as the loading service does, but it keeps the environment.
    mark = uuid.uuid4().hex
    options: dict[str, Any] = {
        "env": os.environ | {_MARK: mark},
        "stdin": subprocess.DEVNULL,
        "stderr": subprocess.STDOUT,
    }
    with tempfile.TemporaryFile() as log, processes.started(argv, own_group=True, stdout=log, **options) as child:
        start = time.perf_counter()
        while child.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                child.wait(_TURN_SECONDS)
            members = {child.pid, *processes.with_variable(_MARK, mark)} if child.returncode is None else set()
            try:
                if _stop(members):
                    yield time.perf_counter() - start
                    start = time.perf_counter()
            finally:
                _resume(members)
        yield time.perf_counter() - start
        if child.returncode:
            log.seek(0)
            done = subprocess.CompletedProcess(argv, child.returncode, text.decoded(log.read()), "")
            raise ChildError(processes.describe_failure(name, done), "make it pass beside a second run of itself")


def _stop(members: set[int]) -> bool:
    """A thread stops only when its system call has ended, which for the driver's start or an exit takes a while.

    False if one has not stopped within a turn: it may be waiting for a process that has.
    """
    _signal(members, signal.SIGSTOP)
    deadline = time.monotonic() + _TURN_SECONDS
    while any(map(_is_busy, members)):
        if time.monotonic() > deadline:
            return False
    return True


def _is_busy(pid: int) -> bool:
    with suppress(OSError):
        threads = Path(f"/proc/{pid}/task").glob("*/stat")
        return any(path.read_bytes().rpartition(b")")[2].split()[0] in b"RD" for path in threads)
    return False


def _resume(members: set[int]) -> None:
    """Main threads wake on the same core, since a virtual machine's cores differ in speed. They may then leave it."""
    cores = os.sched_getaffinity(0)
    _allow(members, {max(cores)})
    _signal(members, signal.SIGCONT)
    _allow(members, cores)


def _signal(members: set[int], number: int) -> None:
    """A whole group gets it, since a member may just have forked."""
    for pid in members:
        with suppress(ProcessLookupError):
            os.killpg(os.getpgid(pid), number)


def _allow(members: set[int], cores: set[int]) -> None:
    for pid in members:
        with suppress(ProcessLookupError):
            os.sched_setaffinity(pid, cores)
