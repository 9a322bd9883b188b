"""What the options of `pytest --fuel` ask for, and the baseline that they name."""

from __future__ import annotations

import math
from pathlib import Path

import pytest

from gpuforge.errors import UsageError
from ptx_fuel.coverage import coverage_py
from ptx_fuel.data import gate, names, runfile
from ptx_fuel.reporting.tables import change

_SECONDS, _SASS_SECONDS = 10, 300


class Settings:
    def __init__(self, config: pytest.Config) -> None:
        options = config.known_args_namespace
        try:
            self._tolerance = gate.percent(options.fuel_fail_over)
        except ValueError:
            raise UsageError(f"--fuel-fail-over is {options.fuel_fail_over!r}", "give a percentage such as 5") from None
        for flag, value in (("--fuel-timeout", options.fuel_timeout), ("--fuel-limit", options.fuel_limit)):
            if value is not None and not 0 <= value < 2**64:
                raise UsageError(f"{flag} is {value:g}", "give a number from 0 up")
        self.update, self.sass = bool(options.fuel_update), bool(options.fuel_sass)
        usual_seconds = _SASS_SECONDS if self.sass else _SECONDS
        self.seconds = usual_seconds if options.fuel_timeout is None else options.fuel_timeout or None
        self.limit = None if options.fuel_limit is None else math.floor(options.fuel_limit)
        # pytest-cov may not have started yet.
        will_cover = getattr(options, "cov_source", None) and not options.no_cov
        self.lines = bool(options.fuel_lines or will_cover or coverage_py.current())

        path = self.baseline_path = Path(config.rootpath, options.fuel_baseline or "fuel-baseline.json")
        if options.fuel_baseline and not (self.update or path.exists()):
            raise UsageError(f"there is no baseline at {path}", "make it with --fuel-update")
        self.baseline = runfile.read(path) if path.exists() else None
        self.known = {test.name: test for test in self.baseline.contexts} if self.baseline and not self.update else {}
        if self.baseline and not self.update and bool(self.baseline.sass) != self.sass:
            cause = f"{path} was made {'without' if self.sass else 'with'} --fuel-sass"
            raise UsageError(cause, "give each mode a baseline of its own, with --fuel-baseline")
        self.output = config.invocation_params.dir / options.fuel_json if options.fuel_json else None
        if self.output:
            runfile.check_output(self.output)
            if self.output.resolve() == path.resolve():
                raise UsageError("--fuel-json names the baseline", "name another file")

    def complaints(self, work: runfile.Context) -> list[str]:
        """Why the work does not pass against the baseline. There are none for a test that is new."""
        if work.name not in self.known:
            return []
        over, unknown = gate.judge(self.known[work.name], work, self._tolerance)
        found = [
            "{} of {} grew: {} -> {} ({})".format(each.measure, names.label(each.name), *change(each.old, each.new))
            for each in over
        ]
        found += (f"whether its work grew is unknown: {reason}" for reason in unknown)
        return found and [*found, f"If {work.name} is meant to do this, accept it with --fuel-update."]
