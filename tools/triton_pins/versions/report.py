"""What decides the wheel's version, and the answer."""

from typing import NamedTuple

from triton_pins.planning.pin import Requirement

SUFFIX_VARIABLE = "TRITON_WHEEL_VERSION_SUFFIX"
# TheRock builds with the first of these that exists.
SETUP_FILES = ("python/setup.py", "setup.py")
INIT_FILE = "python/triton/__init__.py"
FILES = (*SETUP_FILES, INIT_FILE)


class Build(NamedTuple):
    """All that the version depends on, but for Triton's files."""

    head: str
    # The pinned commit, and whether patches stand between it and HEAD.
    commit: str
    is_patched: bool
    branch: str | None
    suffix: str
    # Whether TheRock will build it. That always adds a suffix, and has torch require the wheel that results.
    by_therock: bool
    required: Requirement | None


class Report(NamedTuple):
    wheel_version: str | None = None
    # The file that the wheel's version was read from.
    version_source: str | None = None
    version_warnings: tuple[str, ...] = ()
