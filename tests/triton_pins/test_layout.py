"""The checkout is what TheRock's later steps expect, and the same for everyone."""

import json
import shutil

import pytest

from gpuforge.base import pins
from triton_pins_support.origins import commit, git
from triton_pins_support.running import BACKEND, LEAF, files, state

UPSTREAM, HIPIFY = "THEROCK_UPSTREAM_DIFFBASE", "THEROCK_HIPIFY_DIFFBASE"
# Users' wheels are named after this hash. It must never change.
HEAD = "524b23183200fee876a5f2b56a292e47ad17c189"


def test_has_the_four_properties_that_therock_relies_on(world, tool):
    outcome = tool("checkout")
    top = world.checkout
    assert (outcome.code, outcome.out) == (0, f"{top}\n")

    assert git(top, "rev-parse", "--abbrev-ref", "HEAD") == "HEAD"
    assert git(top, "remote", "get-url", "origin") == world.url
    assert git(top, "config", "--local", "advice.detachedHead") == "false"

    assert git(top, "rev-parse", UPSTREAM) == world.pin
    for parent, path in ((top, BACKEND), (top / BACKEND, "vendor/leaf")):
        pinned = git(parent, "rev-parse", f"HEAD:{path}")
        assert git(parent / path, "rev-parse", "HEAD", UPSTREAM).split() == [pinned, pinned]
        assert git(parent, "config", "--local", f"submodule.{path}.ignore") == "all"
        assert git(parent, "ls-files", "-v", path) == f"S {path}"
    assert [line[0] for line in git(top, "submodule", "status", "--recursive").split("\n")] == [" ", " "]
    assert (top / LEAF / "leaf.h").read_text() == "leaf\n"
    assert git(top / LEAF, "remote", "get-url", "origin") == (world.root / "origins/leaf").as_uri()

    assert git(top, "show", "--format=%s%n%P", "--name-only").split("\n") == [
        "DO NOT SUBMIT: HIPIFY",
        world.pin,
        "",
        "build_env.json",
    ]
    assert git(top, "rev-parse", "HEAD", HIPIFY).split() == [HEAD, HEAD]
    assert (top / "build_env.json").read_bytes() == b'{\n  "TRITON_WHEEL_VERSION_SUFFIX": ""\n}'
    assert git(top, "status", "--porcelain", "--ignore-submodules=none") == ""


def test_is_the_same_whatever_the_users_git_is_set_to(world, checkout, user_config, monkeypatch):
    checkout("--checkout-dir", "plain")
    shutil.rmtree(world.root / "cache")
    hooks = world.root / "template/hooks"
    hooks.mkdir(parents=True)
    for name in ("pre-commit", "commit-msg", "post-checkout", "reference-transaction", "post-index-change"):
        (hooks / name).write_text(f"#!/bin/sh\ntouch '{world.root}/hook-ran'\nexit 1\n")
        (hooks / name).chmod(0o755)
    (world.root / "git").mkdir()
    (world.root / "git/attributes").write_text("* text eol=crlf\n")
    (world.root / "git/ignore").write_text("*.json\n")
    settings = {
        "user.name": "Zoë",
        "user.email": "zoe@example.invalid",
        "commit.gpgSign": "true",
        "tag.gpgSign": "true",
        "gpg.program": "false",
        "core.autocrlf": "true",
        "core.hooksPath": str(hooks),
        "init.templateDir": str(hooks.parent),
        "i18n.commitEncoding": "latin1",
        "submodule.recurse": "true",
        "protocol.version": "0",
    }
    for name, value in settings.items():
        git(world.root, "config", "--file", user_config, name, value)
    variables = {
        "GIT_AUTHOR_NAME": "Other",
        "GIT_COMMITTER_DATE": "2001-02-03T04:05:06",
        "GIT_DEFAULT_HASH": "sha256",
        "GIT_DIR": str(world.origin / ".git"),
        "GIT_INDEX_FILE": str(world.root / "index"),
        "TZ": "Asia/Kolkata",
        "XDG_CONFIG_HOME": str(world.root),
    }
    with monkeypatch.context() as patched:
        for name, value in variables.items():
            patched.setenv(name, value)
        assert checkout("--checkout-dir", "my déjà vu/triton")["head"] == HEAD
    assert state(world.root / "my déjà vu/triton") == state(world.root / "plain")
    assert not (world.root / "hook-ran").exists()


@pytest.mark.parametrize("arguments", [["--release"], ["--repo-hashtag", "release/3.4.x"]])
@pytest.mark.slow
def test_other_refs_get_an_empty_build_env(world, checkout, arguments):
    assert checkout(*arguments)["commit"] == world.pin
    assert (world.checkout / "build_env.json").read_text() == "{}"


@pytest.mark.slow
def test_hipify_options_can_be_changed_in_any_order(world, checkout):
    env = world.checkout / "build_env.json"
    for arguments in (["--no-commit-hipify"], [], ["--no-hipify"], ["--no-commit-hipify"], ["--no-hipify"], []):
        assert (
            checkout(*arguments)["head"]
            == git(world.checkout, "rev-parse", "HEAD")
            == (world.pin if arguments else HEAD)
        )
        assert git(world.checkout, "tag").split() == ([UPSTREAM] if arguments else [HIPIFY, UPSTREAM])
        assert env.exists() == (arguments != ["--no-hipify"])
        loose = "?? build_env.json" if arguments == ["--no-commit-hipify"] else ""
        assert git(world.checkout, "status", "--porcelain") == loose


@pytest.mark.slow
def test_a_loose_build_env_follows_the_pin(world, checkout):
    checkout("--no-commit-hipify")
    checkout("--no-commit-hipify", "--release")
    assert json.loads((world.checkout / "build_env.json").read_text()) == {}


def test_windows_takes_its_own_origin_and_pin_and_never_hipifies(world, bare_tool, monkeypatch):
    pin = commit(world.root / "github/triton-lang/triton-windows.git", {"setup.py": "# windows\n"})
    monkeypatch.setattr(pins, "load", lambda *_: {"triton_windows": {"commit": pin}})
    outcome = bare_tool("checkout", "--platform", "windows", "--hipify")
    assert outcome.code == 0
    assert "--hipify has no effect" in outcome.err
    assert files(world.checkout) == {"setup.py": b"# windows\n"}
    assert git(world.checkout, "rev-parse", "HEAD") == pin
    assert git(world.checkout, "remote", "get-url", "origin") == "https://github.com/triton-lang/triton-windows.git"


@pytest.mark.slow
def test_repo_name_is_the_default_folder(world, checkout):
    assert checkout("--repo-name", "other")["path"] == str(world.root / "other")


@pytest.mark.slow
def test_fills_the_empty_folder_that_it_is_run_in(world, checkout, monkeypatch):
    world.checkout.mkdir()
    monkeypatch.chdir(world.checkout)
    assert checkout("--checkout-dir", ".", "--torch-dir", "../pytorch")["head"] == HEAD
    assert git(".", "status", "--porcelain") == ""


@pytest.mark.slow
def test_can_be_moved_and_used_with_plain_git(world, checkout):
    checkout("--gitrepo-origin", "origins/triton")
    moved = world.checkout.rename(world.root / "moved")
    git(moved, "fetch", "origin")
    assert git(moved, "rev-parse", "origin/main") == git(world.origin, "rev-parse", "main")
    git(moved, "submodule", "update", "--init", "--recursive")
    assert git(moved / LEAF, "rev-parse", "--show-toplevel") == str(moved / LEAF)


def test_the_example_needs_nothing_and_can_be_repeated(tmp_path, bare_tool):
    first, second = bare_tool("example"), bare_tool("example")
    folder = tmp_path / "build/triton_pins/triton"
    assert (first.code, first.out) == (second.code, second.out) == (0, f"{folder}\n")
    assert "up to date" in second.err
    assert set(files(folder)) == {".gitmodules", "backend/backend.py", "build_env.json", "setup.py"}
