import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gpuforge.base import digests, locks, memos
from gpuforge.commands import cache as cache_command
from gpuforge.errors import MissingError, UsageError
from gpuforge.store import cache, integrity
from gpuforge_support.running import python, tree

MAKE = """
import sys
from gpuforge.store import cache
def make(folder):
    (folder / "half").write_text("half")
    print("making", flush=True)
    sys.stdin.readline()
    (folder / "whole").write_text("whole")
print(cache.entry("things", sys.argv[1], make), flush=True)
sys.stdin.read()
"""


class Maker:
    calls = 0

    def __call__(self, folder):
        self.calls += 1
        (folder / "bin").mkdir()
        (folder / "bin" / "tool").write_text("content")
        (folder / "bin" / "tool").chmod(0o755)
        (folder / "link").symlink_to("bin/tool")


def test_work_is_done_once_for_each_key():
    make = Maker()
    first = cache.entry("things", {"a": 1, "b": 2}, make)
    assert cache.entry("things", {"b": 2, "a": 1}, make) == first == cache.peek("things", {"a": 1, "b": 2})
    assert cache.entry("things", {"a": 2}, make) != first
    assert make.calls == 2


def test_peeking_writes_nothing(cold_cache):
    assert cache.peek("things", 1) is None
    assert not cold_cache.exists()


def edit_keeping_size_and_time(folder):
    before = (folder / "bin/tool").stat()
    time.sleep(0.02)
    (folder / "bin/tool").write_text("CONTENT")
    os.utime(folder / "bin/tool", ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "damage",
    [
        edit_keeping_size_and_time,
        lambda folder: (folder / "bin/tool").write_text(""),
        lambda folder: (folder / "bin/tool").unlink(),
        lambda folder: folder.rename(folder.with_name("moved")),
        lambda folder: (folder.parent / "seal.json").write_text("{"),
        lambda folder: (folder.parent / "seal.json").write_text("[]"),
    ],
)
def test_a_damaged_entry_is_made_again(damage, capsys):
    make = Maker()
    damage(cache.entry("things", 1, make))
    assert (cache.entry("things", 1, make) / "link").read_text() == "content"
    damage(cache.entry("things", 1, make))
    assert cache.contents("things", 1, make, "link") == [b"content"]
    assert make.calls == 3
    assert "is damaged" in capsys.readouterr().err


def test_a_seal_that_has_lost_a_record_does_not_pass_half_an_entry():
    seal = cache.entry("things", 1, Maker()).parent / "seal.json"
    seal.write_text(json.dumps(json.loads(seal.read_text()) | {"files": {}}))
    assert (cache.entry("things", 1, Maker()) / "link").read_text() == "content"


def test_a_touched_entry_is_read_once_and_kept(monkeypatch):
    make = Maker()
    os.utime(cache.entry("things", 1, make) / "bin/tool", (1, 1))
    cache.entry("things", 1, make)
    monkeypatch.setattr(digests, "of_content", pytest.fail)
    cache.entry("things", 1, make)
    assert make.calls == 1


def test_a_copy_of_a_released_cache_is_used_as_it_is(cold_cache):
    shutil.copytree(Path(__file__).with_name("samples") / "cache-1", cold_cache)
    assert tree(cache.entry("things", {"key": 1}, pytest.fail)) == {"data": b"kept\n"}


def test_an_entry_can_be_replaced_or_dropped():
    make = Maker()
    first = cache.entry("things", 1, make)
    second = cache.entry("things", 1, make, replace=True)
    assert (first.exists(), cache.find("things", 1)) == (False, second)
    cache.drop("things", 1)
    assert (second.exists(), cache.find("things", 1)) == (False, None)


def test_a_file_in_the_place_of_a_slot_is_cleared():
    slot = cache.entry("things", 1, Maker()).parent
    shutil.rmtree(slot)
    slot.touch()
    assert (cache.entry("things", 1, Maker()) / "link").read_text() == "content"


def test_the_bytecode_that_python_adds_to_an_entry_stays():
    bytecode = cache.entry("things", 1, Maker()) / "bin/__pycache__"
    bytecode.mkdir()
    cache.entry("things", 1, pytest.fail)
    assert bytecode.exists()


def test_a_file_that_was_touched_and_read_is_still_watched():
    make = Maker()
    os.utime(cache.entry("things", 1, make) / "bin/tool", (1, 1))
    edit_keeping_size_and_time(cache.entry("things", 1, make))
    assert (cache.entry("things", 1, make) / "link").read_text() == "content"


def test_a_failure_leaves_nothing():
    with pytest.raises(ZeroDivisionError):
        cache.entry("things", 1, lambda folder: ((folder / "half").touch(), 1 / 0))
    assert list((cache.slots() / "things").iterdir()) == []


def test_threads_and_processes_share_one_making():
    children = [python(MAKE, "key") for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(lambda child: child.communicate("\n")[0], children))
        make = Maker()
        assert len(set(pool.map(lambda _: cache.entry("things", 2, make), range(32)))) == make.calls == 1
    assert "".join(outputs).count("making") == 1
    assert len({output.splitlines()[-1] for output in outputs}) == 1


def test_a_killed_attempt_is_not_mistaken_for_the_entry():
    child = python(MAKE, "key")
    assert child.stdout.readline() == "making\n"
    child.kill()
    child.wait()
    folder = cache.entry("things", "key", Maker())
    assert set(tree(folder.parent)) == {"seal.json", f"{folder.name}/bin/tool", f"{folder.name}/link"}


def test_a_rebuild_reuses_toolchains_but_no_results(monkeypatch):
    make = Maker()
    toolchain, result = cache.entry("toolchains", 1, make), cache.result("things", 1, make)
    monkeypatch.setenv("GPUFORGE_REBUILD", "1")
    assert cache.entry("toolchains", 1, make) == toolchain
    assert cache.result("things", 1, make) != result


def test_a_large_file_is_hashed_again_only_when_it_changes(tmp_path, monkeypatch):
    path = tmp_path / "large"
    path.write_bytes(b"a" * (2 << 20))
    time.sleep(0.05)
    digests.of_file(path)
    with monkeypatch.context() as patch:
        patch.setattr(digests, "of_content", pytest.fail)
        assert digests.of_file(path) == digests.of_bytes(b"a" * (2 << 20))
    before = path.stat()
    path.write_bytes(b"b" * (2 << 20))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digests.of_file(path) == digests.of_bytes(b"b" * (2 << 20))


def test_a_damaged_memo_is_forgotten():
    memos.remember("question", "evidence", "answer")
    assert memos.recall("question", "evidence") == "answer"
    [memo] = memos.folder().iterdir()
    memo.write_text(memo.read_text()[:-1])
    assert memos.recall("question", "evidence") is None


def prune(capsys, *arguments):
    assert cache_command.main(["prune", "--json", *arguments]) == 0
    report = json.loads(capsys.readouterr().out)
    return report["entries"], report["in_use"]


def test_pruning_spares_what_is_being_made_or_used(capsys, cold_cache):
    python(MAKE, "idle").communicate("\n")
    (cold_cache / "notes.txt").write_text("the user's")
    child = python(MAKE, "busy")
    child.stdout.readline()
    assert prune(capsys) == (0, 0)
    assert prune(capsys, "--all", "--dry-run") == (1, 1)
    assert prune(capsys, "--all") == (1, 1)
    print(file=child.stdin, flush=True)
    folder = child.stdout.readline().strip()
    assert prune(capsys, "--all") == (0, 1)
    assert sorted(os.listdir(folder)) == ["half", "whole"]
    child.kill()
    child.wait()
    assert prune(capsys, "--all") == (1, 0)
    assert tree(cold_cache) == {"notes.txt": b"the user's"}


def test_pruning_goes_by_last_use(capsys):
    for key in ("old", "used"):
        python(MAKE, key).communicate("\n")
        os.utime(cache.peek("things", key).parent, (1, 1))
    python(MAKE, "used").communicate("\n")
    assert prune(capsys, "--older-than", "7") == (1, 0)
    assert (cache.peek("things", "old"), bool(cache.peek("things", "used"))) == (None, True)


def test_contents_are_read_without_a_lock_and_count_as_a_use(capsys, monkeypatch):
    python(MAKE, "read").communicate("\n")
    os.utime(cache.peek("things", "read").parent, (1, 1))
    with monkeypatch.context() as patched:
        patched.setattr(locks, "held", pytest.fail)
        assert cache.contents("things", "read", pytest.fail, "whole", "half") == [b"whole", b"half"]
    assert prune(capsys, "--older-than", "7") == (0, 0)


def test_contents_that_are_pruned_as_they_are_read_are_made_again(capsys, monkeypatch):
    python(MAKE, "read").communicate("\n")
    check = integrity.check
    monkeypatch.setattr(integrity, "check", lambda *given: check(*given) and prune(capsys, "--all") == (1, 0))
    assert cache.contents("things", "read", lambda folder: (folder / "whole").write_text("new"), "whole") == [b"new"]


def test_a_workspace_is_spared_while_it_is_locked_and_afterwards_only_if_it_is_leased(capsys):
    with cache.workspace("things", "leased", leased=True) as leased, cache.workspace("things", "plain") as plain:
        assert prune(capsys, "--all") == (0, 2)
    assert prune(capsys, "--all") == (1, 1)
    assert (leased.exists(), plain.exists()) == (True, False)


def test_old_memos_are_pruned(capsys):
    memos.remember("old", None, "answer")
    os.utime(next(memos.folder().iterdir()), (1, 1))
    memos.remember("new", None, "answer")
    prune(capsys)
    assert (memos.recall("old", None), memos.recall("new", None)) == (None, "answer")


def test_what_rocm_jax_kept_in_its_own_folder_is_pruned_too(capsys, cold_cache):
    (slot := cold_cache / "rocm_jax/v1/builds" / ("0" * 24)).mkdir(parents=True)
    (slot / "wheel").touch()
    assert (prune(capsys), prune(capsys, "--all"), tree(cold_cache)) == ((0, 0), (1, 0), {})


def test_sizes_are_shown_by_kind_and_a_hard_link_adds_nothing(capsys):
    def make(folder):
        (folder / "data").write_bytes(bytes(3_000_000))
        (folder / "again").hardlink_to(folder / "data")

    cache.entry("things", 1, make)
    assert cache_command.main([]) == 0
    assert capsys.readouterr().out.split()[:4] == ["things", "1", "3.0", "MB"]


def test_with_no_home_directory_the_setting_that_works_is_named(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "GPUFORGE_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    memos.remember("question", "evidence", "answer")
    with pytest.raises(MissingError, match=r"no home directory.*\nfix: set GPUFORGE_CACHE"):
        cache.entry("things", 1, Maker())
    assert os.listdir() == []


def test_a_cache_that_cannot_be_made_is_named_with_its_setting(cold_cache):
    cold_cache.touch()
    with pytest.raises(UsageError, match=r"cannot use the cache .*\nfix: set GPUFORGE_CACHE"):
        cache.entry("things", 1, Maker())


def test_the_help_names_every_action(capsys):
    with pytest.raises(SystemExit, match="0"):
        cache_command.main(["--help"])
    assert "{show,fetch,key,prune}" in capsys.readouterr().out


@pytest.mark.parametrize("argv", [["--json", "--all", "prune"], ["--all", "prune", "--json"]])
def test_an_option_may_stand_on_either_side_of_the_action(argv, capsys):
    with cache.workspace("things", 1):
        pass
    assert cache_command.main(argv) == 0
    assert json.loads(capsys.readouterr().out)["entries"] == 1
