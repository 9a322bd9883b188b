"""The tool as one file, with no checkout around it."""

import os
import sys

import pytest


@pytest.mark.slow
def test_the_zipapp_builds_itself_and_runs_the_example(site):
    path = site.run("zipapp").ok().out.strip()
    assert path == str(site.folder / "build/rocm_jax/rocm-jax.pyz")
    assert os.access(path, os.X_OK)

    site.program = [sys.executable, "-I", "-S", path]
    site.run("zipapp", "-o", "again.pyz").ok()
    assert (site.folder / "again.pyz").read_bytes() == (site.folder / "build/rocm_jax/rocm-jax.pyz").read_bytes()
    wheels = site.run("example").ok().out.splitlines()
    assert len(wheels) == 4
    assert all(os.path.isfile(wheel) and "/build/rocm_jax/wheelhouse/" in wheel for wheel in wheels)
    assert site.run("example").ok().err == ""


def test_another_file_is_not_overwritten(site):
    site.run("zipapp", "-o", "jax/pyproject.toml").refused(2, "is not a zipapp of rocm-jax")
