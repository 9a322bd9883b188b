"""After `kill -9` or Ctrl-C, a rerun finishes the job. A wrapper around the real git chooses the moment."""

import shutil
import signal

import pytest

from triton_pins_support.origins import commit, commit_submodule, git, write_torch
from triton_pins_support.running import BACKEND, finish, git_wrapper, start, state

# The limit on a file's size ends git itself by a signal, with one file half written and its locks left behind.
DIE_WHILE_WRITING = """
case " $* " in *" {arguments} "*) (ulimit -c 0; ulimit -f 20; exec "$GIT" "$@"); kill -9 $PPID; exit 1;; esac
"""
LARGE = "".join(f"{number * 2654435761 % 2**32:x}\n" for number in range(20_000))


@pytest.fixture
def killed(world):
    def run(script):
        wrapper = git_wrapper(world.root / "bin", script)
        return finish(start("checkout", "--jobs=1", "--gitrepo-origin", world.url, path_first=wrapper)).code

    return run


def repin_everything(world):
    """Make torch pin a commit that adds, changes and deletes files, and moves both submodules."""
    leaf = git(world.root / "origins/leaf", "rev-parse", "HEAD")
    backend = commit_submodule(world.root / "origins/backend", "vendor/leaf", "../leaf", leaf)
    commit(world.origin, {"a/new.txt": "new\n", "large.txt": LARGE, "lib/source.cpp": None, "setup.py": "# newer\n"})
    write_torch(world.torch, commit_submodule(world.origin, BACKEND, "../backend", backend))


@pytest.mark.slow
@pytest.mark.parametrize("before", ["nothing", "an empty folder", "an older checkout"])
def test_a_rerun_finishes_whichever_git_command_was_the_last(world, checkout, killed, before):
    if before == "an older checkout":
        checkout()
    elif before == "an empty folder":
        world.checkout.mkdir()
    repin_everything(world)
    count = world.root / "count"
    # Each run gets further than the last, so every one but the first also starts from a kill.
    for kills, last in enumerate(range(2, 1000, 3)):  # noqa: B007
        count.write_text("")
        code = killed(f'echo >> "{count}"; [ $(wc -l < "{count}") -lt {last} ] || {{ kill -9 $PPID; exit 1; }}')
        if code != -signal.SIGKILL:
            break
        assert world.checkout.exists() == (before != "nothing")
    assert (code, kills > 6) == (0, True)
    checkout("--checkout-dir=fresh")
    assert state(world.checkout) == state(world.root / "fresh")
    assert not list(world.root.glob(".triton*"))


@pytest.mark.slow
def test_a_rerun_finishes_a_fetch_that_was_killed(world, checkout, killed):
    repin_everything(world)
    assert killed(DIE_WHILE_WRITING.format(arguments="fetch")) == -signal.SIGKILL
    assert list(world.root.glob("cache/**/tmp_pack_*"))
    checkout()
    assert (world.checkout / "large.txt").read_text() == LARGE
    assert not list(world.root.glob("cache/**/tmp_pack_*"))


@pytest.fixture
def half_moved(world, checkout, killed):
    checkout()
    repin_everything(world)
    assert killed(DIE_WHILE_WRITING.format(arguments="read-tree -m -u")) == -signal.SIGKILL
    assert 0 < (world.checkout / "large.txt").stat().st_size < len(LARGE)
    assert (world.checkout / ".git/index.lock").exists()


@pytest.mark.parametrize("back", [False, True], ids=["onward", "back"])
@pytest.mark.slow
def test_a_rerun_finishes_a_move_that_was_killed_in_a_file(world, checkout, tool, half_moved, back):
    assert "interrupted" in tool("status").out
    if back:
        write_torch(world.torch, world.pin)
    checkout()
    checkout("--checkout-dir=fresh")
    assert state(world.checkout) == state(world.root / "fresh")
    assert tool("status").code == 0


@pytest.mark.parametrize("name", ["setup.py", "a/new.txt", ".gitignore"])
@pytest.mark.slow
def test_an_edit_made_after_the_kill_is_kept(world, tool, half_moved, name):
    (world.checkout / name).write_text("mine\n")
    outcome = tool("checkout")
    assert outcome.code == 3
    assert "large.txt" not in outcome.err
    assert (world.checkout / name).read_text() == "mine\n"


@pytest.mark.slow
def test_a_rerun_waits_for_a_git_that_outlived_the_kill(world, checkout, killed):
    checkout()
    repin_everything(world)
    ended = world.root / "ended"
    orphan = f'kill -9 $PPID; exec >/dev/null 2>&1; sleep 2; "$GIT" "$@" && touch "{ended}"; exit'
    assert killed(f'case " $* " in *" read-tree -m -u "*) {orphan};; esac') == -signal.SIGKILL
    checkout()
    assert ended.exists()
    checkout("--checkout-dir=fresh")
    assert state(world.checkout) == state(world.root / "fresh")


@pytest.mark.slow
def test_ctrl_c_during_a_submodules_fetch_ends_git_and_leaves_nothing(world, killed):
    assert killed('case "$*" in *fetch*/backend*) sleep 0.5; kill -INT $PPID; exec sleep 130;; esac') == 130
    assert not [path for path in world.root.iterdir() if "triton" in path.name]


@pytest.mark.parametrize(
    ("script", "said"), [(None, "cannot run git"), ("echo git version 2.25.1; exit", "install git 2.32 or newer")]
)
def test_a_missing_or_old_git_is_named(world, monkeypatch, script, said):
    folder = git_wrapper(world.root / "bin", script)
    if script is None:
        shutil.rmtree(folder)
    monkeypatch.setenv("PATH", str(folder))
    outcome = finish(start("checkout", "--gitrepo-origin", world.url))
    assert outcome.code == 4
    assert said in outcome.err


@pytest.mark.slow
def test_a_full_disk_is_named_briefly_and_a_rerun_finishes(world, checkout):
    checkout()
    repin_everything(world)
    complain = 'seq -f "error: unable to write file %g" 500 >&2; exit 128'
    wrapper = git_wrapper(world.root / "bin", f'case " $* " in *" read-tree -m -u "*) {complain};; esac')
    outcome = finish(start("checkout", "--gitrepo-origin", world.url, path_first=wrapper))
    assert outcome.code == 1
    assert "free some disk space" in outcome.err
    assert len(outcome.err.splitlines()) < 30
    checkout()
    assert (world.checkout / "large.txt").read_text() == LARGE
