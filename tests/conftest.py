"""What may be left out, and where. This file also runs on CPython 3.6."""

import os
import shutil

import pytest


def pytest_runtest_setup(item):
    if item.get_closest_marker("wine") and os.name != "nt" and not shutil.which("wine"):
        pytest.skip("Wine is not installed, so helpers are built but not loaded in Triton")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if not item.get_closest_marker("gpu"):
        refuse_skip_in_ci(report)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    refuse_skip_in_ci((yield).get_result())


def refuse_skip_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"in CI only GPU tests may skip: {report.longrepr}"
