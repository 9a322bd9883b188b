import os
import stat
import subprocess
import sys
from unittest import mock

import pytest

from gpuforge.base import digests, files, locks, receipts
from gpuforge.errors import UsageError
from gpuforge.store import publish
from gpuforge_support.running import UNPRIVILEGED, python, tree, wait_until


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
    assert child.wait() == -9
    assert list(out.parent.glob(".*/half"))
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
from gpuforge.base import files
from gpuforge.store import publish
path = pathlib.Path(sys.argv[1])
for _ in range(100):
    with publish.claim(path), publish.claim(path):
        files.write(path, b"%d" % (int(path.read_text()) + 1), durable=False)
"""
    children = [python(code, counter, env={"GPUFORGE_CACHE": str(tmp_path / str(n))}) for n in range(6)]
    assert [child.wait() for child in children] == [0] * 6
    assert tree(tmp_path) == {"counter": b"600"}


def test_a_rerun_waits_for_the_child_of_a_killed_build(tmp_path):
    code = """
import pathlib, sys
from gpuforge.base import processes
from gpuforge.store import publish
script = "touch started; until [ -e go ]; do sleep 0.02; done; touch finished"
with publish.claim(pathlib.Path("out")):
    processes.run(["sh", "-c", script], step="working", keep_locks=True)
"""
    child = python(code, cwd=tmp_path)
    wait_until((tmp_path / "started").exists)
    child.kill()
    assert child.wait() == -9
    with locks.attempt(files.sibling(tmp_path / "out", "lock")) as free:
        (tmp_path / "go").touch()
        assert not free
    with publish.claim(tmp_path / "out"):
        assert (tmp_path / "finished").exists()


@pytest.mark.parametrize(("name", "said"), [("file/out", "file is not a folder"), ("/", "root of a file system")])
def test_an_impossible_output_is_refused(tmp_path, name, said):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match=said), publish.claim(tmp_path / name):
        pass


def test_a_folder_keeps_the_mode_that_the_user_gave_it(out):
    out.chmod(0o750)
    publish_folder(out, a=b"1")
    assert stat.S_IMODE(out.stat().st_mode) == 0o750


def test_neither_the_working_directory_nor_a_file_is_replaced_by_a_folder(out, monkeypatch):
    monkeypatch.chdir(out / "sub")
    for path, said in ((out, "you are working inside it"), (out / "sub/old", "it is not a folder")):
        with pytest.raises(UsageError, match=said), publish.folder(path):
            pass
    assert tree(out) == {"sub/old": b"old"}


@pytest.mark.parametrize(("name", "mode", "said"), [(".", 0o555, "is read-only"), ("sub", 0o300, "Permission denied")])
def test_a_protected_output_is_refused_and_so_is_one_that_cannot_be_read_whole(tmp_path, name, mode, said):
    (tmp_path / "out/sub").mkdir(parents=True)
    (tmp_path / "out/sub/mine").touch()
    (tmp_path / "out" / name).chmod(mode)
    code = "import pathlib; from gpuforge.store import publish\nwith publish.folder(pathlib.Path('out')): pass"
    done = subprocess.run([*UNPRIVILEGED, sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert said in done.stderr
    assert (tmp_path / "out/sub/mine").exists()


def test_an_empty_file_is_not_kept_as_an_edit(tmp_path):
    (tmp_path / "a").touch()
    publish.file(tmp_path / "a", b"1", receipt_for(a=b"1"))
    assert outputs(tmp_path) == {"a": b"1"}


def receipt_for(**contents):
    return receipts.Receipt("tool", "key", {name: digests.of_bytes(data) for name, data in contents.items()}, [], {})


def publish_folder(path, **contents):
    earlier = receipts.read_if_any(receipts.inside(path))
    with publish.folder(path, ours=[receipts.NAME, *earlier.outputs] if earlier else []) as draft:
        for name, data in contents.items():
            (draft / name).write_bytes(data)
        receipts.inside(draft).write_bytes(receipt_for(**contents).to_bytes())


def outputs(folder):
    return {name: data for name, data in tree(folder).items() if not name.endswith("receipt.json")}


@pytest.fixture(params=["folder", "file", "file without a receipt", "no hard links"])
def publish_a(request, tmp_path, monkeypatch):
    """Publishes the file `out/a`, in each of the ways that there are."""
    if request.param == "no hard links":
        monkeypatch.setattr(os, "link", mock.Mock(side_effect=PermissionError))
    if request.param == "folder":
        return lambda data: publish_folder(tmp_path / "out", a=data)
    has_receipt = request.param != "file without a receipt"
    return lambda data: publish.file(tmp_path / "out/a", data, receipt_for(a=data) if has_receipt else None)


def test_each_edit_of_an_output_is_kept_and_named(publish_a, tmp_path, capsys):
    out = tmp_path / "out"
    publish_a(b"1")
    publish_a(b"2")
    assert (outputs(out), capsys.readouterr().err) == ({"a": b"2"}, "")
    for edit, name in ((b"mine", "a.edited"), (b"mine again", "a.edited-2")):
        (out / "a").write_bytes(edit)
        publish_a(b"2")
        assert f"kept as {out / name}\n" in capsys.readouterr().err
    (out / "a").write_bytes(b"3")
    publish_a(b"3")
    assert outputs(out) == {"a": b"3", "a.edited": b"mine", "a.edited-2": b"mine again"}


def test_a_link_to_the_output_is_no_copy_of_it(tmp_path):
    (tmp_path / "a").write_bytes(b"mine")
    (tmp_path / "a.edited").symlink_to("a")
    publish.file(tmp_path / "a", b"1", receipt_for(a=b"1"))
    assert (tmp_path / "a.edited-2").read_bytes() == b"mine"


def test_an_edited_file_is_kept_even_if_the_new_build_has_none_of_its_name(tmp_path):
    publish_folder(tmp_path / "out", a=b"1", b=b"1")
    (tmp_path / "out/a").write_bytes(b"mine")
    publish_folder(tmp_path / "out", c=b"2")
    assert outputs(tmp_path / "out") == {"a.edited": b"mine", "c": b"2"}


def test_a_folder_in_the_place_of_our_file_is_not_lost(tmp_path):
    publish_folder(tmp_path / "out", a=b"1")
    (tmp_path / "out/a").unlink()
    (tmp_path / "out/a").mkdir()
    (tmp_path / "out/a/mine").touch()
    with pytest.raises(UsageError, match="a was not made by gpuforge"):
        publish_folder(tmp_path / "out", a=b"2")
    assert outputs(tmp_path / "out") == {"a/mine": b""}


PUBLISH_A = """
import os, pathlib, resource, sys
from gpuforge.base import console, digests, receipts
from gpuforge.store import publish
data = b"2" * int(sys.argv[1])
receipt = receipts.Receipt("tool", "key", {"a": digests.of_bytes(data)}, ["x" * int(sys.argv[2])], {})
%s
exit(console.guard(lambda: publish.file(pathlib.Path("a"), data, receipt)))
"""


@pytest.mark.parametrize("sizes", [(10, 9000), (9000, 10)], ids=["receipt", "output"])
def test_a_file_and_its_receipt_agree_whichever_finds_no_room(tmp_path, sizes):
    publish.file(tmp_path / "a", b"1", receipt_for(a=b"1"))
    before = tree(tmp_path)
    child = python(PUBLISH_A % "resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))", *sizes, cwd=tmp_path)
    assert "File too large" in child.communicate()[1]
    assert tree(tmp_path) == before


def test_a_kill_between_a_file_and_its_receipt_is_not_taken_for_an_edit(tmp_path):
    publish.file(tmp_path / "a", b"1", receipt_for(a=b"1"))
    die_after_one_rename = "replace = os.replace; os.replace = lambda *names: (replace(*names), os._exit(9))"
    assert python(PUBLISH_A % die_after_one_rename, 1, 1, cwd=tmp_path).wait() == 9
    assert (tmp_path / "a").read_bytes() == b"2"
    publish.file(tmp_path / "a", b"3", receipt_for(a=b"3"))
    assert outputs(tmp_path) == {"a": b"3"}


def test_another_tools_output_is_not_replaced(tmp_path):
    publish.file(tmp_path / "a", b"1", receipt_for(a=b"1")._replace(tool="other"))
    with pytest.raises(UsageError, match="another tool, other"):
        publish.file(tmp_path / "a", b"2", receipt_for(a=b"2"))
    assert outputs(tmp_path) == {"a": b"1"}


@pytest.mark.parametrize("name", ["pipe", "link"])
def test_a_pipe_is_no_output(tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("pipe")
    with pytest.raises(UsageError, match="a device, a pipe"):
        publish.file(tmp_path / name, b"1", receipt_for(a=b"1"))
    with pytest.raises(UsageError, match="a device, a pipe"):
        publish_folder(tmp_path / name, a=b"1")
    assert sorted(os.listdir(tmp_path)) == ["link", "pipe"]


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1", "/dev/null"])
def test_a_standard_stream_is_no_output_even_if_it_leads_to_a_file(name):
    with pytest.raises(UsageError, match="standard stream"):
        files.refuse_special(name)
