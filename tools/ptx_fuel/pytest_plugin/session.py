"""A session as a whole: it starts the measuring, gathers the workers' runs, keeps the baseline and sums up."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pytest

from gpuforge.base import console
from gpuforge.errors import ForgeError, from_os_error
from ptx_fuel.collector import native
from ptx_fuel.coverage import project
from ptx_fuel.data import baselines, gate, runfile, shards
from ptx_fuel.data.runfile import Run
from ptx_fuel.pytest_plugin.measuring import IMPORT, Measuring
from ptx_fuel.pytest_plugin.settings import Settings
from ptx_fuel.reporting import runs
from ptx_fuel.reporting.tables import counted

_TOP = 5


def start(config: pytest.Config) -> None:
    with _as_usage_error():
        chosen = Settings(config)
        measuring = Measuring(config, chosen)
        session = Session(chosen, measuring)
    config.pluginmanager.register(measuring, "fuel-measuring")
    config.pluginmanager.register(session, "fuel-session")


class Session:
    def __init__(self, chosen: Settings, measuring: Measuring) -> None:
        self._settings, self._measuring = chosen, measuring
        self._runs: list[Run] = []
        self._summary: list[str] = []
        self._errors: list[str] = []
        self._check_gpu = native.probe_gpu()  # It takes a quarter of a second, in which the conftests load.

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self) -> None:
        with _as_usage_error():
            self._check_gpu()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if sent := getattr(node, "workeroutput", {}).pop("ptx_fuel", None):
            self._runs += (runfile.from_data(Run, data) for data in json.loads(sent))
        else:
            self._runs.append(Run([], problems=[f"worker {node.gateway.id} ended without giving its counts"]))

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        own = self._measuring.finish()
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput["ptx_fuel"] = json.dumps(runfile.to_data(own))
            return
        try:
            run = shards.combine([*own, *self._runs])
            self._conclude(replace(run, command=["pytest"], exit_code=int(exitstatus)), session.config)
        except (ForgeError, OSError) as error:
            self._errors.append(_explained(error))
        if self._errors and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("fuel")
        for line in self._summary:
            terminalreporter.line(console.printable(line))
        for error in self._errors:
            terminalreporter.line(f"ERROR: {error}", red=True, bold=True)

    def _conclude(self, run: Run, config: pytest.Config) -> None:
        chosen = self._settings
        if chosen.output:
            runfile.write(chosen.output, run)
        self._summary += _described(run)
        has_launched = run.work.has_launched
        if run.problems and (not has_launched or (chosen.sass and not run.sass)):
            self._errors.append(f"nothing was counted: {run.problems[0]}")
        elif chosen.update:
            updated = baselines.updated(chosen.baseline, run, config.rootpath)
            baselines.write(chosen.baseline_path, updated)
            self._summary.append(f"wrote {counted(len(updated.contexts), 'test')} to {chosen.baseline_path}")
        elif chosen.baseline is None:
            self._summary.append(f"nothing was compared: --fuel-update makes the baseline, {chosen.baseline_path.name}")
        else:
            compared = sum(test.name in chosen.known for test in run.contexts if not test.problems)
            new = sum(test.name not in chosen.known for test in run.contexts)
            self._summary.append(f"compared {counted(compared, 'test')} with {chosen.baseline_path.name}; {new:,} new")
            self._errors += (line for each in run.contexts if IMPORT in each.name for line in chosen.complaints(each))
            for each in gate.mismatches(gate.conditions(chosen.baseline), gate.conditions(run)) if has_launched else ():
                self._errors.append(f"the baseline does not hold here, since {each}: use --fuel-update")


def _described(run: Run) -> Iterator[str]:
    if not run.work.has_launched:
        yield "no test launched a kernel"
        return
    yield runs.summary(run)
    yield from (f"warning: {problem}" for problem in run.problems[:_TOP])
    if covered := project.of(run):
        yield f"kernels' coverage: {runs.coverage(covered)}"
    for table in runs.tables(run, covered, 0):
        if table.title in ("Kernels", "Tests", "Memory accesses"):
            yield from table.text(_TOP)
    yield ""


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except (ForgeError, OSError) as error:
        raise pytest.UsageError(f"--fuel: {_explained(error)}") from None


def _explained(error: ForgeError | OSError) -> str:
    return str(from_os_error(error) if isinstance(error, OSError) else error)
