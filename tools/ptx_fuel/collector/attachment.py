"""The collector in this very process, which any number of nested recorders share."""

from __future__ import annotations

import ctypes
import json
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gpuforge.errors import BuildError, MissingError
from ptx_fuel.collector import native, records, session
from ptx_fuel.collector.session import NO_LIMIT, Session
from ptx_fuel.collector.tally import Tally
from ptx_fuel.producers import earlier, patches


class Listener(NamedTuple):
    limit: int
    seconds: float
    records: list[records.Record]  # Each switch adds those that it has completed.


class Attachment:
    """The tightest limits of its listeners hold, and the first listener's settings."""

    def __init__(self) -> None:
        self.session = Session()
        self.tally = Tally(self.session.folder)
        self._listeners: list[Listener] = []
        self._offset = 0
        self._has_missed_loads = native.has_started() and not self.session.is_joined
        if native.has_started() or self.session.is_joined:
            native.start_cuda()
        self.library = ctypes.CDLL(self.session.collector)
        self.library.fuel_open.restype, self.library.fuel_attach.restype = ctypes.c_char_p, ctypes.c_bool
        self.library.fuel_switch.restype = ctypes.c_uint64
        self.library.fuel_switch.argtypes = [ctypes.c_uint64, ctypes.c_double, ctypes.c_bool]
        self.replacement = ctypes.c_void_p.in_dll(self.library, "fuel_instead")
        self.journal = self._open(os.environ.get(session.SETTINGS, "{}"))

    def add(self, listener: Listener, settings: Mapping[str, Any]) -> None:
        """If CUDA has not started, the caller must see that it injects the collector when it does."""
        if not (self._listeners or self.session.is_joined):
            self._open(json.dumps(settings))
            if not patches.settings:
                patches.install(self.session.collector, dict(settings))
            patches.settings.update(settings, idle=False)
        if native.has_started() and not self.library.fuel_attach():
            problems = [each.text for each in records.read(self.journal) if each.kind == records.Kind.PROBLEM]
            raise MissingError(problems[-1], "run outside any profiler; PTX_FUEL_CUPTI names another CUPTI library")
        if self._has_missed_loads:
            self._has_missed_loads = False
            earlier.reload_kernels()
        self.switch([*self._listeners, listener])

    def remove(self, listener: Listener) -> None:
        self.switch([each for each in self._listeners if each is not listener])
        if not (self._listeners or self.session.is_joined):
            patches.settings.update(idle=True, autotune=True)
            self.library.fuel_detach()

    def switch(self, listeners: list[Listener] | None = None) -> None:
        """Waits for the GPU, gives the records so far to the listeners, and starts a context for these."""
        listeners = self._listeners if listeners is None else listeners
        outer = os.environ.get(session.LIMITS, "").split() if self.session.is_joined else []
        limits = [*listeners, *([Listener(int(outer[0]), int(outer[1]) / 1000, [])] if outer else [])]
        fuel = min((each.limit for each in limits), default=NO_LIMIT)
        seconds = min((each.seconds for each in limits if each.seconds), default=0)
        start, self._offset = self._offset, self.library.fuel_switch(fuel, seconds, bool(outer) and not listeners)
        found = records.read(self.journal, start, self._offset) if start != self._offset else []
        self.tally.learn(found)
        for listener in self._listeners:
            listener.records.extend(found)
        self._listeners = listeners

    def _open(self, settings: str) -> Path:
        path = self.library.fuel_open(
            os.fsencode(self.session.folder), settings.encode(), os.fsencode(self.session.cupti)
        )
        if not path:
            raise BuildError(f"the counts cannot be kept in {self.session.folder}", "free some space, or set TMPDIR")
        return Path(os.fsdecode(path))


@cache
def of_process(_pid: int) -> Attachment:
    """A forked child needs its own."""
    return Attachment()
