"""`rocm-jax example`: the whole pipeline, on a stand-in JAX tree and a stand-in ROCm."""

import argparse
import os
from pathlib import Path

from gpuforge.base import files, locations, locks, text
from rocm_jax.commands import build
from rocm_jax.inputs import interpreters

_INPUTS = Path("build/rocm_jax/example")
# The first release laid out this stand-in, which cannot pass the preflight's kernel.
_FAILING_HIPCC = "#!/bin/sh\necho 'This stand-in compiles nothing.' >&2\nexit 1\n"


def run(options: argparse.Namespace) -> None:
    """`options` are the build's defaults."""
    _INPUTS.mkdir(parents=True, exist_ok=True)
    with locks.held_folder(_INPUTS):
        for name, content in locations.own_files(locations.PACKAGES / "rocm_jax/example").items():
            if text.read_if_any(_INPUTS / name) in (None, _FAILING_HIPCC):  # Any other file may have been edited.
                files.write(_INPUTS / name, content, mode=0o777 if content.startswith(b"#!") else 0o666)
        python = _linked_python()
    options.jax_path, options.rocm_path = str(_INPUTS / "jax"), str(_INPUTS / "rocm")
    options.wheelhouse, options.xla_path, options.rocm_version = str(_INPUTS.with_name("wheelhouse")), None, "6.4.1"
    options.python, options.python_versions = [os.path.abspath(python)], python.name[len("python") :]
    build.run(options)


def _linked_python() -> Path:
    """A link to a CPython that JAX can be built for. It lets the receipt name that without a path of this machine."""
    for link in sorted(_INPUTS.glob("python3.*")):
        if link.exists():
            return link
    version, path = interpreters.for_tools([])
    link = _INPUTS / f"python{version}"
    files.discard(link)
    link.symlink_to(os.path.realpath(path))
    return link
