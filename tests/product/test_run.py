"""`./run` on a checkout that has never been used."""

import os
import shlex
import signal

import pytest

from gpuforge.provision import interpreters
from gpuforge_support import disks, registries
from gpuforge_support.running import tree, wait_until
from gpuforge_support.shells import finish

pytestmark = pytest.mark.slow


@pytest.fixture
def fresh(stranger, copy_checkout, tmp_path):
    return stranger.at(copy_checkout(tmp_path / "fresh é"))


def test_after_a_kill_parallel_runs_make_one_venv_that_then_needs_no_network(fresh):
    killed = fresh.start("exec ./run --list")
    wait_until((fresh.cwd / ".venv/bin/pip").exists)
    os.killpg(killed.pid, signal.SIGKILL)
    assert killed.wait() == -signal.SIGKILL
    assert (fresh.cwd / ".venv/gpuforge-stamp").read_bytes() == b""
    runs = [finish(process) for process in [fresh.start("./run --list") for _ in range(4)]]
    assert [(run.returncode, "rebuild" in run.stdout) for run in runs] == [(0, True)] * 4
    assert sum(run.stderr.count("making") for run in runs) == 1
    assert fresh.run("./run cache", LC_ALL="C", **registries.offline_settings()).stderr == ""


def test_no_network_is_a_missing_prerequisite(fresh):
    done = fresh.run("./run --list", GPUFORGE_CACHE="cold", **registries.offline_settings())
    assert done.returncode == 4
    assert "fix: connect to the network" in done.stderr


def test_in_the_c_locale_and_whatever_pip_is_told_to_install_a_moved_checkout_then_needs_no_network(fresh):
    settings = {"LC_ALL": "C", "PIP_TARGET": "mine", "PIP_REQUIRE_HASHES": "1", "PIP_USER": "1", "PIP_DRY_RUN": "1"}
    assert "rebuild" in fresh.out("./run --list", **settings)
    assert not (fresh.cwd / "mine").exists()
    fresh.out("./run rebuild --backend hip", **settings)
    moved = fresh.at(fresh.cwd.rename(fresh.cwd.with_name("moved é")))
    helper = moved.out("rm -r build; ./run rebuild --backend hip", **registries.offline_settings())
    assert helper.startswith(f"{moved.cwd}/build/")


def test_a_user_with_no_home_directory_is_told_to_name_a_cache(fresh):
    disks.require_namespaces()
    homeless = fresh._replace(env={name: value for name, value in fresh.env.items() if name != "GPUFORGE_CACHE"})
    run = "env -u HOME -u XDG_CACHE_HOME unshare --map-user=54321 " + shlex.quote(str(interpreters.ensure("3.12")))
    assert "rebuild" in homeless.out(f"{run} run --list")
    done = homeless.run(f"{run} run rocm-jax-zipapp")
    assert done.returncode == 4
    assert "set GPUFORGE_CACHE" in done.stderr
    homeless.out(f"{run} run rocm-jax-zipapp", GPUFORGE_CACHE=fresh.env["GPUFORGE_CACHE"])
    assert not (fresh.cwd / "~").exists()


def test_a_venv_of_the_users_is_left_alone(fresh):
    (fresh.cwd / ".venv").mkdir()
    (fresh.cwd / ".venv/mine").write_text("mine")
    assert fresh.run("./run --list").returncode == 2
    assert tree(fresh.cwd / ".venv") == {"mine": b"mine"}


def test_an_old_python_is_told_what_to_install(fresh):
    done = fresh.run('PATH=/nowhere "$1" run --list', interpreters.ensure("3.6"))
    assert done.returncode == 4
    assert "needs Python 3.11 or later" in done.stderr
