"""Which of a checkout's files are no longer as they were checked out.

The cache remembers the size and times of every file as of when all were last known to be right. While those stand, a
rerun needs neither git nor the files' bytes. Unlike git's index, they include the ctime, which no program can set.
"""

import os
import stat
import time
from collections.abc import Sequence
from pathlib import Path

from gpuforge.base import digests, memos
from triton_pins.checkout.record import Record
from triton_pins.planning.plan import Plan

_MOST_SHOWN = 20
_CLOCK_TICK_SECONDS = 0.03


def known_clean(plan: Plan, record: Record) -> bool:
    stamp, *paths = (memos.recall(*_memo(plan, record)) or "").split("\0")
    return bool(stamp) and stamp == _stamp(plan.folder, paths)[0]


def find(plan: Plan, record: Record) -> list[str]:
    if known_clean(plan, record):
        return []

    from gpuforge.checkouts import comparison  # It runs git, which is heavy.

    # The times are taken first, so that a file that is saved during the comparison is compared again next time.
    paths = _tracked(plan.folder, record)
    stamp, newest = _stamp(plan.folder, paths)
    is_settled = digests.is_settled(newest)
    changed = comparison.changed_since(plan.folder, record.head, record.submodules)
    changed = sorted({*changed, *record.changed_files(plan.folder)})
    if is_settled and not changed:
        memos.remember(*_memo(plan, record), "\0".join([stamp, *paths]))
    return changed


def note_new(draft: Path, plan: Plan, record: Record) -> None:
    """Remember a new checkout as clean. It is still a draft, so nobody can have edited it."""
    paths = _tracked(draft, record)
    stamp, newest = _stamp(draft, paths)
    deadline = time.monotonic() + _CLOCK_TICK_SECONDS
    while not digests.is_settled(newest) and time.monotonic() < deadline:
        time.sleep(0.001)
    if digests.is_settled(newest):
        memos.remember(*_memo(plan, record), "\0".join([stamp, *paths]))


def listed(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _MOST_SHOWN} more"] if len(lines) > _MOST_SHOWN else []
    return "".join(f"\n  {line}" for line in [*lines[:_MOST_SHOWN], *more])


def _tracked(folder: Path, record: Record) -> list[str]:
    from gpuforge.checkouts import git  # An up-to-date rerun never comes here, and this is heavy.

    paths = list(record.files)
    commits = {"": (".git", record.head)}
    commits |= {f"{path}/": (each["git_dir"], each["commit"]) for path, each in record.submodules.items()}
    for prefix, (git_dir, commit) in commits.items():
        repository = git.Repository(folder / prefix, folder / git_dir)
        listing = repository.attempt("ls-tree", "-r", "-t", "-z", "--name-only", commit)
        paths += [prefix + name for name in listing.stdout.split("\0")[:-1]]
    return paths


def _stamp(folder: Path, paths: Sequence[str]) -> tuple[str, int]:
    """One value that changes with any of the files, or none if one is missing; and the newest ctime among them."""
    prefix = os.path.join(folder, "")
    try:
        statuses = [os.lstat(prefix + path) for path in paths]
    except OSError:
        return "", 0
    # A folder's times change with every build in it, so it only has to stay a folder.
    files = [each for each in statuses if not stat.S_ISDIR(each.st_mode)]
    # Python's hash of whole numbers is the same in every process, and costs far less than a digest of their text.
    stamp = hash(tuple([(each.st_ctime_ns, each.st_mtime_ns, each.st_size, each.st_ino) for each in files]))
    return str(stamp), max([each.st_ctime_ns for each in files], default=0)


def _memo(plan: Plan, record: Record) -> tuple[object, object]:
    return ["triton files", str(plan.folder)], [record.key, record.head]
