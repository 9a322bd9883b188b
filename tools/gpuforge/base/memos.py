"""Small answers that are slow to work out. Losing one costs only time, so they need no lock and never fail."""

import json
import os
from contextlib import suppress
from typing import Optional

from gpuforge.base import roots
from gpuforge.base.system import sha256
from gpuforge.errors import MissingError


def folder() -> str:
    return os.path.join(roots.store(), "memos")


def recall(question: object, evidence: object) -> Optional[str]:
    """The answer that was remembered for `question`, provided that the `evidence` is still the same."""
    with suppress(OSError, ValueError, MissingError), open(os.path.join(folder(), _digest(question)), "rb") as file:
        check, _, answer = file.read().decode().partition(" ")
        if check == _digest([evidence, answer]):  # This also fails for a memo that is half written or damaged.
            return answer
    return None


def remember(question: object, evidence: object, answer: str) -> None:
    with suppress(OSError, ValueError, MissingError):
        os.makedirs(folder(), exist_ok=True)
        with open(os.path.join(folder(), _digest(question)), "wb") as file:
            file.write(f"{_digest([evidence, answer])} {answer}".encode())


def _digest(data: object) -> str:
    return sha256.of(json.dumps(data).encode())[:32]
