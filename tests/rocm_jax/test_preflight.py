"""Every problem is reported at once, before anything is built."""

import os
import shutil

import pytest

from gpuforge.base import lock_files
from gpuforge.errors import UsageError
from rocm_jax.inputs import compilers, rocm
from rocm_jax_support import pinned
from rocm_jax_support.sites import Site, contents


def program(path, text="exit 1"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.mark.slow
def test_all_problems_at_once(tmp_path):
    site = Site(tmp_path, jax_version="0.4.35")
    program(site.folder / "bin/python3.99", "echo 'pyenv: python3.99: command not found'; exit 127")
    program(site.folder / "bin/gcc", "echo 'cannot execute cc1plus'; exit 1")
    (site.folder / "file").touch()
    outcome = site.build(
        *("--rocm-path", "nowhere", "--python-versions", "3.12,3.99,three", "--gpu-targets", "gfx942,gfx94,gfx924"),
        *("--wheelhouse", "file/wheels", "--xla-path", "bin", "--remote-executor", "http://me:hunter2@127.0.0.1:9"),
        env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(site.folder / "home"), "PIP_CONFIG_FILE": os.devnull},
    )
    expected = [
        "use JAX 0.4.36 or newer",
        "'three' is not a Python version",
        "ROCm was not found",
        "'gfx94' is not a gfx target",
        "gfx924 is not a known AMD GPU",
        "--xla-path bin is not a Bazel workspace",
        "Bazel cannot use --remote-executor",
        "no working CPython 3.99",
        "cannot execute cc1plus",
        "file/wheels: cannot write there",
        "installing the lock rocm_jax_repair failed",
    ]
    outcome.refused(2, *expected)
    assert outcome.err.count("\nfix: ") == len(expected)
    assert (outcome.out, site.events("argv")) == ("", [])


@pytest.mark.slow
def test_check_stops_before_the_build(site):
    before = contents(site.jax)
    assert site.build("--check", "--json").ok().json == {"ready": True}
    assert (site.events("argv"), contents(site.jax), site.wheelhouse.exists()) == ([], before, False)


@pytest.mark.slow
def test_build_py_gets_to_refuse_early(site):
    site.build(script={"refuse": "Please install bazel"}).refused(1, "the dry run of build/build.py", "install bazel")
    assert site.events("argv") == []


@pytest.mark.parametrize(
    "arguments, code, message",
    [
        ("--rocm-path=nowhere", 4, "nowhere does not exist"),
        ("--rocm-path=bin", 4, "has no bin/hipcc"),
        ("--rocm-version=7.0", 2, "is ROCm 6.4.1, not 7.0"),
        ("--rocm-version=60", 2, "is ROCm 6.4.1, not 60"),
        ("--rocm-version=5.7", 2, "not a version of ROCm 6 or newer"),
        ("--python-versions=", 2, "is not a Python version"),
        ("--python=bin/none", 4, "is not a working CPython"),
        ("--gpu-targets=,", 2, "--gpu-targets is empty"),
        ("--clang-path=none", 4, "there is no clang at none"),
        ("--plat=linux", 2, "is not a manylinux tag"),
        ("--bazel-option=jobs", 2, "is not one Bazel option"),
        ("--bazel-option=--repo_env=HERMETIC_PYTHON_VERSION=3.9", 2, "use --python-versions"),
        ("--remote-cache=ftp://host", 2, "Bazel cannot use --remote-cache"),
        ("--remote-cache=me:hunter2@host", 2, "has credentials and no scheme"),
        ("--rocm-path=$(id)", 2, "would let a shell read"),
    ],
)
@pytest.mark.slow
def test_one_problem(site, arguments, code, message):
    assert "hunter2" not in site.build(arguments, "--dry-run").refused(code, message).err


@pytest.mark.slow
def test_a_platform_that_auditwheel_does_not_have(site):
    site.build("--plat=manylinux_2_29_x86_64").refused(2, "auditwheel cannot repair to manylinux_2_29_x86_64")


def test_argparse_does_not_repeat_a_password(site):
    outcome = site.build("--remote_cache=https://me:hunter2@host", "--repo_env=ANY=hunter2", "--define", "a=hunter2")
    assert (outcome.code, "hunter2" in outcome.err, "--repo_env=ANY=***" in outcome.err) == (2, False, True)


@pytest.mark.slow
def test_trees_that_are_not_checkouts(site):
    site.run("nowhere", "--dry-run").refused(2, "is not a folder")
    site.run("bin", "--dry-run").refused(2, "is not a JAX tree")
    (site.jax / "build/build.py").unlink()
    site.build("--dry-run").refused(2, "has no build/build.py")


@pytest.mark.slow
def test_a_python_that_the_release_has_no_requirements_for(site):
    for version in ("3_9", "3_11", "3_13_ft"):
        (site.jax / f"build/requirements_lock_{version}.txt").touch()
    site.build("--dry-run").refused(2, "cannot be built for Python 3.12", "from 3.9,3.11\n")


@pytest.mark.slow
def test_the_default_python_versions_work(site):
    plan = site.run("jax", "--rocm-path=rocm", "--dry-run", "--json").json
    assert {wheel["python"] for wheel in plan["wheels"]} == {None, "3.10", "3.12"}


@pytest.mark.slow
def test_rocm_says_which_processors_it_has(site):
    for number in ("90a", "1300"):
        program(site.rocm / f"amdgcn/bitcode/oclc_isa_version_{number}.bc")
    site.build("--dry-run", "--gpu-targets=GFX1300; gfx90a:xnack-").ok()
    site.build("--dry-run", "--gpu-targets=gfx1200").refused(2, "cannot compile for gfx1200")


@pytest.mark.slow
def test_files_saved_on_windows_read_the_same(site):
    (site.rocm / ".info/version").write_bytes(b"\xef\xbb\xbf\r\n6.4.1-1\r\n")
    (site.jax / "jax/version.py").write_bytes(b'\xef\xbb\xbf_version = "0.6.0"\r\n')
    assert site.build("--dry-run", "--json").ok().json["jax"] == "0.6.0"


@pytest.mark.slow
def test_a_wheel_that_is_in_the_way_is_found_before_the_build(site):
    site.wheelhouse.mkdir()
    names = ["jaxlib-0.6.0-cp312-cp312-manylinux_2_28_x86_64.whl", "SHA256SUMS"]
    for name in [*names, "jaxlib-0.5.0-cp312-cp312-manylinux_2_28_x86_64.whl"]:
        (site.wheelhouse / name).write_text("the user's")
    site.build().refused(2, "did not make: " + ", ".join(names) + "\n")
    assert site.events("argv") == []


@pytest.mark.slow
def test_tools_that_are_not_the_pinned_ones_are_refused(tmp_path):
    site = Site(tmp_path)
    shutil.copytree(pinned.TOOLS / "rocm_jax", tmp_path / "copy/tools/rocm_jax")
    shutil.copytree(pinned.TOOLS / "gpuforge", tmp_path / "copy/tools/gpuforge")
    (tmp_path / "copy/pins/locks").mkdir(parents=True)
    (tmp_path / "copy/pins/locks/rocm_jax_repair.txt").write_text(
        lock_files.HEADER + f"wheel==0.45.1 --hash=sha256:{'0' * 64}\n"
    )
    site.build(env={"PYTHONPATH": str(tmp_path / "copy/tools")}).refused(3, "DO NOT MATCH THE HASHES")


@pytest.mark.slow
def test_damaged_tools_are_installed_again(site, tools):
    site.build("--check").ok()
    for patchelf in tools.glob("environments/*/*/bin/patchelf"):
        patchelf.unlink()
    assert "making the rocm_jax_repair environment" in site.build("--check").ok().err
    assert list(tools.glob("environments/*/*/bin/patchelf"))


def test_the_highest_llvm_that_has_a_clang_is_chosen(tmp_path):
    for name in ("9/bin/clang-9", "18/bin/clang", "18/bin/clang-18", "18/bin/clang++", "19/bin/llc"):
        program(tmp_path / f"llvm-{name}")
    assert compilers.newest_clang(str(tmp_path), needs_clangxx=False) == str(tmp_path / "llvm-18/bin/clang-18")
    assert compilers.newest_clang(str(tmp_path), needs_clangxx=True) == str(tmp_path / "llvm-18/bin/clang")


def test_a_versioned_rocm_comes_first(tmp_path):
    (tmp_path / "rocm-7.0.0").mkdir()
    found = [rocm.locate(version, None, str(tmp_path)) for version in ("7.0.0", "6.1.1")]
    assert [(os.path.basename(each.path), each.label) for each in found] == [("rocm-7.0.0", "7"), ("rocm", "60")]


def test_another_release_than_the_one_asked_for_is_refused_unless_its_path_is_named(site):
    with pytest.raises(UsageError, match=r"is ROCm 6\.4\.1, not 6\.2"):
        rocm.check(rocm.locate("6.2", None, str(site.folder)), is_named=False)
    for version, is_named in [("6.2", True), ("6.4", False), (None, False)]:
        rocm.check(rocm.locate(version, None, str(site.folder)), is_named)


@pytest.mark.parametrize(
    "version, file, warning",
    [
        ("0.4.36", "a.py", "which gcc rejects; pass --compiler clang"),
        ("0.6.0", "jax_plugins/rocm/__init__.py", "has to be patched to load jax_rocm7_plugin"),
        ("0.7.1", "jaxlib/tools/BUILD.bazel", "names its wheels jax_rocm60_*"),
        ("0.7.1", "a.py", "builds only with clang"),
        ("9.0.0", "a.py", "is newer than any that this tool was tried with"),
    ],
)
@pytest.mark.slow
def test_the_surprises_of_a_release_are_told_first(tmp_path, version, file, warning):
    site = Site(tmp_path, jax_version=version)
    program(site.jax / file, "jax_rocm60_plugin")
    assert warning in site.build("--rocm-version=7", "--dry-run").err
