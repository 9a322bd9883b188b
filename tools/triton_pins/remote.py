"""Talking to an origin. These commands alone need the user's proxies, credentials and `insteadOf` rules."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from gpuforge.base import console, interrupts
from gpuforge.errors import MissingError, UsageError
from triton_pins import git, urls

_FIRST_PAUSE_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 60
_FETCH_SETTINGS = {
    "protocol.version": "2",  # older ones cannot ask for a commit that is no branch's tip
    "fetch.unpackLimit": "1",  # a pack is linked in one step
    "gc.autoDetach": "false",  # in the background it would outlive the mirror's lock
    "maintenance.autoDetach": "false",
}

# How git words each kind of failure, in the C locale. The first that matches decides.
_OUR_DISK = r"No space left|quota exceeded|Read-only file system"
_UNKNOWN_COMMIT = r"not our ref|couldn't find remote ref|unadvertised object"
_PASSING = (
    r"(returned error:|HTTP) (5\d\d|408|429)|RPC failed|timed out|too slow|Connection (reset|refused|closed)"
    r"|Could not resolve|Failed to connect|Empty reply|Recv failure|non-properly terminated|unexpected disconnect"
)
_UNREACHABLE = (
    r"Could not read from remote|unable to (access|connect|look up|find remote helper)|repository .* not found"
    r"|Authentication failed|could not read (Username|Password)|transport .* not allowed|protocol .* not supported"
)


@dataclass(frozen=True)
class Remote:
    url: str
    # The file or option that asked for something from this origin, for error messages.
    source: str
    retries: int
    # False for a URL that a repository on another machine chose: git then applies its limits for submodules.
    trusted: bool = True

    def __str__(self) -> str:
        return urls.public(self.url)

    def resolve(self, ref: str) -> str:
        """The commit that a branch or tag names now, chosen in the order that `git fetch` would choose."""
        words = ("ls-remote", "--", self.url, ref, f"{ref}^{{}}")
        environment = {**self._environment(), "GIT_DIR": os.devnull}
        listing = self._ask(ref, lambda: git.attempt(*words, env=environment, as_user=True))
        commits = {name: commit for commit, _, name in (line.partition("\t") for line in listing.split("\n"))}
        for name in (ref, f"refs/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref}"):
            if name in commits:
                return commits.get(f"{name}^{{}}", commits[name])
        raise self._unknown(ref)

    def fetch(self, into: git.Repository, commit: str, *flags: str) -> None:
        words = [*git.options(_FETCH_SETTINGS), "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", *flags]
        words += ["--no-write-fetch-head", "--", self.url, f"+{commit}:refs/pins/{commit}"]
        self._ask(commit, lambda: into.attempt(*words, env=self._environment(), as_user=True))

    def _environment(self) -> dict[str, str]:
        # Git would wait for ever on a connection that has gone silent.
        stall = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "300"}
        environment = {name: os.environ.get(name, value) for name, value in stall.items()}
        return environment if self.trusted else environment | {"GIT_PROTOCOL_FROM_USER": "0"}

    def _ask(self, ref: str, question: Callable[[], git.Finished]) -> str:
        retried = 0
        while (done := question()).returncode and not re.search(_OUR_DISK, done.stderr):
            said = urls.public(done.stderr.strip())
            if re.search(_UNKNOWN_COMMIT, said):
                raise self._unknown(ref)
            if re.search(_PASSING, said) and retried < self.retries:
                seconds = min(_FIRST_PAUSE_SECONDS * 2**retried, _LONGEST_PAUSE_SECONDS)
                retried += 1
                console.warn(f"{said.splitlines()[0]} (retry {retried} of {self.retries} in {seconds} s)")
                _pause(seconds)
            elif re.search(f"{_PASSING}|{_UNREACHABLE}", said):
                raise MissingError(
                    f"cannot reach {self}, to get {ref} for {self.source}\n{said}",
                    "check the URL, the network and your git credentials, and run again",
                )
            else:
                break
        return git.output(done)

    def _unknown(self, ref: str) -> UsageError:
        fix = f"correct {self.source}, or name the fork that has it with --gitrepo-origin"
        if re.fullmatch(r"[0-9a-fA-F]{7,39}", ref):
            fix = "give all 40 digits: git cannot fetch a commit by a shortened hash"
        return UsageError(f"{self} has no {ref}, which {self.source} asks for", fix)


def _pause(seconds: float) -> None:
    """Sleep, but not past Ctrl-C, which a worker thread is not woken for."""
    end = time.monotonic() + seconds
    while time.monotonic() < end and not interrupts.received():
        time.sleep(0.05)
