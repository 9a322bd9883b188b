"""Copies of the example's stand-in JAX tree and ROCm, at any version."""

import shutil
from pathlib import Path

import rocm_jax

EXAMPLE = Path(rocm_jax.__file__).with_name("example")


def write_jax(folder, version="0.6.0"):
    shutil.copytree(EXAMPLE / "jax", folder, ignore=shutil.ignore_patterns("__pycache__"))
    Path(folder, "jax/version.py").write_text(f'_version = "{version}"\n')


def write_rocm(folder, version):
    shutil.copytree(EXAMPLE / "rocm", folder)
    Path(folder, ".info/version").write_text(f"{version}-1\n")
    Path(folder, "bin/hipcc").chmod(0o755)
