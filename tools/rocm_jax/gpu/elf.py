"""What a 64-bit ELF file asks of the loader, and where its GPU code is."""

import mmap
import struct
from typing import Dict, Iterator, List, NamedTuple, Optional, Tuple

MAGIC = b"\x7fELF"

_LITTLE_ENDIAN_64 = b"\x02\x01"
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SHT_DYNAMIC, _SHT_NOBITS, _SHT_GNU_VERNEED = 6, 8, 0x6FFFFFFE
_DT_NEEDED, _DT_RPATH, _DT_RUNPATH = 1, 15, 29
_LONGEST_STRING = 1 << 20


class Library(NamedTuple):
    needed: List[str]
    run_path: Optional[str]
    # Such as GLIBC_2.27.
    symbol_versions: List[str]
    # Where each .hip_fatbin section starts and ends in the file.
    fat_binaries: List[Tuple[int, int]]


class _Section(NamedTuple):
    name: int
    kind: int
    start: int
    end: int
    link: int


def read(image: mmap.mmap) -> Library:
    """Raises ValueError for a file that cannot be understood."""
    if image[4:6] != _LITTLE_ENDIAN_64:
        raise ValueError("it is not a 64-bit little-endian ELF file")
    try:
        return _read(image)
    except (struct.error, IndexError, OverflowError):
        raise ValueError("its ELF tables are cut short or damaged") from None


def _read(image: mmap.mmap) -> Library:
    table, count, names = struct.unpack_from("<Q12xHH", image, 0x28)
    if not count:
        raise ValueError("it has no section table")
    sections = [_section(image, table + index * _SECTION.size) for index in range(count)]
    dynamic: Dict[int, List[str]] = {_DT_NEEDED: [], _DT_RPATH: [], _DT_RUNPATH: []}
    versions: List[str] = []
    fat_binaries = []
    for section in sections:
        if section.kind == _SHT_DYNAMIC:
            for tag, value in struct.iter_unpack("<qQ", image[section.start : section.end]):
                if tag in dynamic:
                    dynamic[tag].append(_string(image, sections[section.link], value))
        elif section.kind == _SHT_GNU_VERNEED:
            versions.extend(_string(image, sections[section.link], name) for name in _version_names(image, section))
        elif _string(image, sections[names], section.name) == ".hip_fatbin":
            if section.kind == _SHT_NOBITS:
                raise ValueError("its .hip_fatbin section has been moved out of the file")
            fat_binaries.append((section.start, section.end))
    run_path = ":".join(dynamic[_DT_RUNPATH] or dynamic[_DT_RPATH])
    return Library(dynamic[_DT_NEEDED], run_path or None, versions, fat_binaries)


def _section(image: mmap.mmap, position: int) -> _Section:
    name, kind, _, _, start, size, link, _, _, _ = _SECTION.unpack_from(image, position)
    if kind != _SHT_NOBITS and start + size > len(image):
        raise IndexError
    return _Section(name, kind, start, start + size, link)


def _version_names(image: mmap.mmap, section: _Section) -> Iterator[int]:
    """The section is a linked list of libraries, each with a linked list of versions."""
    for library in _chain(image, section, section.start):
        (first,) = struct.unpack_from("<I", image, library + 8)
        for version in _chain(image, section, library + first):
            yield struct.unpack_from("<I", image, version + 8)[0]


def _chain(image: mmap.mmap, section: _Section, position: int) -> Iterator[int]:
    while position < section.end:
        yield position
        (step,) = struct.unpack_from("<I", image, position + 12)
        if not step:
            return
        position += step
    raise IndexError


def _string(image: mmap.mmap, table: _Section, offset: int) -> str:
    start = table.start + offset
    end = image.find(b"\0", start, min(table.end, start + _LONGEST_STRING))
    if end < 0:
        raise IndexError
    return image[start:end].decode("utf-8", "replace")
