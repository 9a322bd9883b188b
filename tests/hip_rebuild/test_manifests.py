"""WanGP's manifest, as input and as output."""

import json
from pathlib import Path

import pytest

from gpuforge.base import digests, pins
from hip_rebuild import releases
from hip_rebuild.backends import BACKENDS
from hip_rebuild_support import inputs, running

SAMPLE = Path(__file__).with_name("samples") / "manifest-1.json"


def manifest_of(helper):
    return json.loads(Path(helper["path"]).with_name(BACKENDS[helper["backend"]].manifest).read_text())


@pytest.mark.parametrize(
    ("name", "older_source", "driver"),
    [("cuda", "d219816a966d5d26", "50baa142d85b21f7"), ("hip", "6c2026717d605619", "aa1c7f20cac090de")],
)
def test_it_has_what_wangps_loader_checks(tmp_path, name, older_source, driver):
    """The hashes are those in WanGP's own manifests. Its loader looks up either 3.7 release, whichever is installed."""
    [helper] = running.helpers("--backend", name, cwd=tmp_path)
    folder, manifest = Path(helper["path"]).parent, manifest_of(helper)
    assert (manifest["format"], manifest["built_from"]) == (1, "3.7.1.post27")
    assert manifest["binary_sha256"] == digests.of_content(folder / manifest["binary"])
    assert manifest["build_source_sha256"] == digests.of_content(folder / f"{name}_utils.c")
    assert manifest["driver_python_sha256"].startswith(driver)
    assert all((folder / licence).is_file() for licence in manifest["license"])
    older, newer = manifest["builds"]["3.7.0.post26"], manifest["builds"]["3.7.1.post27"]
    assert set(older) == set(newer) == {"wheel", "wheel_sha256", "driver_source_sha256", "driver_python_sha256"}
    assert older["driver_source_sha256"].startswith(older_source)
    assert newer["driver_source_sha256"] == digests.of_content(folder / "driver-original.c")


@pytest.mark.slow
def test_foreign_fields_are_carried_over_and_ours_are_replaced(tmp_path, built):
    [helper] = running.helpers("--manifest", SAMPLE, cwd=tmp_path)
    expected = json.loads(built["hip"].with_name("manifest_hip.json").read_text())
    expected |= {"torch_version": "2.13.0+rocm10.0.0", "rocm_version": "10.0.0"}
    expected["builds"]["3.7.1.post27"]["wheel_url"] = "https://example.org/triton.whl"
    assert manifest_of(helper) == expected
    assert helper["sha256"] == helper["recorded_sha256"]


@pytest.mark.slow
@pytest.mark.parametrize("name", BACKENDS)
def test_our_own_manifest_builds_the_same_again(tmp_path, built, name):
    ours = built[name].with_name(BACKENDS[name].manifest)
    [helper] = running.helpers("--manifest", ours, cwd=tmp_path)
    assert manifest_of(helper) == json.loads(ours.read_text())


def test_it_may_be_saved_as_windows_saves_it(tmp_path):
    pinned = running.default_release("hip").wheel["sha256"]
    saved = tmp_path / "mon dépôt.json"
    untidy = "\n" + SAMPLE.read_text().replace(pinned, pinned.upper()) + "\n\n"
    saved.write_text(untidy, encoding="utf-8-sig", newline="\r\n")
    clean, other = (
        running.helpers("--manifest", path, "--output", path.stem, cwd=tmp_path) for path in (SAMPLE, saved)
    )
    assert manifest_of(other[0]) == manifest_of(clean[0])


@pytest.mark.slow
def test_it_can_pin_a_release_that_we_do_not_with_crlf_sources(tmp_path, built):
    wheel = inputs.wheel(tmp_path, version="3.9.0", edit=lambda source: source.replace(b"\n", b"\r\n"))
    edited = digests.of_content(built["cuda"].with_name("cuda_utils.c"))
    given = inputs.manifest(wheel, version="3.9.0", build_source_sha256=edited)
    [helper] = running.helpers("--wheel", wheel, "--manifest", given, cwd=tmp_path)
    assert (helper["triton"], helper["recorded_sha256"]) == ("3.9.0", None)
    assert helper["sha256"] == digests.of_content(built["cuda"])
    source = running.default_release("cuda").source_hashes["driver_source_sha256"]
    assert manifest_of(helper)["builds"]["3.9.0"]["driver_source_sha256"] == source


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({"format": 2}, 2, "has format 2"),
        ({"binary": "../cuda_utils.cp311-win_amd64.pyd"}, 2, '"binary" must be'),
        ({"builds": []}, 2, "builds is [], but must be an object"),
        ({"built_from": "3.7"}, 2, '"built_from" must name'),
        ({"built_from": "../x", "builds": {"../x": {"wheel_sha256": "0" * 64}}}, 2, "is not a version"),
        ({"builds": {inputs.VERSION: {}}}, 2, "wheel_sha256 is missing"),
        ({"builds": {inputs.VERSION: {"wheel_sha256": "abc"}}}, 2, "64 hexadecimal digits"),
        ({"build_options": "/O2"}, 2, "must be a list"),
        ({"build_source_sha256": "0" * 64}, 3, "edited source"),
        ({"driver_python_sha256": "0" * 64}, 3, "driver.py"),
    ],
)
def test_a_faulty_manifest(tmp_path, refused, fields, code, cause):
    wheel = inputs.wheel(tmp_path)
    refused(["--wheel", wheel, "--manifest", inputs.manifest(wheel, **fields)], code, cause)


def test_a_version_that_cannot_be_compared(tmp_path, refused):
    wheel = inputs.wheel(tmp_path, version="3.7rc1")
    refused(["--wheel", wheel, "--manifest", inputs.manifest(wheel, version="3.7rc1")], 2, "is not a version")


def test_options_that_contradict_it(refused):
    refused(["--manifest", SAMPLE, "--backend", "cuda"], 2, "does not fit --backend cuda", "--backend hip")
    refused(["--manifest", SAMPLE, "--python", "3.13"], 2, "does not fit --python 3.13", "--python 3.12")
    refused(["--manifest", SAMPLE, "--triton", "3.8.0.post29"], 2, f"not pinned by {SAMPLE}")


def test_the_sample_of_our_own_pins_opens():
    catalogue = releases.pinned(BACKENDS["hip"], "3.12", pins.read(SAMPLE.with_name("pins-1.json")))
    default = catalogue.named(catalogue.default)
    assert (default.version, default.also_serves) == ("3.7.1.post27", ("3.7.0.post26",))
    assert default.source_hashes["driver_source_sha256"].startswith("3b691591e36b0ec2")
    assert default.helper_sha256.startswith("785f3d043520ab38")
    assert catalogue.named("3.6.0.post26").headers == default.wheel
