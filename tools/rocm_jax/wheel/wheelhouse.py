"""The folder of finished wheels, which may hold the user's own files too.

A run's wheels are first copied into a staging folder. The receipt is written there last, and from then on the run
counts as published: whoever next takes the folder's lock moves in what is left.
"""

import os
import re
import shutil
from typing import Any, Callable, Collection, Dict, List, Mapping, NamedTuple, Optional

from gpuforge.base import console, digests, files, locks, receipts, shapes, text
from gpuforge.errors import UsageError

TOOL = "rocm_jax"
_SUMS = "SHA256SUMS"
_STAGING = ".rocm-jax-staging"
# Group-writable, so that a CI runner can clear away what a container's root made.
_MODE = 0o664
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
    if receipts.rebuilding() or os.path.exists(os.path.join(folder, _STAGING)):
        return None
    receipt = receipts.read_if_any(os.path.join(folder, receipts.NAME), tool=TOOL, details=_DETAILS)
    if not receipt or receipt.key != key:
        return None
    entries = _entries(receipt)
    has_its_sums = text.read_if_any(os.path.join(folder, _SUMS)) == _sums(entries)
    is_whole = has_its_sums and all(is_intact(folder, entry) for entry in entries)
    return entries[: len(receipt.details["wheels"])] if is_whole else None


def recorded(folder: str) -> List[Entry]:
    """Every wheel that the folder's receipt lists."""
    receipt = receipts.read_if_any(os.path.join(folder, receipts.NAME), tool=TOOL, details=_DETAILS)
    return _entries(receipt) if receipt else []


def check_no_overwrite(folder: str, to_be_written: Callable[[str], bool], same_as: Collection[str]) -> None:
    """Refuse to replace a file that we did not make, unless its hash is one of `same_as`, so that nothing is lost."""
    if not os.path.isdir(folder):
        return
    with locks.held_folder(folder):
        ours = {entry.name for entry in recorded(folder) + recorded(os.path.join(folder, _STAGING))}
        in_the_way = [
            name
            for name in sorted(os.listdir(folder))
            if to_be_written(name) and name not in ours and digests.of_file(os.path.join(folder, name)) not in same_as
        ]
        sums = text.read_if_any(os.path.join(folder, _SUMS)) or ""
    if not ours and any(digest.lower() not in same_as for digest in re.findall(r"(?m)^\S+", sums)):
        in_the_way.append(_SUMS)
    if in_the_way:
        raise UsageError(
            f"this run would replace files in {folder} that it did not make: {', '.join(in_the_way)}",
            "move them away, or pass another --wheelhouse",
        )


def publish(folder: str, recipe: receipts.Receipt, wheels: Mapping[str, Entry]) -> List[Entry]:
    """`recipe` is the receipt, but for its outputs and details. `wheels` has the entry of each finished file."""
    entries = list(wheels.values())
    names = {entry.name for entry in entries}
    os.makedirs(folder, exist_ok=True)
    with locks.held_folder(folder):
        _finish_staged(folder)
        check_no_overwrite(folder, names.__contains__, {entry.sha256 for entry in entries})
        others = [entry for entry in recorded(folder) if entry.name not in names]
        earlier = [entry for entry in others if is_intact(folder, entry)]
        staging = os.path.join(folder, _STAGING)
        try:
            os.mkdir(staging)
            for path, entry in wheels.items():
                if not is_intact(folder, entry):
                    shutil.copyfile(path, os.path.join(staging, entry.name))
            sums = text.encoded(_sums(entries + earlier))
            files.write(os.path.join(staging, _SUMS), sums)
            outputs = {entry.name: entry.sha256 for entry in entries}
            if not earlier:  # Otherwise this recipe alone would not make the same file.
                outputs[_SUMS] = digests.of_bytes(sums)
            details = {"wheels": [each._asdict() for each in entries], "earlier": [each._asdict() for each in earlier]}
            receipt = recipe._replace(outputs=outputs, details=details)
            files.write(os.path.join(staging, receipts.NAME), receipt.to_bytes())
        finally:
            _finish_staged(folder)
    if earlier:
        console.note(f"{folder} also keeps, from earlier runs: {', '.join(entry.name for entry in earlier)}")
    for path in (os.path.join(folder, entry.name) for entry in others if entry not in earlier):
        if os.path.exists(path):
            console.warn(f"{path} was changed after gpuforge wrote it; it stays, and {_SUMS} no longer lists it")
    return entries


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


def _finish_staged(folder: str) -> None:
    """Finish a publication whose receipt is staged, and drop one that never got so far.

    The old receipt is replaced last, so until then it says which of the folder's files the user has changed.
    """
    staging = os.path.join(folder, _STAGING)
    if os.path.exists(os.path.join(staging, receipts.NAME)):
        before = recorded(folder)
        for name in sorted(os.listdir(staging), key=lambda name: name == receipts.NAME):
            new, old = os.path.join(staging, name), os.path.join(folder, name)
            if name != receipts.NAME and not (name == _SUMS and text.read_if_any(old) == _sums(before)):
                files.keep_if_edited(old, [digests.of_content(new), *(e.sha256 for e in before if e.name == name)])
            os.chmod(new, _MODE)
            os.replace(new, old)
    files.discard(staging)


def is_intact(folder: str, entry: Entry) -> bool:
    path = os.path.join(folder, entry.name)
    return os.path.isfile(path) and digests.of_file(path) == entry.sha256


def _entries(receipt: receipts.Receipt) -> List[Entry]:
    stored = receipt.details["wheels"] + receipt.details["earlier"]
    return [Entry(each["name"], each["sha256"].lower(), each["key"], each["audit"]) for each in stored]


def _sums(entries: List[Entry]) -> str:
    return "".join(f"{entry.sha256}  {entry.name}\n" for entry in sorted(entries, key=lambda entry: entry.name))
