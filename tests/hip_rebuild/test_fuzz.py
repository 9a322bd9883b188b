"""Damaged wheels and manifests are read or refused, and never end in a traceback. GPUFORGE_FUZZ_ROUNDS runs more."""

import copy
import io
import json
import os
import random
import zipfile
from pathlib import Path

import pytest

from hip_rebuild import cli
from hip_rebuild.backends import CUDA
from hip_rebuild_support import inputs

ROUNDS = int(os.environ.get("GPUFORGE_FUZZ_ROUNDS", 40))
SAMPLE = json.loads((Path(__file__).with_name("samples") / "manifest-1.json").read_text())
VALUES = [None, True, -1, 1e400, "", "\0", "\ud800", "../x", "3.7", "3.x.y", "3.7rc1", "a" * 64, [], [[]], {}, {"": {}}]


def spoil_json(data, chance):
    """Replace, rename or drop one member at any depth."""
    data = inner = copy.deepcopy(data)
    while True:
        key = chance.choice(list(inner) if isinstance(inner, dict) else range(len(inner)))
        if not (isinstance(inner[key], dict | list) and inner[key] and chance.random() < 0.9):
            break
        inner = inner[key]
    old, action = inner.pop(key), chance.randrange(3)
    if action == 0 and isinstance(inner, dict):
        new_key = str(chance.choice(VALUES))
        inner[new_key] = old
        if data.get("built_from") == key:
            data["built_from"] = new_key
    elif action == 1:
        value = copy.deepcopy(chance.choice(VALUES))
        inner.update({key: value}) if isinstance(inner, dict) else inner.append(value)
    return data


def spoil_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 4)):
        start = chance.randrange(len(data))
        data[start : start + chance.choice([0, 1, 1, 1, 2, 40])] = chance.randbytes(chance.choice([1, 1, 1, 2]))
    return bytes(data)


def small_wheel(method):
    info = f"triton_windows-{inputs.VERSION}.dist-info"
    members = {f"{CUDA.folder}/{name}": name * 9 for name in ("driver.c", "driver.py", "include/cuda.h")}
    members |= {f"{info}/WHEEL": "Tag: cp311-cp311-win_amd64\n", f"{info}/LICENSE": "MIT"}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return buffer.getvalue()


def test_manifests(tmp_path, capsys):
    chance, path, codes = random.Random(1), tmp_path / "manifest.json", set()
    for number in range(ROUNDS):
        content = json.dumps(spoil_json(SAMPLE, chance)).encode()
        path.write_bytes(content if number % 5 else spoil_bytes(content, chance))
        code = cli.main(["--manifest", str(path), "--dry-run", "--output", str(tmp_path / "out")])
        assert code == 0 or "\nfix: " in capsys.readouterr().err
        codes.add(code)
    assert codes == {0, 2}


@pytest.mark.parametrize("pinned", [False, True])
def test_wheels(tmp_path, monkeypatch, capsys, pinned):
    """A wheel that a manifest pins is unpacked, and any other is only read for the reason to refuse it."""
    monkeypatch.setenv("GPUFORGE_CACHE", str(tmp_path / "cache"))
    chance, path, causes = random.Random(2), tmp_path / "given.whl", set()
    methods = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
    for _ in range(ROUNDS):
        path.write_bytes(spoil_bytes(small_wheel(chance.choice(methods)), chance))
        manifest = ["--manifest", str(inputs.manifest(path))] if pinned else []
        assert cli.main(["--wheel", str(path), *manifest, "--output", str(tmp_path / "out")]) in (2, 3)
        cause, _, fix = capsys.readouterr().err.partition("\nfix: ")
        assert fix
        causes.add("damaged" in cause)
    assert causes == {False, True} and not (tmp_path / "out").exists()
