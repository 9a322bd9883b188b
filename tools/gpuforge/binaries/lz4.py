"""Unpacking an LZ4 block. The standard library has no LZ4, and few systems have the C library."""

from contextlib import suppress
from typing import Tuple


def decompress(block: bytes, size: int, *, is_start: bool = False) -> bytes:
    """The `size` bytes of a block, which may be followed by padding. With `is_start`, the block may hold more."""
    out, at = bytearray(), 0
    with suppress(IndexError):
        while len(out) < size:
            count, length = divmod(block[at], 16)
            at += 1
            if count == 15:
                count, at = _long_length(block, at)
            out += block[at : at + count]
            at += count
            if len(out) >= size:
                break
            start = len(out) - block[at] - 256 * block[at + 1]
            at += 2
            if length == 15:
                length, at = _long_length(block, at)
            length += 4
            if not 0 <= start < len(out) or (len(out) + length > size and not is_start):
                break
            match = out[start : start + length]
            # A match that overlaps its own output repeats the part that is there already.
            out += match if len(match) == length else (match * (length // len(match) + 1))[:length]
    if len(out) < size:
        raise ValueError("its LZ4 data is damaged")
    return bytes(out[:size])


def _long_length(block: bytes, at: int) -> Tuple[int, int]:
    end = at
    while block[end] == 255:
        end += 1
    return 15 + 255 * (end - at) + block[end], end + 1
