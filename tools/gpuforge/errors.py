"""Every fatal error, and the exit code that it ends the process with."""

import errno
import os
from typing import Callable, List, Optional, TypeVar

__all__ = [
    "CLOSED_PIPE",
    "INTERRUPTED",
    "BuildError",
    "ChildError",
    "ForgeError",
    "MismatchError",
    "MissingError",
    "Problems",
    "UsageError",
    "from_os_error",
]

_Result = TypeVar("_Result")

INTERRUPTED = 130
CLOSED_PIPE = 141

# Windows says "access denied" (5) as well as "sharing violation" (32) about a file that another program has open.
_WINDOWS_IN_USE = (5, 32, 33)
_WINDOWS_LONGEST_FOLDER = 248


class ForgeError(Exception):
    """A failure that the user can act on: what happened, and what to do about it."""

    exit_code = 1

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause}\nfix: {self.fix}"


class BuildError(ForgeError):
    """A build step failed."""


class ChildError(BuildError):
    """A program that we started failed. `output` is what it printed, or the end of that."""

    def __init__(self, cause: str, fix: str, output: str = "") -> None:
        super().__init__(cause, fix)
        self.output = output


class UsageError(ForgeError):
    """The command line or an input is wrong."""

    exit_code = 2


class MismatchError(ForgeError):
    """A hash or a pin does not match."""

    exit_code = 3


class MissingError(ForgeError):
    """A prerequisite is missing: a program, a device or the network."""

    exit_code = 4


class Problems(Exception):
    """The failures of independent checks, collected so that one run reports them all."""

    def __init__(self) -> None:
        super().__init__()
        self.failures: List[ForgeError] = []

    def __str__(self) -> str:
        return "\n".join(map(str, self.failures))

    @property
    def exit_code(self) -> int:
        """The lowest code, because a wrong command line can be the reason why something seems to be missing."""
        return min(failure.exit_code for failure in self.failures)

    def add(self, failure: ForgeError) -> None:
        if str(failure) not in map(str, self.failures):
            self.failures.append(failure)

    def attempt(self, check: Callable[..., _Result], *arguments: object) -> Optional[_Result]:
        """Return what `check(*arguments)` returns. If it fails, note the failure and return None."""
        try:
            return check(*arguments)
        except ForgeError as failure:
            self.add(failure)
        except OSError as error:
            self.add(from_os_error(error))
        return None

    def raise_if_any(self) -> None:
        if self.failures:
            raise self


def from_os_error(error: OSError) -> ForgeError:
    """Say what a refusal by the operating system means for the user."""
    cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return BuildError(cause, "free some disk space (the task `cache prune` may help) and run again")
    if getattr(error, "winerror", None) in _WINDOWS_IN_USE:
        return BuildError(cause, "close the program that has it open, or give yourself access, and run again")
    if os.name == "nt" and len(str(error.filename)) >= _WINDOWS_LONGEST_FOLDER:
        return UsageError(cause, "Windows limits a path to 260 characters: name a shorter output or GPUFORGE_CACHE")
    if error.errno in (errno.ENOLCK, errno.ENOSYS):
        return MissingError(cause, "keep the output and GPUFORGE_CACHE on a file system that can lock files")
    if error.errno == errno.ENOMEM:
        return BuildError(cause, "free some memory, or raise this process's limit, and run again")
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return UsageError(cause, "give yourself access to that place, or name another")
    if error.errno == errno.ENOENT and not error.filename:
        try:
            os.getcwd()
        except FileNotFoundError:
            return UsageError("the working directory has been removed", "change to a directory that exists")
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP):
        return UsageError(cause, "check the path")
    return BuildError(cause, "remove the cause and run again")
