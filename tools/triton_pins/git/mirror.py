"""The cache's one bare repository for each origin. It holds the commits that were asked for, and no others."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuforge.base import console, credentials, files, git_refs, memos
from gpuforge.checkouts import git
from gpuforge.checkouts.git import Repository
from gpuforge.store import cache
from triton_pins.git import history
from triton_pins.git.remote import Remote
from triton_pins.planning import urls


def supply(remote: Remote, target: Repository, commit: str, depth: int | None) -> None:
    """Get `commit` into `target` from the nearest place that has it: `target` itself, the mirror, or the origin."""
    if history.has(target, commit, depth):
        history.give(target, target, commit, depth)
        return
    with _holding(remote, commit, depth) as mirror:
        history.give(mirror, target, commit, depth)


@contextmanager
def borrowed(remote: Remote, commit: str) -> Iterator[Repository]:
    """A scratch repository that reads `commit` in the mirror, and keeps what is written to itself."""
    with _holding(remote, commit, 1) as mirror, git.scratch_repository(mirror.git_dir) as scratch:
        if history.shallow_commits(mirror):
            shutil.copyfile(mirror.git_dir / "shallow", scratch.git_dir / "shallow")
        yield scratch


def discard_if_damaged(url: str) -> bool:
    """Check every object of a mirror. That is slow, so it is only for after a failure or a sign of damage."""
    with _locked(url) as mirror:
        if not mirror.git_dir.exists() or not mirror.attempt("fsck", "--no-dangling").returncode:
            return False
        console.warn(f"the cached mirror of {credentials.anonymous(url)} is damaged; making it again")
        files.discard(mirror.git_dir)
        return True


def _pack_stamps(mirror: Repository) -> dict[str, list[int]]:
    """The ctime is left out, because each hard link from a checkout changes it."""
    paths = (path for path in mirror.git_dir.glob("objects/pack/pack-*") if path.suffix in (".pack", ".idx"))
    return {path.name: [path.stat().st_size, path.stat().st_mtime_ns] for path in paths}


def _has_its_checksum(path: Path) -> bool:
    """A pack and its index each end with the SHA-1 of all that comes before."""
    digest = hashlib.sha1()
    with path.open("rb") as file:
        for left in range(path.stat().st_size - digest.digest_size, 0, -(1 << 20)):
            digest.update(file.read(min(left, 1 << 20)))
        return file.read() == digest.digest()


@contextmanager
def _holding(remote: Remote, commit: str, depth: int | None) -> Iterator[Repository]:
    """The mirror, locked, with `commit` in it."""
    with _locked(remote.url) as mirror:
        # A checkout would not read old history, and so not notice a pack that is gone or has been damaged.
        question = ["triton packs", urls.identity(remote.url)]
        known, stamps = json.loads(memos.recall(question, None) or "{}"), _pack_stamps(mirror)
        changed = [mirror.git_dir / "objects/pack" / name for name in stamps if stamps[name] != known.get(name)]
        if known.keys() - stamps.keys() or not all(map(_has_its_checksum, changed)):
            discard_if_damaged(remote.url)
        mirror.create()
        # A fetch writes its ref last, so in a mirror with whole history that ref vouches for every object.
        is_shallow = history.shallow_commits(mirror)
        is_whole = not is_shallow and git_refs.direct(mirror.git_dir, f"refs/pins/{commit}") == commit
        if not is_whole and not history.has(mirror, commit, depth):
            _clear_unfinished_fetch(mirror)
            how_far = f"--depth={depth}" if depth else "--unshallow" if is_shallow else "--update-shallow"
            try:
                with console.progress(f"fetching {commit[:12]} from {remote}"):
                    remote.fetch(mirror, commit, [how_far], [f"+{commit}:refs/pins/{commit}"])
            finally:
                _clear_unfinished_fetch(mirror)
        memos.remember(question, None, json.dumps(_pack_stamps(mirror)))
        yield mirror


@contextmanager
def _locked(url: str) -> Iterator[Repository]:
    with cache.workspace("mirror", urls.identity(url)) as folder:
        if (folder / "git").is_dir():  # An archive of the cache may have left out this folder, if it was empty.
            (folder / "git/refs").mkdir(exist_ok=True)
        yield Repository(folder / "git", folder / "git")


def _clear_unfinished_fetch(mirror: Repository) -> None:
    mirror.remove_stale_locks()
    for pattern in ("tmp_*", "*.keep"):
        for leftover in mirror.git_dir.glob(f"objects/pack/{pattern}"):
            files.discard(leftover)
