"""Each refusal has the right exit code, names cause and fix, and writes nothing."""

import os
import re

import pytest

from gpuforge.base import locations, receipts
from gpuforge.errors import UsageError
from gpuforge.provision import downloads
from hip_rebuild import releases
from hip_rebuild_support import inputs, running

SEARCH_PATHS = b'static const char *hipLibSearchPaths[] = {"/*py_libhip_search_path*/"};'


def test_a_wheel_with_the_wrong_hash(tmp_path, refused):
    pinned = running.default_release("cuda").wheel
    refused(["--wheel", inputs.wheel(tmp_path)], 3, f"pins {pinned['sha256']}", pinned["file"])


@pytest.mark.parametrize("spoil", [lambda data: data[: len(data) // 2], lambda data: b"<html>", lambda data: b""])
def test_a_wheel_that_is_truncated_or_no_zip(tmp_path, refused, spoil):
    wheel = inputs.wheel(tmp_path)
    wheel.write_bytes(spoil(wheel.read_bytes()))
    refused(["--wheel", wheel], 2, "truncated, damaged or not a zip", "download it again")


def test_a_wheel_for_another_python(refused):
    wheel = downloads.fetch(running.default_release("cuda").wheel)
    refused(["--backend", "hip", "--wheel", wheel], 2, "cp311-cp311-win_amd64, not for CPython 3.12", "--python 3.11")


def test_a_wheel_of_another_release(refused):
    wheel = downloads.fetch(running.default_release("cuda").wheel)
    refused(["--triton", "3.8.0.post29", "--wheel", wheel], 2, "is release 3.7.1.post27", "leave out --triton")


def test_a_wheel_of_another_project(tmp_path, refused):
    wheel = inputs.wheel(tmp_path, members={f"triton_windows-{inputs.VERSION}.dist-info/WHEEL": None})
    refused(["--wheel", wheel], 2, "not a triton-windows wheel")


@pytest.mark.parametrize("name", ["absent.whl", "."])
def test_a_wheel_that_is_no_file(refused, name):
    refused(["--wheel", name], 2, f"{name}: ", "check the path")


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("member", ["triton/backends/nvidia/include/../../../../../x.h", "/x.h", r"..\x.h", "C:x.h"])
def test_a_member_that_escapes(tmp_path, refused, member, pinned):
    wheel = inputs.wheel(tmp_path, members={member: b""})
    refused(["--wheel", wheel, *(["--manifest", inputs.manifest(wheel)] if pinned else [])], 2, "escapes its folder")


def test_a_wheel_without_the_headers(tmp_path, refused):
    wheel = inputs.wheel(tmp_path, members={"triton/backends/nvidia/include/cuda.h": None})
    refused(["--wheel", wheel, "--manifest", inputs.manifest(wheel)], 2, "has no triton/backends/nvidia/include/cuda.h")


def test_an_unpinned_release(tmp_path, refused):
    for argv in (["--triton", "3.4.0.post21"], ["--wheel", inputs.wheel(tmp_path, version="3.4.0.post21")]):
        refused(argv, 2, "3.4.0.post21 is not pinned", "3.7.1.post27")


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("cuda", b"clusterAttr = {};", b"clusterAttr;", r"clusterAttr = )\{\};` occurs 0 times"),
        ("cuda", b"clusterSchedulingAttr = {};", b"clusterSchedulingAttr;", r"SchedulingAttr = )\{\};` occurs 0 times"),
        ("hip", SEARCH_PATHS, b"", "occurs 0 times"),
        ("hip", SEARCH_PATHS, SEARCH_PATHS * 2, "occurs 2 times"),
        ("hip", b"bool initSymbolTable()", b"bool start()", "initSymbolTable"),
        ("hip", b"  void *lib;\n", b"}\nbool other() {\n", "checkDriverVersion"),
    ],
)
def test_a_source_without_its_anchor(tmp_path, refused, name, old, new, cause):
    wheel = inputs.wheel(tmp_path, name, edit=lambda source: source.replace(old, new))
    refused(["--wheel", wheel, "--manifest", inputs.manifest(wheel, name)], 2, cause)


@pytest.mark.slow
def test_a_source_that_does_not_compile(tmp_path, refused):
    wheel = inputs.wheel(tmp_path, edit=lambda source: source + b"\n#error the compiler's own words\n")
    refused(["--wheel", wheel, "--manifest", inputs.manifest(wheel)], 1, "error: the compiler's own words")


@pytest.mark.parametrize("backend", ["hip", "all"])
def test_an_output_with_someone_elses_files(tmp_path, refused, backend):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/thesis.tex").write_text("mine")
    refused(["--backend", backend, "--output", "out"], 2, "thesis.tex", "new or empty folder")
    refused(["--backend", backend, "--output", "out/thesis.tex"], 2, "is not a folder")
    other = receipts.Receipt("rr_native", "key", {"thesis.tex": "0" * 64}, [], {})
    receipts.inside(tmp_path / "out").write_bytes(other.to_bytes())
    refused(["--backend", backend, "--output", "out"], 2, "did not make")


def test_an_output_of_a_newer_gpuforge(tmp_path, refused, built):
    (tmp_path / "out").mkdir()
    receipt = receipts.inside(built["hip"].parent).read_text()
    receipts.inside(tmp_path / "out").write_text(receipt.replace('"format": 1', '"format": 2'))
    refused(["--output", "out"], 2, "has format 2", "upgrade")


@pytest.mark.slow
def test_no_network_on_a_cold_cache(refused, cold):
    with running.no_network() as offline:
        refused(["--backend", "hip"], 4, "triton-windows", "connect to the network", env=cold() | offline)
        wheel = downloads.fetch(running.default_release("hip").wheel)
        refused(["--backend", "hip", "--wheel", wheel], 4, "ziglang", "connect to the network", env=cold() | offline)


@pytest.mark.parametrize("flag", ["--wheel", "--manifest"])
def test_an_input_that_is_huge_or_endless_is_refused_unread(tmp_path_factory, refused, flag):
    folder = tmp_path_factory.mktemp("inputs")
    with (folder / "huge").open("wb") as file:
        file.truncate(20 << 30)
    refused([flag, folder / "huge"], 2, "larger than the limit")
    (folder / "huge").unlink()
    os.mkfifo(folder / "pipe")
    refused([flag, folder / "pipe"], 2, "pipe")


def test_a_stream_as_the_output(refused):
    refused(["--output", "/dev/stdout"], 2, "/dev/stdout")


def test_a_python_that_is_no_program(tmp_path):
    (tmp_path / "python").write_bytes(b"\0not a program")
    (tmp_path / "python").chmod(0o755)
    done = running.run("status", "--python-exe", "./python", cwd=tmp_path)
    assert done.returncode in (1, 4) and "Exec format error" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"releases": {', '"releases": [], "x": {', "releases is []"),
        ('"also_serves": [', '"also_serves": ["9.9", ', "names 9.9, which is not pinned"),
        ('"helpers": {', '"helpers": 1, "x": {', "helpers is 1"),
    ],
)
def test_pins_of_the_wrong_shape(tmp_path, monkeypatch, old, new, cause):
    (tmp_path / "hip_rebuild.json").write_text((locations.PINS / "hip_rebuild.json").read_text().replace(old, new))
    monkeypatch.setattr(locations, "PINS", tmp_path)
    with pytest.raises(UsageError, match=re.escape(cause)):
        releases.load()


def test_a_load_test_without_wine(tmp_path, refused):
    refused(["--load-test"], 4, "needs Wine", "apt-get install wine", env={"PATH": str(tmp_path)})


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["--python-exe", "python.exe"], "--python-exe does not apply to build"),
        (["install", "--python-exe", "python.exe", "--output", "out"], "--output does not apply to install"),
        (["record", "--dry-run"], "--dry-run does not apply to record"),
        (["install"], "which Python"),
        (["--backend", "hip", "install", "--python-exe", "absent.exe"], "no program absent.exe"),
        (["install", "--python-exe", "."], "the folder . has no Python"),
        (["install", "--load-test"], "--load-test does not apply to install"),
        (["status", "--system", "linux"], "--system does not apply to status"),
        (["wheel", "--output", running.COMMAND[0]], "is not a folder"),
        (["uninstall"], "which Python"),
        (["install", "--python-exe", "/bin/true"], "gave no answer"),
        (["--backend", "hip", "--triton", "3.5.0.post21"], "does not run on Windows"),
    ],
)
def test_options_that_do_not_fit(refused, argv, cause):
    refused(argv, 2, cause, env={"VIRTUAL_ENV": "", "CONDA_PREFIX": ""})
