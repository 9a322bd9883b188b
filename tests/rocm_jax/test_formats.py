"""What is stored: the receipt, the lock, and which files count as sources."""

import hashlib
import os
import time
from pathlib import Path

import pytest

import rocm_jax
from rocm_jax import pins, receipts
from rocm_jax.build import leftovers
from rocm_jax.errors import UsageError
from rocm_jax.inputs import sources
from rocm_jax_support import pinned

SAMPLE = Path(__file__).with_name("samples") / "receipt-1.json"


def test_the_sample_receipt_opens():
    receipt = receipts.read(str(SAMPLE))
    assert [entry.name.partition("-")[0] for entry in receipt.wheels] == [
        "jax",
        "jaxlib",
        "jax_rocm60_plugin",
        "jax_rocm60_pjrt",
    ]
    assert receipt.subjects[receipt.wheels[2].name] == receipt.wheels[2].sha256
    assert "gfx942" in receipt.wheels[2].audit["gpu_targets"]


def test_gpuforge_writes_the_same_bytes_for_a_receipt():
    code = "from gpuforge.base import receipts as r\n"
    code += f"print(r.digests.of_bytes(r.read(r.Path({str(SAMPLE)!r})).to_bytes()))"
    assert hashlib.sha256(receipts.to_bytes(receipts.read(str(SAMPLE)))).hexdigest() == pinned.ask(code)
    assert rocm_jax.__version__ == pinned.ask("import gpuforge; print(gpuforge.__version__)")


def test_a_receipt_saved_on_windows(tmp_path):
    digest = receipts.read(str(SAMPLE)).wheels[0].sha256.encode()
    saved = SAMPLE.read_bytes().replace(b"\n", b"\r\n").replace(digest, digest.upper())
    (tmp_path / "saved").write_bytes(b"\xef\xbb\xbf" + saved)
    assert receipts.read(str(tmp_path / "saved")) == receipts.read(str(SAMPLE))


@pytest.mark.parametrize(
    "old, new, message",
    [
        ('"format": 1', '"format": 2', "has format 2, from a newer release"),
        ("build:rocm_jax", "build:ptx_fuel", "the receipt of another tool"),
        ('"name": "jaxlib', '"name": "../jaxlib', "is not a receipt"),
        ("{", "[", "is not a receipt"),
    ],
)
def test_a_receipt_that_is_not_ours_to_replace(site, old, new, message):
    site.wheelhouse.mkdir()
    (site.wheelhouse / receipts.NAME).write_text(SAMPLE.read_text().replace(old, new))
    site.build("--dry-run").refused(2, message)


def test_the_lock_reads_the_same_however_it_is_saved():
    text = pins.lock_text()
    clean = pins.requirements(text)
    assert {"auditwheel", "build", "patchelf", "wheel"} < {line.partition("==")[0] for line in clean}
    digest = clean[0][-64:]
    assert pins.requirements(text.replace(digest, digest.upper()).replace("\n", " \r\n\r\n")) == clean
    for bad, message in [(text.replace("format 1", "format 2"), "newer release"), ("wheel>=1", "its hashes")]:
        with pytest.raises(UsageError, match=message):
            pins.requirements(bad)


def test_leftovers_are_not_sources(tmp_path):
    kept = [".bazelrc", "jax/a.py", "jax/dist/a.json", "bazel_downloader.cfg"]
    left = [
        ".git/HEAD",
        "dist/a",
        "build/lib/a.py",
        "jax.egg-info/a",
        "jax/__pycache__/a",
        "env/pyvenv.cfg",
        "nohup.out",
    ]
    for name in [*kept, *left, "out/a.whl", "out/SHA256SUMS", "bazel-7.4.1-linux-x86_64", "cache/a"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "jax/loop").symlink_to("..")
    (tmp_path / "jax/dangling").symlink_to("nowhere")
    assert sorted(sources.read(str(tmp_path)).stamps) == sorted(kept)


def test_an_edit_that_keeps_size_and_time_is_seen(tmp_path):
    source = tmp_path / "tree/a.c"
    source.parent.mkdir()
    source.write_text("one")
    time.sleep(1.1)  # until its digest is remembered
    before, status = sources.read(str(source.parent)), source.stat()
    assert list(tmp_path.glob("cache/rocm_jax/v1/digests/*"))
    source.write_text("two")
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert sources.changed_since(before) == str(source)


def test_the_sample_journal_puts_a_tree_back(tmp_path):
    (tmp_path / ".rocm-jax-journal-v1").write_bytes(SAMPLE.with_name("journal-v1.json").read_bytes())
    for name in ("bazel-mine", "bazel-bin"):
        (tmp_path / name).symlink_to("nowhere")
    with leftovers.removed(str(tmp_path)):
        pass
    assert sorted(os.listdir(tmp_path)) == [".jax_configure.bazelrc", "bazel-mine"]
    assert (tmp_path / ".jax_configure.bazelrc").read_text() == "build --mine\n"


@pytest.mark.parametrize("content", ["{", "[]", "{}"])
def test_a_damaged_journal_is_named(tmp_path, content):
    (tmp_path / ".rocm-jax-journal-v1").write_text(content)
    with pytest.raises(UsageError, match="journal-v1 is damaged"), leftovers.removed(str(tmp_path)):
        pass
