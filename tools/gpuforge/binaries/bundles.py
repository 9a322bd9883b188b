"""Clang's offload bundles: the GPU code in a .hip_fatbin section, one bundle for each source file."""

import re
import struct
import zlib
from contextlib import suppress
from typing import Iterator, List, Tuple

from gpuforge.binaries import gfx, regions, zstd
from gpuforge.binaries.regions import Region

PLAIN, COMPRESSED = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"

# After the magic, version and method, each version's header: the size when unpacked, among fields that we pass over.
_COMPRESSED_HEADERS = {1: "<8xI8x", 2: "<12xI8x", 3: "<16xQ8x"}
_ZLIB, _ZSTD = 0, 1
# An entry's ID is KIND-TRIPLE-TARGET. The triple's first part is amdgcn, spirv64, or amdgpu with a version, and its
# fourth part is empty or left out.
_AMD_GPU_ID = r"(?:\w+-)?[\w.]+-amd-amdhsa-(?:\w*-)?((?:gfx[0-9][\w-]*|amdgcnspirv)(?::\w+[+-])*)"
_OTHER_PROCESSOR_ID = r"host-|\w+-nvptx"
_LARGEST_INDEX = 1 << 20
_LARGEST_UNPACKED = 16 << 30
_UNPACKED_IN_FULL = 2 << 20
_PIECE_BYTES = 1 << 17


def read(section: Region) -> Iterator[List[str]]:
    """The gfx targets of each bundle in the section."""
    return section.records("GPU bundle", first)


def first(rest: Region) -> Tuple[List[str], int]:
    """The gfx targets of the bundle at the start of the region, and its size."""
    magic = rest.head(len(PLAIN))
    if not magic.startswith((PLAIN, COMPRESSED)):
        raise ValueError(f"it starts with {magic[:8]!r}, which is no known format")
    return _index(rest, rest.size) if magic == PLAIN else _compressed(rest)


def target_of(identifier: str) -> str:
    """The target that the ID of a bundle's entry, or of a code object, ends in."""
    match = re.fullmatch(_AMD_GPU_ID, identifier, re.ASCII)
    if not match:
        raise ValueError(f"it has code for {identifier[:80]!r}, which this release cannot read as a target")
    return gfx.normalized(match.group(1))


def _index(start: Region, room: int) -> Tuple[List[str], int]:
    """The targets that have code in the plain bundle at `start`, and its size, which must fit `room`."""
    index = start.part(0, min(start.size, _LARGEST_INDEX))
    (count,) = index.unpack("<Q", len(PLAIN))
    position = size = len(PLAIN) + 8
    found = []
    for _ in range(count):
        offset, length, id_length = index.unpack("<QQQ", position)
        identifier = index.part(position + 24, id_length).read().decode("latin-1")
        position += 24 + id_length
        size = max(size, position, offset + length)
        if size > room:
            raise ValueError("its index points past its end")
        if length and not re.match(_OTHER_PROCESSOR_ID, identifier):
            found.append(target_of(identifier))
    return found, size


def _compressed(rest: Region) -> Tuple[List[str], int]:
    """It is unpacked, and only the index kept: that finds its end, and any damage.

    zstd would hold up to 128 MiB of a large bundle in memory. So past its start, such a bundle is checked by its chain
    of blocks and its stated size. As in a plain bundle, the machine code itself is then vouched for by RECORD alone.
    """
    version, method = rest.unpack("<HH", len(COMPRESSED))
    if version not in _COMPRESSED_HEADERS or method not in (_ZLIB, _ZSTD):
        raise ValueError(f"it is compressed in a way that this release does not know (CCOB {version}, method {method})")
    (promised,) = rest.unpack(_COMPRESSED_HEADERS[version])
    if promised > _LARGEST_UNPACKED:
        raise ValueError(f"it unpacks to more than {_LARGEST_UNPACKED >> 30} GiB")
    header_size = struct.calcsize(_COMPRESSED_HEADERS[version])
    data = rest.after(header_size)
    if method == _ZLIB:
        head, size, unpacked = _inflate(data, promised)
    else:
        (size, stated), head = zstd.measure(data), zstd.decompress(data, min(promised + 1, _UNPACKED_IN_FULL))
        unpacked = len(head) if len(head) < _UNPACKED_IN_FULL else stated or promised
    if unpacked != promised or not head.startswith(PLAIN):
        raise ValueError("it does not unpack to the bundle that its header describes")
    return _index(regions.of_bytes(head), unpacked)[0], header_size + size


def _inflate(data: Region, most: int) -> Tuple[bytes, int, int]:
    """The start of what a zlib stream unpacks to, and its sizes as it is stored and when it is unpacked."""
    inflater, head, stored, unpacked = zlib.decompressobj(), b"", 0, 0
    with suppress(zlib.error):
        for chunk in data.chunks():
            stored += len(chunk)
            while chunk and not inflater.eof and unpacked <= most:
                piece = inflater.decompress(chunk, _PIECE_BYTES)
                head, unpacked = head + piece[: _LARGEST_INDEX - len(head)], unpacked + len(piece)
                chunk = inflater.unconsumed_tail
            if inflater.eof or unpacked > most:
                return head, stored - len(inflater.unused_data), unpacked
    raise ValueError("its zlib data is cut short or damaged")
