"""Text files as users save them: UTF-8, with or without a BOM, with any line ending."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from gpuforge.errors import UsageError

MAX_BYTES = 64 << 20


def read_text(path: Path, *, limit: int = MAX_BYTES) -> str:
    """The file's text, with LF line endings."""
    refuse_large(path, limit)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text (byte {error.start})", "save it as UTF-8") from None


def refuse_large(path: Path, limit: int = MAX_BYTES) -> None:
    if path.stat().st_size > limit:
        raise UsageError(f"{path} is larger than the limit of {limit:,} bytes", "check that it is the right file")


def read_json(path: Path) -> dict[str, Any]:
    """The JSON object that the file holds."""
    try:
        data = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}", "correct the file, or restore it") from None
    if not isinstance(data, dict):
        raise UsageError(f"{path} does not hold a JSON object", "check that it is the right file")
    return data


def read_versioned(path: Path, newest: int = 1) -> dict[str, Any]:
    """A JSON object whose `format` is one that this release knows."""
    data = read_json(path)
    check_format(path, data.get("format"), newest)
    return data


def check_format(path: Path, found: object, newest: int) -> None:
    if type(found) is not int or found < 1:
        raise UsageError(f'{path} has no "format" number', "check that it is the right file")
    if found > newest:
        raise UsageError(f"{path} has format {found}, and this release reads up to {newest}", "upgrade gpuforge")


def to_json(data: object) -> bytes:
    """How every stored JSON file is written."""
    return json.dumps(data, indent=2).encode() + b"\n"
