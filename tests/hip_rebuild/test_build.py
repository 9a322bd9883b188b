"""The cross build, on the real wheels."""

import json
import sys
from pathlib import Path

import pefile
import pytest

from gpuforge.base import digests, pins, receipts
from gpuforge.provision import downloads
from hip_rebuild.backends import BACKENDS, PYTHONS
from hip_rebuild_support import running

SAMPLES = Path(__file__).with_name("samples")
EVERY_OUTPUT = {"build.log", "dependencies.txt", "driver-original.c", "gpuforge-receipt.json"}
EVERY_OUTPUT |= {"TRITON_LICENSE.txt", "MINGW_LICENSE.txt"}


def test_prints_the_path_and_nothing_else(tmp_path):
    done = running.run(cwd=tmp_path)
    helper = tmp_path / "build/hip_rebuild/cuda-3.7.1.post27-cp311/cuda_utils.cp311-win_amd64.pyd"
    assert (done.returncode, done.stdout) == (0, f"{helper}\n")
    assert f"SHA256: {digests.of_content(helper)}" in done.stderr


def test_a_later_backend_wins(tmp_path):
    [helper] = running.helpers("--backend", "cuda", "--backend", "hip", cwd=tmp_path)
    assert Path(helper["path"]).name == "hip_utils.cp312-win_amd64.pyd"


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("release", pins.load("hip_rebuild")["releases"])
def test_every_pinned_helper_has_its_recorded_hash(tmp_path, release, python):
    found = running.helpers("--backend", "all", "--triton", release, "--python", python, "--output", "o", cwd=tmp_path)
    assert [Path(helper["path"]).parent for helper in found] == [tmp_path / "o/cuda", tmp_path / "o/hip"]
    for helper in found:
        assert digests.of_content(helper["path"]) == helper["sha256"] == helper["recorded_sha256"]


def test_what_travels_with_a_helper(built):
    cuda, hip = (running.contents(built[name].parent) for name in ("cuda", "hip"))
    assert set(hip) - EVERY_OUTPUT == {
        *(built["hip"].name, "hip_utils.c", "hip_adapter.h", "manifest_hip.json", "HIP_LICENSE.txt")
    }
    assert set(cuda) - EVERY_OUTPUT == {
        *(built["cuda"].name, "cuda_utils.c", "nvcuda_fallback.h", "nvcuda.def", "manifest.json", "CUDA_NOTICE.txt")
    }
    assert set(hip) & set(cuda) == EVERY_OUTPUT
    assert b"OpenAI" in hip["TRITON_LICENSE.txt"]
    assert b"Advanced Micro Devices" in hip["HIP_LICENSE.txt"] and b"#include" not in hip["HIP_LICENSE.txt"]


def test_the_sources_have_wangps_hashes(built):
    cuda, hip = built["cuda"].parent, built["hip"].parent
    edited = "013d297260069ba8ee87b50b9a21f81030e44a369c92428c0302c843cd7d8a43"
    assert digests.of_content(cuda / "cuda_utils.c") == edited
    assert digests.of_content(cuda / "driver-original.c").startswith("e10b0ca2dc49c346")
    assert digests.of_content(hip / "driver-original.c").startswith("3b691591e36b0ec2")
    assert "hipLibSearchPaths" not in (hip / "hip_utils.c").read_text()


@pytest.mark.parametrize(
    ("name", "python", "delayed"), [("cuda", "311", ["nvcuda.dll (delay-loaded)"]), ("hip", "312", [])]
)
def test_a_helper_needs_only_windows_and_python(built, name, python, delayed):
    lines = built[name].with_name("dependencies.txt").read_text().splitlines()
    assert [line for line in lines if not line.startswith("api-ms-win-crt-")] == [
        *("KERNEL32.dll", f"python{python}.dll", *delayed)
    ]
    exports = pefile.PE(data=built[name].read_bytes()).DIRECTORY_ENTRY_EXPORT.symbols
    assert [export.name.decode() for export in exports] == [f"PyInit_{name}_utils"]


def test_two_checkouts_give_the_same_bytes(tmp_path, cold, built):
    settings = [("a", "Pacific/Kiritimati", 0o022), ("deep/Zoë's {zig} copy", "America/Adak", 0o077)]
    builds = []
    for place, zone, umask in settings:
        # The last three would reach a compiler that inherited the user's variables.
        meddling = {"TZ": zone, "SOURCE_DATE_EPOCH": str(umask), "CCC_OVERRIDE_OPTIONS": "+-O0", "LINK": "-debug"}
        env = running.checkout(tmp_path / place) | cold() | meddling
        builds.append(running.start("--backend", "all", cwd=tmp_path / place, env=env, umask=umask))
    for done in map(running.finish, builds):
        assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    first, second = (running.contents(tmp_path / place / "build/hip_rebuild") for place, _, _ in settings)
    assert first == second == running.contents(built["hip"].parents[1])


def test_a_build_that_differs_from_the_record_says_so(tmp_path):
    env = running.checkout(tmp_path / "copy")
    adapter = tmp_path / "copy/tools/hip_rebuild/c/hip_adapter.h"
    adapter.write_text(adapter.read_text() + "__declspec(dllexport) int extra = 1;\n")
    recorded = running.default_release("hip").helper_sha256
    for _ in ("the build", "an unchanged rerun"):
        done = running.run("--backend", "hip", cwd=tmp_path, env=env)
        assert done.returncode == 0
        assert f"warning: this build differs from the recorded one, {recorded}" in done.stderr


def test_record_restores_the_hashes(tmp_path):
    env = running.checkout(tmp_path)
    path = tmp_path / "pins/hip_rebuild.json"
    data = json.loads(path.read_text())
    good = data["releases"]["3.8.0.post29"]
    data["releases"] = {"3.8.0.post29": {**good, "recorded": {"hip": {"driver_source_sha256": "0" * 64}}}}
    path.write_text(json.dumps(data))
    done = running.run("record", "--json", cwd=tmp_path, env=env)
    assert json.loads(done.stdout)["changed"] == ["3.8.0.post29"]
    assert json.loads(path.read_text())["releases"] == {"3.8.0.post29": good}


def test_a_wheel_names_its_own_release_and_needs_no_network(tmp_path):
    wheel = downloads.fetch(pins.load("hip_rebuild")["releases"]["3.8.0.post29"]["wheels"]["3.11"])
    running.helpers(cwd=tmp_path)
    with running.no_network() as env:
        [helper] = running.helpers("--wheel", wheel, cwd=tmp_path, env=env)
    assert (helper["triton"], helper["sha256"]) == ("3.8.0.post29", helper["recorded_sha256"])


WATCH = """
import os, sys
def watch(event, arguments):
    large = event == "open" and isinstance(arguments[0], (str, os.PathLike)) and str(arguments[0]).endswith(".whl")
    if large or event.startswith(("socket.", "subprocess.")):
        os._exit(99)
sys.addaudithook(watch)
from hip_rebuild.cli import main
code = main()
sys.exit(code or ", ".join({"filelock", "subprocess", "zipfile", "pefile"} & set(sys.modules)) or 0)
"""


def test_an_unchanged_rerun_starts_nothing_and_reads_no_wheel(tmp_path):
    words = ["--wheel", downloads.fetch(running.default_release("cuda").wheel)]
    [first] = running.helpers(*words, cwd=tmp_path)
    [again] = running.helpers(*words, cwd=tmp_path, command=[sys.executable, "-c", WATCH])
    assert again == first | {"up_to_date": True} != first


def test_a_changed_output_is_restored_and_a_users_file_is_kept(tmp_path, built):
    [helper] = running.helpers("--output", "out", cwd=tmp_path)
    Path(helper["path"]).write_bytes(b"damaged")
    (tmp_path / "out/notes.txt").write_text("mine")
    running.helpers("--output", "out", cwd=tmp_path)
    assert running.contents(tmp_path / "out") == running.contents(built["cuda"].parent) | {"notes.txt": b"mine"}
    running.helpers("--output", "out", "--backend", "hip", cwd=tmp_path)
    assert running.contents(tmp_path / "out") == running.contents(built["hip"].parent) | {"notes.txt": b"mine"}


@pytest.mark.parametrize("name", BACKENDS)
def test_the_receipt_builds_it_again(tmp_path, built, name):
    receipt = receipts.read(receipts.inside(built[name].parent))
    assert set(receipt.outputs) == set(running.contents(built[name].parent)) - {receipts.NAME}
    assert running.default_release(name).wheel["sha256"] in receipt.inputs.values()
    words = [word.replace(receipts.OUTPUT, str(tmp_path)) for word in receipt.arguments]
    done = running.run(*words, cwd=built[name].parent, env={"GPUFORGE_REBUILD": "1"})
    assert "building" in done.stderr
    assert receipts.read(receipts.inside(tmp_path)) == receipt


def test_the_folder_of_an_earlier_release_is_reused(tmp_path, built):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / receipts.NAME).write_bytes((SAMPLES / "receipt-1.json").read_bytes())
    (tmp_path / "out/hip_utils.c").write_text("from then")
    running.helpers("--output", "out", cwd=tmp_path)
    assert running.contents(tmp_path / "out") == running.contents(built["cuda"].parent)


def test_a_dry_run_prints_the_plan_and_writes_nothing(tmp_path, built):
    options = {"cwd": tmp_path, "env": {"GPUFORGE_CACHE": str(tmp_path / "cache")}}
    [plan] = running.helpers("--backend", "hip", "--dry-run", **options)
    assert plan["commands"] == receipts.read(receipts.inside(built["hip"].parent)).commands
    assert f"-> {plan['path']}" in running.run("--backend", "hip", "--dry-run", **options).stdout
    assert not list(tmp_path.iterdir())
