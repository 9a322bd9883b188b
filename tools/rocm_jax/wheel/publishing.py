"""Putting a run's wheels into the wheelhouse, all or none, and with no file of the user's lost.

They are first copied into a staging folder. The receipt is written there last, and from then on the run counts as
published: whoever next takes the folder's lock moves in what is left.
"""

import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Callable, Collection, List, Mapping

from gpuforge.base import console, digests, files, locations, locks, receipts, text
from gpuforge.errors import UsageError
from rocm_jax.wheel.wheelhouse import STAGING, SUMS, Entry, is_intact, recorded, sums_of

# Group-writable, so that a CI runner can clear away what a container's root made.
_MODE = 0o664


def check_writable(folder: str) -> None:
    """Try it for real, and make nothing: permissions do not show a full disk or root's squashed rights."""
    existing = str(locations.nearest_existing(Path(folder)))
    try:
        with tempfile.TemporaryFile(dir=existing, prefix=".rocm-jax-", buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise OSError(error.errno, f"cannot write there ({error.strerror})", folder) from None


def check_no_overwrite(folder: str, to_be_written: Callable[[str], bool], same_as: Collection[str]) -> None:
    """Refuse to replace a file that we did not make, unless its hash is one of `same_as`, so that nothing is lost."""
    if not os.path.isdir(folder):
        return
    with locks.held_folder(folder):
        ours = {entry.name for entry in recorded(folder) + recorded(os.path.join(folder, STAGING))}
        in_the_way = [
            name
            for name in sorted(os.listdir(folder))
            if to_be_written(name) and name not in ours and digests.of_file(os.path.join(folder, name)) not in same_as
        ]
        sums = text.read_if_any(os.path.join(folder, SUMS)) or ""
    if not ours and any(digest.lower() not in same_as for digest in re.findall(r"(?m)^\S+", sums)):
        in_the_way.append(SUMS)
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
        staging = os.path.join(folder, STAGING)
        try:
            os.mkdir(staging)
            for path, entry in wheels.items():
                if not is_intact(folder, entry):
                    shutil.copyfile(path, os.path.join(staging, entry.name))
            sums = text.encoded(sums_of(entries + earlier))
            files.write(os.path.join(staging, SUMS), sums)
            outputs = {entry.name: entry.sha256 for entry in entries}
            if not earlier:  # Otherwise this recipe alone would not make the same file.
                outputs[SUMS] = digests.of_bytes(sums)
            details = {"wheels": [each._asdict() for each in entries], "earlier": [each._asdict() for each in earlier]}
            receipt = recipe._replace(outputs=outputs, details=details)
            files.write(os.path.join(staging, receipts.NAME), receipt.to_bytes())
        finally:
            _finish_staged(folder)
    if earlier:
        console.note(f"{folder} also keeps, from earlier runs: {', '.join(entry.name for entry in earlier)}")
    for path in (os.path.join(folder, entry.name) for entry in others if entry not in earlier):
        if os.path.exists(path):
            console.warn(f"{path} was changed after gpuforge wrote it; it stays, and {SUMS} no longer lists it")
    return entries


def _finish_staged(folder: str) -> None:
    """Finish a publication whose receipt is staged, and drop one that never got so far.

    The old receipt is replaced last, so until then it says which of the folder's files the user has changed.
    """
    staging = os.path.join(folder, STAGING)
    if os.path.exists(os.path.join(staging, receipts.NAME)):
        before = recorded(folder)
        for name in sorted(os.listdir(staging), key=lambda name: name == receipts.NAME):
            new, old = os.path.join(staging, name), os.path.join(folder, name)
            if name != receipts.NAME and not (name == SUMS and text.read_if_any(old) == sums_of(before)):
                files.keep_if_edited(old, [digests.of_content(new), *(e.sha256 for e in before if e.name == name)])
            os.chmod(new, _MODE)
            os.replace(new, old)
    files.discard(staging)
