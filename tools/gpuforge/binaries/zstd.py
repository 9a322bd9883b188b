"""Zstandard through the system's libzstd, since the standard library has none before 3.14."""

import ctypes
import functools
from typing import Optional, Tuple

from gpuforge.binaries.regions import Region
from gpuforge.errors import MissingError

_WINDOW_LOG_MAX_PARAMETER, _WINDOW_LOG_MAX = 100, 30
_RUN_LENGTH_BLOCK, _RESERVED_BLOCK = 1, 3
_LARGEST_BLOCK = 1 << 17


class _Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t), ("position", ctypes.c_size_t))


@functools.lru_cache(maxsize=None)
def library() -> ctypes.CDLL:
    try:
        zstd = ctypes.CDLL("libzstd.so.1")
        zstd.ZSTD_DCtx_setParameter.argtypes = [ctypes.c_void_p, ctypes.c_int, ctypes.c_int]
    except (OSError, AttributeError):
        raise MissingError(
            "compressed GPU code cannot be read without libzstd 1.4 or newer",
            "install it: `dnf install libzstd` or `apt-get install libzstd1`",
        ) from None
    zstd.ZSTD_createDCtx.restype = ctypes.c_void_p
    zstd.ZSTD_freeDCtx.argtypes = [ctypes.c_void_p]
    zstd.ZSTD_decompressStream.argtypes = [ctypes.c_void_p, ctypes.POINTER(_Buffer), ctypes.POINTER(_Buffer)]
    zstd.ZSTD_decompressStream.restype = ctypes.c_ssize_t  # so that its error codes are negative
    return zstd


def decompress(frame: Region, most: int) -> bytes:
    """What the frame at the start of the region unpacks to, or the first `most` bytes of that."""
    zstd, space = library(), ctypes.create_string_buffer(most)
    context, sink = zstd.ZSTD_createDCtx(), _Buffer(ctypes.addressof(space), most, 0)
    try:
        zstd.ZSTD_DCtx_setParameter(context, _WINDOW_LOG_MAX_PARAMETER, _WINDOW_LOG_MAX)
        for chunk in frame.chunks():
            source = _Buffer(ctypes.cast(ctypes.c_char_p(chunk), ctypes.c_void_p), len(chunk), 0)
            outstanding = zstd.ZSTD_decompressStream(context, sink, source)
            if outstanding < 0:
                break
            if not outstanding or sink.position == most:
                return ctypes.string_at(space, sink.position)
        raise ValueError("its zstd data is cut short or damaged")
    finally:
        zstd.ZSTD_freeDCtx(context)


def measure(frame: Region) -> Tuple[int, Optional[int]]:
    """The size of the frame at the start of the region, and what it says that it unpacks to, from its headers alone."""
    (flags,) = frame.unpack("<4xB")
    is_one_segment = flags >> 5 & 1
    position = 6 - is_one_segment + (0, 1, 2, 4)[flags & 3]
    width = (is_one_segment, 2, 4, 8)[flags >> 6]
    content = int.from_bytes(frame.part(position, width).read(), "little") + (256 if width == 2 else 0)
    position += width
    is_last = 0
    while not is_last:
        block = int.from_bytes(frame.part(position, 3).read(), "little")
        is_last, kind, size = block & 1, block >> 1 & 3, block >> 3
        if kind == _RESERVED_BLOCK or size > _LARGEST_BLOCK or not block:
            raise ValueError("its zstd data is damaged")
        position += 3 + (1 if kind == _RUN_LENGTH_BLOCK else size)
    checksum = 4 * (flags >> 2 & 1)
    return frame.part(0, position + checksum).size, content if width else None
