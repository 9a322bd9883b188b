"""Bad input is refused before the first dump, all of it at once."""

import json
import os
import shutil

import pytest

from gpuforge.base import pins, receipts
from rr_native import example
from rr_native.inputs import dll
from rr_native_support.sites import replace, run, tree


def refusal(site, *more, code=2):
    before = tree(site.root)
    done = site.run(*more)
    assert (done.returncode, done.stdout) == (code, "")
    assert tree(site.root) == before
    return done.stderr


def test_every_problem_is_reported_at_once(unbuilt):
    (unbuilt.sources / "dec0_pack.py").unlink()
    replace(unbuilt.model / "rr.txt", "preset 5", "preset 4")
    replace(unbuilt.model / "rr.txt", "stage dec2 ", "#stage dec2 ")
    (unbuilt.model / "enc0.generated.comp").unlink()
    (unbuilt.model / "hkpn.spv").unlink()
    shutil.rmtree(unbuilt.launch("enc4", frame=3))
    (unbuilt.launch("enc1", frame=3) / "alloc-0.bin").write_bytes(b"short")
    message = refusal(unbuilt, "--frame", "3")
    expected = [
        "dec0_pack.py is missing",
        "a capture of preset E, and the model is of preset D",
        "no line for stage dec2",
        "enc0.generated.comp is missing",
        "hkpn.spv is missing",
        "has 2 frame(s) of enc4",
        "alloc-0.bin is missing or shorter than its 4096 bytes",
    ]
    assert [problem for problem in expected if problem not in message] == []
    assert message.count("\n  - ") == len(expected)


@pytest.mark.parametrize(
    ("frame", "cause"), [("0", "frames count from 1"), ("-1", "frames count from 1"), ("4", "has 3 frame(s)")]
)
def test_a_frame_outside_the_capture(unbuilt, frame, cause):
    assert cause in refusal(unbuilt, f"--frame={frame}")


def test_no_checkout_is_a_missing_prerequisite(unbuilt):
    shutil.rmtree(unbuilt.d4r)
    assert "--d4r-dir or $D4R_DIR" in refusal(unbuilt, code=4)


def test_capture_and_model_the_wrong_way_round(unbuilt):
    unbuilt.capture, unbuilt.model = unbuilt.model, unbuilt.capture
    message = refusal(unbuilt)
    assert "is not a capture" in message and "has no rr.txt" in message


def test_a_capture_that_d4rs_scripts_would_fail_on(unbuilt):
    (unbuilt.capture / "replay/.DS_Store").touch()
    (unbuilt.launch("dec1", frame=3) / "manifest.txt").write_text("")
    replace(unbuilt.launch("dec0") / "manifest.txt", "pointer 40 1 0\n", "")
    replace(unbuilt.launch("enc0") / "manifest.txt", "enc0_kernel", "enc0_diamond_wallaby_kernel")
    shutil.rmtree(unbuilt.capture / "dump")
    message = refusal(unbuilt, "--stage", "enc1", "dec0")
    for cause in (".DS_Store is not a whole", "is not as d4r's", "no weight image", "preset D", "dump/ has no buffer"):
        assert cause in message


def test_a_capture_saved_with_crlf_is_read(unbuilt):
    for file in unbuilt.capture.glob("replay/*/manifest.txt"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    plan = unbuilt.run("--dry-run", "--stage", "enc3", "enc4").stdout
    assert "enc3 2 5,5 " in plan and "enc4 2 1,1 " in plan


def test_places_that_cannot_be_written(unbuilt):
    message = refusal(unbuilt, "--output", unbuilt.root, "--work", unbuilt.model / "rr.txt/work")
    assert "holds the model" in message and "rr.txt is not a folder" in message


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ([], "neither a DLL nor a capture"),
        (["capture"], "MODEL is missing"),
        (["--preset", "E", "out"], "neither a DLL nor a capture"),
        (["--dll", "x.dll", "out"], "--preset is missing"),
        (["--dll", "x.dll", "--preset", "E"], "OUT is missing"),
        (["--dll", "x.dll", "--preset", "E", "out", "--output", "other"], "more than one output"),
        (["--dll", "x.dll", "--preset", "F", "out"], "engine/compile_rr2.py"),
        (["--dll", "x.dll", "F", "out"], "engine/compile_rr2.py"),
        (["--dll", "x.dll", "--preset", "K", "out"], "no preset 'K'"),
        (["--dll", "x.dll", "--preset", "E", "out", "--relaxed", "4"], "invalid choice"),
        (["--dll", "x.dll", "--preset", "E", "out", "--stage", "dec0"], "from the DLL takes no --stage"),
        (["--dll", "x.dll", "--preset", "E", "out"], "x.dll is missing"),
        (["check", "model", "--frame", "3"], "check takes no --frame"),
        (["restore", "model", "--dry-run"], "restore takes no --dry-run"),
        (["restore", "model"], "has no rr.txt"),
        (["example", "model"], "brings its own model"),
        (["capture", "model", "--jobs", "0"], "is not a whole number"),
        (["capture", "model", "--stage", "hkpn"], "invalid choice"),
        (["capture", "model", "-D", "A B"], "is not NAME or NAME=VALUE"),
    ],
)
def test_bad_usage(argv, cause, tmp_path):
    done = run(*argv, cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr
    assert tree(tmp_path) == {}


def with_kernels(change):
    return lambda image: example.dll_image(filter(None, map(change, example.ptx_modules().values())))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda image: b"", "is empty"),
        (lambda image: b"<html>Not found</html>", "is not a Windows DLL"),
        (lambda image: b"PK\x03\x04" + image, "unpack that first"),
        (lambda image: b"MZ is where this text starts, " * 9, "is not a Windows DLL"),
        (lambda image: image[:100], "ends within its headers"),
        (lambda image: image[:-1], "is cut short: it has"),
        (lambda image: image[:232] + len(image).to_bytes(4, "little") + b"\x08" + image[237:], "is cut short: it has"),
        (lambda image: image[:532] + b"\xff" + image[533:], "is damaged"),
        (with_kernels(lambda module: module.replace(b"dldn_engine", b"dlss")), "none of the Ray Reconstruction"),
        (with_kernels(lambda module: module.replace(b"8.0", b"8.1")), "use version 1.0 of nvngx_dlssd.dll"),
        (with_kernels(lambda module: b"_enc3_" not in module and module), "1 of its network kernels"),
    ],
    ids=[
        *("empty", "a web page", "an archive", "text", "cut in the headers", "cut by a byte", "cut in the signature"),
        *("damaged", "another DLL", "another version", "a kernel less"),
    ],
)
def test_a_file_that_is_not_the_dll_that_d4r_knows(dll_site, spoil, cause):
    dll_site.dll.write_bytes(spoil(dll_site.dll.read_bytes()))
    message = refusal(dll_site)
    assert cause in message and str(dll_site.dll) in message and "model: " not in message


def test_a_huge_file_and_a_pipe_are_refused_unread(dll_site):
    os.truncate(dll_site.dll, 1 << 40)
    done = dll_site.run()
    assert done.returncode == 2 and "larger than the limit" in done.stderr
    dll_site.dll.unlink()
    os.mkfifo(dll_site.dll)
    assert "is not a file" in refusal(dll_site)


def test_a_dll_that_is_replaced_while_its_kernels_are_read(dll_site, monkeypatch):
    dll_site.dll.write_bytes(dll_site.dll.read_bytes() + os.urandom(16))  # No memo has its kernels.
    read = dll.kernels
    monkeypatch.setattr(dll, "kernels", lambda image: dll_site.dll.write_bytes(image + b"more") and read(image))
    done = dll_site.run("--dry-run")
    assert done.returncode == 2 and "changed while it was being read" in done.stderr


def test_any_kernels_takes_another_version_but_not_one_that_lacks_the_preset(dll_site):
    dll_site.dll.write_bytes(with_kernels(lambda module: b"wallaby" not in module and module)(b""))
    for done in (dll_site.run("--dry-run", "--any-kernels"), dll_site.run("--dry-run", D4R_RR_ANY_KERNELS="0")):
        assert "tensors --model 1 --any-kernels\n" in done.stdout
    assert dll_site.run("--dry-run", "--no-any-kernels", D4R_RR_ANY_KERNELS="1").returncode == 2
    assert "has no preset D" in refusal(dll_site, "--any-kernels", "--preset", "D")


def test_the_list_of_known_kernels_may_be_saved_in_any_way(dll_site):
    listed = dll_site.sources / "native_kernels.txt"
    listed.write_bytes(b"\xef\xbb\xbf" + listed.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert dll_site.run("--dry-run").returncode == 0


@pytest.mark.parametrize(
    ("age", "options", "cause"),
    [
        (lambda sources: (sources / "dll_weights.py").unlink(), [], "dll_weights.py is missing"),
        (lambda sources: replace(sources / "../compile_rr.py", "--dll", "--x"), [], "has no option --dll"),
        (lambda sources: (sources / "widen_weights.py").unlink(), ["--gfx11"], "widen_weights.py is missing"),
        (lambda sources: replace(sources / "rr_exact.glsl", "RR_MIX", "X"), ["--mix"], "the macro RR_MIX"),
        (lambda sources: (sources / "build_native_model.py").write_text("d = ['-DRR_TILED']"), [], "uses RR_TILED"),
        (lambda sources: (sources / "build_native_model.py").write_text("run(RR / 'fuse.py')"), [], "is newer"),
    ],
    ids=["no script", "no option", "no gfx11", "no macro", "a new macro", "a new script"],
)
def test_a_checkout_too_old_or_too_new_for_the_dll_names_the_commit(dll_site, age, options, cause):
    age(dll_site.sources)
    message = refusal(dll_site, *options, code=4)
    assert cause in message and pins.load("rr_native_dll")["commit"] in message


def test_a_builder_that_only_speaks_of_other_scripts_is_not_too_new(dll_site):
    (dll_site.sources / "build_native_model.py").write_text("run('swin_pack.py', '-DRR_MIX')  # As ptx2rr.py's does.")
    assert dll_site.run("--dry-run").returncode == 0


def test_a_checkout_too_new_for_a_capture_names_the_commit(unbuilt):
    replace(unbuilt.sources / "dec0_ref.py", "--extract", "--blocks")
    message = refusal(unbuilt, code=4)
    assert "has no option --extract" in message and pins.load("rr_native")["commit"] in message


def test_a_level_that_is_no_number(dll_site):
    done = dll_site.run(D4R_RR_RELAXED="fast")
    assert done.returncode == 2 and "D4R_RR_RELAXED is 'fast'" in done.stderr


def test_an_output_that_is_not_ours_is_refused_before_any_step(dll_site, pristine):
    shutil.copytree(pristine.model, dll_site.model)
    assert "was not made by gpuforge" in refusal(dll_site)
    dll_site.model = "/proc/self/fd/99"
    assert "is a standard stream" in refusal(dll_site)
    dll_site.model = dll_site.root
    assert "holds the checkout" in refusal(dll_site)


def test_the_output_of_another_tool_is_left_alone(unbuilt):
    other = unbuilt.root / "wheelhouse"
    other.mkdir()
    (other / "a.whl").write_text("a wheel")
    receipts.inside(other).write_bytes(receipts.Receipt("rocm_jax", "key", {"a.whl": "0" * 64}, [], {}).to_bytes())
    assert "another tool, rocm_jax" in refusal(unbuilt, "--output", other)


@pytest.mark.parametrize(
    "details",
    [{}, {"copied": 1}, {"copied": [[]]}, {"copied": [], "written": ["rr.txt"]}, {"copied": [], "work": {"a": None}}],
    ids=json.dumps,
)
def test_receipt_details_of_the_wrong_shape(unbuilt, details):
    receipt = receipts.Receipt("rr_native", "key", {"rr.txt": "0" * 64}, [], {}, details=details)
    receipts.inside(unbuilt.model).write_bytes(receipt.to_bytes())
    assert "details." in refusal(unbuilt)
    done = run("restore", unbuilt.model)
    assert done.returncode == 2 and "details." in done.stderr
