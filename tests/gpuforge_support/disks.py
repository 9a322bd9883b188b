"""A small real disk that can fill up or turn read-only. It is mounted in a namespace, so it needs no privileges."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest


class Disk:
    def __init__(self, folder, holder):
        self.folder = folder
        # The command line that runs a command where the disk is mounted, and the disk's path from here.
        self.enter = f'nsenter --target {holder} --user --mount --preserve-credentials env --chdir="$PWD"'
        self.view = Path(f"/proc/{holder}/root{folder}")

    def fill(self, leaving=0):
        with (self.view / "filler").open("wb", buffering=0) as filler, suppress(OSError):
            while filler.write(bytes(1 << 20)):
                pass
        os.truncate(self.view / "filler", max(0, (self.view / "filler").stat().st_size - leaving))

    def empty(self):
        (self.view / "filler").unlink()

    def protect(self):
        subprocess.run(["bash", "-c", f'{self.enter} mount -o remount,bind,ro "$1"', "bash", self.folder], check=True)


def require_namespaces():
    if subprocess.run(["unshare", "--map-root-user", "--mount", "--net", "true"]).returncode:
        pytest.skip("this machine forbids user namespaces, so full disks and lost networks are not tried")


@contextmanager
def mounted(folder):
    require_namespaces()
    folder.mkdir()
    script = 'mount -t tmpfs -o size=32m tmpfs "$1" && echo mounted && read -r _'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        yield Disk(folder, holder.pid)
