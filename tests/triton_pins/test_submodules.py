"""What `.gitmodules` may and may not ask for."""

import pytest

from triton_pins_support.origins import commit, commit_submodule, git, write_torch
from triton_pins_support.server import serving


@pytest.fixture
def declare(world):
    """Pin a Triton that has the leaf as one more submodule, at `extra`."""
    leaf = git(world.root / "origins/leaf", "rev-parse", "HEAD")
    return lambda url="../leaf", **settings: write_torch(
        world.torch, commit_submodule(world.origin, "extra", url, leaf, **settings)
    )


def test_update_none_is_left_empty(world, checkout, declare, tool):
    declare(update="none")
    assert "extra" not in checkout()["submodules"]
    assert list((world.checkout / "extra").iterdir()) == []
    assert tool("status").code == 0


def test_shallow_gets_one_commit(world, checkout, declare):
    declare(shallow="true", name="déjà vu.x")
    checkout("--jobs=1")
    assert git(world.checkout / "extra", "rev-list", "--count", "HEAD") == "1"


def test_one_that_is_not_declared_is_left_empty_with_a_warning(world, tool):
    write_torch(world.torch, commit(world.origin, {".gitmodules": None}))
    outcome = tool("checkout")
    assert outcome.code == 0
    assert "third_party/backend is left empty" in outcome.err


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"name": "../../outside"}, "unsafe submodule"),
        ({"name": "third_party/backend/hooks"}, "unsafe submodule"),
        ({"url": "--upload-pack=false"}, "not a git URL"),
    ],
)
def test_an_unsafe_name_or_url_is_refused(world, tool, declare, settings, said):
    declare(**settings)
    outcome = tool("checkout")
    assert outcome.code == 2
    assert said in outcome.err
    assert {path.name for path in world.root.iterdir()} == {"cache", "gitconfig", "origins", "pytorch"}


def test_a_remote_origin_cannot_name_a_repository_on_this_machine(world, tool, declare):
    declare(url=(world.root / "origins/leaf").as_uri())
    with serving(world.root / "origins") as server:
        outcome = tool("checkout", "--gitrepo-origin", f"{server.url}/triton")
    assert outcome.code == 4
    assert "transport 'file' not allowed" in outcome.err


def test_one_that_a_patch_adds_is_checked_out(world, checkout):
    leaf, work = git(world.root / "origins/leaf", "rev-parse", "HEAD"), world.root / "work"
    git(world.root, "clone", world.url, work)
    commit_submodule(work, "extra", "../leaf", leaf)
    git(work, "format-patch", "-1", "--output-directory", world.root / "patches")
    assert checkout("--patch-dir=patches")["submodules"]["extra"] == leaf
    assert (world.checkout / "extra/leaf.h").read_text() == "newer than the pin\n"
