"""Clang's offload bundles: the GPU code in a .hip_fatbin section, one bundle for each source file.

Whatever is not understood raises ValueError, so that "could not be read" never passes for "has no such target".
"""

import mmap
import re
import struct
import zlib
from typing import Iterable, Iterator, List, Tuple, Union

_PLAIN, _COMPRESSED = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
# After the magic, version and method, each version's header: the size when unpacked, among fields that we pass over.
_COMPRESSED_HEADERS = {1: struct.Struct("<8xI8x"), 2: struct.Struct("<12xI8x"), 3: struct.Struct("<16xQ8x")}
_ZLIB, _ZSTD = 0, 1
_ENTRY = struct.Struct("<QQQ")
# An entry's ID is KIND-TRIPLE-TARGET, where the triple's fourth part is empty or left out.
_AMD_GPU_ID = re.compile(rb"-amdgcn-.*?-(gfx[!-~]+)$")
_NOT_PADDING = re.compile(rb"[^\0]")
_LARGEST_INDEX = 1 << 20
_LARGEST_UNPACKED = 16 << 30
_CHUNK_BYTES = 1 << 16


def read(image: mmap.mmap, start: int, end: int) -> Iterator[List[str]]:
    """The gfx targets of each bundle between `start` and `end`."""
    found = _NOT_PADDING.search(image, start, end)
    while found:
        start = found.start()
        magic = image[start : min(end, start + len(_PLAIN))]
        try:
            if magic == _PLAIN:
                targets, size = _index(image, start, end - start)
            elif magic.startswith(_COMPRESSED):
                targets, size = _compressed(image, start, end)
            else:
                raise ValueError(f"it starts with {magic[:8]!r}, which is no known format")
        except (ValueError, struct.error, zlib.error) as error:
            reason = error if isinstance(error, ValueError) else "it is cut short or damaged"
            raise ValueError(f"the GPU bundle at byte {start} is unreadable: {reason}") from None
        yield targets
        found = _NOT_PADDING.search(image, start + size, end)


def _index(data: Union[bytes, mmap.mmap], start: int, room: int) -> Tuple[List[str], int]:
    """The targets that have code in the plain bundle at `start`, and its size, which must fit in `room`."""
    (count,) = struct.unpack_from("<Q", data, start + len(_PLAIN))
    position = size = len(_PLAIN) + 8
    targets = []
    for _ in range(count):
        offset, length, id_length = _ENTRY.unpack_from(data, start + position)
        position += _ENTRY.size + id_length
        size = max(size, position, offset + length)
        if size > room or position > _LARGEST_INDEX:
            raise ValueError("its index points past its end")
        entry = data[start + position - id_length : start + position]
        gpu = _AMD_GPU_ID.search(entry)
        if gpu and length:
            targets.append(gpu.group(1).decode())
    return targets, size


def _compressed(image: mmap.mmap, start: int, end: int) -> Tuple[List[str], int]:
    """All of it is unpacked, and only the index kept: that finds its end, and any damage."""
    from rocm_jax.gpu import zstd

    version, method = struct.unpack_from("<HH", image, start + len(_COMPRESSED))
    if version not in _COMPRESSED_HEADERS or method not in (_ZLIB, _ZSTD):
        raise ValueError(f"it is compressed in a way that this release does not know (CCOB {version}, method {method})")
    header = _COMPRESSED_HEADERS[version]
    (promised,) = header.unpack_from(image, start)
    if promised > _LARGEST_UNPACKED:
        raise ValueError(f"it unpacks to more than {_LARGEST_UNPACKED >> 30} GiB")
    chunks = (image[at : min(end, at + _CHUNK_BYTES)] for at in range(start + header.size, end, _CHUNK_BYTES))
    stream = zstd.Frame(chunks) if method == _ZSTD else _ZlibStream(chunks)
    head, unpacked = b"", 0
    for piece in stream:
        head += piece[: _LARGEST_INDEX - len(head)]
        unpacked += len(piece)
        if unpacked > promised:
            break
    if unpacked != promised or not head.startswith(_PLAIN):
        raise ValueError("it does not unpack to the bundle that its header describes")
    return _index(head, 0, unpacked)[0], header.size + stream.size


class _ZlibStream:
    """The counterpart of `zstd.Frame`."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = chunks
        self.size = 0

    def __iter__(self) -> Iterator[bytes]:
        inflater = zlib.decompressobj()
        for chunk in self._chunks:
            yield inflater.decompress(chunk)
            self.size += len(chunk) - len(inflater.unused_data)
            if inflater.eof:
                return
        raise ValueError("its zlib data is cut short")
