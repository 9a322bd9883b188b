"""An output that the user has changed is kept beside its replacement, and the user is told."""

import pytest

from gpuforge.base import receipts
from rr_native_support.sites import model_files, run, tree

HEADER = "native-work/rr-native/dec0/dec0_m_w.h"


def edit(file):
    """Change a file so that the model stays sound, and return its new content."""
    file.write_bytes(mine := file.read_bytes() + b"\n" * 4)
    return mine


def assert_kept(done, folder, edits):
    assert done.returncode == 0, done.stderr
    assert {name.removesuffix(".edited") for name in tree(folder) if ".edited" in name} == edits.keys()
    for name, mine in edits.items():
        assert (folder / f"{name}.edited").read_bytes() == mine and f"{name}.edited" in done.stderr


def test_in_a_model_from_the_dll(dll_built, dll_reference):
    names = (
        "rr.txt",
        "weights-dec0m.bin",
        "dec0_m.json",
        "native-work/enc1/swin_stage.h",
        "native-work/enc1/weights.npz",
    )
    edits = {name: edit(dll_built.model / name) for name in names}
    (dll_built.model / "dec0_m.dxil").write_text("mine")
    assert_kept(dll_built.run(), dll_built.model, edits)
    assert tree(dll_reference.model).items() < tree(dll_built.model).items()
    assert (dll_built.model / "dec0_m.dxil").read_text() == "mine"


@pytest.mark.slow
def test_in_place_even_after_a_build_of_other_stages(built, reference):
    edits = {name: edit(built.model / name) for name in ("weights-dec0m.bin", HEADER)}
    assert_kept(built.run("--stage", "enc1"), built.model, {})
    assert_kept(built.run(), built.model, edits)
    assert model_files(reference.model).items() < model_files(built.model).items()


@pytest.mark.slow
def test_in_a_copy_of_the_model(site, tmp_path):
    output = tmp_path / "native"
    site.build("--output", output, "--stage", "dec0")
    edits = {name: edit(output / name) for name in ("rr.txt", "enc0.generated.comp", "rr.translated.txt")}
    assert_kept(site.run("--output", output, "--stage", "dec0"), output, edits)


@pytest.mark.slow
def test_restore_removes_only_what_is_as_we_wrote_it(built):
    weights, header = edit(built.model / "weights-dec0m.bin"), edit(built.model / HEADER)
    done = run("restore", built.model)
    assert_kept(done, built.model, {"weights-dec0m.bin": weights})
    assert [path.read_bytes() for path in built.model.glob("native-work/*/*/*")] == [header] and HEADER in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("output", ["model", "copy"])
def test_a_receipt_of_the_first_release_still_says_what_is_ours(site, output):
    folder = site.root / output
    site.build("--stage", "dec0", "--output", folder)
    receipt = receipts.read(receipts.inside(folder))
    receipts.inside(folder).write_bytes(receipt._replace(details={"copied": receipt.details["copied"]}).to_bytes())
    edits = {"weights-dec0m.bin": edit(folder / "weights-dec0m.bin")}
    assert_kept(site.run("--stage", "dec0", "--output", folder, "-D", "GAIN=4.0"), folder, edits)


@pytest.mark.slow
def test_restore_removes_the_work_files_of_the_first_release_after_a_build_of_this_one(built):
    receipt = receipts.read(receipts.inside(built.model))
    receipts.inside(built.model).write_bytes(receipt._replace(details={"copied": []}).to_bytes())
    built.build("--stage", "dec0")
    assert "warning" not in run("restore", built.model).stderr and not (built.model / "native-work").exists()
