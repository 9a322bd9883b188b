"""Plays the part of programs that Triton and Inductor run, and that a slim system lacks."""

from __future__ import annotations

import ctypes
import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import toolchain

_LDCONFIG = "/sbin/ldconfig"
_DRIVERS = ("libcuda.so.1", "libamdhip64.so")
# The loader's own search comes first. NixOS and NVIDIA's container runtime keep the driver in the other two folders.
_FOLDERS = ("", "/run/opengl-driver/lib/", "/usr/local/nvidia/lib64/")


class Subprocess:
    """Takes the place of `subprocess` in one module. Every program but the one that it plays really runs.

    `play` gets that program's arguments and working directory, and returns its exit code and its output.
    """

    def __init__(self, program: str, play: Callable[[list[str], str | None], tuple[int, str]]) -> None:
        self.program, self.play = program, play

    def __getattr__(self, name: str) -> Any:
        return getattr(subprocess, name)

    def run(self, args: Any, **options: Any) -> Any:
        if args[0] != self.program:
            return subprocess.run(args, **options)
        code, text = self.play(list(map(str, args[1:])), options.get("cwd"))
        output = text if options.get("text") else text.encode(errors="replace")
        done = subprocess.CompletedProcess(args, code, output, output[:0])
        if options.get("check"):
            done.check_returncode()
        return done

    def check_output(self, args: Any, **options: Any) -> Any:
        return self.run(args, stdout=subprocess.PIPE, check=True, **options).stdout


def supply_openssl(codecache: Any) -> None:
    """Inductor runs `openssl sha512 FILE` to name a precompiled header."""
    if not toolchain.WINDOWS and not shutil.which("openssl"):
        codecache.subprocess = Subprocess("openssl", _hash_file)


def supply_ldconfig(backends: Any) -> None:
    """Triton asks `ldconfig -p` where the GPU's driver is. NixOS and distroless images have none."""
    for backend in backends.backends.values():
        # Up to 3.3, Triton loads a backend without the import system, so its module is reached through its class.
        names = getattr(backend.driver.__init__, "__globals__", {})
        if "subprocess" in names and not toolchain.WINDOWS and not os.access(_LDCONFIG, os.X_OK):
            names["subprocess"] = Subprocess(_LDCONFIG, _list_drivers)


def _hash_file(arguments: list[str], cwd: str | None) -> tuple[int, str]:
    algorithm, path = arguments
    return 0, hashlib.new(algorithm, Path(path).read_bytes()).hexdigest()


def _list_drivers(arguments: list[str], cwd: str | None) -> tuple[int, str]:
    lines = []
    for name in _DRIVERS:
        for folder in _FOLDERS:
            with suppress(OSError):
                ctypes.CDLL(folder + name)
                break
        # The file that is mapped has the driver's whole version in its name, and the link to it lies beside it.
        for path in toolchain.loaded_libraries(name.partition(".")[0] + r"\.so")[:1]:
            lines.append(f"\t{name} (libc6,x86-64) => {os.path.join(os.path.dirname(path), name)}\n")
    return 0, "".join(lines)
