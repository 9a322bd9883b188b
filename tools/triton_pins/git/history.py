"""Giving one repository a commit's history from another, without packing and unpacking it."""

import os
from pathlib import Path

from gpuforge.base import files
from gpuforge.checkouts.git import Repository


def has(repository: Repository, commit: str, depth: int | None) -> bool:
    """Whether every object of `commit` is there, to `depth` (None for all of its history)."""
    if not any(repository.git_dir.glob("objects/*/*")):
        return False
    if repository.attempt("rev-list", "--objects", "--quiet", commit, "--not", "--all").returncode:
        return False
    shallow = shallow_commits(repository)
    return not (shallow and shallow & _cut(repository, commit, depth)[0])


def shallow_commits(repository: Repository) -> set[str]:
    file = repository.git_dir / "shallow"
    return set(os.fsdecode(file.read_bytes()).split()) if file.exists() else set()


def give(source: Repository, target: Repository, commit: str, depth: int | None) -> None:
    """Make `commit` usable in `target`, which may be `source`. History that `target` already shows is never cut."""
    if source != target:
        _share_objects(source.git_dir / "objects", target.git_dir / "objects")
    before = shallow_commits(target)
    if depth or before or shallow_commits(source):
        (above, edge), ends = _cut(source, commit, depth), shallow_commits(source)
        shown = set(target.run("rev-list", "--all").split())
        after = (before - (above - ends)) | ((edge | (above & ends)) - shown)
        if not after:
            (target.git_dir / "shallow").unlink(missing_ok=True)
        elif after != before:
            files.write(target.git_dir / "shallow", "".join(f"{edge}\n" for edge in sorted(after)).encode())


def _cut(repository: Repository, commit: str, depth: int | None) -> tuple[set[str], set[str]]:
    """The commits whose parents the `depth` takes in, and those at that depth whose parents it leaves out."""
    rows = [line.split() for line in repository.run("rev-list", "--parents", commit).splitlines()]
    parents = {row[0]: row[1:] for row in rows}
    shallow = shallow_commits(repository)
    seen: set[str] = set()
    level, reached = {row[0] for row in rows[:1]}, 1
    while level and reached != depth:
        seen |= level
        level = {parent for child in level for parent in parents[child]} - seen
        reached += 1
    return seen, {last for last in level if parents[last] or last in shallow}


def _share_objects(source: Path, target: Path) -> None:
    """Git never changes these files, so a hard link is as good as a copy, and outlives the cache as well as one."""
    # Git counts a pack once it sees the index, so indexes go last.
    for pattern in ("??/[0-9a-f]*", "pack/pack-*.pack", "pack/pack-*.idx"):
        for file in source.glob(pattern):
            twin = target / file.relative_to(source)
            if not twin.exists():
                twin.parent.mkdir(exist_ok=True)
                files.link_or_copy(file, twin)
