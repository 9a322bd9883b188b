"""A Windows program's or DLL's sections, imports and exports."""

import itertools
from collections import defaultdict
from typing import Dict, FrozenSet, Iterator, List, NamedTuple, Optional, Tuple

from gpuforge.binaries.regions import Region

MAGIC = b"MZ"

_64_BIT = 0x20B
_IS_DLL = 0x2000
_EXPORTS, _IMPORTS, _CERTIFICATE, _DELAYED_IMPORTS = 0, 1, 4, 13
# The DOS program before the headers is small, so a larger offset means that this is some other data.
_LARGEST_STUB = 1 << 16


class File(NamedTuple):
    is_program: bool
    # The DLLs that load with it, and those that load at the first call into them.
    needed: List[str]
    delayed: List[str]


class Symbols(NamedTuple):
    # The names that it takes from each DLL that loads with it. Imports by number are left out.
    imports: Dict[str, List[str]]
    exports: FrozenSet[str]


class _Section(NamedTuple):
    name: bytes
    used: int
    address: int
    stored: int
    offset: int


class _Headers:
    def __init__(self, image: Region) -> None:
        if not is_pe(image):
            raise ValueError("it is not a Windows program or DLL")
        (start,) = image.unpack("<I", 0x3C)
        count, optional_bytes, self.characteristics, kind = image.unpack("<6xH12xHHH", start)
        self.image, self.is_64_bit = image, kind == _64_BIT
        optional = image.part(start + 24, optional_bytes)
        # The address and the size of each table, which are zero if the file has none.
        rows = optional.after(min(112 if self.is_64_bit else 96, optional_bytes)).rows("<II")
        self.directories = defaultdict(lambda: (0, 0), enumerate(rows))
        self.sections = [_Section(*row) for row in image.part(start + 24 + optional_bytes, 40 * count).rows("<8s4I16x")]
        self.size = start + 24 + optional_bytes + 40 * count

    def at(self, address: int) -> Region:
        """From an address in the loaded image to the end of its section."""
        for section in self.sections:
            if section.address <= address < section.address + section.stored:
                return self.image.part(section.offset, section.stored).after(address - section.address)
        raise ValueError("its tables are damaged")

    def table(self, address: int, layout: str, row_bytes: int) -> Iterator[Tuple[int, ...]]:
        """The rows before the first that is all zero."""
        if not address:
            return iter(())
        rest = self.at(address)
        return itertools.takewhile(any, (rest.unpack(layout, offset) for offset in itertools.count(0, row_bytes)))

    def imports(self) -> List[Tuple[str, int]]:
        """Each DLL's name, and the address of the list of what is taken from it."""
        rows = self.table(self.directories[_IMPORTS][0], "<I8xII", 20)
        return [(self.at(name).string(0), lookups or addresses) for lookups, name, addresses in rows]


def is_pe(image: Region) -> bool:
    """Any text may start with MZ, so this looks for the second signature too."""
    if image.size < 0x40 or image.head(2) != MAGIC:
        return False
    (start,) = image.unpack("<I", 0x3C)
    return start <= min(_LARGEST_STUB, image.size) and image.after(start).head(4) == b"PE\0\0"


def read(image: Region) -> File:
    headers = _Headers(image)
    delayed = headers.table(headers.directories[_DELAYED_IMPORTS][0], "<4xI", 32)
    needed, is_program = [name for name, _ in headers.imports()], not headers.characteristics & _IS_DLL
    return File(is_program, needed, [headers.at(name).string(0) for (name,) in delayed])


def sections(image: Region) -> Dict[str, List[Optional[Region]]]:
    """The sections of each name, which is cut to eight bytes."""
    found: Dict[str, List[Optional[Region]]] = {}
    for section in _Headers(image).sections:
        data = image.part(section.offset, min(section.used, section.stored))
        found.setdefault(section.name.rstrip(b"\0").decode("latin-1"), []).append(data)
    return found


def symbols(image: Region) -> Symbols:
    headers = _Headers(image)
    layout, width = ("<Q", 8) if headers.is_64_bit else ("<I", 4)
    by_number = 1 << 8 * width - 1
    imports: Dict[str, List[str]] = {}
    for library, address in headers.imports():
        entries = (entry for (entry,) in headers.table(address, layout, width) if not entry & by_number)
        imports.setdefault(library, []).extend(headers.at(entry).string(2) for entry in entries)
    address, _ = headers.directories[_EXPORTS]
    count, names = headers.at(address).unpack("<24xI4xI") if address else (0, 0)
    exports = headers.at(names).part(0, 4 * count).rows("<I") if count else iter(())
    return Symbols(imports, frozenset(headers.at(name).string(0) for (name,) in exports))


def declared_size(image: Region) -> int:
    """Where the last part that the headers describe ends. A shorter file has been cut."""
    headers = _Headers(image)
    # The signature follows the sections, and its directory holds an offset in the file in place of an address.
    parts = [*((each.offset, each.stored) for each in headers.sections), headers.directories[_CERTIFICATE]]
    return max([headers.size, *(sum(part) for part in parts if all(part))])
