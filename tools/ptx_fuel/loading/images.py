"""Which code of an image the driver runs, and the PTX that this code comes from."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gpuforge.binaries import cubins, elf, fatbins, regions
from gpuforge.binaries.regions import Region

# Larger modules are libraries', and metering one would take minutes.
LARGEST_MODULE = 16 << 20
PTX_SECTION = ".nv_debug_ptx_txt"
# Maps the number of a `CUjit_option` to the option of ptxas that means the same.
_JIT_OPTIONS: Mapping[str, Callable[[int], str]] = {
    "0": "-maxrregcount {}".format,
    "7": "-O{}".format,
    "14": lambda mode: ("", "-dlcm cg", "-dlcm ca")[mode],
}
# These say how to log and how to choose an entry, or are the driver's outputs.
_HARMLESS_JIT_OPTIONS = {"2", "3", "4", "5", "6", "8", "12", "13"}


class Refused(Exception):
    """The module runs as it is. The message completes the sentence "It is not metered, because"."""


class Code(NamedTuple):
    """PTX or a cubin, perhaps still compressed."""

    stored: bytes
    unpack: Callable[[], bytes]
    options: str = ""  # These are for PTX, since a cubin has its own.


class Source(NamedTuple):
    ptx: str
    options: list[str] | None  # These name the target. They are None if the cubin does not record them.
    target: str
    cubin: bytes = b""


def chosen(image: Region, length: int, architecture: int, *, forces_ptx: bool) -> Code | None:
    """`image` may reach past the image's end, and `length` is where its first zero byte is.

    Returns None where it is plain that the code has no meter and can get none.
    """
    magic = image.head(min(length, 4))
    if magic == elf.MAGIC:
        segments, sections, segment_count, section_count = image.unpack("<QQ8xH2xH", 0x20)
        length = max(segments + 56 * segment_count, sections + 64 * section_count)
    elif magic == fatbins.MAGIC[:4]:
        entry = _chosen_entry(fatbins.entries(image), architecture, forces_ptx=forces_ptx)
        if not entry or entry.unpacked_size > LARGEST_MODULE:
            return None
        if entry.kind == fatbins.CUBIN and not entry.compression and _is_bare(entry.stored):
            return None
        stored = entry.stored.read()
        return Code(stored, entry._replace(stored=regions.of_bytes(stored)).unpack, entry.options)
    if length > LARGEST_MODULE or (magic == elf.MAGIC and _is_bare(image.part(0, length))):
        return None
    data = image.head(length)
    return Code(data, lambda: data)


def _is_bare(cubin: Region) -> bool:
    """Whether it has neither PTX nor a meter. Only its names are read, since a cubin of cuBLAS can have 16 MB."""
    tables = (table.read() for table in elf.string_tables(cubin))
    return not any(PTX_SECTION.encode() in names or b"__fuel_" in names for names in tables)


def _chosen_entry(entries: list[fatbins.Entry], architecture: int, *, forces_ptx: bool) -> fatbins.Entry | None:
    """The driver prefers machine code to PTX, which may have been compiled from other source for another target."""
    usable = [each for each in entries if fatbins.runs_on(each.kind, each.architecture, each.suffix, architecture)]
    usable = [each for each in usable if each.kind == fatbins.PTX or not forces_ptx]
    return max(usable, key=lambda each: (each.kind == fatbins.CUBIN, each.architecture, each.suffix), default=None)


def source(data: bytes, options: str, jit: Mapping[str, int], architecture: int) -> Source | None:
    """Returns None for machine code that has no PTX in it."""
    if data.startswith(elf.MAGIC):
        return _cubin_source(data)
    ptx = data.rstrip(b"\0").decode(errors="surrogateescape")
    special = re.search(r"^\s*\.target\s+(sm_\d+[af])\b", ptx, re.MULTILINE)
    target = special[1] if special else f"sm_{architecture}"
    given = " ".join(
        [options, *(_JIT_OPTIONS[number](value) for number, value in jit.items() if number in _JIT_OPTIONS)]
    )
    return Source(ptx, [*given.split(), "-lineinfo", "-arch", target], target)


def check(found: Source, jit: Mapping[str, int]) -> None:
    """Raises `Refused` if a cubin of this PTX alone might not do what the image does."""
    unknown = [
        number for number, value in jit.items() if value and number not in {*_JIT_OPTIONS, *_HARMLESS_JIT_OPTIONS}
    ]
    if unknown and not found.cubin:
        raise Refused(f"it was loaded with the JIT option {unknown[0]}, which we cannot pass to ptxas")
    parts = _ptx_sections(found.cubin) if found.cubin else [found.ptx]
    functions = cubins.read(regions.of_bytes(found.cubin)).functions if found.cubin else []
    if (
        len(parts) > 1
        or any(name not in found.ptx for name in functions if not name.startswith(("__cuda_", "$")))
        or re.search(r"^\s*\.extern\s+\.(global|const)\b", found.ptx, re.MULTILINE)
        or (not found.cubin and "--compile-only" in (found.options or []))
    ):
        raise Refused("it was linked from several parts; `ptx-fuel nvcc` can meter such a build")


def _cubin_source(cubin: bytes) -> Source | None:
    """With line information, ptxas keeps the PTX in the cubin: each line ends in a zero byte, and comments, `.file`
    and `.loc` are left blank."""
    parts = _ptx_sections(cubin)
    if not parts:
        return None
    described = cubins.read(regions.of_bytes(cubin))
    return Source("\n".join(parts), described.options.split() or None, described.target, cubin)


def _ptx_sections(cubin: bytes) -> list[str]:
    sections = elf.sections(regions.of_bytes(cubin))
    found = (part for name, parts in sections.items() if name.startswith(PTX_SECTION) for part in parts if part)
    return [part.read().replace(b"\0", b"\n").decode(errors="surrogateescape") for part in found]
