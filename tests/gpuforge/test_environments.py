import subprocess
import sys
from pathlib import Path

import pytest

from gpuforge.base import lock_files
from gpuforge.errors import MismatchError, UsageError
from gpuforge.provision import environments, interpreters
from gpuforge.store import venvs, wheels
from gpuforge_support import registries
from gpuforge_support.running import SAVINGS

OURS = "{}.{}".format(*sys.version_info)


def ask(python, code):
    return subprocess.check_output([python, "-I", "-c", code], text=True, encoding="utf-8").strip()


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.mark.slow
def test_an_environment_is_reused_until_its_lock_changes(mirror, own_pins):
    lock = own_pins / "locks/kit.txt"
    lock.write_text(registries.lock(registries.wheel(mirror, version="1.0")))
    first = environments.ensure(OURS, "kit")
    assert ask(first, "import tiny; print(tiny.VERSION)") == "1.0"
    assert environments.ensure(OURS, "kit") == first
    lock.write_text(registries.lock(registries.wheel(mirror, version="2.0")))
    assert ask(environments.ensure(OURS, "kit"), "import tiny; print(tiny.VERSION)") == "2.0"


def test_a_requirement_with_another_hash_is_refused(mirror, own_pins):
    (own_pins / "locks/kit.txt").write_text(registries.lock(registries.wheel(mirror) | {"sha256": "0" * 64}))
    with pytest.raises(MismatchError, match="DO NOT MATCH"):
        environments.ensure(OURS, "kit")


@pytest.mark.slow
def test_a_cpython_that_the_machine_lacks_is_provisioned_and_its_own_is_preferred(tmp_path, monkeypatch, cold_cache):
    """This fetches the real pinned CPython."""
    assert OURS != "3.12"
    script(tmp_path / "shims/python3.12", "echo 'not installed' >&2; exit 127")
    script(tmp_path / "liar/python3.12", f'exec "{sys.executable}" "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path / 'shims'}:{tmp_path / 'liar'}")
    assert interpreters.find("3.12") is None
    provisioned = environments.ensure("3.12", None)
    version, prefix = ask(provisioned, "import ssl, sys; print(sys.version[:4], sys.base_prefix)").split(" ", 1)
    assert version == "3.12"
    assert Path(prefix).is_relative_to(cold_cache)

    pinned = interpreters.ensure("3.12")
    script(tmp_path / "shims/python3.12", f'exec "{pinned}" "$@"')
    assert interpreters.find("3.12") == pinned
    monkeypatch.setenv("GPUFORGE_PYTHONS", "pinned")
    assert interpreters.find("3.12") is None


def test_another_interpreter_gets_another_environment(tmp_path, monkeypatch):
    first = environments.ensure(OURS, None)
    other = tmp_path / "python"
    script(other, f'exec "{interpreters.ensure(OURS)}" "$@"')
    monkeypatch.setattr(interpreters, "ensure", lambda _: other)
    assert environments.ensure(OURS, None) != first


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_lock_means_the_same_however_it_was_saved(saving, own_pins):
    lock = f"# gpuforge lock, format 1.\ntiny==1.0 ; os_name == 'nt' \\\n    --hash=sha256:{'A' * 64}\n"
    (own_pins / "locks/kit.txt").write_bytes(SAVINGS[saving](lock).encode())
    assert lock_files.read("kit") == [("tiny", "1.0", "os_name == 'nt'", ["a" * 64])]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("# gpuforge lock, format 1.\ntiny==1.0\n", "not an exact version with SHA-256 hashes"),
        ("# gpuforge lock, format 1.\n--index-url x\n", "not an exact version with SHA-256 hashes"),
        ("# gpuforge lock, format 2.\n", "has format 2"),
    ],
)
def test_a_loose_or_newer_lock_is_refused(content, said, own_pins):
    (own_pins / "locks/kit.txt").write_text(content)
    with pytest.raises(UsageError, match=said):
        lock_files.read("kit")


def test_an_interpreter_that_was_unfit_is_asked_again(tmp_path):
    script(tmp_path / "python", f'test -e "{tmp_path}/venv" && exec "{sys.executable}" "$@"')
    assert interpreters.describe(tmp_path / "python") is None
    (tmp_path / "venv").touch()
    assert interpreters.describe(tmp_path / "python", retry=False) is None
    assert interpreters.describe(tmp_path / "python").version == OURS


def test_a_shim_is_asked_again_when_its_cpython_is_gone_or_another_is_chosen(tmp_path, monkeypatch):
    script(tmp_path / "python", f'cd "{tmp_path}"; printf "3.12 $PWD/$(cat "chosen$PYENV_VERSION")"')
    monkeypatch.setenv("PYENV_VERSION", "")
    for name, content in {"chosen": "a", "chosen-other": "c", "a": "", "b": "", "c": ""}.items():
        (tmp_path / name).write_text(content)
    assert interpreters.describe(tmp_path / "python").path.name == "a"
    (tmp_path / "chosen").write_text("b")
    (tmp_path / "a").unlink()
    assert interpreters.describe(tmp_path / "python").path.name == "b"
    monkeypatch.setenv("PYENV_VERSION", "-other")
    assert interpreters.describe(tmp_path / "python").path.name == "c"


def test_an_environment_whose_cpython_has_been_removed_is_made_again(tmp_path):
    script(tmp_path / "python", f'mkdir "$5/bin" && ln -s "$(echo "{tmp_path}"/cpython-*)" "$5/bin/python"')
    (tmp_path / "cpython-old").touch()
    venvs.ensure(tmp_path / "python", None)
    (tmp_path / "cpython-old").rename(tmp_path / "cpython-new")
    assert venvs.python_in(venvs.ensure(tmp_path / "python", None)).resolve().name == "cpython-new"


def test_wheels_have_a_folder_where_there_can_be_no_cache(cold_cache):
    cold_cache.touch()
    with wheels.kept([]) as folder:
        assert folder.is_dir()
