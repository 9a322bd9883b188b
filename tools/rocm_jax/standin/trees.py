"""Writing the stand-in trees. A file that is there already is left alone, so that it can be edited."""

import os
import pkgutil

from rocm_jax import files

_PYPROJECT = """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "jax"
description = "A stand-in for JAX"
dynamic = ["version"]

[tool.setuptools]
packages = ["jax"]
dynamic.version.attr = "jax.version._version"
"""


def write_jax(folder: str, version: str = "0.6.0") -> None:
    _add(folder, "pyproject.toml", _PYPROJECT.encode())
    _add(folder, "jax/__init__.py", b"")
    _add(folder, "jax/version.py", f'_version = "{version}"\n'.encode())
    _add(folder, "build/build.py", _own("build.py"))
    _add(folder, "jaxlib/extension.c", _own("extension.c"))


def write_rocm(folder: str, version: str) -> None:
    _add(folder, ".info/version", f"{version}-1\n".encode())
    _add(folder, "bin/hipcc", b"#!/bin/sh\necho 'This stand-in compiles nothing.' >&2\nexit 1\n", mode=0o777)


def _own(name: str) -> bytes:
    return pkgutil.get_data("rocm_jax.standin", name) or b""


def _add(folder: str, name: str, content: bytes, mode: int = 0o666) -> None:
    path = os.path.join(folder, name)
    if not os.path.exists(path):
        files.write(path, content, mode)
