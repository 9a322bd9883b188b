"""A part of an open file, read on demand. Unlike with a memory map, what has been read does not stay resident."""

import io
import os
import struct
from typing import IO, Any, Callable, Iterator, NamedTuple, Tuple, TypeVar

_CHUNK_BYTES = 1 << 16
_SEARCH_BYTES = 1 << 18
# No table or module of a real file comes near this, so a damaged size cannot exhaust the memory.
LARGEST_READ = 256 << 20
_STRING_SIZES = (1 << 8, 1 << 20)
_PADDING_BYTES = 1 << 12

_Record = TypeVar("_Record")


class Region(NamedTuple):
    """Offsets count from `start`. Whatever reaches past `size` raises ValueError."""

    file: IO[bytes]
    start: int
    size: int

    def part(self, offset: int, size: int) -> "Region":
        if not 0 <= offset <= offset + size <= self.size:
            raise ValueError("it is cut short or damaged")
        return Region(self.file, self.start + offset, size)

    def after(self, offset: int) -> "Region":
        return self.part(offset, self.size - offset)

    def records(self, kind: str, first: "Callable[[Region], Tuple[_Record, int]]") -> Iterator[_Record]:
        """Each record of a section in which only zeros lie between them. `first` reads one, and gives its size."""
        rest = self
        while rest.size:
            head = rest.head(_PADDING_BYTES)
            size = len(head) - len(head.lstrip(b"\0"))
            if not size:
                try:
                    record, size = first(rest)
                except ValueError as error:
                    raise ValueError(f"the {kind} at byte {rest.start} is unreadable: {error}") from None
                yield record
            rest = rest.after(size)

    def read(self) -> bytes:
        if self.size > LARGEST_READ:
            raise ValueError(f"a part of it is larger than {LARGEST_READ >> 20} MiB")
        self.file.seek(self.start)
        data = self.file.read(self.size)
        if len(data) < self.size:
            raise ValueError("it shrank while it was read")
        return data

    def head(self, most: int) -> bytes:
        return Region(self.file, self.start, min(most, self.size)).read()

    def unpack(self, layout: str, offset: int = 0) -> Tuple[Any, ...]:
        return struct.unpack(layout, self.part(offset, struct.calcsize(layout)).read())

    def rows(self, layout: str) -> Iterator[Tuple[Any, ...]]:
        """The region as a table."""
        return struct.iter_unpack(layout, self.head(self.size - self.size % struct.calcsize(layout)))

    def string(self, offset: int) -> str:
        """The text from `offset` to the next zero byte."""
        for size in _STRING_SIZES:
            text, end, _ = self.after(offset).head(size).partition(b"\0")
            if end:
                return text.decode("utf-8", "replace")
        raise ValueError("its table of names is damaged")

    def chunks(self) -> Iterator[bytes]:
        return (self.after(offset).head(_CHUNK_BYTES) for offset in range(0, self.size, _CHUNK_BYTES))

    def find(self, pattern: bytes) -> Iterator[int]:
        """The offset of each place where the pattern starts, in order."""
        for offset in range(0, self.size, _SEARCH_BYTES):
            chunk = self.after(offset).head(_SEARCH_BYTES + len(pattern) - 1)
            place = chunk.find(pattern)
            while place >= 0:
                yield offset + place
                place = chunk.find(pattern, place + 1)

    def contains(self, *patterns: bytes) -> bool:
        return any(next(self.find(pattern), None) is not None for pattern in patterns)


def of_file(file: IO[bytes]) -> Region:
    return Region(file, 0, file.seek(0, os.SEEK_END))


def of_bytes(data: bytes) -> Region:
    return of_file(io.BytesIO(data))
