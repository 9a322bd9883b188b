"""The stored formats: every later release must open these samples, and refuse newer ones."""

import shutil
from pathlib import Path

import pytest

from gpuforge.base import locations, receipts
from gpuforge.commands import verify
from triton_pins import layout
from triton_pins_support.origins import SOURCE, commit, git
from triton_pins_support.running import LEAF, state

SAMPLES = Path(__file__).parent / "samples"


def test_a_receipt_of_format_1_is_read(world, checkout, tool, user_config):
    git(world.root, "config", "--file", user_config, f"url.{world.url}.insteadOf", "https://git.example.invalid/triton")
    checkout()
    git(world.checkout, "remote", "set-url", "origin", "https://git.example.invalid/triton")
    shutil.copy(SAMPLES / "receipt-1.json", world.checkout / ".git" / receipts.NAME)
    assert tool("status", "--gitrepo-origin=https://git.example.invalid/triton").code == 0
    shutil.rmtree(world.checkout / LEAF)
    assert "is not checked out" in tool("status", "--gitrepo-origin=https://git.example.invalid/triton").out


def test_a_journal_of_format_1_is_recovered_from(world, checkout):
    checkout()
    before = state(world.checkout)
    shutil.copy(SAMPLES / "move-1.json", world.checkout / ".git" / layout.JOURNAL)
    (world.checkout / LEAF / "leaf.h").write_text("old le")
    checkout()
    assert state(world.checkout) == before
    assert not (world.checkout / ".git" / layout.JOURNAL).exists()


def test_a_pin_file_of_format_1_is_read(tmp_path, bare_tool, monkeypatch):
    shutil.copy(SAMPLES / "pins-1.json", tmp_path / "triton_pins.json")
    monkeypatch.setattr(locations, "PINS", tmp_path)
    found = bare_tool("resolve", "--platform=windows", "--json").json
    assert found["commit"] == "6fe895f6b494b2ffc688e1e552dc2d4a8b5ae3b3"


@pytest.mark.parametrize(("sample", "name"), [("receipt-1.json", receipts.NAME), ("move-1.json", layout.JOURNAL)])
def test_a_newer_format_is_refused(world, checkout, tool, sample, name):
    checkout()
    (world.checkout / ".git" / name).write_text((SAMPLES / sample).read_text().replace('"format": 1', '"format": 2'))
    outcome = tool("checkout")
    assert outcome.code == 2
    assert "upgrade gpuforge" in outcome.err


@pytest.mark.parametrize("words", [[], ["--repo-hashtag=main", "--depth=1"], ["--patch-dir=my patches"]])
def test_the_receipt_makes_the_same_checkout_again(world, checkout, monkeypatch, words):
    commit(world.origin, {"lib/source.cpp": f"{SOURCE}line 21\n"})
    git(world.origin, "format-patch", "-1", "--output-directory", world.root / "my patches")
    checkout(*words)
    commit(world.origin, {"setup.py": "# the branch has moved on\n"})
    monkeypatch.setenv("PYTHONPATH", str(locations.PACKAGES))
    assert verify.main([str(world.checkout), "--rebuild"]) == 0


@pytest.mark.parametrize(("right", "wrong"), [('"git_dir"', '"other"'), ('"patches": {}', '"patches": 1'), ("{", "")])
def test_a_damaged_receipt_is_named(world, checkout, tool, right, wrong):
    checkout("--no-submodules")
    receipt = world.checkout / ".git" / receipts.NAME
    receipt.write_text((SAMPLES / "receipt-1.json").read_text().replace(right, wrong))
    outcome = tool("checkout")
    assert outcome.code == 2
    assert str(receipt) in outcome.err
