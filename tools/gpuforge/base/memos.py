"""Small answers that are slow to work out. Losing one costs only time, so they need no lock and never fail."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from gpuforge.base import locations


def folder() -> Path:
    return locations.store() / "memos"


def recall(question: object, evidence: object) -> str | None:
    """The answer that was remembered for `question`, provided that the `evidence` is still the same."""
    with suppress(OSError, ValueError):
        check, _, answer = (folder() / _digest(question)).read_text(encoding="utf-8").partition(" ")
        if check == _digest([evidence, answer]):  # also fails for a memo that is half written or damaged
            return answer
    return None


def remember(question: object, evidence: object, answer: str) -> None:
    with suppress(OSError, ValueError):
        folder().mkdir(parents=True, exist_ok=True)
        (folder() / _digest(question)).write_text(f"{_digest([evidence, answer])} {answer}", encoding="utf-8")


def _digest(data: object) -> str:
    return hashlib.blake2b(json.dumps(data).encode(), digest_size=16).hexdigest()
