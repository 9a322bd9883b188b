"""Every fatal error and its exit code, and the collector that lets a run report many at once."""

import errno
from typing import Callable, List, Optional, TypeVar

T = TypeVar("T")


class Failure(Exception):
    """Something that the user can act on."""

    exit_code = 1

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause + "\nfix: " + fix)
        self.cause, self.fix = cause, fix


class BuildError(Failure):
    """A build step failed."""


class UsageError(Failure):
    """The command line or an input is wrong."""

    exit_code = 2


class MismatchError(Failure):
    """A hash differs from its pin, or a wheel from what was asked for."""

    exit_code = 3


class MissingError(Failure):
    """A prerequisite is missing."""

    exit_code = 4


def explained(error: OSError) -> Failure:
    cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return BuildError(cause, "free some disk space and run again; finished wheels are kept")
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return UsageError(cause, "get access to that place, or name another")
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP):
        return UsageError(cause, "check the path")
    return BuildError(cause, "remove the cause and run again")


class Problems(Exception):
    """The failures of independent checks."""

    def __init__(self) -> None:
        super().__init__()
        self.failures: List[Failure] = []

    def add(self, failure: Failure) -> None:
        if str(failure) not in map(str, self.failures):
            self.failures.append(failure)

    def attempt(self, check: Callable[..., T], *arguments: object) -> Optional[T]:
        """What `check(*arguments)` returns; or None, with its failure noted."""
        try:
            return check(*arguments)
        except Failure as failure:
            self.add(failure)
        except OSError as error:
            self.add(explained(error))
        return None

    def raise_if_any(self) -> None:
        if self.failures:
            raise self

    @property
    def exit_code(self) -> int:
        """The lowest code: a wrong command line can be the reason why something seems to be missing."""
        return min(failure.exit_code for failure in self.failures)
