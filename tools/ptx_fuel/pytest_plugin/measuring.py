"""Counting each test's work in the process that runs it, and failing a test that hangs or has grown."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import pytest

from gpuforge.base import console
from ptx_fuel.coverage import coverage_py, project
from ptx_fuel.coverage.launches import Launches
from ptx_fuel.data import gate, merging, names
from ptx_fuel.data.runfile import Context, Run
from ptx_fuel.pytest_plugin import restart
from ptx_fuel.pytest_plugin.settings import Settings
from ptx_fuel.pytest_plugin.successor import Successors
from ptx_fuel.recorder import Recorder

IMPORT = "::(import of "
_NOTHING = Context("")


class Measuring:
    """A test's work is that of its call and of its own fixtures.

    A fixture that tests share is judged under its own name, since which test sets it up depends on the selection and
    on the workers.
    """

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._settings, self._root = settings, str(config.rootpath)
        self._successors = Successors(config, lines=settings.lines)
        self._launches = Launches()
        self._counted: dict[str, Context] = {}
        self._grown: set[str] = set()
        self._parts: list[Context] = []  # of the test that is running
        self._failures: list[str] = []  # which its next report is to show
        self._is_in_call = False
        self._hung = restart.hung_tests()
        self._runs: list[Run] = []
        self.is_lost = False  # A trap or a fault has ended the CUDA context, and no library survives that.
        self._recorder = Recorder(
            limit=settings.limit, seconds=settings.seconds, lines=settings.lines, sass=settings.sass
        )
        capture = config.pluginmanager.get_plugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            instead = restart.command()
        self._recorder.start(instead=instead, probe=False)
        self._modules = len(sys.modules)
        config.add_cleanup(self._stop)

    def finish(self) -> list[Run]:
        """The runs of this process and of its successors."""
        self._stop()
        self._runs += self._successors.finish()
        return self._runs

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if session.config.pluginmanager.has_plugin("dsession"):
            self._stop()  # Each of xdist's workers has a recorder of its own.

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, object, object]:
        """A library is loaded by whichever file comes first, so this work is named by the packages that were new."""
        report = yield
        if (work := self._take()).has_launched:
            packages = {name.partition(".")[0] for name in list(sys.modules)[self._modules :]} - sys.stdlib_module_names
            name = f"{collector.nodeid}{IMPORT}{console.listed(sorted(packages), 3)})"
            self._counted[name] = replace(work, name=name)
        self._modules = len(sys.modules)
        return report

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        """This is inside pytest-cov's wrapper, which saves its data at the end of the loop."""
        self._take()
        try:
            return (yield)
        finally:
            coverage_py.add(self.finish(), self._successors.host_arcs)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if not self.is_lost:
            return None
        self._stop()
        self._successors.run(item, nextitem)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any], request: Any) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        variant = f"[{request.param_index}]" if hasattr(request, "param") else ""
        # Two conftests may each have a fixture of this name.
        origin = "" if fixturedef.baseid == request.node.nodeid else f" of {fixturedef.baseid}"
        name, parts = f"{request.node.nodeid}::{fixturedef.argname}{variant} (fixture{origin})", list[Context]()
        # The finalizer that is added last runs first, so these two are around the fixture's own teardown.
        request.addfinalizer(lambda: self._judge(name, [*parts, self._take()], is_whole=True) if parts else None)
        self._parts.append(self._take())
        value = yield
        parts.append(self._take())
        request.addfinalizer(lambda: self._parts.append(self._take()))
        self._judge(name, parts, is_whole=False)
        return value

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._refuse_if_it_hung(item, "setup")
        self._refuse_if_it_hung(item, "teardown")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        self._refuse_if_it_hung(item, "call")
        self._is_in_call = True
        try:
            return (yield)
        finally:
            self._is_in_call = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # A report from within the call is a subtest's.
        if self._is_in_call or (report.when == "setup" and report.passed):
            return report
        name, is_teardown = item.nodeid, report.when == "teardown"
        if is_teardown and self.is_lost:
            report.outcome, report.longrepr = "passed", None  # The test has failed, and nothing can be cleaned up.
        self._parts.append(self._take())
        if is_teardown and self.is_lost:
            # A shared fixture may hold a port or a lock that the successor needs. pytest has no public way to end one.
            with suppress(Exception):
                item.session._setupstate.teardown_exact(None)
        if report.failed or self._failures:
            self._counted[name] = replace(merging.total(name, self._parts), problems=["it failed"])
        elif report.passed and (not is_teardown or (name in self._counted and not self._counted[name].problems)):
            self._judge(name, self._parts, is_whole=is_teardown)
        if self._failures:
            own = [report.longreprtext] if report.failed else []
            report.outcome, report.longrepr = "failed", "\n".join([*map(console.printable, self._failures), *own])
            vars(report).pop("wasxfail", None)
        self._parts, self._failures = [] if is_teardown else self._parts, []
        return report

    def _refuse_if_it_hung(self, item: pytest.Item, phase: str) -> None:
        if kernel := self._hung.get(f"{item.nodeid} ({phase})"):
            self._failures.append(f"the kernel {names.label(kernel)} hung, and has no meter that could stop it")
            pytest.fail("The session was started again without this test.", pytrace=False)

    def _take(self) -> Context:
        """The work since the last call. The limits start afresh."""
        if self.is_lost or self._runs:
            return _NOTHING
        work = self._recorder.switch_context("")
        self.is_lost = self._recorder.lost
        self._failures += self._stops(work)
        if not self._settings.lines:
            return work
        self._launches.settle(work)
        self._launches.watch()
        return replace(work, files=[])

    def _stops(self, work: Context) -> Iterator[str]:
        limit, seconds = self._settings.limit, self._settings.seconds
        late = [each.name for group in (work.kernels, work.unmetered) for each in group if each.timed_out]
        yield from (f"the kernel {names.label(name)} hung: it ran past --fuel-timeout, {seconds:g} s" for name in late)
        stopped = [each for each in work.kernels if each.stopped]
        if not late and (stopped or (limit is not None and work.fuel > limit)):
            culprits = console.listed([names.label(each.name) for each in stopped or work.kernels[:1]])
            yield f"the kernel {culprits} ran out of fuel: --fuel-limit is {limit or 0:,}"
        elif self.is_lost and not late:
            yield "a kernel's fault ended the CUDA context"

    def _judge(self, name: str, parts: list[Context], *, is_whole: bool) -> None:
        """Work that has grown before the teardown fails the test itself, and is not named again after it."""
        if is_whole and name not in self._grown and parts[-1] == _NOTHING and self._counted[name].has_launched:
            return
        work = self._counted[name] = merging.total(name, parts)
        if is_whole and name in self._grown:
            self._grown.remove(name)
        elif (is_whole or work.has_launched) and (found := self._settings.complaints(work)):
            self._grown.add(name)
            self._failures += found

    def _stop(self) -> None:
        if self._runs:
            return
        run = replace(self._recorder.stop(), root=self._root, contexts=list(self._counted.values()), limit=None)
        if self._settings.sass:
            run = replace(run, machine=run.machine | {gate.LINE_COUNTERS: "on" if self._settings.lines else "off"})
        if self._settings.lines:
            loaded = (getattr(module, "__dict__", {}) for module in sys.modules.copy().values())
            imported = [each["__file__"] for each in loaded if each.keys() & {"tl", "triton"} and each.get("__file__")]
            run = self._launches.applied_to(project.with_uncompiled(run, imported))
        self._runs.append(run)
