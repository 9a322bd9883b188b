"""What it takes to run a Windows program: nothing on Windows, and Wine elsewhere."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE

from gpuforge.base import processes
from gpuforge.errors import MissingError

NATIVE = sys.platform == "win32"
# No crash dialog, no offer to download Mono or Gecko, and no entries in the user's menus.
# Wine's WMI is off because it aborts `platform.machine()`, which Triton calls.
_DISABLED = "winedbg.exe,mscoree,mshtml,winemenubuilder.exe,wbemprox=d"


def launcher() -> list[str]:
    """What goes before a Windows program on a command line."""
    if NATIVE:
        return []
    if wine := shutil.which("wine") or shutil.which("wine64"):
        return [wine]
    raise MissingError(
        "running a Windows Python here needs Wine, which is not on PATH",
        "install it (on Debian or Ubuntu: apt-get install wine wine64), or run this on Windows",
    )


def windows_path(path: Path) -> str:
    """How a Windows program names `path`."""
    return str(path.absolute()) if NATIVE else "Z:" + str(path.absolute()).replace("/", "\\")


def host_path(path: str, environment: Mapping[str, str]) -> Path:
    """The file that a Windows program knows as `path`."""
    # Triton writes some paths in the extended form, which few other programs accept.
    path = path.replace("\\\\?\\UNC\\", "\\\\", 1).removeprefix("\\\\?\\")
    if NATIVE:
        return Path(path)
    done = processes.run([*launcher(), "winepath", "-u", path], step=f"locating {path}", env=environment)
    return Path(done.stdout.rstrip("\r\n")).resolve()


@contextmanager
def session(environment: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """`environment`, ready for Windows programs until the block ends."""
    if NATIVE:
        yield dict(environment)
        return
    overrides = ";".join(filter(None, [_DISABLED, environment.get("WINEDLLOVERRIDES")]))
    # Wine decodes file names by the locale.
    ready = {"WINEDEBUG": "-all", **environment, "WINEDLLOVERRIDES": overrides, "LC_ALL": "C.UTF-8"}
    # Wine's services take seconds to start, hold the pipes of the program that starts them, and stop with the last
    # program. So an idle shell starts them and keeps them up. It ends when its input does, even if we are killed.
    with processes.started([*launcher(), "cmd"], env=ready, stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as shell:
        assert shell.stdin and shell.stdout
        with shell.stdin:
            shell.stdout.read(1)  # Its banner shows that the services are up.
            yield ready


@contextmanager
def pristine(scratch: Path) -> Iterator[dict[str, str]]:
    """An environment with none of the user's settings for Python or Triton, and a Wine of its own in `scratch`."""
    unwanted = ("PYTHON", "TRITON_", "WINE", "DISPLAY", "WAYLAND_DISPLAY")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    environment |= {"PYTHONNOUSERSITE": "1", "WINEPREFIX": str(scratch / "wine")}
    try:
        with session(environment) as ready:
            yield ready
    finally:
        if not NATIVE and (server := shutil.which("wineserver")):
            # Not `processes.run`, which starts nothing after an interrupt. Only this prefix's programs are ended.
            for job in ("--kill", "--wait"):
                subprocess.run([server, job], env=environment, capture_output=True, check=False)
