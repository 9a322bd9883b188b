"""Each refusal has the right exit code, names cause and fix, and writes nothing."""

import pytest

from gpuforge.base import receipts
from gpuforge.provision import downloads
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
    for words in (["--triton", "3.4.0.post21"], ["--wheel", inputs.wheel(tmp_path, version="3.4.0.post21")]):
        refused(words, 2, "3.4.0.post21 is not pinned", "3.7.1.post27")


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("cuda", b"clusterAttr = {};", b"clusterAttr;", "clusterAttr = {};` occurs 0 times"),
        ("cuda", b"clusterSchedulingAttr = {};", b"clusterSchedulingAttr;", "SchedulingAttr = {};` occurs 0 times"),
        ("hip", SEARCH_PATHS, b"", "occurs 0 times"),
        ("hip", SEARCH_PATHS, SEARCH_PATHS * 2, "occurs 2 times"),
        ("hip", b"bool initSymbolTable()", b"bool start()", "initSymbolTable() {` occurs 0 times"),
        ("hip", b"  void *lib;\n", b"}\nbool other() {\n", "outside initSymbolTable"),
    ],
)
def test_a_source_without_its_anchor(tmp_path, refused, name, old, new, cause):
    wheel = inputs.wheel(tmp_path, name, edit=lambda source: source.replace(old, new))
    refused(["--wheel", wheel, "--manifest", inputs.manifest(wheel, name)], 2, cause)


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


def test_no_network_on_a_cold_cache(refused, cold):
    with running.no_network() as offline:
        refused(["--backend", "hip"], 4, "triton-windows", "connect to the network", env=cold() | offline)
        wheel = downloads.fetch(running.default_release("hip").wheel)
        refused(["--backend", "hip", "--wheel", wheel], 4, "ziglang", "connect to the network", env=cold() | offline)


def test_a_load_test_without_wine(tmp_path, refused):
    refused(["--load-test"], 4, "needs Wine", "apt-get install wine", env={"PATH": str(tmp_path)})


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--python-exe", "python.exe"], "--python-exe does not apply to build"),
        (["install", "--python-exe", "python.exe", "--output", "out"], "--output does not apply to install"),
        (["record", "--dry-run"], "--dry-run does not apply to record"),
        (["install"], "which Python"),
        (["--backend", "hip", "install", "--python-exe", "absent.exe"], "no program absent.exe"),
        (["install", "--python-exe", running.COMMAND[0]], "not a Windows program"),
    ],
)
def test_options_that_do_not_fit(refused, words, cause):
    refused(words, 2, cause)
