"""Builds that race, die, or find their cache damaged."""

import itertools
import os
import signal
import sys
from pathlib import Path

import pytest

from hip_rebuild_support import running

pytestmark = pytest.mark.slow


def test_eight_builds_on_one_cold_cache(tmp_path, cold, built):
    env = cold()
    outputs = ["shared"] * 4 + [f"own-{number}" for number in range(4)]
    builds = [running.start("--backend", "hip", "--output", output, cwd=tmp_path, env=env) for output in outputs]
    logs = ""
    for done in map(running.finish, builds):
        assert done.returncode == 0, done.stderr
        logs += done.stderr
    assert logs.count("building the HIP helper") == logs.count("downloading triton_windows") == 1
    assert sorted(os.listdir(tmp_path)) == sorted(set(outputs))
    for output in outputs:
        assert running.contents(tmp_path / output) == running.contents(built["hip"].parent)


def test_kill_during_each_announced_step_then_damage_to_each_cache_entry(tmp_path, cold, built):
    env, killed_in = cold(), []
    while True:
        build = running.start("--backend", "hip", "--output", "out", cwd=tmp_path, env=env, start_new_session=True)
        steps = (line for line in build.stderr if line.startswith(("downloading", "unpacking", "building")))
        step = next((line for line in steps if line not in killed_in), None)
        if step is None:
            break
        killed_in.append(step)
        os.killpg(build.pid, signal.SIGKILL)
        assert running.finish(build).returncode == -signal.SIGKILL
    assert running.finish(build).returncode == 0
    assert {step.split()[0] for step in killed_in} == {"downloading", "unpacking", "building"}
    assert running.contents(tmp_path / "out") == running.contents(built["hip"].parent)

    cache = Path(env["GPUFORGE_CACHE"])
    victims = ["hip_utils.*.pyd", "driver.c", "triton_windows-*.whl", "windows.h", "libucrt.a", "Python.h"]
    for victim in victims:
        [path] = cache.rglob(victim)
        before = path.stat()
        with path.open("r+b") as file:
            file.write(b"damage")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    done = running.run("--backend", "hip", "--output", "again", cwd=tmp_path, env=env)
    assert done.stderr.count("is damaged; making it again") == len(victims), done.stderr
    assert running.contents(tmp_path / "again") == running.contents(built["hip"].parent)


DIE_AT_NTH_CHANGE = """
import os, signal, sys
left = int(os.environ["CHANGES"])
def count(event, arguments):
    global left
    writes = arguments[2] & os.O_CREAT if event == "open" else event in ("os.mkdir", "os.rename", "shutil.rmtree")
    if writes and str(arguments[0]).startswith(os.getcwd()) and (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
from hip_rebuild.cli import main
sys.exit(main())
"""


def test_kill_at_each_change_to_the_output(tmp_path, built):
    old, new = (running.contents(built[name].parent) for name in ("cuda", "hip"))
    running.helpers("--output", "out", cwd=tmp_path)
    for changes in itertools.count():
        options = {"env": {"CHANGES": str(changes)}, "command": [sys.executable, "-c", DIE_AT_NTH_CHANGE]}
        done = running.run("--backend", "hip", "--output", "out", cwd=tmp_path, **options)
        assert running.contents(tmp_path / "out") in (old, new)
        if done.returncode != -signal.SIGKILL:
            break
    assert done.returncode == 0 and changes > len(new)
    assert running.contents(tmp_path / "out") == new
