"""Zstandard through the system's libzstd, since the standard library has none before 3.14."""

import ctypes
from typing import Iterable, Iterator

from gpuforge.errors import MissingError

_WINDOW_LOG_MAX_PARAMETER, _WINDOW_LOG_MAX = 100, 30
_OUTPUT_BYTES = 1 << 17


class _Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t), ("position", ctypes.c_size_t))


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


class Frame:
    """One frame at the start of some chunks. Once it has been read, `size` is how many bytes of them it took."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = chunks
        self.size = 0

    def __iter__(self) -> Iterator[bytes]:
        zstd = library()
        context = zstd.ZSTD_createDCtx()
        space = ctypes.create_string_buffer(_OUTPUT_BYTES)
        try:
            zstd.ZSTD_DCtx_setParameter(context, _WINDOW_LOG_MAX_PARAMETER, _WINDOW_LOG_MAX)
            for chunk in self._chunks:
                source = _Buffer(ctypes.cast(ctypes.c_char_p(chunk), ctypes.c_void_p), len(chunk), 0)
                while source.position < source.size:  # libzstd leaves a frame's last byte until all is given out
                    sink = _Buffer(ctypes.addressof(space), _OUTPUT_BYTES, 0)
                    outstanding = zstd.ZSTD_decompressStream(context, sink, source)
                    if outstanding < 0:
                        raise ValueError("its zstd data is damaged")
                    yield ctypes.string_at(space, sink.position)
                    if not outstanding:
                        self.size += source.position
                        return
                self.size += len(chunk)
            raise ValueError("its zstd data is cut short")
        finally:
            zstd.ZSTD_freeDCtx(context)
