"""Which files we wrote, and with what content. Any other content is the user's, and is never lost."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import digests, files, receipts, shapes
from rr_native.model import manifest
from rr_native.stages import NATIVE_STAGES, native_files
from rr_native.up_to_date import TOOL

_DETAILS = {"copied": [str], "written?": {str: shapes.SHA256}, "work?": {str: shapes.SHA256}}


class Written(NamedTuple):
    """Hashes from the receipt. Its subjects cannot serve: they include what a build of some stages found in place."""

    # By name in the model's folder.
    model: Mapping[str, str] = {}
    # By name in the work folder. None if the receipt is from a release that did not record these.
    work: Mapping[str, str] | None = {}
    # The names of the receipt's subjects and byproducts.
    checked: frozenset[str] = frozenset()

    @classmethod
    def read(cls, folder: Path) -> "Written":
        receipt = receipts.read_if_any(receipts.inside(folder), tool=TOOL, details=_DETAILS)
        if receipt is None:
            return cls()
        written = receipt.details.get("written", _inferred(receipt))
        inside = {name: digest for name, digest in written.items() if receipts.stays_inside(name)}
        return cls(inside, receipt.details.get("work"), frozenset([*receipt.outputs, *receipt.byproducts]))


def keep_if_edited(folder: Path, name: str, recorded: Mapping[str, str] | None, *replacements: bytes) -> None:
    """Call this before the file is replaced or removed."""
    files.keep_if_edited(folder / name, {(recorded or {}).get(name, ""), *map(digests.of_bytes, replacements)})


def _inferred(receipt: receipts.Receipt) -> dict[str, str]:
    """What an earlier release wrote, whose receipts have no `written`."""
    copied = {name: str(receipt.inputs.get(f"model/{name}")) for name in receipt.details["copied"]}
    native = {name for stage in NATIVE_STAGES for name in native_files(stage)}
    backup = {manifest.TRANSLATED: copied[manifest.NAME]} if manifest.NAME in copied else {}
    return backup | copied | {name: str(digest) for name, digest in receipt.outputs.items() if copied or name in native}
