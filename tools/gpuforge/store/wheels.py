"""Wheels from PyPI, which the cache keeps so that whatever was installed once can be installed again offline."""

import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Iterator, List, Sequence

from gpuforge.base import console, digests, files, lock_files, pins, pip, processes
from gpuforge.errors import MissingError, UsageError
from gpuforge.store import cache

Lock = Sequence[lock_files.Entry]


def fetch(package: pins.Package, command: processes.Command = pip.OWN) -> Path:
    """One pinned wheel in the cache. `command` starts the pip that downloads it if need be."""
    return cache.entry("downloads", key(package), lambda folder: download(package, folder, command)) / package["file"]


def key(package: pins.Package) -> List[str]:
    """What a pinned file is kept under, whichever registry it is from."""
    return [package["file"], package["sha256"]]


def download(package: pins.Package, folder: Path, command: processes.Command = pip.OWN) -> None:
    """Put that very wheel in `folder`, whichever platform it is for."""
    pythons, abi, platforms = Path(package["file"]).stem.split("-")[-3:]
    python = pythons.split(".")[-1]
    tags = [f"--implementation={python[:2]}", f"--abi={abi}", *(f"--platform={tag}" for tag in platforms.split("."))]
    if len(python) > len("py3"):
        tags.append(f"--python-version={python[2:]}")
    with console.progress(f"downloading {package['file']}"):
        pip.download([f"{package['name']}=={package['version']}"], tags, folder, command)
    pins.check_download(package, folder)


def install(command: processes.Command, lock: Lock, *options: str, only: Lock = (), step: str) -> None:
    """Install a lock, or `only` some of its entries, with the pip that `command` starts."""
    with kept(lock) as folder, _listed(only or lock) as locked:
        offline = ["install", *_from(folder), *locked, "--no-warn-script-location", *options]
        with suppress(MissingError):
            if any(folder.iterdir()):
                return pip.run(command, offline, step=step)
        pip.run(command, ["download", f"--dest={folder}", *locked], step=step)
        return pip.run(command, offline, step=step)


def gather(folder: Path, entries: Lock, version: str) -> None:
    """Add to `folder` the wheels that it lacks for CPython `version` on this platform."""
    step = f"downloading wheels for CPython {version}"
    with _listed(entries) as locked:
        arguments = ["download", f"--dest={folder}", f"--python-version={version}", *locked]
        with suppress(MissingError):
            if any(folder.iterdir()):
                return pip.run(pip.OWN, [*arguments, *_from(folder)], step=step)
        return pip.run(pip.OWN, arguments, step=step)


@contextmanager
def kept(lock: Lock) -> Iterator[Path]:
    """The folder of the lock's wheels for every CPython that has needed them. All in it has a hash of the lock."""
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(cache.workspace("wheels", list(map(str, lock))))
        except (MissingError, UsageError):  # `./run --list` and `doctor` must work where there can be no cache.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        hashes = {digest for entry in lock for digest in entry.hashes}
        for path in folder.iterdir():
            if not path.is_file() or digests.of_content(path) not in hashes:
                files.discard(path)
        yield folder


def touch(lock: Lock) -> None:
    """The wheels must be kept for as long as an environment of the lock is in use, in case the cache is moved."""
    cache.touch("wheels", list(map(str, lock)))


def _from(folder: Path) -> List[str]:
    """The options with which pip looks only in `folder`, and not in the places that the user's settings name."""
    return ["--isolated", "--no-index", f"--find-links={folder.as_uri()}"]


@contextmanager
def _listed(entries: Lock) -> Iterator[List[str]]:
    """The options with which pip takes these entries and checks their hashes. It reads hashes only from a file."""
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "requirements.txt")
        listing.write_text("\n".join(map(str, entries)), encoding="utf-8")
        yield [*pip.WHEELS_ONLY, "--require-hashes", f"--requirement={listing}"]
