"""What a build makes."""

import json
import shutil
import subprocess
import sys

import pytest

from gpuforge.base import pins, receipts
from rr_native import example
from rr_native.model import spirv
from rr_native_support import serial
from rr_native_support.sites import environment, loaded, model_files, replace, run, tree

pytestmark = pytest.mark.slow


def test_the_model_equals_that_of_a_serial_run(site, reference, tmp_path):
    serial.build(site.d4r, site.capture, site.model, tmp_path / "work")
    assert model_files(reference.model) == tree(site.model)


def test_another_folder_gives_the_same_bytes_and_receipt(site, reference):
    done = site.run()
    assert (done.returncode, done.stdout) == (0, f"{site.model}\n")
    assert tree(site.model) == tree(reference.model)
    assert str(site.root.parent) not in receipts.inside(site.model).read_text()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: b"\n" + text.replace(b"\n", b"\n \n"),
        lambda text: text.replace(b" ", b" \t").rstrip(),
    ],
    ids=["CRLF", "BOM", "blank lines", "tabs"],
)
def test_rr_txt_may_be_saved_in_any_way_and_comes_back_as_it_was(site, reference, saved):
    (site.model / "rr.txt").write_bytes(saved((site.model / "rr.txt").read_bytes()))
    before = tree(site.model)
    site.build()
    assert loaded(site.model) == loaded(reference.model)
    written = (site.model / "rr.txt").read_bytes()
    assert written.startswith(b"D4RR0001\n") and b"\r" not in written
    assert run("restore", site.model).returncode == 0
    assert tree(site.model) == before


def test_stage_changes_only_its_own_lines(site):
    replace(site.model / "rr.txt", "preset 5\n", "preset 5\n# mine,  with noopt\n\n")
    before = (site.model / "rr.txt").read_text()
    site.build("--stage", "enc1", "--stage", "enc1")
    line = "enc1.spv 32 weights-enc1.bin 88 112:rgba16f,120:rgba16f,128:rgba16f"
    after = before.replace(f"{line} noopt", line.replace("enc1.spv", "enc1_m.spv").replace("enc1.bin", "enc1m.bin"))
    assert (site.model / "rr.txt").read_text() == after != before


def test_translated_shaders_that_were_never_compiled_are_not_needed(site, reference):
    (site.model / "enc3.spv").unlink()
    site.build()
    assert loaded(site.model) == loaded(reference.model)


def test_a_header_left_in_the_checkout_does_not_beat_the_generated_one(site, reference):
    for name in ("dec0_m_w.h", "enc0_m_w.h"):
        (site.sources / name).write_text("#define FIRST_WEIGHT 512\n")
    site.touch("rr_exact.glsl")
    assert site.build("--stage", "dec0", "enc0") == {"dec0 compile", "enc0 compile"}
    for name in ("dec0_m.spv", "enc0_m.spv"):
        assert (site.model / name).read_bytes() == (reference.model / name).read_bytes()


def test_output_leaves_the_model_alone_and_keeps_the_users_files(site, reference, tmp_path):
    before, output = tree(site.model), tmp_path / "native"
    site.build("--output", output, "--stage", "dec0")
    (output / "notes.txt").write_text("mine")
    site.build("--output", output)
    assert tree(site.model) == before
    assert (output / "notes.txt").read_text() == "mine"
    (output / "notes.txt").unlink()
    assert model_files(output) == model_files(reference.model)


def test_output_does_not_overwrite_another_model(site, tmp_path):
    other = shutil.copytree(site.model, tmp_path / "other")
    done = site.run("--output", other)
    assert done.returncode == 2 and "was not made by gpuforge" in done.stderr
    assert model_files(other) == tree(site.model)


def test_verify_builds_the_model_again_without_touching_it(site):
    site.touch("enc0_ref.py")
    site.build("--stage", "enc0", "-D", "GAIN=2.0", D4R_RR_FUSE="1")
    before = tree(site.model)
    verify = [sys.executable, "-m", "gpuforge", "verify", site.model, "--rebuild"]
    log = site.root / "ran"
    probe = f"open({str(log)!r}, 'a').write(script + ' ')"
    done = subprocess.run(verify, env=environment(PROBE=probe), capture_output=True, text=True)
    assert done.returncode == 0 and "not as recorded" not in done.stderr, done.stderr
    assert {"phase_dump.py", "enc0_ref.py", "enc0_pack.py", "gen_enc0_m.py"} <= set(log.read_text().split())
    assert tree(site.model) == before


def test_a_tilde_is_the_home_directory(site, tmp_path):
    argv = ["../capture", ".", "--work=~/x", "--stage", "dec0"]
    assert run(*argv, cwd=site.model, HOME=str(tmp_path), D4R_DIR=str(site.d4r)).returncode == 0
    assert (tmp_path / "x/rr-native/dec0/dec0_m_w.h").read_text() == "#define FIRST_WEIGHT 0\n"
    assert not (site.model / "~").exists() and not (site.model / "native-work").exists()


def test_the_checkout_may_be_the_working_directory_and_its_commit_is_compared(site):
    git = ["git", "-C", site.d4r, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    subprocess.run([*git, "init", "--quiet"], check=True)
    subprocess.run([*git, "commit", "--quiet", "--allow-empty", "--message=empty"], check=True)
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)
    done = run(site.capture, "--dry-run", site.model, cwd=site.d4r)
    assert done.returncode == 0 and f"warning: {site.d4r} is at {head[:12]}" in done.stderr
    (site.d4r / ".git/HEAD").write_text(pins.load("rr_native")["commit"])
    assert run(site.capture, "--dry-run", site.model, cwd=site.d4r).stderr == ""


def test_a_dry_run_prints_the_plan_and_changes_nothing(site):
    site.touch("dec0_pack.py")
    before = tree(site.root)
    rows = [line.split() for line in site.run("--dry-run", "--stage", "dec0").stdout.splitlines()]
    assert [row[1:3] for row in rows] == [
        ["dump", "cached"],
        ["extract", "cached"],
        ["pack", "run"],
        ["compile", "maybe"],
    ]
    assert rows[0][-4:] == ["dec0", "2", "5,5", "dec0_all.npz"]
    assert tree(site.root) == before


def test_the_example_needs_nothing(tmp_path):
    model = tmp_path / "build/rr_native/example/model"
    done = run("example", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, f"{model}\n") and "warning" not in done.stderr
    from_dll = tmp_path / "build/rr_native/example-dll/model"
    assert str(from_dll) in done.stderr
    for made in (model, from_dll):
        assert len(json.loads(run("check", made, "--json").stdout)["native_stages"]) == 11
    assert json.loads(run("example", "--json", cwd=tmp_path).stdout)["from_dll"]["model"] == str(from_dll)
    assert run("example", "--preset", "E", cwd=tmp_path).stdout == f"{from_dll}\n"


def test_a_capture_of_preset_d_gets_its_macro(site, reference):
    for folder in (site.capture, site.model):
        shutil.rmtree(folder)
    example.write_capture(site.capture, preset="D")
    example.write_model(site.model, preset="D")
    done = site.run("--stage", "dec0", "enc0", "--json")
    compiles = [step["command"] for step in json.loads(done.stdout)["steps"] if step["action"] == "compile"]
    assert [[argument for argument in argv if argument.startswith("-D")] for argv in compiles] == [
        ["-DRR_PRESET_D"]
    ] * 2
    assert (site.model / "dec0_m.spv").read_bytes() != (reference.model / "dec0_m.spv").read_bytes()
    assert run("check", site.model).returncode == 0


def test_a_capture_builds_for_gfx11_and_goes_back(site, reference):
    translated, stages = tree(site.model), ["--stage", "dec0", "enc0"]
    assert not site.build(*stages, D4R_RR_GFX11="1") & {"dec0 dump", "dec0 extract", "dec0 pack"}
    assert (site.model / "rr.txt").read_text().startswith("D4RR0001\npreset 5\narithmetic gfx11\n")
    narrow, wide = ((model / "weights-enc0m.bin").read_bytes() for model in (reference.model, site.model))
    assert wide.startswith(narrow) and len(wide) == 3 * len(narrow)
    assert not spirv.uses_fp8((site.model / "enc0_m.spv").read_bytes())
    made = model_files(site.model)
    assert site.build(*stages) == set() and model_files(site.model) == made  # The manifest's line is enough.
    assert "neither --relaxed nor --mix" in site.run(*stages, "--mix").stderr
    assert run("restore", site.model).returncode == 0 and tree(site.model) == translated


def test_gfx11_is_refused_while_a_shader_with_fp8_would_stay(built):
    done = built.run("--gfx11", "--stage", *serial.SWIN, "enc0")
    assert done.returncode == 2 and "which dec0_m.spv would still use" in done.stderr


def test_a_capture_takes_a_level_from_the_option_alone(built):
    assert built.would_run(D4R_RR_RELAXED="2", D4R_RR_MIX="1") == set()
    assert built.build("--relaxed", "1", "--stage", "dec0") == {"dec0 compile", "dec0 convert"}
    assert (built.model / "dec0_m.spv").read_bytes()[8:12] == bytes(4)  # The stand-in's conversion clears this word.
