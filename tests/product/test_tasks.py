"""Our tasks as invoke's own: imported, called, chained with plain ones, and under invoke's options."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from gpuforge import __version__, tasks
from gpuforge.automation import parsers
from gpuforge.base import locations
from gpuforge_support import wrappers

slow = pytest.mark.slow
USERS_TASKS = """
import json, logging, os, sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from invoke import UnexpectedExit, call, task

from gpuforge.tasks import ptx_fuel, rebuild, rocm_jax, rocm_jax_zipapp, verify


@task(pre=[call(rebuild, backend="hip")])
def after(c):
    print(*Path("build").rglob("*.pyd"))

@task
def calling(c):
    print(json.dumps(rebuild(c, backend="hip", output=Path("a $b 'c'"))))

@task
def example(c):
    print(json.dumps(rocm_jax(c)))

@task
def elsewhere(c):
    with c.cd("below"):
        print(json.dumps(rocm_jax_zipapp(c, output="made.pyz")))

@task
def failing(c):
    try:
        print(verify(c, "nothing"))
    except UnexpectedExit as error:
        print(error.result.exited)

@task
def in_threads(c):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda name: ptx_fuel(c, "nvcc", "./nvcc", name), "abc"))

@task
def state(c):
    log = logging.getLogger()
    print(Path.cwd(), sys.argv, log.level, log.handlers, os.environ.get("LC_ALL"))

@task
def state_again(c):
    state(c)

@task(pre=[call(rocm_jax_zipapp, output="made.pyz")])
def greet(c, name, shout=""):
    print(name, shout, c.remainder, Path("made.pyz").exists())
"""
ZIPAPP = "rocm-jax-zipapp -o made.pyz"


@pytest.fixture
def user(developer):
    (developer.cwd / "tasks.py").write_text(USERS_TASKS)
    return developer


@slow
def test_a_task_of_ours_is_a_pre_task(user):
    assert Path(user.out("invoke after")).name == "hip_utils.cp312-win_amd64.pyd"


@slow
def test_a_call_returns_what_json_prints(user):
    returned = json.loads(user.out("invoke calling"))
    [helper] = returned["helpers"]
    assert (Path(helper["path"]).parent, helper["up_to_date"]) == (user.cwd / "a $b 'c'", False)
    helper["up_to_date"] = True
    assert returned == json.loads(user.out('invoke rebuild --backend hip --output "$1" --json', "a $b 'c'"))


@slow
def test_a_call_with_no_arguments_builds_the_example(user):
    assert json.loads(user.out("invoke example"))["wheels"]


def test_a_call_runs_where_the_context_is(user):
    (user.cwd / "below").mkdir()
    made = user.cwd / "below/made.pyz"
    assert json.loads(user.out("invoke elsewhere"))["path"] == str(made)
    assert made.exists()


def test_a_failed_call_raises_unless_invoke_only_warns(user):
    assert user.out("invoke failing") == "2"
    assert user.out("invoke --warn-only failing") == "None"


@pytest.mark.parametrize(("line", "printed"), [("invoke failing", "2"), ("invoke verify nothing", "")])
def test_a_failure_is_seen_though_the_parent_ignores_sigchld(user, line, printed):
    start = "import os, signal as s, sys; s.signal(s.SIGCHLD, s.SIG_IGN); os.execv(sys.argv[1], sys.argv[1:])"
    done = user.run(f'exec "$1" -c "$2" "$1" -m {line}', sys.executable, start)
    assert (done.returncode, done.stdout.strip()) == (0 if printed else 2, printed)


def test_plain_tasks_chain_with_ours_and_may_take_our_names_as_values(user):
    chain = "invoke rocm-jax-zipapp -o greet greet verify --shout rebuild rocm-jax-zipapp -o b greet x -- the rest"
    assert user.out(chain).split("\n") == [
        f"{user.cwd}/greet",
        "verify rebuild the rest True",
        f"{user.cwd}/b",
        "x  the rest True",
    ]


def test_a_session_leaves_the_process_as_it_was_for_the_next_task(user):
    before, _made, after = user.out(f"invoke state {ZIPAPP} state-again", LC_ALL="C").split("\n")
    assert after == before


@slow
def test_calls_from_several_threads_each_keep_their_own_arguments_and_directory(user):
    (user.cwd / "nvcc").write_text('#!/bin/sh\ncase "$*" in *--dryrun*) exit 1;; esac\ntouch "$1"\n')
    (user.cwd / "nvcc").chmod(0o755)
    user.out("invoke in-threads")
    assert [(user.cwd / name).exists() for name in "abc"] == [True] * 3


def test_a_plain_task_added_to_our_file_is_listed_and_chains(developer):
    shutil.copy(locations.PROJECT / "tasks.py", developer.cwd)
    with (developer.cwd / "tasks.py").open("a") as file:
        file.write("\nfrom invoke import task\n\n@task\ndef hello(c, to='you'):\n    print('hello', to)\n")
    names = {each["name"] for each in json.loads(developer.out("invoke --list --list-format json"))["tasks"]}
    assert {"hello", "rebuild", "test"} <= names
    printed = developer.out(f"invoke hello --to me {ZIPAPP} hello")
    assert printed.split("\n") == ["hello me", f"{developer.cwd}/made.pyz", "hello you"]


@pytest.mark.parametrize("line", [f"--dry {ZIPAPP}", f"{ZIPAPP} --dry", "--dry greet x"])
def test_dry_builds_nothing_and_shows_a_command_that_would(user, line):
    echoed = user.out(f"invoke {line}", INVOKE_RUN_ECHO_FORMAT="{command}").split("\n")[0]
    assert not (user.cwd / "made.pyz").exists()
    user.out(echoed)
    assert (user.cwd / "made.pyz").exists()


def test_echo_shows_the_command_and_runs_it(user):
    echoed, printed = user.out(f"invoke --echo {ZIPAPP}").split("\n")
    assert "--sessions rocm_jax -- zipapp -o made.pyz" in echoed
    assert Path(printed).is_file()


def test_warn_only_goes_on_after_a_failure(user):
    assert user.run(f"invoke verify nothing {ZIPAPP}").returncode == 2
    assert not (user.cwd / "made.pyz").exists()
    assert Path(user.out(f"invoke --warn-only verify nothing {ZIPAPP}")).is_file()


def test_hide_hides_the_output(user):
    done = user.run(f"invoke --hide both {ZIPAPP}")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert (user.cwd / "made.pyz").exists()


@pytest.mark.parametrize("program", ["invoke", "gpuforge"])
def test_search_root_chooses_the_tasks_and_leaves_paths_alone(user, program):
    away = user.at(user.cwd.parent / "away")
    assert away.out(f'{program} -r "$1" greet x', os.path.relpath(user.cwd, away.cwd)) == "x   True"
    assert away.out(f'{program} -r "$CHECKOUT" rocm-jax-zipapp -o b') == f"{away.cwd}/b"


def test_all_that_follows_a_command_which_wraps_a_program_is_that_programs(developer):
    echoed = developer.out("gpuforge --dry ptx-fuel exec --lines -- make -e test -- lint")
    assert "--sessions ptx_fuel -- exec --lines -- make -e test -- lint" in echoed
    assert "\n" not in echoed
    assert "-- exec make -e test" in developer.out("gpuforge --dry ptx-fuel exec make -e test")


@pytest.mark.parametrize(
    "line", ["cache fetch ptx-fuel rocm-jax", "cache key rr-native", "rocm-jax audit a.whl", "test -k audit"]
)
def test_a_tools_own_word_is_not_taken_for_the_next_task(developer, line):
    [echoed, _doctor] = developer.out(f"gpuforge --dry {line} doctor").split("\n")
    assert line.partition(" ")[2] in echoed


@slow
@pytest.mark.parametrize("case", [wrappers.signals_to_the_process_and_the_group, wrappers.signals_in_a_terminal])
def test_a_program_under_a_task_gets_each_signal_once(developer, case):
    wrappers.check(case, developer.cwd, lambda program: ["gpuforge", "ptx-fuel", "nvcc", program], developer.env)


def test_help_needs_no_environment(developer):
    done = developer.run("gpuforge ptx-fuel --help", GPUFORGE_CACHE="empty")
    assert (done.returncode, done.stdout, done.stderr) == (0, developer.out("ptx-fuel --help") + "\n", "")
    assert "--slow" in developer.out("gpuforge test --help", GPUFORGE_CACHE="empty")
    assert os.listdir(developer.cwd) == []


@pytest.mark.parametrize("task", tasks.__all__)
def test_every_task_and_each_of_its_commands_takes_version(task, capsys):
    whole = getattr(tasks, task).parser()
    for parser in [whole, *parsers.subparsers(whole).values()]:
        with pytest.raises(SystemExit, match="0"):
            parser.parse_args(["--version"])
        assert capsys.readouterr().out == f"{parser.prog.split()[0]} {__version__}\n"


def test_a_closed_stdout_is_quiet(developer):
    done = developer.run("exec > >(:); wait $!; gpuforge --list")
    assert (done.returncode, done.stderr) == (141, "")
    assert developer.run("gpuforge --list >&-").stderr == ""


@pytest.mark.parametrize(
    ("task", "arguments", "keywords", "argv"),
    [
        (tasks.rebuild, [], {"backend": "hip", "output": None, "dry_run": False}, ["--backend=hip"]),
        (tasks.rebuild, [], {"python_exe": Path("-a b"), "action": "install"}, ["install", "--python-exe=-a b"]),
        (tasks.triton_checkout, [], {"submodules": False, "depth": 1}, ["--no-submodules", "--depth=1"]),
        (tasks.ptx_fuel, ["meter", "k.cu"], {"define": ["A", "B=1"]}, ["meter", "k.cu", "--define=A", "--define=B=1"]),
        (tasks.ptx_fuel, [], {"command": "report", "input": "k.cu", "html": True}, ["report", "k.cu", "--html"]),
        (tasks.rocm_jax, ["jax"], {"python_versions": ["3.11", "3.12"]}, ["jax", "--python-versions=3.11,3.12"]),
        (tasks.ptx_fuel, ["exec", "python", "a.py"], {"limit": 5}, ["exec", "--limit=5", "python", "a.py"]),
        (tasks.verify, [], {"path": "out", "rebuild": True}, ["out", "--rebuild"]),
    ],
)
def test_keywords_become_the_tools_own_options(task, arguments, keywords, argv):
    assert parsers.to_argv(task.parser(), arguments, keywords) == argv


@pytest.mark.parametrize("keywords", [{"bakend": "hip"}, {"dry_run": "no"}, {"output": True}])
def test_a_wrong_keyword_is_a_type_error(keywords):
    with pytest.raises(TypeError, match="--"):
        parsers.to_argv(tasks.rebuild.parser(), [], keywords)
