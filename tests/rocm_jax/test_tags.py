"""The verdict on a wheel's tags, and the real auditwheel's."""

import json
import os
import re
import struct
import subprocess
import sys
from unittest import mock

import pytest

from gpuforge.audit import manylinux
from gpuforge.binaries import elf
from rocm_jax.wheel import repair
from rocm_jax_support import made_wheels, pinned
from rocm_jax_support.audits import audit, report


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """The pinned auditwheel's."""
    with mock.patch.dict(os.environ, GPUFORGE_CACHE=str(tmp_path_factory.mktemp("cache"))):
        return repair.ensure_tools([pinned.MODERN_PYTHON, sys.executable]).parents[1]


def needing(folder, version, platform):
    return made_wheels.wheel(folder, [made_wheels.library_needing(folder, version)], "a", platform)


@pytest.mark.parametrize(
    "version, untrue, true",
    [
        ("GLIBCXX_3.4.30", "manylinux_2_28", "manylinux_2_35"),
        ("GLIBCXX_3.4.25", "manylinux_2_28", "manylinux_2_31"),
        ("CXXABI_1.3.9", "manylinux2014", "manylinux_2_24"),
        ("GCC_12.0.0", "manylinux_2_34", "manylinux_2_35"),
        ("ZLIB_1.2.12", "manylinux_2_36", "manylinux_2_37"),
        ("GLIBC_ABI_DT_RELR", "manylinux_2_35", "manylinux_2_36"),
    ],
)
def test_each_family_of_symbol_versions(tmp_path, version, untrue, true):
    outcome = audit(needing(tmp_path, version, untrue + "_x86_64"))
    outcome.refused(3, f"needs {version}, so its tag {untrue}_x86_64 is not true: see a/_0.so", f"--plat {true}_x86_64")
    assert "(not true)" in outcome.out
    assert report(needing(tmp_path, version, true + "_x86_64"))["tags_true"] is True


def test_platforms_between_and_beyond_the_policies(tmp_path):
    audit(needing(tmp_path, "GLIBC_2.33", "manylinux_2_33_x86_64")).ok()
    audit(needing(tmp_path, "GLIBC_2.33", "manylinux_2_32_x86_64")).refused(3, "needs glibc 2.33")
    audit(needing(tmp_path, "GLIBC_2.99", "manylinux_2_98_x86_64")).refused(3, "needs glibc 2.99")
    for platform in ("manylinux_2_98_x86_64", "musllinux_1_2_x86_64"):
        assert "(unknown whether true)" in audit(needing(tmp_path, "GLIBCXX_3.4.99", platform)).ok().out


def test_libraries_for_other_processors(tmp_path):
    ours, other = made_wheels.library(tmp_path), bytearray(made_wheels.library_needing(tmp_path, "GLIBC_2.38"))
    struct.pack_into("<H", other, 18, 183)
    platform = "manylinux_2_28_x86_64"
    audit(made_wheels.wheel(tmp_path, [ours, bytes(other)], "a", platform)).ok()
    audit(made_wheels.wheel(tmp_path, [bytes(other)], "a", platform)).refused(3, "has libraries only for aarch64")
    found = report(made_wheels.wheel(tmp_path, [ours, b"\x7fELF\x01\x01" + bytes(60)], "a", platform))
    assert (found["tags_true"], found["unknown_needs"]) == (None, ["a/_1.so"])


@pytest.mark.slow
def test_the_table_is_the_pinned_auditwheels_policy(environment):
    (path,) = environment.glob("lib/*/site-packages/auditwheel/policy/manylinux-policy.json")
    policies = json.loads(path.read_text())
    for architecture in elf.ARCHITECTURES.values():
        allowed = {
            f"{policy['name']}_{architecture}": {
                f"{family}_{version}" for family, versions in families.items() for version in versions
            }
            for policy in policies
            for families in filter(None, [policy["symbol_versions"].get(architecture)])
        }
        every = set().union(*allowed.values())
        assert len(allowed) > 10
        for platform, versions in allowed.items():
            assert manylinux.is_in_table(platform)
            assert every - set(manylinux.too_new(every, platform)) == versions


@pytest.mark.slow
@pytest.mark.parametrize("which, is_true", [("generic", True), ("untrue_tag", False)])
def test_auditwheel_shows_the_same_platform(environment, which, is_true):
    shown = subprocess.check_output([environment / "bin/python", "-m", "auditwheel", "show", pinned.wheel(which)])
    (platform,) = re.findall(r'constrains the platform tag to "(\w+)"', " ".join(shown.decode().split()))
    found = report(pinned.wheel(which))
    assert (found["oldest_platform"], found["tags_true"]) == (platform, is_true)


@pytest.mark.slow
def test_a_published_wheel_whose_record_is_stale():
    (found,) = audit(pinned.wheel("stale_record"), "--gpu-targets=gfx942,gfx950", "--json").ok().json["wheels"]
    assert found["record"] == ["amd_mori-1.2.4.dist-info/WHEEL does not have the hash in RECORD"]
