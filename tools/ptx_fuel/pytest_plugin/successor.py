"""Running the remaining tests in a new process, once a trap or a fault has ended this one's CUDA context.

The new process is a pytest with the same arguments, which collects the same tests and then runs those that it is told
to. Their reports are replayed here, so the terminal, JUnit files and xdist see an ordinary session.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Generator
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import pytest

from ptx_fuel.coverage import coverage_py
from ptx_fuel.data.runfile import Run

_SHOWN_OUTPUT = 4000


class _Process(NamedTuple):
    process: subprocess.Popen[bytes]
    connection: Connection[Any, Any]
    folder: tempfile.TemporaryDirectory[str]


class Successors:
    """It starts one when a test needs it, and the next when that has lost its context too."""

    def __init__(self, config: pytest.Config, *, lines: bool) -> None:
        # These are noted before the recorder or a conftest changes them.
        self._config, self._lines, self._path, self._environment = config, lines, list(sys.path), dict(os.environ)
        self._current: _Process | None = None
        self._runs: list[Run] = []
        self.host_arcs: coverage_py.Arcs = {}

    def run(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        hook = item.ihook
        hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        _, connection, folder = self._current = self._current or self._start()
        try:
            connection.send((item.nodeid, nextitem and nextitem.nodeid))
            sent, is_lost = connection.recv()
            reports = [hook.pytest_report_from_serializable(config=self._config, data=data) for data in sent]
        except (EOFError, OSError):
            output = Path(folder.name, "output").read_text(errors="replace")[-_SHOWN_OUTPUT:]
            cause = f"the process that was to run this test ended, after it printed:\n{output}"
            reports, is_lost = [pytest.TestReport(item.nodeid, item.location, {}, "failed", cause, "call")], True
        for report in reports:
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        if is_lost:
            self._end()

    def finish(self) -> list[Run]:
        """The runs that have not been returned before."""
        self._end()
        runs, self._runs = self._runs, []
        return runs

    def _start(self) -> _Process:
        folder = tempfile.TemporaryDirectory(prefix="ptx-fuel-", ignore_cleanup_errors=True)
        # The files that a session empties at its start must be left to this one.
        arguments = [f"--basetemp={folder.name}/tests"]
        overrides = {"numprocesses": "-n0", "no_cov": "--no-cov", "log_file": f"--log-file={os.devnull}"}
        arguments += (flag for name, flag in overrides.items() if hasattr(self._config.option, name))
        if self._lines:
            arguments.append("--fuel-lines")
        given = list(map(os.fspath, self._config.invocation_params.args))
        at = given.index("--") if "--" in given else len(given)
        ours, theirs = Pipe()
        code = f"import sys; sys.path[:] = {self._path!a}; from {__name__} import serve; serve({theirs.fileno()})"
        with theirs, Path(folder.name, "output").open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-c", code, *given[:at], *arguments, *given[at:]],
                cwd=self._config.invocation_params.dir,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
            )
        ours.send(bool(coverage_py.current()))
        return _Process(process, ours, folder)

    def _end(self) -> None:
        if not self._current:
            return
        (process, connection, folder), self._current = self._current, None
        with folder, process, connection:
            try:
                connection.send(None)
                runs, arcs = connection.recv()
            except (EOFError, OSError):
                runs, arcs = [Run([], problems=["a process that ran tests ended without giving its counts"])], {}
        self._runs += runs
        for path, found in arcs.items():
            self.host_arcs.setdefault(path, set()).update(found)


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    connection: Connection[Any, Any] = Connection(descriptor)
    pytest.main(sys.argv[1:], plugins=[_Server(connection)])


class _Server:
    def __init__(self, connection: Connection[Any, Any]) -> None:
        self._connection, self._reports = connection, list[pytest.TestReport]()
        if connection.recv():  # The host's lines are traced for the first process's coverage.py, and saved by that.
            import_module("coverage").Coverage(data_file=None, config_file=False, branch=True).start()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        config, items = session.config, {item.nodeid: item for item in session.items}
        measuring: Any = config.pluginmanager.get_plugin("fuel-measuring")
        while asked := self._connection.recv():
            config.hook.pytest_runtest_protocol(item=items[asked[0]], nextitem=items.get(asked[1]))
            sent = [config.hook.pytest_report_to_serializable(config=config, report=each) for each in self._reports]
            self._reports.clear()
            self._connection.send((sent, measuring.is_lost))
        data = coverage_py.current() and coverage_py.current().get_data()
        arcs = {path: set(data.arcs(path)) for path in data.measured_files()} if data else {}
        self._connection.send((measuring.finish(), arcs))
        os._exit(0)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        """The end of a session writes reports, caches and the baseline, which are the first process's to write."""
        sys.stdout.flush()
        os._exit(1)
        yield
