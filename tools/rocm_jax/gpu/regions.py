"""A part of an open file, read on demand. Unlike with a memory map, what has been read does not stay resident."""

import os
import struct
from typing import Any, Iterator, NamedTuple, Tuple

_CHUNK_BYTES = 1 << 16
# No table or string of a real file comes near this, so a damaged size cannot exhaust the memory.
_LARGEST_READ = 64 << 20


class Region(NamedTuple):
    """Offsets count from `start`. Whatever reaches past `size` raises ValueError."""

    descriptor: int
    start: int
    size: int

    def part(self, offset: int, size: int) -> "Region":
        if min(offset, size) < 0 or offset + size > self.size:
            raise ValueError("it is cut short or damaged")
        return Region(self.descriptor, self.start + offset, size)

    def after(self, offset: int) -> "Region":
        return self.part(offset, self.size - offset)

    def read(self) -> bytes:
        if self.size > _LARGEST_READ:
            raise ValueError(f"a table in it is larger than {_LARGEST_READ >> 20} MiB")
        data = os.pread(self.descriptor, self.size, self.start)
        if len(data) < self.size:
            raise ValueError("it shrank while it was read")
        return data

    def head(self, most: int) -> bytes:
        return self.part(0, min(most, self.size)).read()

    def unpack(self, layout: str, offset: int = 0) -> Tuple[Any, ...]:
        return struct.unpack(layout, self.part(offset, struct.calcsize(layout)).read())

    def chunks(self) -> Iterator[bytes]:
        return (self.after(offset).head(_CHUNK_BYTES) for offset in range(0, self.size, _CHUNK_BYTES))

    def contains(self, text: bytes) -> bool:
        return any(text in self.after(at).head(_CHUNK_BYTES + len(text)) for at in range(0, self.size, _CHUNK_BYTES))


def whole(descriptor: int) -> Region:
    return Region(descriptor, 0, os.fstat(descriptor).st_size)
