"""A task, a session and a console script are one tool, and behave in a shell."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from gpuforge import TOOLS
from gpuforge_support import registries
from gpuforge_support.running import is_running, wait_until
from gpuforge_support.shells import finish
from triton_pins_support.origins import make_world
from triton_pins_support.running import git_wrapper

pytestmark = pytest.mark.slow

NOX = 'nox -f "$CHECKOUT/noxfile.py" -s'
ENTRY_POINTS = {
    "run": '"$CHECKOUT/run" triton-checkout',
    "task": "invoke triton-checkout",
    "gpuforge": "gpuforge triton-checkout",
    "session": f"{NOX} triton_pins -- checkout",
    "script": "triton-pins checkout",
    "module": "python -m triton_pins checkout",
}
every_entry_point = pytest.mark.parametrize("entry_point", ENTRY_POINTS.values(), ids=ENTRY_POINTS)


@pytest.fixture
def world(shell):
    world = make_world(shell.cwd)
    shell.env["ORIGIN"] = f"--gitrepo-origin={world.url}"
    return world


@every_entry_point
def test_arguments_arrive_whole_and_paths_are_the_users(shell, world, entry_point):
    name = "a \"b\" 'c' $HOME `id` * é;\\"
    assert shell.out(f'{entry_point} "$ORIGIN" --checkout-dir "$1"', name) == str(shell.cwd / name)
    assert (shell.cwd / name / "setup.py").is_file()


@every_entry_point
def test_exit_codes_pass_through(shell, world, entry_point):
    assert shell.run(f"{entry_point} --no-such-option").returncode == 2
    closed = registries.offline_settings()["PIP_INDEX_URL"]
    done = shell.run(f'{entry_point} --retries 0 --gitrepo-origin "$1"', closed)
    assert (done.returncode, done.stdout) == (4, "")


@every_entry_point
def test_a_closed_pipe_is_quiet(shell, world, entry_point):
    done = shell.run(f'exec > >(:); wait $!; {entry_point} "$ORIGIN" --json')
    assert done.returncode == 141
    assert not any(word in done.stderr.lower() for word in ("broken", "exception", "error"))


@every_entry_point
@pytest.mark.parametrize("send", [os.killpg, os.kill], ids=["terminal", "only the parent"])
def test_ctrl_c_ends_the_children_and_exits_130(shell, world, entry_point, send):
    pid = shell.cwd / "pid"
    slow = git_wrapper(
        shell.cwd / "slow", 'case "$*" in *fetch*) echo $$ > "$PID~"; mv "$PID~" "$PID"; exec sleep 600;; esac'
    )
    process = shell.with_programs(slow).start(f'exec {entry_point} "$ORIGIN"', PID=str(pid))
    wait_until(pid.exists)
    send(process.pid, signal.SIGINT)
    assert finish(process).returncode == 130
    assert not is_running(int(pid.read_text()))


def test_the_result_of_a_task_is_a_path_and_json_pipes_into_jq(shell):
    path = shell.out('test -f "$(invoke rebuild --backend hip)" && invoke rebuild --backend hip')
    assert Path(path).name == "hip_utils.cp312-win_amd64.pyd"
    assert shell.out("set -o pipefail; invoke rebuild --backend hip --json | jq -r '.helpers[0].path'") == path
    assert shell.out(f"{NOX} 'hip_rebuild(hip)'") == shell.out("hip-rebuild --backend hip") == path


@pytest.mark.parametrize("joint", [" ", " && invoke "])
def test_a_chain_stops_at_the_first_failure_with_its_code(shell, world, joint):
    first, last = (f'triton-checkout "$ORIGIN" --checkout-dir {name}' for name in ("first", "last"))
    done = shell.run(f"invoke {joint.join([first, 'triton-status --checkout-dir first --release', last])}")
    assert done.returncode == 3
    assert [(shell.cwd / name).exists() for name in ("first", "last")] == [True, False]
    assert shell.out(f"invoke {joint.join([first, last])}").split("\n") == [f"{shell.cwd}/first", f"{shell.cwd}/last"]


def test_a_tasks_name_can_be_an_argument(shell, world):
    made = shell.out('invoke triton-checkout "$ORIGIN" --checkout-dir lint verify -- lint')
    assert made.split("\n") == [f"{shell.cwd}/lint"] * 2


def test_an_unknown_task_is_bad_usage(shell):
    done = shell.run("invoke rebuidl --backend hip")
    assert done.returncode == 2
    assert "no task named 'rebuidl'" in done.stderr


def test_invoke_shows_every_tasks_own_options(shell):
    names = [task["name"] for task in json.loads(shell.out("invoke --list --list-format json"))["tasks"]]
    helps = {name: shell.out(f"invoke --help {name}").split() for name in names}
    assert "--backend" in helps["rebuild"]
    assert "--profile" in helps["ptx-fuel"]
    assert " ".join(shell.out("triton-pins checkout --help").split()) in " ".join(helps["triton-checkout"])


@pytest.mark.parametrize("program", ["invoke", "gpuforge"])
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        (["reb"], "rebuild"),
        (["rebuild", "--back"], "--backend"),
        (["rebuild", "--backend", "h"], "hip"),
        (["rebuild", "--backend", ""], "cuda hip all"),
        (["rebuild", "--backend", "hip", "--load"], "--load-test"),
        (["rebuild", "--backend", "hip", "doc"], "doctor"),
        (["rebuild", "--output", "d"], ""),
        (["ptx-fuel", "met"], "meter"),
        (["lint", "ptx-fuel", "meter", "k.cu", "--pro"], "--profile"),
    ],
)
def test_tab_completion(shell, program, typed, offered):
    script = f"""
        source <({program} --print-completion-script bash)
        COMP_WORDS=({program} "$@")
        _complete_{program} {program} "${{COMP_WORDS[-1]}}"
        echo "${{COMPREPLY[*]}}"
    """
    assert shell.out(script, *typed) == offered


@pytest.mark.parametrize("tool", TOOLS)
def test_a_session_without_arguments_shows_a_working_example(shell, tool):
    paths = shell.out(f"{NOX} {tool}").split("\n")
    for path in paths:
        assert Path(path).is_relative_to(shell.cwd / "build" / tool)
        assert shell.out('gpuforge verify "$1"', path) == path


def test_each_backend_has_its_own_cpython_even_if_the_machine_has_none(shell):
    """PATH holds no Python at all, and the runner's own is ruled out."""
    for backend, version in (("cuda", "3.11"), ("hip", "3.12")):
        cache = shell.cwd / backend
        (cache / "v1/slots").mkdir(parents=True)
        (cache / "v1/slots/downloads").symlink_to(Path(shell.env["GPUFORGE_CACHE"], "v1/slots/downloads"))
        script = f'PATH=/nowhere "$CHECKOUT"/.venv/bin/{NOX} "hip_rebuild({backend})" --envdir "$PWD/nox" -- --dry-run'
        shell.out(script, GPUFORGE_CACHE=backend, GPUFORGE_PYTHONS="pinned")
        [settings] = cache.glob("v1/slots/environments/*/*/pyvenv.cfg")
        assert f"version = {version}." in settings.read_text()
        assert f"home = {cache}/v1/slots/toolchains/" in settings.read_text()


def test_a_users_own_invoke_and_nox_hand_over_to_the_pinned_ones(stranger, shell, world, home):
    own = home / "own"
    venv = Path(shell.env["CHECKOUT"], ".venv")
    stranger.out('"$1" -m venv --without-pip "$2"', venv / "bin/python", own)
    for package in venv.glob("lib/*/site-packages/*"):
        if not re.search("gpuforge|rattler|yaml", package.name):
            (own / package.relative_to(venv)).symlink_to(package)
    for module in ("invoke", "nox"):
        (own / "bin" / module).write_text(f'#!/bin/sh\nexec "${{0%/*}}/python" -m {module} "$@"\n')
        (own / "bin" / module).chmod(0o755)
    for entry_point in (ENTRY_POINTS["task"], ENTRY_POINTS["session"]):
        assert shell.with_programs(own / "bin").out(f'{entry_point} "$ORIGIN"') == str(world.checkout)
        assert shell.with_programs(own / "bin").run(f"{entry_point} --no-such-option").returncode == 2


def test_doctor_says_what_to_install(shell):
    def abilities(path):
        report = json.loads(shell.out('PATH=$1 "$CHECKOUT/.venv/bin/gpuforge" doctor --json', path))
        return {(each["tool"], each["ability"]): each for each in report["abilities"]}

    full, bare = abilities(shell.env["PATH"]), abilities("/nowhere")
    assert {tool for tool, _ in full} == {"all", *TOOLS}
    assert full["triton_pins", "check out"]["ready"]
    assert not bare["triton_pins", "check out"]["ready"]
    assert bare["hip_rebuild", "--load-test"]["detail"].startswith("install Wine")
    assert bare["hip_rebuild", "build helpers"]["ready"]
