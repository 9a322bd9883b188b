"""`./run` on a checkout that has never been used."""

import os
import signal

import pytest

from gpuforge.provision import interpreters
from gpuforge_support import registries
from gpuforge_support.running import tree, wait_until
from gpuforge_support.shells import finish


@pytest.fixture
def fresh(stranger, copy_checkout, tmp_path):
    return stranger.at(copy_checkout(tmp_path / "fresh é"))


def test_after_a_kill_parallel_runs_make_one_venv_that_then_needs_no_network(fresh):
    killed = fresh.start("exec ./run --list")
    wait_until((fresh.cwd / ".venv/bin/pip").exists)
    os.killpg(killed.pid, signal.SIGKILL)
    killed.wait()
    runs = [finish(process) for process in [fresh.start("./run --list") for _ in range(4)]]
    assert [(run.returncode, "rebuild" in run.stdout) for run in runs] == [(0, True)] * 4
    assert sum(run.stderr.count("making") for run in runs) == 1
    assert fresh.run("./run cache", LC_ALL="C", **registries.offline_settings()).stderr == ""


def test_no_network_is_a_missing_prerequisite(fresh):
    done = fresh.run("./run --list", **registries.offline_settings())
    assert done.returncode == 4
    assert "fix: check the free space and the network" in done.stderr


def test_a_venv_of_the_users_is_left_alone(fresh):
    (fresh.cwd / ".venv").mkdir()
    (fresh.cwd / ".venv/mine").write_text("mine")
    assert fresh.run("./run --list").returncode == 2
    assert tree(fresh.cwd / ".venv") == {"mine": b"mine"}


def test_an_old_python_is_told_what_to_install(fresh):
    done = fresh.run('PATH=/nowhere "$1" run --list', interpreters.ensure("3.6"))
    assert done.returncode == 4
    assert "needs Python 3.11 or later" in done.stderr
