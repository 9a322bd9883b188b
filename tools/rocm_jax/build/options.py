"""The options that only `build` has. `cli.parser()` adds those that it shares with other commands."""

import argparse

from rocm_jax.gpu import targets


def declare(build: argparse.ArgumentParser) -> None:
    add = build.add_argument
    add("jax_path", metavar="JAX_PATH", help="a checkout of JAX 0.4.36 or newer")
    add("--rocm-version", metavar="X.Y.Z", default="6.1.1", help="the ROCm to build against (default: %(default)s)")
    add("--rocm-path", metavar="DIR", help="where ROCm is (default: /opt/rocm-VERSION, else /opt/rocm)")
    add(
        "--python-versions", metavar="LIST", default="3.10.19,3.12", help="CPythons to build for (default: %(default)s)"
    )
    add("--xla-path", metavar="DIR", help="an XLA checkout to use instead of the one that JAX pins")
    add(
        "--compiler",
        choices=["gcc", "clang"],
        default="gcc",
        help="the host compiler; JAX 0.7.1 and newer always use clang (default: %(default)s)",
    )
    add(
        "--clang-path", metavar="FILE", help="compile with this clang (default: the highest /usr/lib/llvm-N, else PATH)"
    )
    add(
        "--gpu-targets",
        metavar="LIST",
        default=targets.DEFAULT,
        help=f"GPUs to compile for, and to require in the wheels (default: {targets.DEFAULT.replace(',', ', ')})",
    )
    add("--wheelhouse", metavar="DIR", help="where wheels go (default: JAX_PATH/wheelhouse)")
    add("--bazel-option", metavar="OPT", action="append", default=[], help="an option for Bazel's build; repeatable")
    add("--remote-cache", metavar="URL", help="a Bazel remote cache")
    add("--remote-executor", metavar="URL", help="a Bazel remote execution service")
    add(
        "--write-rocm-targets", action="store_true", help="write bin/target.lst and .info/version into the ROCm install"
    )
    add("--check", action="store_true", help="run every check that comes before the build, and stop")
