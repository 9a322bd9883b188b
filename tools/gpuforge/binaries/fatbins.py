"""NVIDIA's fat binaries. Each holds one source file's kernels, as an entry for each target and kind of code."""

import struct
from typing import Iterator, List, NamedTuple, Tuple

from gpuforge.binaries import lz4, regions, zstd
from gpuforge.binaries.regions import Region

# The magic number, the format's version and the size of the header.
MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)
HEADER_BYTES = 16
# The kinds of entry. LTO's intermediate code is an input of the linker, which the driver does not load.
PTX, CUBIN, LTO = 1, 2, 8
LZ4, ZSTD = 0x2000, 0x8000

_ENTRY, _ENTRY_BYTES = "<H2xIQ4xIHHI8xQQQ", 64
_SUFFIXES = {0: "", 0x100000: "a", 0x200000: "f"}
_SUFFIX_BITS = 0x300000
# The GPUs of Jetson boards, which NVIDIA leaves out of its promise that machine code runs within a generation.
_JETSON = (32, 53, 62, 72, 87, 101)


class Entry(NamedTuple):
    kind: int
    # The target: 90 and "a" for sm_90a.
    architecture: int
    suffix: str
    # For PTX, the version of its instruction set, such as (8, 7).
    version: Tuple[int, int]
    # For PTX, the options that the driver passes to ptxas, such as "-maxrregcount=40 --compile-only".
    options: str
    # LZ4, ZSTD or 0.
    compression: int
    is_obfuscated: bool
    unpacked_size: int
    stored: Region

    @property
    def target(self) -> str:
        return f"sm_{self.architecture}{self.suffix}"

    def head(self, most: int) -> bytes:
        """The start of what it unpacks to, which costs far less than the whole."""
        most = min(most, self.unpacked_size)
        if self.compression == ZSTD:
            return zstd.decompress(self.stored, most)
        if self.compression == LZ4:
            return lz4.decompress(self.stored.head(4 * most + 4096), most, is_start=True)
        return self.stored.head(most)

    def unpack(self) -> bytes:
        """The cubin, or the PTX, which ends in zero bytes."""
        if self.unpacked_size > regions.LARGEST_READ:
            raise ValueError(f"an entry of it unpacks to more than {regions.LARGEST_READ >> 20} MiB")
        if self.compression == LZ4:
            return lz4.decompress(self.stored.read(), self.unpacked_size)
        content = zstd.decompress(self.stored, self.unpacked_size + 1) if self.compression else self.stored.read()
        if len(content) != self.unpacked_size:
            raise ValueError("its zstd data does not have the size that its header gives")
        return content


def runs_on(kind: int, architecture: int, suffix: str, gpu: int, *, jetson_is_apart: bool = True) -> bool:
    """Whether the driver can use an entry on a GPU, such as 90 for sm_90.

    Machine code runs on the later GPUs of its own generation, and PTX on every later GPU. The suffix `a` ties either
    to one GPU, and `f` to one generation.
    """
    if kind not in (PTX, CUBIN) or architecture > gpu:
        return False
    if suffix == "a" or (kind == CUBIN and (architecture in _JETSON or (jetson_is_apart and gpu in _JETSON))):
        return architecture == gpu
    return (kind == PTX and not suffix) or architecture // 10 == gpu // 10


def size(header: bytes) -> int:
    """The size of the whole fat binary whose first 16 bytes these are."""
    if len(header) < HEADER_BYTES or not header.startswith(MAGIC):
        raise ValueError(f"it starts with {header[:8]!r}, which is no known format")
    return HEADER_BYTES + int.from_bytes(header[len(MAGIC) : HEADER_BYTES], "little")


def entries(rest: Region) -> List[Entry]:
    """Those of the fat binary at the start of the region. Only their headers are read."""
    whole = rest.part(0, size(rest.head(HEADER_BYTES)))
    found, at = [], HEADER_BYTES
    while at < whole.size:
        kind, length, stored_bytes, options_at, minor, major, number, flags, key, unpacked = whole.unpack(_ENTRY, at)
        compression, suffix = flags & (LZ4 | ZSTD), _SUFFIXES.get(flags & _SUFFIX_BITS)
        if length < _ENTRY_BYTES or compression == LZ4 | ZSTD or suffix is None:
            raise ValueError("the header of an entry is damaged")
        stored = whole.part(at + length, stored_bytes)
        options = _options(whole.part(at, length), options_at) if kind == PTX and options_at else ""
        unpacked = unpacked if compression else stored_bytes
        found.append(Entry(kind, number, suffix, (major, minor), options, compression, bool(key), unpacked, stored))
        at += length + stored_bytes
    return found


def read(section: Region) -> Iterator[List[Entry]]:
    """The entries of each fat binary in a section that holds nothing else, such as .nv_fatbin."""
    return section.records("fat binary", lambda rest: (entries(rest), size(rest.head(HEADER_BYTES))))


def search(data: Region) -> Iterator[List[Entry]]:
    """The entries of each fat binary that lies anywhere among other data."""
    end = 0
    for start in data.find(MAGIC):
        header = data.after(start).head(HEADER_BYTES)
        # The magic number may also be a constant of a program that writes fat binaries, with no true size after it.
        if start >= end and len(header) == HEADER_BYTES and start + size(header) <= data.size:
            end = start + size(header)
            yield entries(data.after(start))


def _options(header: Region, position: int) -> str:
    return header.part(*header.unpack("<II", position)).read().rstrip(b"\0").decode("utf-8", "replace").strip()
