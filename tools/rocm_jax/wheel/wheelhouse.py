"""The folder of finished wheels, which may hold the user's own files too, and what its receipt says of them."""

import os
from typing import Any, Dict, List, NamedTuple, Optional

from gpuforge.base import console, digests, receipts, shapes, text

TOOL = "rocm_jax"
SUMS = "SHA256SUMS"
STAGING = ".rocm-jax-staging"
_ENTRIES = [{"name": r"[\w.!+-]+\.whl", "sha256": shapes.SHA256, "key": str, "audit": dict}]
# `earlier` holds the wheels that other recipes left in the same wheelhouse.
_DETAILS = {"wheels": _ENTRIES, "earlier": _ENTRIES}


class Entry(NamedTuple):
    """A published wheel."""

    name: str
    sha256: str
    # The hash of all that decides this one wheel.
    key: str
    audit: Dict[str, Any]


def current(folder: str, key: str) -> Optional[List[Entry]]:
    """The recipe's wheels, if the receipt is for `key` and all that it lists is intact: then there is nothing to do."""
    if receipts.rebuilding() or os.path.exists(os.path.join(folder, STAGING)):
        return None
    receipt = receipts.read_if_any(os.path.join(folder, receipts.NAME), tool=TOOL, details=_DETAILS)
    if not receipt or receipt.key != key:
        return None
    entries = _entries(receipt)
    has_its_sums = text.read_if_any(os.path.join(folder, SUMS)) == sums_of(entries)
    is_whole = has_its_sums and all(is_intact(folder, entry) for entry in entries)
    return entries[: len(receipt.details["wheels"])] if is_whole else None


def recorded(folder: str) -> List[Entry]:
    """Every wheel that the folder's receipt lists."""
    receipt = receipts.read_if_any(os.path.join(folder, receipts.NAME), tool=TOOL, details=_DETAILS)
    return _entries(receipt) if receipt else []


def show(folder: str, published: List[Entry], as_json: bool) -> None:
    paths = [os.path.join(folder, entry.name) for entry in published]
    wheels = [{"path": path, "sha256": entry.sha256, **entry.audit} for path, entry in zip(paths, published)]
    details = {"wheelhouse": folder, "receipt": os.path.join(folder, receipts.NAME), "wheels": wheels}
    console.result(paths, details, as_json=as_json)


def portable(path: str, base: str) -> str:
    """How to name `path` from `base`, so that it stays true when a folder that holds both, or only `base`, is moved."""
    path, base = os.path.realpath(path), os.path.realpath(base)
    if os.path.commonpath([path, base]) == os.sep:
        return path
    relative = os.path.relpath(path, base)
    return relative if relative.startswith(".") else os.path.join(os.curdir, relative)


def portable_name(path: str, base: str) -> str:
    """`portable`, for a file whose own name matters even if it is a link: a wheel, a compiler or an interpreter."""
    return os.path.join(portable(os.path.dirname(path), base), os.path.basename(path))


def is_intact(folder: str, entry: Entry) -> bool:
    path = os.path.join(folder, entry.name)
    return os.path.isfile(path) and digests.of_file(path) == entry.sha256


def _entries(receipt: receipts.Receipt) -> List[Entry]:
    stored = receipt.details["wheels"] + receipt.details["earlier"]
    return [Entry(each["name"], each["sha256"].lower(), each["key"], each["audit"]) for each in stored]


def sums_of(entries: List[Entry]) -> str:
    return "".join(f"{entry.sha256}  {entry.name}\n" for entry in sorted(entries, key=lambda entry: entry.name))
