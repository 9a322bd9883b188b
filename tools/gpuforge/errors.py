"""Every fatal error, and the exit code that it ends the process with."""

INTERRUPTED = 130
CLOSED_PIPE = 141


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

    exit_code = 1


class UsageError(ForgeError):
    """The command line or an input is wrong."""

    exit_code = 2


class MismatchError(ForgeError):
    """A hash or a pin does not match."""

    exit_code = 3


class MissingError(ForgeError):
    """A prerequisite is missing: a program, a device or the network."""

    exit_code = 4


def from_os_error(error: OSError) -> ForgeError:
    """Say what a refusal by the operating system means for the user."""
    import errno

    cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return BuildError(cause, "free some disk space (the task `cache prune` may help) and run again")
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return UsageError(cause, "give yourself access to that place, or name another")
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP):
        return UsageError(cause, "check the path")
    return BuildError(cause, "remove the cause and run again")
