"""Hash-locked requirements: `pins/locks/NAME.txt`, in pip's own format, made from `NAME.in`."""

from __future__ import annotations

import re
from pathlib import Path

from gpuforge import places, text
from gpuforge.errors import UsageError

FORMAT = 1
HEADER = f"# gpuforge lock, format {FORMAT}. Edit the .in file of the same name, then run the task pins-update.\n"
_LOCKED = re.compile(r"[\w.-]+==[\w.+!-]+( ; (?:(?!--).)+)?( --hash=sha256:[0-9a-f]{64})+")


def names() -> list[str]:
    return sorted(path.stem for path in (places.PINS / "locks").glob("*.in"))


def path(name: str) -> Path:
    return places.PINS / "locks" / f"{name}.txt"


def read(name: str) -> list[str]:
    """One line for each requirement, with its exact version and its hashes, however the file was saved."""
    content = text.read_text(path(name))
    header = re.search(r"gpuforge lock, format (\d+)", content)
    text.check_format(path(name), int(header[1]) if header else None, FORMAT)
    locked = lines(content)
    for line in locked:
        if not _LOCKED.fullmatch(line):
            raise UsageError(
                f"{path(name)}: `{line[:60]}` is not an exact version with SHA-256 hashes",
                f"run the task `pins-update {name}`",
            )
    return locked


def lines(content: str) -> list[str]:
    joined = re.sub(r"\\\s*\n", " ", re.sub(r"#.*", "", content))
    lowered = re.sub(r"--hash=\S+", lambda found: found[0].lower(), joined)
    return [" ".join(line.split()) for line in lowered.splitlines() if line.strip()]
