"""The stored formats: every later release must open these samples, and refuse newer ones."""

import json
import random
import shutil
from pathlib import Path

import pytest

from gpuforge.base import locations, receipts
from gpuforge.commands import verify
from triton_pins.checkout import record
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
    shutil.copy(SAMPLES / "move-1.json", world.checkout / ".git" / record.JOURNAL)
    (world.checkout / LEAF / "leaf.h").write_text("old le")
    checkout()
    assert state(world.checkout) == before
    assert not (world.checkout / ".git" / record.JOURNAL).exists()


def test_a_pin_file_of_format_1_is_read(tmp_path, bare_tool, monkeypatch):
    shutil.copy(SAMPLES / "pins-1.json", tmp_path / "triton_pins.json")
    monkeypatch.setattr(locations, "PINS", tmp_path)
    found = bare_tool("resolve", "--platform=windows", "--json").json
    assert found["commit"] == "6fe895f6b494b2ffc688e1e552dc2d4a8b5ae3b3"


@pytest.mark.parametrize(("sample", "name"), [("receipt-1.json", receipts.NAME), ("move-1.json", record.JOURNAL)])
def test_a_newer_format_is_refused(world, checkout, tool, sample, name):
    checkout()
    (world.checkout / ".git" / name).write_text((SAMPLES / sample).read_text().replace('"format": 1', '"format": 2'))
    outcome = tool("checkout")
    assert outcome.code == 2
    assert "upgrade gpuforge" in outcome.err


@pytest.mark.parametrize("arguments", [[], ["--repo-hashtag=main", "--depth=1"], ["--patch-dir=my patches"]])
@pytest.mark.slow
def test_the_receipt_makes_the_same_checkout_again(world, checkout, monkeypatch, arguments):
    commit(world.origin, {"lib/source.cpp": f"{SOURCE}line 21\n"})
    git(world.origin, "format-patch", "-1", "--output-directory", world.root / "my patches")
    checkout(*arguments)
    commit(world.origin, {"setup.py": "# the branch has moved on\n"})
    monkeypatch.setenv("PYTHONPATH", str(locations.PACKAGES))
    assert verify.main([str(world.checkout), "--rebuild"]) == 0


@pytest.mark.parametrize(("right", "wrong"), [('"git_dir"', '"other"'), ('"patches": {}', '"patches": 1'), ("{", "")])
@pytest.mark.slow
def test_a_damaged_receipt_is_named(world, checkout, tool, right, wrong):
    checkout("--no-submodules")
    receipt = world.checkout / ".git" / receipts.NAME
    receipt.write_text((SAMPLES / "receipt-1.json").read_text().replace(right, wrong))
    outcome = tool("checkout")
    assert outcome.code == 2
    assert str(receipt) in outcome.err


def places(data):
    """Each container and key in JSON data."""
    for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        yield data, key
        yield from places(data[key])


@pytest.mark.parametrize("rounds", [12, pytest.param(120, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("sample", "name"), [("receipt-1.json", receipts.NAME), ("move-1.json", record.JOURNAL)])
def test_a_stored_file_of_any_shape_gives_an_answer_and_no_traceback(world, checkout, tool, sample, name, rounds):
    checkout("--no-submodules")
    chance = random.Random(rounds)
    values = [None, 1, [], {}, [[]], {"a": 1}, "", "--all", "../outside", "/", "a\0b", "\ud800", "1" * 40]
    codes = set()
    for _ in range(rounds):
        data = json.loads((SAMPLES / sample).read_text())
        inner = data["predicate"]["buildDefinition"]["internalParameters"] if name == receipts.NAME else data
        container, key = chance.choice(list(places(inner)))
        container[key] = chance.choice(values)
        (world.checkout / ".git" / name).write_text(json.dumps(data))
        codes.add(tool(chance.choice(["checkout", "resolve", "status"]), "--no-submodules").code)
    assert {2} <= codes <= {0, 1, 2, 3}
    assert not (world.root / "outside").exists()


@pytest.mark.parametrize("value", [[], "text", {"commit": 7}])
def test_a_pin_of_the_wrong_shape_is_named(tmp_path, bare_tool, monkeypatch, value):
    (tmp_path / "triton_pins.json").write_text(json.dumps({"format": 1, "triton_windows": value}))
    monkeypatch.setattr(locations, "PINS", tmp_path)
    outcome = bare_tool("resolve", "--platform=windows")
    assert outcome.code == 2
    assert "triton_pins.json: triton_windows" in outcome.err
