"""`rocm-jax example`: the whole pipeline, on a stand-in JAX tree and a stand-in ROCm."""

import argparse
import os
import sys
from typing import Tuple

from gpuforge.base import files, locks, roots, text
from rocm_jax.commands import build

_FOLDER = "build/rocm_jax"
_INPUTS = f"{_FOLDER}/example"
_ROCM_VERSION = "6.4.1"
# Release 0.1.0 laid out this stand-in, which cannot pass the preflight's kernel.
_FAILING_HIPCC = "#!/bin/sh\necho 'This stand-in compiles nothing.' >&2\nexit 1\n"


def run(options: argparse.Namespace) -> None:
    """`options` are the build's defaults."""
    python, version = sys.executable, "{}.{}".format(*sys.version_info)
    if sys.version_info < (3, 10):
        python, version = _newer_python()
    link = os.path.abspath(f"{_INPUTS}/python{version}")
    if text.read_if_any(f"{_INPUTS}/rocm/bin/hipcc") == _FAILING_HIPCC:
        os.unlink(f"{_INPUTS}/rocm/bin/hipcc")
        _lay_out(python, link)
    if not os.path.exists(link):
        _lay_out(python, link)
    options.jax_path, options.rocm_path = f"{_INPUTS}/jax", f"{_INPUTS}/rocm"
    options.wheelhouse = f"{_FOLDER}/wheelhouse"
    options.rocm_version, options.python_versions, options.python = _ROCM_VERSION, version, [link]
    build.run(options)


def _newer_python() -> Tuple[str, str]:
    """Its path and version. One that an earlier run linked to is taken again, so that a rerun starts no program."""
    for name in sorted(os.listdir(_INPUTS)) if os.path.isdir(_INPUTS) else ():
        if name.startswith("python3.") and os.path.exists(f"{_INPUTS}/{name}"):
            return f"{_INPUTS}/{name}", name[len("python") :]

    from rocm_jax.inputs import interpreters

    return interpreters.for_tools([])[:2]


def _lay_out(python: str, link: str) -> None:
    """The link comes last, as the sign that the rest is there. It lets the receipt name an interpreter."""
    os.makedirs(_INPUTS, exist_ok=True)
    with locks.held_folder(_INPUTS):
        for name, content in roots.own_files(os.path.join(roots.PACKAGES, "rocm_jax", "example")).items():
            path = os.path.join(_INPUTS, name)
            if not os.path.exists(path):  # a file that is there may have been edited
                files.write(path, content, mode=0o777 if content.startswith(b"#!") else 0o666)
        if not os.path.exists(link):
            if os.path.islink(link):
                os.unlink(link)
            os.symlink(os.path.realpath(python), link)
