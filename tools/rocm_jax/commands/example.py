"""`rocm-jax example`: the whole pipeline, on a stand-in JAX tree and a stand-in ROCm."""

import argparse
import os
import sys

from rocm_jax import files
from rocm_jax.commands import build

_FOLDER = "build/rocm_jax"
_INPUTS = f"{_FOLDER}/example"
_ROCM_VERSION = "6.4.1"


def run(options: argparse.Namespace) -> None:
    """`options` are the build's defaults."""
    python, version = sys.executable, "{}.{}".format(*sys.version_info)
    if sys.version_info < (3, 10):
        from rocm_jax import interpreters

        python, version, _ = interpreters.for_tools([])
    link = os.path.abspath(f"{_INPUTS}/python{version}")
    if not os.path.exists(link):
        _lay_out(python, link)
    options.jax_path, options.rocm_path, options.wheelhouse = (
        f"{_INPUTS}/jax",
        f"{_INPUTS}/rocm",
        f"{_FOLDER}/wheelhouse",
    )
    options.rocm_version, options.python_versions, options.python = _ROCM_VERSION, version, [link]
    build.run(options)


def _lay_out(python: str, link: str) -> None:
    """The link comes last, as the sign that the rest is there. It lets the receipt name an interpreter."""
    from rocm_jax.standin import trees

    os.makedirs(_INPUTS, exist_ok=True)
    with files.locked(_INPUTS):
        trees.write_jax(f"{_INPUTS}/jax")
        trees.write_rocm(f"{_INPUTS}/rocm", _ROCM_VERSION)
        if not os.path.exists(link):
            if os.path.islink(link):
                os.unlink(link)
            os.symlink(os.path.realpath(python), link)
