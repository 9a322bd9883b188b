"""Seeded damage to each format that the audit parses. GPUFORGE_FUZZ_ROUNDS and GPUFORGE_FUZZ_SEED vary the run."""

import os
import random
import zipfile

import pytest

from gpuforge.audit import packages, tags
from gpuforge.errors import Problems
from rocm_jax.audit import checks, reports
from rocm_jax_support import hip, made_wheels
from rocm_jax_support.made_wheels import bundle, compressed


def damaged(rng, sound, places):
    data = bytearray(sound)
    for at in rng.sample(places, rng.choice([1, 1, 2, 4])):
        new = rng.choice([b"\0", b"\xff", bytes([rng.randrange(256)]), b"\xff" * 8, bytes([data[at] ^ 1])])
        data[at : at + len(new)] = new
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.05 else data)


def verdicts(path, sound, rounds, wrap=lambda data: data):
    """Each outcome of a whole audit: its problems and its reports. Any other exception fails the test."""
    rng = random.Random(int(os.environ.get("GPUFORGE_FUZZ_SEED", 1)))
    places = [at for at in range(len(sound)) if any(sound[max(0, at - 7) : at + 1])]
    for _ in range(int(os.environ.get("GPUFORGE_FUZZ_ROUNDS", rounds))):
        path.write_bytes(wrap(damaged(rng, sound, places)))
        problems = Problems()
        audited = problems.attempt(packages.read, str(path), problems) or []
        codes = checks.check_together(audited, ["gfx942"], problems)
        for untruth in filter(None, (tags.untruth(package.wheel) for package in audited if package.wheel)):
            problems.add(untruth)
        found = [reports.full(package, code, ["gfx942"]) for package, code in zip(audited, codes)]
        "".join(line for each in found for line in reports.described(each)).encode()
        yield problems.failures, found


def is_read_or_refused(path, sound, rounds):
    refused = [bool(failures) for failures, _ in verdicts(path, sound, rounds)]
    return any(refused) and not all(refused)


def test_damage_anywhere_in_a_library_is_read_or_refused(tmp_path):
    code = bundle("gfx942") + compressed(bundle("gfx942"), 3, 1) + compressed(bundle("gfx942"), 2, 0)
    assert is_read_or_refused(tmp_path / "a.so", made_wheels.library(tmp_path, code, made_wheels.TOO_NEW), 300)


@pytest.mark.parametrize("version, method", [(0, 0), (1, 0), (2, 1), (3, 1)])
def test_bundles(tmp_path, version, method):
    plain = bundle("gfx942", "gfx11-generic", "gfx90a:xnack+")
    assert is_read_or_refused(tmp_path / "a.co", compressed(plain, version, method) if version else plain, 100)


def test_kpack_archives_and_references(tmp_path):
    archive = made_wheels.kpack_archive("gfx942", "a#0", "a#1")
    assert is_read_or_refused(tmp_path / "gfx942.kpack", archive, 150)
    (tmp_path / "gfx942.kpack").write_bytes(archive)
    library = made_wheels.split_library(tmp_path, "a", "@GFXARCH@.kpack")
    start = library.index(b"kpack_search_paths") - 3

    def in_place(reference):
        return library[:start] + reference[:64].ljust(64) + library[start + 64 :]

    outcomes = [bool(failures) for failures, _ in verdicts(tmp_path / "a.so", library[start:][:64], 100, in_place)]
    assert any(outcomes)
    assert not all(outcomes)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_damaged_wheel_is_refused_or_gives_the_true_targets(tmp_path, compression):
    wheel = made_wheels.wheel(tmp_path, {"a/k.co": bundle("gfx942", "gfx1100"), "a/b.py": b"pass\n" * 9}, "a")
    sound = made_wheels.rewrite(wheel, compression=compression).read_bytes()
    outcomes = list(verdicts(wheel, sound, 80))
    passed = [found for failures, found in outcomes if not failures]
    assert 0 < len(passed) < len(outcomes)
    assert {tuple(report["gpu_targets"]) for (report,) in passed} == {("gfx942", "gfx1100")}


@pytest.mark.parametrize("member", ["RECORD", "WHEEL", "METADATA"])
def test_a_wheels_metadata(tmp_path, member):
    wheel, name = made_wheels.wheel(tmp_path, {"a/k.co": bundle("gfx942")}, "a"), f"a-1.0.dist-info/{member}"
    with zipfile.ZipFile(wheel) as archive:
        sound = archive.read(name)
    outcomes = verdicts(wheel, sound, 40, lambda data: made_wheels.rewrite(wheel, {name: data}).read_bytes())
    assert any(found and found[0]["gpu_targets"] == ["gfx942"] for _, found in outcomes)


@pytest.mark.slow
def test_what_clang_makes(tmp_path):
    code = hip.compile_kernel(tmp_path / "a.hsaco", "gfx942", "--offload-device-only", "--no-gpu-bundle-output")
    newer = bytearray(code.read_bytes())
    newer[48] = 0xFE  # so that its metadata is read too
    assert is_read_or_refused(code, bytes(newer), 600)
    library = hip.library(tmp_path / "a.so", "gfx942", "--offload-compress")
    assert is_read_or_refused(library, library.read_bytes(), 1500)
