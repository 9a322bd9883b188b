"""A summary of the NVIDIA code in one file. A library may have thousands of fat binaries, but few sets of targets."""

import re
from collections import Counter
from contextlib import suppress
from typing import Dict, Iterable, List, NamedTuple, Optional, Tuple

from gpuforge.binaries import cubins, elf, fatbins, regions
from gpuforge.binaries.fatbins import Entry
from gpuforge.errors import MissingError

Version = Tuple[int, int]

# Other kinds of entry that NVIDIA's tools write, such as Tile IR. When the driver can use one is not documented.
UNDOCUMENTED_KINDS = (0x10, 0x20, 0x40, 0x80, 0x100)
_ARCHITECTURES = range(10, 300)
# Entries up to this size are unpacked and compared with their headers. The driver's stubs are far smaller.
_CHECKED_BYTES = 64 << 10


class Image(NamedTuple):
    """An entry of a fat binary, or a cubin file, without its contents."""

    kind: int
    architecture: int
    suffix: str
    # Only PTX has a version.
    version: Optional[Version]
    needs_zstd: bool


Fatbin = Tuple[Image, ...]


class Code(NamedTuple):
    # Each different fat binary that the CUDA runtime registers, with how many there are of it.
    registered: Dict[Fatbin, int]
    # Those that were linked into a registered one. The driver can link their PTX again for a newer GPU.
    relocatable: List[Fatbin]
    # Those that a program hands to the driver itself, which it can choose among.
    alternatives: List[Fatbin]
    # The release of CUDA that made its cubins.
    toolkit: Optional[Version]


def summarize(
    registered: Iterable[List[Entry]] = (), relocatable: Iterable[List[Entry]] = (), others: Iterable[List[Entry]] = ()
) -> Optional[Code]:
    """None if there is no kernel in any of them. Raises ValueError for damage, and for a format that is new to us.

    The first fat binary of each set of targets is looked into, and the others are taken by their headers.
    """
    counts: List[Dict[Fatbin, int]] = [Counter(), Counter(), Counter()]
    samples: Dict[Entry, Tuple[bool, Optional[Version]]] = {}
    for count, found in zip(counts, (registered, relocatable, others)):
        for entries in found:
            fatbin = tuple(sorted(set(map(_image, entries))))
            if fatbin not in count:
                samples.update((entry, _look_into(entry, _CHECKED_BYTES)) for entry in entries)
            # nvcc's link step adds a fat binary with no kernels, for its default GPU, which never has to load.
            if fatbin in count or any(samples[entry][0] for entry in entries):
                count[fatbin] += 1
    toolkits = [toolkit for _, toolkit in samples.values() if toolkit]
    machine_code = [entry for entry in samples if entry.kind == fatbins.CUBIN and not entry.is_obfuscated]
    if machine_code and not toolkits:
        _, toolkit = _look_into(min(machine_code, key=lambda entry: entry.unpacked_size), regions.LARGEST_READ)
    else:
        toolkit = max(toolkits, default=None)
    return Code(counts[0], list(counts[1]), list(counts[2]), toolkit) if any(counts) else None


def of_cubin(cubin: cubins.Cubin) -> Code:
    return Code({}, [], [(Image(fatbins.CUBIN, cubin.architecture, cubin.suffix, None, False),)], cubin.toolkit)


def _look_into(entry: Entry, most: int) -> Tuple[bool, Optional[Version]]:
    """Whether it may have kernels, and the release of CUDA that made it. Only `most` bytes are worth unpacking."""
    if entry.is_obfuscated:
        return True, None
    with suppress(MissingError):  # Without libzstd, the headers are all that can be read.
        if entry.kind == fatbins.CUBIN:
            if cubins.architecture(elf.header(regions.of_bytes(entry.head(64)))) != entry.architecture:
                raise ValueError(f"its code for {entry.target} is not what its header says")
            if entry.unpacked_size <= most:
                cubin = cubins.read(regions.of_bytes(entry.unpack()))
                return bool(cubin.functions), cubin.toolkit
        elif entry.kind == fatbins.PTX and entry.unpacked_size <= most:
            content = entry.unpack()
            stated = re.search(rb"\.version\s+(\d+)\.(\d+)\s.*?\.target\s+\w+_(\d+)", content, re.DOTALL)
            numbers = tuple(map(int, stated.groups())) if stated else ()
            if not numbers or numbers[:2] != entry.version or numbers[2] > entry.architecture:
                raise ValueError(f"its PTX for {entry.target} is not what its header says")
            return bool(re.search(rb"\.(entry|func)\b", content)), None
    return True, None


def _image(entry: Entry) -> Image:
    if entry.kind not in (fatbins.PTX, fatbins.CUBIN, fatbins.LTO, *UNDOCUMENTED_KINDS):
        raise ValueError(f"it has GPU code of kind {entry.kind}, which this release does not know")
    if entry.architecture not in _ARCHITECTURES and entry.kind not in UNDOCUMENTED_KINDS:
        raise ValueError(f"it has GPU code for {entry.target}, which is no GPU")
    version = entry.version if entry.kind == fatbins.PTX else None
    return Image(entry.kind, entry.architecture, entry.suffix, version, entry.compression == fatbins.ZSTD)
