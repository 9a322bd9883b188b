"""The recorder, which `exec`, `budget` and the pytest plugin all drive."""

from __future__ import annotations

import ctypes
import math
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from gpuforge.base import processes
from gpuforge.errors import BuildError, UsageError
from ptx_fuel import contract
from ptx_fuel.collector import attachment, native, records, session
from ptx_fuel.collector.session import NO_LIMIT, Session
from ptx_fuel.collector.tally import Tally
from ptx_fuel.coverage import project
from ptx_fuel.data import merging
from ptx_fuel.data.runfile import Context, Process, Run
from ptx_fuel.producers import patches
from ptx_fuel.totals import OutOfFuel, Usage, checked_limit

__all__ = ["Recorder"]

# A compiler's workers, or multiprocessing's tracker, end just after the program that started them.
_LINGER_SECONDS = 2
# The budgets of different threads take turns.
_turn = threading.RLock()


class Recorder:
    """Counts the fuel of the kernels that this process launches, and of the processes that it starts.

    Call `start` before the libraries load their kernels, `switch_context` between the parts that are to be told apart,
    and `stop` for the whole run. `limit` is the fuel of one context, and `seconds` the time of one launch. A kernel
    that passes either is stopped, the program goes on, and the next context starts afresh. With `autotune`, autotuners
    choose by time, as they do in a plain run.
    """

    def __init__(
        self,
        *,
        profile: str = "weighted",
        lines: bool = False,
        limit: float | None = None,
        seconds: float | None = None,
        autotune: bool = False,
        sass: bool = False,
    ) -> None:
        if profile not in contract.PROGRAM_PROFILES:
            raise UsageError(
                f"a program has no profile {profile!r}", f"choose from {', '.join(contract.PROGRAM_PROFILES)}"
            )
        if seconds is not None and not 0 < seconds < math.inf:
            raise UsageError(f"a limit of {seconds} seconds is out of range", "give a number above 0")
        limit = None if limit is None else checked_limit(limit)
        self._run = Run([sys.executable, *sys.orig_argv[1:]], profile, limit, seconds=seconds, root=os.getcwd())
        self._listener = attachment.Listener(NO_LIMIT if limit is None else limit, seconds or 0, [])
        self._settings = {"profile": profile, "lines": lines, "autotune": autotune, "sass": sass, "alarm": True}
        self._name, self._contexts, self._processes = "", list[Context](), list[Process]()
        self._attachment: attachment.Attachment | None = None
        self._instead: ctypes.Array[ctypes.c_char_p] | None = None
        self._replaced: dict[str, str | None] = {}

    @property
    def lost(self) -> bool:
        """Whether a trap or a fault has ended a CUDA context of this process. No kernel works after that."""
        return bool(self._attachment and records.header(self._attachment.journal).lost)

    def start(self, *, children: bool = True, instead: Sequence[str] = (), probe: bool = True) -> None:
        """Raises `MissingError` without a GPU. With `children`, this sets variables in `os.environ` until `stop`.

        A kernel that has no meter and passes `seconds` ends the process, and is named on stderr. With `instead`, that
        command replaces the process, and finds the kernel's name in $PTX_FUEL_HUNG. A caller that tries the GPU itself
        turns `probe` off.
        """
        if not children:  # Without those variables, a later start of CUDA would not bring in the collector.
            native.start_cuda()
        elif probe and not native.has_started():
            native.probe_gpu()()
        with _turn:
            self._attachment = attachment.of_process(os.getpid())
            self._session, self._tally = self._attachment.session, self._attachment.tally
            self._attachment.add(self._listener, self._settings)
            if instead:
                self._instead = (ctypes.c_char_p * (len(instead) + 1))(*map(os.fsencode, instead))
                self._attachment.replacement.value = ctypes.addressof(self._instead)
            if children and session.RECORDS not in os.environ:
                variables = self._session.environment(self._settings, *self._listener[:2])
                self._replaced = {name: os.environ.get(name) for name in variables}
                os.environ.update(variables)

    def start_for_command(self) -> dict[str, str]:
        """Record other processes in place of this one. Returns the variables that they need in their environment.

        A process whose kernel is stopped then waits to be killed, and `is_over` says so.
        """
        if session.RECORDS in os.environ:
            raise UsageError("this process is being recorded already", "run exec outside any other exec or recorder")
        check_gpu = native.probe_gpu()
        self._session = Session()
        self._tally = Tally(self._session.folder)
        check_gpu()
        # A kernel that need not listen for the alarm has a few more registers for itself.
        settings = self._settings | {"alarm": self._listener[:2] != (NO_LIMIT, 0)}
        return self._session.environment(settings, *self._listener[:2])

    def is_over(self) -> bool:
        """Whether the other processes have been stopped by a limit, or have spent more than it together."""
        headers = list(map(records.header, self._other_journals()))
        # A reading in the middle of a launch can be below zero.
        spent = sum(each.fuel for each in headers if each.fuel < 1 << 63)
        return spent > self._listener.limit or any(each.ended for each in headers)

    def running_processes(self) -> set[int]:
        """Those that have this run's environment, and so may yet use CUDA, and those that have used it."""
        found = {*self._other_journals().values(), *processes.with_variable(session.RECORDS, str(self._session.folder))}
        return set(filter(_is_running, found))

    def switch_context(self, name: str) -> Context:
        """Waits for the GPU, and returns the context that ends here. The first one's name is empty."""
        with _turn:
            ended = self._end_context(is_last=False)
            self._name = name
        return ended

    def stop(self) -> Run:
        """Waits for the GPU, and returns the whole run, with each context that launched anything."""
        with _turn:
            problems = []
            deadline = time.monotonic() + _LINGER_SECONDS
            while not self._attachment and (running := self.running_processes()):
                if time.monotonic() > deadline:
                    problems = [f"process {pid} was still running when the command ended" for pid in sorted(running)]
                    break
                time.sleep(0.02)
            self._end_context(is_last=True)
            for name, value in self._replaced.items():
                os.environ.pop(name, None)
                os.environ.update({} if value is None else {name: value})
        lines = [self._tally.all_lines()] if self._settings["lines"] else []
        total = merging.total("", [Context("", problems=problems), *self._contexts, *lines])
        self._tally.warn()
        facts = self._tally.facts | {"driver": {f"{self._session.driver // 1000}.{self._session.driver % 1000 // 10}"}}
        has_names = self._name or any(each.name for each in self._contexts)
        named = merging.grouped(self._contexts, lambda each: each.name) if has_names else []
        run = replace(
            self._run.with_work(total),
            processes=self._processes,
            machine={name: ", ".join(sorted(values)) for name, values in sorted(facts.items()) if name != "program"},
            contexts=[merging.total(same[0].name, same) for same in named],
        )
        return project.with_uncompiled(run) if self._settings["lines"] else run

    def _other_journals(self) -> dict[Path, int]:
        return {path: pid for path, pid in records.journals(self._session.folder).items() if pid != os.getpid()}

    def _end_context(self, *, is_last: bool) -> Context:
        """Another process counts for the context in which it ends."""
        parts, counts_others = [], self._replaced or not self._attachment
        if self._attachment:
            if is_last:
                if self._settings["lines"]:
                    self._attachment.library.fuel_note_all_code()
                self._attachment.remove(self._listener)
                if self._instead:
                    self._attachment.replacement.value = None
            else:
                self._attachment.switch()
            parts.append(self._sum(self._attachment.journal, self._listener.records))
            self._listener.records.clear()
        for journal, pid in self._other_journals().items() if counts_others else ():
            is_running = _is_running(pid)
            if is_last or not is_running:
                found = records.read(journal)
                part = self._sum(journal, found)
                program = next((each.text[8:] for each in found if each.data.startswith(b"program=")), "")
                problems = [*part.problems, *(["it had not ended"] if is_running else [])]
                parts.append(replace(part, problems=[f"process {pid} ({program}): {each}" for each in problems]))
                self._processes.append(Process(pid, program, not problems))
                journal.unlink()
        ended = merging.total(self._name, parts)
        if ended.has_launched or ended.copied or ended.problems:
            self._contexts.append(ended)
        return ended

    def _sum(self, journal: Path, found: list[records.Record]) -> Context:
        part = self._tally.context(self._name, found, lines=bool(self._settings["lines"]))
        if records.header(journal).unsaved:
            return replace(part, problems=[*part.problems, "counts could not be saved: is the disk full?"])
        return part


@contextmanager
def budget(limit: float) -> Iterator[Usage]:
    usage, failure = Usage(checked_limit(limit)), None
    with _turn:
        recorder = Recorder(limit=limit, autotune=True)
        recorder.start(children=False)
        # The block may be part of an autotuner's trial, and must count all the same.
        collector = attachment.of_process(os.getpid()).library
        purpose = collector.fuel_set_purpose(patches.WORK)
        try:
            yield usage
        except Exception as error:
            failure = error
        finally:
            collector.fuel_set_purpose(purpose)
            run = recorder.stop()
    usage.kernels = {each.name: each.fuel for each in run.kernels}
    usage.launches = {each.name: each.launches for each in run.kernels}
    usage.stopped = [each.name for each in run.kernels if each.stopped]
    for each in run.unmetered:
        usage.unmetered[each.name] = usage.unmetered.get(each.name, 0) + each.launches
    # What a stopped kernel leaves in memory can make the block fail, and then the stop is the cause to name.
    if usage.fuel > usage.limit or usage.stopped:
        raise OutOfFuel(usage) from failure
    if run.problems:
        cause = f"the fuel is unknown: {'; '.join(run.problems)}"
        raise BuildError(cause, "see the limits of budgets in the manual") from failure
    if failure:
        raise failure


def _is_running(pid: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] not in (b"Z", b"X")
    return False
