"""Talking to an origin. These commands alone need the user's proxies, credentials and `insteadOf` rules."""

import os
import re
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpuforge.base import console, credentials, memos
from gpuforge.base.system import interrupts
from gpuforge.checkouts import git
from gpuforge.errors import MissingError, UsageError
from triton_pins.planning import pin, urls

_FIRST_PAUSE_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 60
_FETCH_SETTINGS = {
    "protocol.version": "2",  # older ones cannot ask for a commit that is no branch's tip
    "fetch.unpackLimit": "1",  # a pack is linked in one step
    "gc.autoDetach": "false",  # in the background it would outlive the mirror's lock
    "maintenance.autoDetach": "false",
}

# Git would wait for ever on a connection that has gone silent.
_STALL_LIMITS = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "300"}

# How git phrases each kind of failure, in the C locale. The first that matches decides.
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


class Remote(NamedTuple):
    url: str
    # The file or option that asked for something from this origin, for error messages.
    source: str
    retries: int
    # False for a URL that a repository on another machine chose: git then applies its limits for submodules.
    trusted: bool = True

    def __str__(self) -> str:
        return credentials.anonymous(self.url)

    def resolve(self, refs: Sequence[str], *, or_last_seen: bool) -> tuple[str, str]:
        """The first of `refs` that the origin has, and the commit that it names now."""
        question = ["triton ref", urls.identity(self.url), *refs]
        try:
            ref, commit = self._named(refs) or (refs[0], self._completed(refs))
        except MissingError:
            if not or_last_seen or not (last_seen := memos.recall(question, None)):
                raise
            commit, _, ref = last_seen.partition(" ")
            console.warn(f"cannot reach {self}; taking {ref or refs[0]} as it was last seen, at {commit}")
            return ref or refs[0], commit
        memos.remember(question, None, commit if ref == refs[0] else f"{commit} {ref}")
        return ref, commit

    def fetch(self, into: git.Repository, ref: str, flags: Sequence[str], refspecs: Sequence[str]) -> None:
        arguments = [*git.options(_FETCH_SETTINGS), "fetch", "--quiet", "--no-tags", "--no-recurse-submodules"]
        self._ask(ref, into.attempt, [*arguments, *flags, "--no-write-fetch-head", "--", self.url, *refspecs])

    def _named(self, refs: Sequence[str]) -> tuple[str, str] | None:
        """A branch or tag is chosen in the order that `git fetch` would choose."""
        patterns = [*refs, *(f"{ref}^{{}}" for ref in refs)]
        listing = self._ask(refs[0], git.attempt, [f"--git-dir={os.devnull}", "ls-remote", "--", self.url, *patterns])
        commits = {name: commit for commit, _, name in (line.partition("\t") for line in listing.split("\n"))}
        for ref in refs:
            for name in (ref, f"refs/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref}"):
                if name in commits:
                    return ref, commits.get(f"{name}^{{}}", commits[name])
        return None

    def _completed(self, refs: Sequence[str]) -> str:
        """The commit that a short hash stands for. No server looks one up, so this takes the list of its commits."""
        if not (short := pin.as_short_hash(refs[0])):
            raise self._unknown(" or ".join(refs))
        question = ["triton short hash", urls.identity(self.url), short]
        if known := memos.recall(question, None):
            return known
        with git.scratch_repository() as scratch, console.progress(f"looking for {short} in {self}"):
            for patterns in (["refs/heads/*", "refs/tags/*"], ["refs/pull/*/head"]):
                refspecs = [f"+{pattern}:refs/origin/{pattern}" for pattern in patterns]
                self.fetch(scratch, short, ["--filter=tree:0", "--update-shallow"], refspecs)
                if found := [commit for commit in scratch.run("rev-list", "--all").split() if commit.startswith(short)]:
                    break
        if not found:
            raise self._unknown(short)
        if len(found) > 1:
            cause = f"{short} from {self.source} is the start of several commits in {self}: {', '.join(sorted(found))}"
            raise UsageError(cause, "give more digits")
        memos.remember(question, None, found[0])
        return found[0]

    def _ask(self, ref: str, attempt: Callable[..., git.Finished], arguments: Sequence[str]) -> str:
        env = {name: os.environ.get(name, value) for name, value in _STALL_LIMITS.items()}
        env |= {} if self.trusted else {"GIT_PROTOCOL_FROM_USER": "0"}
        retried = 0
        while (done := attempt(*arguments, env=env, as_user=True, online=True)).returncode:
            said = credentials.masked(done.stderr.strip())
            if re.search(_OUR_DISK, said) or not re.search(f"{_UNKNOWN_COMMIT}|{_PASSING}|{_UNREACHABLE}", said):
                break
            if re.search(_UNKNOWN_COMMIT, said):
                raise self._unknown(ref)
            if not re.search(_PASSING, said) or retried == self.retries:
                fix = "check the URL, the network and your git credentials, and run again"
                raise MissingError(f"cannot reach {self}, to get {ref} for {self.source}\n{said}", fix)
            seconds = min(_FIRST_PAUSE_SECONDS * 2**retried, _LONGEST_PAUSE_SECONDS)
            retried += 1
            console.warn(f"{said.splitlines()[0]} (retry {retried} of {self.retries} in {seconds} s)")
            _pause(seconds)
        return git.output(done)

    def _unknown(self, ref: str) -> UsageError:
        fix = f"correct {self.source}, or name the fork that has it with --gitrepo-origin"
        if pin.as_short_hash(ref):
            fix += "; a commit that is on no branch, tag or pull request needs all 40 digits"
        return UsageError(f"{self} has no {ref}, which {self.source} asks for", fix)


def _pause(seconds: float) -> None:
    """Sleep, but not past Ctrl-C, which a worker thread is not woken for."""
    end = time.monotonic() + seconds
    while time.monotonic() < end and not interrupts.received():
        time.sleep(0.05)
