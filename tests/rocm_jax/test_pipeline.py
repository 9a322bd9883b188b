"""The whole pipeline on the stand-in tree, with real compilers, interpreters and repair tools."""

import json
import os
import shutil
import stat
import subprocess
import sys
import tarfile
import zipfile

import pytest

from rocm_jax.inputs.rocm import DEFAULT_TARGETS
from rocm_jax_support import pinned
from rocm_jax_support.sites import Site, contents

# The quick tests run the pipeline once, on the oldest CPython.
pytestmark = [] if sys.version_info < (3, 7) else [pytest.mark.slow]

BOTH = ["--python-versions", "3.12,3.11.9"]
WHEELS = [
    "jax-0.6.0-py3-none-any.whl",
    "jaxlib-0.6.0-cp311-cp311-manylinux_2_28_x86_64.whl",
    "jax_rocm60_plugin-0.6.0-cp311-cp311-manylinux_2_28_x86_64.whl",
    "jax_rocm60_pjrt-0.6.0-py3-none-manylinux_2_28_x86_64.whl",
    "jaxlib-0.6.0-cp312-cp312-manylinux_2_28_x86_64.whl",
    "jax_rocm60_plugin-0.6.0-cp312-cp312-manylinux_2_28_x86_64.whl",
]


@pytest.fixture(scope="module")
def built(tmp_path_factory, tools):
    site = Site(tmp_path_factory.mktemp("built"), tools)
    (site.jax / "dist").mkdir()
    (site.jax / "dist/mine.txt").write_text("the user's")
    (site.jax / ".jax_configure.bazelrc").write_bytes(b"build --mine\r\n")
    site.before = contents(site.jax), contents(site.rocm)
    site.outcome = site.build(*BOTH).ok()
    return site


def test_stdout_is_the_wheels(built):
    assert built.outcome.out.splitlines() == [str(built.wheelhouse / name) for name in WHEELS]


def test_wheelhouse_has_sums_a_receipt_and_group_writable_files(built):
    assert sorted(os.listdir(built.wheelhouse)) == sorted([*WHEELS, "SHA256SUMS", "gpuforge-receipt.json"])
    assert {stat.S_IMODE(path.stat().st_mode) for path in built.wheelhouse.iterdir()} == {0o664}
    checked = subprocess.check_output(["sha256sum", "--strict", "-c", "SHA256SUMS"], cwd=built.wheelhouse)
    assert checked.count(b": OK") == len(WHEELS)


def test_each_python_runs_build_py_once_and_pjrt_is_built_once(built):
    first, second = built.events("argv")
    assert (first["python"], second["python"]) == ("3.11", "3.12")
    assert "--wheels=jaxlib,jax-rocm-plugin,jax-rocm-pjrt" in first["argv"]
    assert "--wheels=jaxlib,jax-rocm-plugin" in second["argv"]
    assert first["release"] == ["1", "1"]
    assert built.outcome.err.count("\nrepairing ") == 5


@pytest.mark.parametrize("version, wheel", [("3.11", WHEELS[1]), ("3.12", WHEELS[4])])
def test_the_extension_imports(built, tmp_path, version, wheel):
    zipfile.ZipFile(built.wheelhouse / wheel).extractall(tmp_path)
    code = "from jaxlib import _extension; print(_extension.built_for)"
    assert subprocess.check_output([pinned.python(version), "-c", code], cwd=tmp_path).decode().strip() == version


@pytest.mark.own_gcc
def test_json_has_the_audit(built):
    plugin = built.build(*BOTH, "--json").ok().json["wheels"][2]
    assert plugin["tags"] == ["cp311-cp311-manylinux_2_28_x86_64"]
    assert plugin["gpu_targets"] == DEFAULT_TARGETS.split(",")
    assert plugin["rocm_libraries"] == ["libamdhip64.so.6"]
    assert plugin["run_paths"] == ["$ORIGIN/../rocm/lib:/opt/rocm/lib"]


def test_the_tree_rocm_and_git_settings_are_as_they_were(built):
    after = {name: data for name, data in contents(built.jax).items() if not name.startswith("wheelhouse/")}
    assert (after, contents(built.rocm)) == built.before
    assert not os.path.lexists(built.jax / "bazel-bin")
    assert not (built.folder / "home/.gitconfig").exists()
    assert built.events("trusted")[0]["trusted"][-1:] == [str(built.jax)]


def test_a_rerun_starts_no_program(built):
    code = "import sys; sys.modules['subprocess'] = None; from rocm_jax.cli import main; main()"
    built.program, program = [built.program[0], "-S", "-c", code], built.program
    try:
        rerun = built.build(*BOTH, "--remote-cache=http://127.0.0.1:9", "--bazel-option", "--jobs=2").ok()
    finally:
        built.program = program
    assert rerun.out == built.outcome.out


def test_dry_run_says_what_is_left_to_do(built):
    plan = built.build(*BOTH, "--dry-run", "--json").ok().json
    assert ({wheel["action"] for wheel in plan["wheels"]}, plan["commands"]) == ({"reuse"}, [])


@pytest.mark.slow
def test_the_same_bytes_in_another_place_with_another_umask(built, tmp_path, tools):
    name = os.fsdecode("un été à moi".encode())
    os.umask(0o077)
    try:
        site = Site(tmp_path / name, tools)
        outcome = site.build(*BOTH, "--json").ok()
    finally:
        os.umask(0o022)
    assert contents(site.wheelhouse) == contents(built.wheelhouse)
    assert outcome.json["wheelhouse"].endswith("/un été à moi/jax/wheelhouse")
    assert str(built.folder).encode() not in (built.wheelhouse / "gpuforge-receipt.json").read_bytes()


@pytest.mark.slow
def test_gpuforge_rebuilds_it_from_the_receipt(site):
    site.build("--gpu-targets", "gfx942").ok()
    site.built()
    site.program = [pinned.MODERN_PYTHON, "-m", "gpuforge", "verify"]
    site.run(site.wheelhouse, "--rebuild").ok()
    assert len(site.built()) == 3


@pytest.mark.slow
def test_the_pure_wheel_of_the_real_sdist_and_wheels_left_in_bazel_bin(site):
    subprocess.check_call(["tar", "-xf", pinned.sdist(), "--strip-components=1", "-C", site.jax])
    clang = shutil.copy("/bin/true", site.folder / "clang")
    clang.write_text('#!/bin/sh\nexec gcc "$@"\n')
    outcome = site.build("--clang-path", clang, script={"in_bazel_bin": True}).ok()

    assert len(outcome.out.splitlines()) == 4
    with zipfile.ZipFile(site.wheelhouse / "jax-0.7.1-py3-none-any.whl") as wheel, tarfile.open(
        pinned.sdist()
    ) as sdist:
        modules = {name.partition("/")[2] for name in sdist.getnames() if "/jax/" in name and name.endswith(".py")}
        assert len(modules) > 500
        assert modules == {name for name in wheel.namelist() if name.endswith(".py")}


@pytest.mark.slow
def test_a_missing_target_fails_the_run_and_those_wheels_are_built_again(site):
    wanted = ["--gpu-targets", "gfx90a,gfx942"]
    site.build(*wanted, script={"targets": "gfx90a"}).refused(3, "jax_rocm60_plugin", "no code for gfx942")
    assert not site.wheelhouse.exists()
    site.built()
    site.build(*wanted).ok()
    assert site.built() == ["jax-rocm-plugin 3.12", "jax-rocm-pjrt 3.12"]


@pytest.mark.own_gcc
@pytest.mark.slow
def test_too_new_a_glibc_is_named_and_a_newer_plat_compiles_nothing(site):
    with (site.jax / "jaxlib/extension.c").open("a") as source:
        source.write('#include <sys/stat.h>\nint probe(struct stat *s) { return stat("/", s); }\n')
    site.build().refused(1, "needs a newer system than manylinux_2_28_x86_64", "GLIBC_2.33", "--plat")
    site.built()
    assert "manylinux_2_34_x86_64.whl" in site.build("--plat", "manylinux_2_34_x86_64").ok().out
    assert site.built() == []


@pytest.mark.slow
def test_rocm_is_written_to_only_on_request(site):
    (site.rocm / ".info/version").unlink()
    site.build("--write-rocm-targets", "--gpu-targets=gfx942,gfx90a:xnack+", script={"fail": "jaxlib 3.12"}).refused(1)
    assert (site.rocm / "bin/target.lst").read_text() == "gfx90a\ngfx942\n"
    assert (site.rocm / ".info/version").exists()


@pytest.mark.slow
def test_credentials_reach_bazel_and_nothing_else(site):
    url = "https://builder:s3cr%24t-pass@cache.invalid/jax"
    header = "--remote_header=x-api-key=t0ken-value"
    options = ["--remote-cache", url, "--bazel-option", header, "--bazel-option=--repo_env=ANY=t0ken-of-a-hub"]
    (site.folder / "home/.bazelrc").write_text("build --action_env ANOTHER=t0ken-in-a-file --repo_env=PASSED\n")
    env = {"PASSED": "t0ken-passed-on", "A_MIRROR": "https://me:t0ken-of-pip@mirror.invalid/"}
    said = "ANOTHER=t0ken-in-a-file, t0ken-passed-on and https://me:t0ken-of-pip@mirror.invalid/"
    outcome = site.build(*options, "--json", env=env, script={"say": said}).ok()

    (private,) = site.events("rc")
    expected = [f"--remote_cache={url}", header, "--repo_env=ANY=t0ken-of-a-hub"]
    assert private["rc"].splitlines() == [f"build:rocm_jax_private {option}" for option in expected]
    assert private["mode"] == 0o600
    assert not os.path.exists(private["path"]) and not private["path"].startswith(str(site.cache))
    assert "ANOTHER=***, *** and https://***@mirror.invalid/" in outcome.err
    shown = [*outcome[1:], json.dumps(site.events("argv")), *site.build(*options, "--dry-run", env=env)[1:]]
    stored = [data for folder in (site.jax, *site.cache.glob("v1/slots/rocm-*")) for data in contents(folder).values()]
    assert any(b"ANOTHER=***" in data for data in stored)
    for data in [*map(str.encode, shown), *stored]:
        assert b"s3cr" not in data
        assert b"t0ken" not in data
