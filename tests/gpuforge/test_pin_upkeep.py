import json
import re

import pytest

from gpuforge.base import locations, pins
from gpuforge.commands import pins_update, pins_verify
from gpuforge.provision import toolchains
from gpuforge_support import registries
from gpuforge_support.running import tree


def verify(capsys, *arguments):
    code = pins_verify.main(["--json", *arguments])
    return code, json.loads(capsys.readouterr().out)["counts"]


@pytest.fixture
def pinned(mirror, own_pins, pin_toolchain):
    package = registries.wheel(mirror)
    pin_toolchain("wheels", package, requests=["tiny"])
    pin_toolchain("conda", registries.conda_package(mirror), requests=["tiny"])
    (own_pins / "locks/kit.in").write_text("tiny<2\n")
    (own_pins / "locks/kit.txt").write_text(registries.lock(package))
    (own_pins / "tool.json").write_text(json.dumps({"format": 1, "commit": "a" * 40}))
    return own_pins


def test_the_projects_own_pins_are_well_formed(capsys):
    code, counts = verify(capsys, "--offline")
    assert (code, list(counts)) == (0, ["well-formed"])


def test_the_letter_case_of_any_hash_makes_no_difference(tmp_path):
    for path in locations.PINS.glob("*.json"):
        (tmp_path / path.name).write_text(re.sub("[0-9a-f]{40,}", lambda found: found[0].upper(), path.read_text()))
        assert pins.read(tmp_path / path.name) == json.loads(path.read_text())


@pytest.mark.slow
def test_hashes_are_checked_against_the_registry(pinned, mirror, capsys):
    assert verify(capsys) == (0, {"well-formed": 4, "verified": 3})
    registries.wheel(mirror, files={"other": ""})
    registries.conda_package(mirror, files={"other": ""})
    assert verify(capsys) == (3, {"well-formed": 4, "mismatch": 3})


@pytest.mark.slow
def test_an_unreachable_registry_is_reported_and_is_no_failure(pinned, go_offline, capsys):
    go_offline()
    assert verify(capsys) == (0, {"well-formed": 4, "unreachable": 3})


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("tool.json", "aaaa", "main"),
        ("tool.json", '"format": 1', '"format": 2'),
        ("toolchains/wheels.json", '"sha256": "', '"sha256": "0'),
        ("toolchains/wheels.json", '"sha256"', '"md5"'),
        ("toolchains/wheels.json", '"file": "', '"file": "../'),
        ("toolchains/conda.json", '"source"', '"sauce"'),
        ("toolchains/conda.json", '"packages": {', '"packages": {"osx-64": [],'),
        ("locks/kit.in", "<2", ">=2"),
        ("locks/kit.txt", "==", ">="),
    ],
)
def test_a_malformed_pin_is_found(pinned, capsys, name, old, new):
    (pinned / name).write_text((pinned / name).read_text().replace(old, new))
    assert verify(capsys, "--offline") == (2, {"well-formed": 3, "malformed": 1})


def test_an_update_prints_the_difference_and_then_has_none(pinned, mirror, capsys):
    newer = registries.wheel(mirror, version="1.1")
    before = tree(pinned)
    difference = f"toolchains/wheels.json: {toolchains.host()}/tiny tiny-1.0-py3-none-any.whl -> {newer['file']}\n"
    assert pins_update.main(["wheels", "--dry-run"]) == 0
    assert (capsys.readouterr().out, tree(pinned)) == (difference, before)
    assert pins_update.main(["wheels"]) == 0
    assert (capsys.readouterr().out, toolchains.packages("wheels")) == (difference, [newer])
    assert pins_update.main(["wheels"]) == 0
    assert capsys.readouterr().out == ""


@pytest.mark.slow
def test_a_failed_update_changes_no_pin(pinned, mirror, pin_toolchain):
    pin_toolchain("absent", registries.wheel(mirror, version="1.1"), requests=["absent"])
    before = tree(pinned)
    assert pins_update.main(["wheels", "absent"]) == 4
    assert tree(pinned) == before


@pytest.mark.slow
def test_locks_and_conda_pins_are_resolved_from_the_real_registries(own_pins, pin_toolchain, tmp_path, capsys):
    stale = registries.conda_package(tmp_path)
    pin_toolchain("zlib", stale, requests=["libzlib 1.3.*"], dependencies=False)
    (own_pins / "locks/kit.in").write_text("six==1.16.0\n")
    assert pins_update.main([]) == 0
    assert "locks/kit.txt: six (new) -> 1.16.0" in capsys.readouterr().out
    assert [package["name"] for package in toolchains.packages("zlib")] == ["libzlib"]
    assert verify(capsys) == (0, {"well-formed": 2, "verified": 2})
    assert b"://" not in b"".join(tree(own_pins).values())
