"""A cache that is copied, archived or read-only. tests/product/test_air_gap.py runs the tools themselves from one."""

import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from gpuforge import TOOLS
from gpuforge.base import digests, locations, lock_files, memos
from gpuforge.commands import cache as cache_command
from gpuforge.commands import doctor
from gpuforge.errors import UsageError
from gpuforge.provision import downloads, environments, interpreters, needs, toolchains
from gpuforge.store import cache, wheels
from gpuforge_support import registries
from gpuforge_support.running import SAVINGS, tree

OURS = "{}.{}".format(*sys.version_info)


def make_prefix(folder):
    for name in ("lib", "empty"):
        (folder / name).mkdir()
    (folder / "lib/tool").write_text("program")
    (folder / "lib/tool").chmod(0o755)
    (folder / "lib/data").write_text("data")
    (folder / "tool").symlink_to("lib/tool")
    (folder / "lib64").symlink_to("lib")


def assert_is_prefix(folder):
    assert sorted(os.listdir(folder)) == ["empty", "lib", "lib64", "tool"]
    assert tree(folder / "lib") == {"tool": b"program", "data": b"data"}
    assert (os.readlink(folder / "tool"), os.readlink(folder / "lib64")) == ("lib/tool", "lib")
    assert (folder / "tool").stat().st_mode & stat.S_IXUSR


def copied(source, target):
    shutil.copytree(source, target, symlinks=True, copy_function=shutil.copy)


def with_links_followed(source, target):
    shutil.copytree(source, target)


def zipped(source, target):
    """This loses modes, times, empty folders and links to folders."""
    with zipfile.ZipFile(target.with_suffix(".zip"), "w") as archive:
        for path in filter(Path.is_file, source.rglob("*")):
            archive.write(path, path.relative_to(source))
    shutil.unpack_archive(target.with_suffix(".zip"), target)


def by_way_of_a_mac_and_a_usb_stick(source, target):
    copied(source, target)
    for path in [path for path in target.rglob("*") if path.is_file()]:
        path.chmod(0o777)
        path.with_name(f"._{path.name}").write_text("resource fork")


@pytest.fixture
def move(cold_cache, tmp_path, monkeypatch):
    def to_another_path(how=copied):
        how(cold_cache, tmp_path / "moved")
        shutil.rmtree(cold_cache)
        monkeypatch.setenv("GPUFORGE_CACHE", str(tmp_path / "moved"))
        return tmp_path / "moved"

    return to_another_path


@pytest.fixture
def protect(tmp_path, monkeypatch):
    """Root can write whatever the modes are, so the system's answer is replaced. The product's tests use a mount."""

    def read_only():
        real, protected = os.access, locations.cache()
        monkeypatch.setattr(os, "access", lambda path, mode: protected not in Path(path).parents and real(path, mode))
        (tmp_path / "tmp").mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
        return lambda: {path: digests.stamp(path.lstat()) for path in protected.rglob("*")}

    return read_only


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("how", [copied, with_links_followed, zipped, by_way_of_a_mac_and_a_usb_stick])
def test_an_entry_arrives_whole_and_is_not_made_again(how, read_only, move, protect, capsys):
    cache.entry("things", 1, make_prefix)
    move(how)
    stamps = protect() if read_only else dict
    before = stamps()
    assert_is_prefix(cache.entry("things", 1, pytest.fail))
    assert cache.find("things", 1) == cache.peek("things", 1) == cache.entry("things", 1, pytest.fail)
    assert (stamps(), capsys.readouterr().err) == (before, "")


def test_a_read_only_entry_is_used_in_place_and_read_once(move, protect, monkeypatch):
    cache.entry("things", 1, make_prefix)
    moved = move()
    protect()
    assert cache.entry("things", 1, pytest.fail).is_relative_to(moved)
    monkeypatch.setattr(digests, "of_content", pytest.fail)
    assert cache.entry("things", 1, pytest.fail).is_relative_to(moved)


def test_what_a_read_only_cache_lacks_or_has_damaged_is_made_beside_it(protect, tmp_path):
    (cache.entry("things", "damaged", make_prefix) / "lib/data").write_text("junk")
    memos.remember("old", None, "kept")
    stamps = protect()
    before = stamps()
    for key in ("damaged", "new"):
        assert_is_prefix(folder := cache.entry("things", key, make_prefix))
        assert folder.is_relative_to(tmp_path / "tmp")
        assert cache.entry("things", key, pytest.fail) == folder
    memos.remember("new", None, "added")
    assert (memos.recall("old", None), memos.recall("new", None)) == ("kept", "added")
    assert stamps() == before


def test_a_read_only_workspace_is_copied_again_when_its_owner_adds_to_it(protect):
    with cache.workspace("mirror", 1) as original:
        (original / "first").write_text("1")
        (original / "first").chmod(0o444)
    protect()
    with cache.workspace("mirror", 1) as folder:
        assert (folder / "first").stat().st_mode & stat.S_IWUSR
        (folder / "mine").write_text("2")
    with cache.workspace("mirror", 1) as folder:
        assert (tree(original), tree(folder)) == ({"first": b"1"}, {"first": b"1", "mine": b"2"})
    (original / "second").write_text("3")
    with cache.workspace("mirror", 1) as folder:
        assert (folder / "second").read_text() == "3"


def test_a_read_only_cache_is_shown_but_neither_filled_nor_pruned(protect, capsys):
    folder = cache.entry("things", 1, make_prefix)
    protect()
    assert [cache_command.main(argv) for argv in (["prune", "--all"], ["fetch"], ["show"])] == [0, 2, 0]
    said = capsys.readouterr()
    assert "things" in said.out
    assert "it is read-only" in said.err
    assert_is_prefix(folder)
    assert doctor.main([]) == 0
    assert "is read-only, so new work goes to" in capsys.readouterr().out


def test_a_folder_that_others_can_write_to_does_not_take_new_work(protect):
    cache.entry("things", 1, make_prefix)
    protect()
    locations.store().parent.chmod(0o777)
    with pytest.raises(UsageError, match="is not yours alone"):
        cache.entry("things", 1, pytest.fail)


@pytest.mark.slow
def test_an_environment_is_made_again_from_the_kept_wheels(mirror, own_pins, move, go_offline):
    (own_pins / "locks/kit.txt").write_text(registries.lock(registries.wheel(mirror)))
    environments.ensure(OURS, "kit")
    os.utime(next(cache.slots().glob("wheels/*/")), (1, 1))
    environments.ensure(OURS, "kit")
    assert cache_command.main(["prune"]) == 0
    [wheel] = move(zipped).glob("v1/slots/wheels/*/work/*.whl")
    wheel.with_name(f"tiny-1.0-{'cp' + OURS.replace('.', '')}-none-any.whl").write_text("pip would prefer this one")
    go_offline()
    subprocess.run([environments.ensure(OURS, "kit"), "-I", "-c", "import tiny"], check=True)


@pytest.fixture
def small_needs(mirror, own_pins, pin_toolchain):
    """Pins by which rr_native needs two toolchains, a lock and a wheel of its own, which is returned."""
    pin_toolchain("kit", registries.wheel(mirror, "kit"))
    pin_toolchain("rare", registries.conda_package(mirror, "rare"))
    pin_toolchain("rare-elsewhere", registries.wheel(mirror, "elsewhere"), target="linux-riscv64")
    pin_toolchain(f"python-{OURS}", registries.conda_package(mirror, "python"))
    for name in ("runner", "scripts"):
        (own_pins / f"locks/{name}.in").write_text(f"# python: {OURS}\n")
        (own_pins / f"locks/{name}.txt").write_text(registries.lock(registries.wheel(mirror, name)))
    wheel = registries.wheel(mirror, "release")
    (own_pins / "own.json").write_text(json.dumps({"format": 1, "default": "1", "releases": {"1": [wheel]}}))
    declared = {"pythons": [OURS], "locks": ["scripts"], "toolchains": ["kit"], "optional": ["rare*"]}
    declared["platforms"] = {"rare-elsewhere": [toolchains.host()]}
    (own_pins / "needs").mkdir()
    (own_pins / "needs/rr_native.json").write_text(json.dumps({"format": 1, "default_release": "own", **declared}))
    return wheel


@pytest.mark.slow
def test_fetch_gets_all_that_is_declared_and_then_needs_no_network(small_needs, move, go_offline, capsys, cold_cache):
    assert cache_command.main(["fetch", "rr-native"]) == 0
    assert capsys.readouterr().out == f"{cold_cache}\n"
    assert (toolchains.is_cached("kit"), toolchains.is_cached("rare")) == (True, False)
    move()
    go_offline()
    assert cache_command.main(["fetch", "rr_native"]) == 0
    assert (toolchains.ensure("rare") / "share/tiny.txt").exists()
    assert interpreters.pinned(OURS)
    assert downloads.fetch(small_needs).exists()
    assert downloads.fetch(toolchains.load("rare-elsewhere")["packages"][toolchains.host()][0]).exists()
    subprocess.run([environments.ensure(OURS, "scripts"), "-I", "-c", "import scripts"], check=True)


def test_a_locks_markers_are_judged_for_each_cpython_that_it_serves(own_pins, monkeypatch, tmp_path):
    lines = [f"{name}==1 ; python_version {test} '3.12' --hash=sha256:{'0' * 64}" for name, test in ("a<", "b>")]
    (own_pins / "locks/kit.txt").write_text("\n".join([lock_files.HEADER, *lines]))
    (own_pins / "locks/kit.in").touch()
    asked = {}
    monkeypatch.setattr(wheels, "gather", lambda _, entries, version: asked.update({version: entries}))
    needs.gather(tmp_path, "kit", ["3.6", "3.13"])
    assert asked == {"3.11": [("a", "1", "", ["0" * 64])], "3.13": [("b", "1", "", ["0" * 64])]}


def test_a_dry_fetch_lists_the_files_and_one_with_no_network_fails(small_needs, go_offline, capsys, cold_cache):
    go_offline()
    assert cache_command.main(["fetch", "--dry-run", "rr_native"]) == 0
    assert small_needs["file"] in capsys.readouterr().out.splitlines()
    assert not cold_cache.exists()
    assert cache_command.main(["fetch", "rr_native"]) == 4


def test_the_key_changes_with_any_pin_but_not_with_how_or_where_it_is_saved(tmp_path, monkeypatch, capsys):
    def key(*tools):
        assert cache_command.main(["key", *tools]) == 0
        return capsys.readouterr().out

    first = key()
    monkeypatch.setattr(locations, "PINS", shutil.copytree(locations.PINS, tmp_path / "pins"))
    monkeypatch.setenv("GPUFORGE_CACHE", str(tmp_path / "other"))
    seen = {first, key("ptx_fuel")}
    for name, old in [("toolchains/zig.json", "ziglang"), ("locks/base.txt", "pyyaml"), ("needs/ptx_fuel.json", "gxx")]:
        path, before = locations.PINS / name, key()
        path.write_bytes(SAVINGS["bom"](SAVINGS["crlf"](path.read_text())).encode())
        assert key(*reversed(TOOLS)) == before
        path.write_bytes(path.read_bytes().replace(old.encode(), b"other"))
        seen.add(key())
    assert first in seen
    assert len(seen) == 5


def test_every_toolchain_and_lock_that_a_tool_names_is_in_its_needs():
    for tool in TOOLS:
        source = "".join(path.read_text() for path in (locations.PACKAGES / tool).rglob("*.py"))
        declared = needs.of(tool)
        for name in toolchains.names():
            if f'"{name}"' in source and name != "clang":  # That is also a compiler's name, and only tests use the pin.
                assert toolchains.packages(name)[0] in declared.packages, f"add {name} to pins/needs/{tool}.json"
        for lock in (path.stem for path in locations.PINS.glob(f"locks/{tool}_*.txt")):
            assert lock in declared.locks or f'"{lock}"' not in source, f"add {lock} to pins/needs/{tool}.json"


@pytest.mark.parametrize("argv", [["fetch", "nvcc"], ["prune", "ptx_fuel", "--all"]])
def test_a_name_that_does_not_apply_is_refused(argv):
    done = subprocess.run([sys.executable, "-m", "gpuforge.commands", "cache", *argv], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
