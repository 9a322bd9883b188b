"""The folder of finished wheels, which may hold the user's own files too.

A run's wheels are first copied into a staging folder. The receipt is written there last, and from then on the run
counts as published: whoever next takes the folder's lock moves in what is left.
"""

import os
import re
import shutil
from typing import Any, Callable, Collection, Dict, List, NamedTuple, Optional, Sequence

from rocm_jax import cache, console, digests, files, receipts
from rocm_jax.errors import UsageError
from rocm_jax.receipts import Entry, Receipt, Recipe

_SUMS = "SHA256SUMS"
_STAGING = ".rocm-jax-staging"
# Group-writable, so that a CI runner can clear away what a container's root made.
_MODE = 0o664


class Finished(NamedTuple):
    """An audited wheel, ready to be published."""

    path: str
    key: str
    audit: Dict[str, Any]


def current(folder: str, key: str) -> Optional[Receipt]:
    """The receipt, if it is for `key` and all that it lists is intact: then there is nothing to do."""
    if cache.rebuilding() or os.path.exists(os.path.join(folder, _STAGING)):
        return None
    receipt = _receipt(folder)
    if not receipt or receipt.recipe.key != key:
        return None
    entries = receipt.wheels + receipt.earlier
    summed = files.text_if_any(os.path.join(folder, _SUMS)) == _sums(entries)
    return receipt if summed and all(_intact(folder, entry) for entry in entries) else None


def reusable(folder: str) -> Dict[str, str]:
    """The intact wheels of earlier runs, by key. They outlive a container's cache."""
    return {entry.key: os.path.join(folder, entry.name) for entry in _entries(folder) if _intact(folder, entry)}


def check_writable(folder: str) -> None:
    """Try it for real, and make nothing: permissions do not show a full disk or root's squashed rights."""
    import tempfile

    existing = folder
    while not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    try:
        with tempfile.TemporaryFile(dir=existing, prefix=".rocm-jax-", buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise OSError(error.errno, f"cannot write there ({error.strerror})", folder) from None


def check_no_overwrite(folder: str, to_be_written: Callable[[str], bool], same_as: Collection[str]) -> None:
    """Refuse to replace a file that we did not make, unless its hash is one of `same_as`, so that nothing is lost."""
    if not os.path.isdir(folder):
        return
    with files.locked(folder):
        _check_no_overwrite(folder, to_be_written, same_as)


def publish(folder: str, recipe: Recipe, wheels: Sequence[Finished]) -> Receipt:
    entries = [Entry(os.path.basename(each.path), digests.of_file(each.path), each.key, each.audit) for each in wheels]
    names = {entry.name for entry in entries}
    os.makedirs(folder, exist_ok=True)
    with files.locked(folder):
        _finish_staged(folder)
        _check_no_overwrite(folder, names.__contains__, {entry.sha256 for entry in entries})
        earlier = [entry for entry in _entries(folder) if entry.name not in names and _intact(folder, entry)]
        staging = os.path.join(folder, _STAGING)
        try:
            os.mkdir(staging)
            for wheel, entry in zip(wheels, entries):
                if not _intact(folder, entry):
                    shutil.copyfile(wheel.path, os.path.join(staging, entry.name))
            files.write(os.path.join(staging, _SUMS), console.encoded(_sums(entries + earlier)))
            subjects = {entry.name: entry.sha256 for entry in entries}
            if not earlier:  # otherwise this recipe alone would not make the same file
                subjects[_SUMS] = digests.of_content(os.path.join(staging, _SUMS))
            receipt = Receipt(recipe, subjects, entries, earlier)
            files.write(os.path.join(staging, receipts.NAME), receipts.to_bytes(receipt))
        finally:
            _finish_staged(folder)
    if earlier:
        console.note(f"{folder} also keeps, from earlier runs: {', '.join(entry.name for entry in earlier)}")
    return receipt


def _finish_staged(folder: str) -> None:
    """Finish a publication whose receipt is staged, and drop one that never got so far."""
    staging = os.path.join(folder, _STAGING)
    if os.path.exists(os.path.join(staging, receipts.NAME)):
        for name in sorted(os.listdir(staging), key=lambda name: name == receipts.NAME):
            os.chmod(os.path.join(staging, name), _MODE)
            os.replace(os.path.join(staging, name), os.path.join(folder, name))
    files.discard(staging)


def _check_no_overwrite(folder: str, to_be_written: Callable[[str], bool], same_as: Collection[str]) -> None:
    ours = {entry.name for entry in _entries(folder) + _entries(os.path.join(folder, _STAGING))}
    in_the_way = [
        name
        for name in sorted(os.listdir(folder))
        if to_be_written(name) and name not in ours and digests.of_file(os.path.join(folder, name)) not in same_as
    ]
    sums = files.text_if_any(os.path.join(folder, _SUMS)) or ""
    if not ours and any(digest.lower() not in same_as for digest in re.findall(r"(?m)^\S+", sums)):
        in_the_way.append(_SUMS)
    if in_the_way:
        raise UsageError(
            f"this run would replace files in {folder} that it did not make: {', '.join(in_the_way)}",
            "move them away, or pass another --wheelhouse",
        )


def _receipt(folder: str) -> Optional[Receipt]:
    return receipts.read(os.path.join(folder, receipts.NAME))


def _entries(folder: str) -> List[Entry]:
    receipt = _receipt(folder)
    return receipt.wheels + receipt.earlier if receipt else []


def _intact(folder: str, entry: Entry) -> bool:
    path = os.path.join(folder, entry.name)
    return os.path.isfile(path) and digests.of_file(path) == entry.sha256


def _sums(entries: List[Entry]) -> str:
    return "".join(f"{entry.sha256}  {entry.name}\n" for entry in sorted(entries, key=lambda entry: entry.name))
