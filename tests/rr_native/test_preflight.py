"""Bad input is refused before the first dump, all of it at once."""

import shutil

import pytest

from rr_native_support.sites import replace, run, tree


def refusal(site, *more, code=2):
    before = tree(site.root)
    done = site.run(*more)
    assert (done.returncode, done.stdout) == (code, "")
    assert tree(site.root) == before
    return done.stderr


def test_every_problem_is_reported_at_once(site):
    (site.sources / "dec0_pack.py").unlink()
    replace(site.model / "rr.txt", "preset 5", "preset 4\narithmetic gfx11")
    replace(site.model / "rr.txt", "stage dec2 ", "#stage dec2 ")
    (site.model / "enc0.generated.comp").unlink()
    (site.model / "hkpn.spv").unlink()
    shutil.rmtree(site.launch("enc4", frame=3))
    (site.launch("enc1", frame=3) / "alloc-0.bin").write_bytes(b"short")
    message = refusal(site, "--frame", "3")
    expected = [
        "dec0_pack.py is missing",
        "preset 4 (D)",
        "arithmetic gfx11",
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
def test_a_frame_outside_the_capture(site, frame, cause):
    assert cause in refusal(site, f"--frame={frame}")


def test_no_checkout_is_a_missing_prerequisite(site):
    shutil.rmtree(site.d4r)
    assert "--d4r-dir or $D4R_DIR" in refusal(site, code=4)


def test_capture_and_model_the_wrong_way_round(site):
    site.capture, site.model = site.model, site.capture
    message = refusal(site)
    assert "is not a capture" in message and "has no rr.txt" in message


def test_a_capture_that_d4rs_scripts_would_fail_on(site):
    (site.capture / "replay/.DS_Store").touch()
    (site.launch("dec1", frame=3) / "manifest.txt").write_text("")
    replace(site.launch("dec0") / "manifest.txt", "pointer 40 1 0\n", "")
    replace(site.launch("enc0") / "manifest.txt", "enc0_kernel", "enc0_diamond_wallaby_kernel")
    shutil.rmtree(site.capture / "dump")
    message = refusal(site, "--stage", "enc1", "dec0")
    for cause in (".DS_Store is not a whole", "is not as d4r's", "no weight image", "preset D", "dump/ has no buffer"):
        assert cause in message


def test_a_capture_saved_with_crlf_is_read(site):
    for file in site.capture.glob("replay/*/manifest.txt"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    plan = site.run("--dry-run", "--stage", "enc3", "enc4").stdout
    assert "enc3 2 5,5 " in plan and "enc4 2 1,1 " in plan


def test_places_that_cannot_be_written(site):
    message = refusal(site, "--output", site.root, "--work", site.model / "rr.txt/work")
    assert "holds the model" in message and "rr.txt is not a folder" in message


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["capture"], "MODEL is missing"),
        (["check", "model", "--frame", "3"], "check takes no --frame"),
        (["restore", "model", "--dry-run"], "restore takes no --dry-run"),
        (["restore", "model"], "has no rr.txt"),
        (["example", "model"], "brings its own model"),
        (["capture", "model", "--jobs", "0"], "is not a whole number"),
        (["capture", "model", "--stage", "hkpn"], "invalid choice"),
        (["capture", "model", "-D", "A B"], "is not NAME or NAME=VALUE"),
    ],
)
def test_bad_usage(words, cause, tmp_path):
    done = run(*words, cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr
    assert tree(tmp_path) == {}
