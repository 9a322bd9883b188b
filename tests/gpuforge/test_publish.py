import os

import pytest

from gpuforge.errors import UsageError
from gpuforge.store import publish
from gpuforge_support.running import python, tree, wait_until


@pytest.fixture(params=["exchange", "two renames"])
def out(request, tmp_path, monkeypatch):
    if request.param == "two renames":
        monkeypatch.setattr(publish, "_exchange", lambda *_: False)
    with publish.folder(tmp_path / "oût put") as draft:
        (draft / "sub").mkdir()
        (draft / "sub/old").write_text("old")
    return tmp_path / "oût put"


def test_our_files_are_replaced_and_the_users_are_kept(out):
    (out / "sub/mine").write_text("mine")
    (out / "empty").mkdir()
    (out / "link").symlink_to("nowhere")
    with publish.folder(out, ours=["sub/old"]) as draft:
        (draft / "new").write_text("new")
    assert tree(out) == {"new": b"new", "sub/mine": b"mine"}
    assert (out / "empty").is_dir()
    assert os.readlink(out / "link") == "nowhere"
    assert os.listdir(out.parent) == [out.name]


def test_a_users_file_is_never_overwritten(out):
    (out / "new").write_text("mine")
    with pytest.raises(UsageError, match="new was not made by gpuforge"), publish.folder(out) as draft:
        (draft / "new").write_text("new")
    assert tree(out.parent) == {f"{out.name}/new": b"mine", f"{out.name}/sub/old": b"old"}


def test_a_linked_output_stays_a_link(out):
    link = out.with_name("link")
    link.symlink_to(out)
    with publish.folder(link, ours=["sub/old"]) as draft:
        (draft / "new").write_text("new")
    assert link.is_symlink()
    assert tree(out) == {"new": b"new"}


def test_a_killed_build_leaves_the_old_output_and_the_next_clears_up(out):
    child = python(
        "import sys, pathlib; from gpuforge.store import publish\n"
        "with publish.folder(pathlib.Path(sys.argv[1])) as draft: (draft / 'half').touch(); print(flush=True); input()",
        out,
    )
    child.stdout.readline()
    child.kill()
    child.wait()
    assert tree(out) == {"sub/old": b"old"}
    with publish.claim(out):
        pass
    assert os.listdir(out.parent) == [out.name]


def test_a_kill_between_two_renames_is_undone(out):
    out.rename(out.with_name(f".{out.name}.gpuforge-previous"))
    with publish.claim(out):
        assert tree(out) == {"sub/old": b"old"}


def test_a_claim_excludes_other_processes_whatever_their_cache(tmp_path):
    counter = tmp_path / "counter"
    counter.write_text("0")
    code = """
import pathlib, sys
from gpuforge.store import publish
path = pathlib.Path(sys.argv[1])
for _ in range(100):
    with publish.claim(path), publish.claim(path):
        publish.write(path, b"%d" % (int(path.read_text()) + 1), durable=False)
"""
    children = [python(code, counter, env={"GPUFORGE_CACHE": str(tmp_path / str(n))}) for n in range(6)]
    assert [child.wait() for child in children] == [0] * 6
    assert tree(tmp_path) == {"counter": b"600"}


def test_a_rerun_waits_for_the_child_of_a_killed_build(tmp_path):
    code = """
import pathlib, sys
from gpuforge.base import processes
from gpuforge.store import publish
script = "touch started; sleep 0.5; touch finished"
with publish.claim(pathlib.Path("out")):
    processes.run(["sh", "-c", script], step="working", keep_locks=True)
"""
    child = python(code, cwd=tmp_path)
    wait_until((tmp_path / "started").exists)
    child.kill()
    with publish.claim(tmp_path / "out"):
        assert (tmp_path / "finished").exists()


@pytest.mark.parametrize(("name", "said"), [("file/out", "file is not a folder"), ("/", "root of a file system")])
def test_an_impossible_output_is_refused(tmp_path, name, said):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match=said), publish.claim(tmp_path / name):
        pass
