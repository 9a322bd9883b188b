"""`status`: whether a checkout matches its pin and is clean."""

import shutil

import pytest

from triton_pins_support.origins import commit, git
from triton_pins_support.running import BACKEND, LEAF


@pytest.mark.parametrize("arguments", [[], ["--release"], ["--no-commit-hipify"], ["--no-submodules", "--depth=1"]])
def test_a_new_checkout_matches_and_is_clean_with_no_origin(world, checkout, tool, arguments):
    checkout(*arguments)
    shutil.rmtree(world.root / "origins")
    (world.checkout / "build").mkdir()
    (world.checkout / "build/ignored.o").write_text("")
    code, out, err = tool("status", *arguments)
    assert (code, out.splitlines()[0], err) == (0, f"{world.checkout} matches its pin, and is clean", "")


@pytest.mark.parametrize(
    ("change", "matches", "clean", "said"),
    [
        (lambda world: world.repin({}), False, True, "triton.txt asks for"),
        (lambda world: git(world.checkout, "checkout", "HEAD^"), False, True, "HEAD is"),
        (lambda world: git(world.checkout, "remote", "set-url", "origin", "/fork"), False, True, "origin is /fork"),
        (lambda world: git(world.checkout / LEAF, "checkout", "HEAD^"), False, True, f"submodule {LEAF} is at"),
        (lambda world: shutil.rmtree(world.checkout / BACKEND), False, True, f"{BACKEND} is not checked out"),
        (lambda world: (world.checkout / LEAF / "leaf.h").unlink(), True, False, f"changed: {LEAF}/leaf.h"),
        (lambda world: (world.checkout / "é.txt").write_text(""), True, False, "untracked: é.txt"),
        (lambda world: commit(world.checkout, {}, "My fix"), False, False, "My fix"),
    ],
    ids=["pin", "head", "origin", "submodule-head", "submodule-gone", "edit", "untracked", "commit"],
)
@pytest.mark.slow
def test_each_difference_is_named(world, checkout, tool, change, matches, clean, said):
    checkout()
    change(world)
    outcome, found = tool("status"), tool("status", "--json").json
    assert (outcome.code, found["matches"], found["clean"]) == (3, matches, clean)
    assert said in outcome.out


def test_a_checkout_for_another_ref_does_not_match(checkout, tool):
    checkout()
    outcome = tool("status", "--repo-hashtag=main")
    assert outcome.code == 3
    assert "it was not checked out for main" in outcome.out


def test_a_missing_checkout_is_named(tool):
    outcome = tool("status")
    assert outcome.code == 2
    assert "triton does not exist" in outcome.err
