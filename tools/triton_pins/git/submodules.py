"""The submodules that a commit declares, and those that a checkout has."""

import os
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from gpuforge.base import console, credentials, git_refs
from gpuforge.checkouts import git
from gpuforge.checkouts.git import Repository
from gpuforge.errors import UsageError
from triton_pins.planning import urls


class Submodule(NamedTuple):
    name: str
    path: str
    url: str
    commit: str
    shallow: bool

    def repository(self, parent: Repository) -> Repository:
        """Where `git submodule` would keep it."""
        return Repository(parent.folder / self.path, parent.git_dir / "modules" / self.name)


def declared(repository: Repository, commit: str, origin: str) -> list[Submodule]:
    """The submodules that `git submodule update --init` would check out at `commit`."""
    if not (gitlinks := repository.gitlinks(commit)):
        return []
    source = f".gitmodules of {credentials.anonymous(origin)}"
    found = []
    for name, settings in _sections(repository, commit).items():
        path = settings.get("path", "")
        pinned = gitlinks.pop(path, None)
        if pinned and settings.get("update") != "none":
            url = urls.checked(urls.joined(origin, settings.get("url", "")), f"the URL of {path} in {source}")
            found.append(Submodule(name, path, url, pinned, shallow=settings.get("shallow") == "true"))
    for path in gitlinks:
        console.warn(f"{path} is left empty: it is not in {source}")
    # Names and paths come from the origin, and must not lead out of the checkout or into another git directory.
    names = {PureWindowsPath(submodule.name) for submodule in found}
    for submodule in found:
        places = PureWindowsPath(submodule.name), PureWindowsPath(submodule.path)
        outside = any(place.anchor or not place.parts or ".." in place.parts for place in places)
        if outside or names.intersection(places[0].parents) or len(names) < len(found):
            fix = "tell that repository's owner, or pass --no-submodules"
            raise UsageError(f"{source} has the unsafe submodule {submodule.name!r}", fix)
    return found


def attached(repository: Repository) -> list[Repository]:
    """`repository` and each submodule that is checked out in it, at any depth, parents first."""
    found = [repository]
    for path in repository.gitlinks(repository.head()):
        folder = repository.folder / path
        # A link in a submodule's place, or above it, leads to files that are not the checkout's.
        if os.path.realpath(folder) != str(folder):
            continue
        if (folder / ".git").is_dir():
            fix = "run `git submodule absorbgitdirs` in the checkout, and run again"
            raise UsageError(f"the submodule {folder} keeps its repository inside itself", fix)
        if git_dir := git_refs.git_dir(folder):
            found += attached(Repository(folder, Path(git_dir)))
    return found


def _sections(repository: Repository, commit: str) -> dict[str, dict[str, str]]:
    sections: dict[str, dict[str, str]] = defaultdict(dict)
    done = repository.attempt("config", "-z", "--no-includes", f"--blob={commit}:.gitmodules", "--list")
    if not done.returncode or repository.run("ls-tree", commit, ".gitmodules"):
        for entry in git.output(done).split("\0")[:-1]:
            key, _, value = entry.partition("\n")
            if key.startswith("submodule."):
                name, _, setting = key.removeprefix("submodule.").rpartition(".")
                sections[name][setting] = value
    return sections
