"""A 64-bit ELF file's sections, and what it asks of the loader. What cannot be understood raises ValueError."""

from typing import Dict, Iterator, List, NamedTuple, Optional

from rocm_jax.gpu.regions import Region

MAGIC = b"\x7fELF"
LITTLE_ENDIAN_64 = MAGIC + b"\x02\x01"

_SECTION, _SECTION_BYTES = "<II16xQQI", 64
_ET_REL = 1
_SHT_NULL, _SHT_DYNAMIC, _SHT_NOBITS, _SHT_GNU_VERNEED = 0, 6, 8, 0x6FFFFFFE
_SHN_XINDEX = 0xFFFF
_DT_NULL, _DT_NEEDED, _DT_RPATH, _DT_RUNPATH = 0, 1, 15, 29
_STRING_SIZES = (1 << 8, 1 << 20)


class File(NamedTuple):
    machine: int
    abi_version: int
    flags: int
    # Whether it is an input of the linker, which nothing can load.
    is_relocatable: bool
    needed: List[str]
    run_path: Optional[str]
    # Such as GLIBC_2.27.
    symbol_versions: List[str]


# The sections of each name. One that has no bytes in the file, as in a debug file, is None.
Sections = Dict[str, List[Optional[Region]]]


class _Section(NamedTuple):
    name: int
    kind: int
    data: Optional[Region]
    link: int


def read(image: Region) -> File:
    abi_version, kind, machine, flags = image.unpack("<8xB7xHH28xI")
    table = _table(image)
    dynamic: Dict[int, List[str]] = {_DT_NEEDED: [], _DT_RPATH: [], _DT_RUNPATH: []}
    versions: List[str] = []
    for section in table:
        if section.data and section.kind == _SHT_DYNAMIC:
            for offset in range(0, section.data.size, 16):
                tag, value = section.data.unpack("<qQ", offset)
                if tag == _DT_NULL:
                    break
                if tag in dynamic:
                    dynamic[tag].append(_string(table, section.link, value))
        elif section.data and section.kind == _SHT_GNU_VERNEED:
            versions.extend(_string(table, section.link, name) for name in _version_names(section.data))
    run_path = ":".join(dynamic[_DT_RUNPATH] or dynamic[_DT_RPATH])
    return File(machine, abi_version, flags, kind == _ET_REL, dynamic[_DT_NEEDED], run_path or None, versions)


def sections(image: Region) -> Sections:
    table = _table(image)
    (names,) = image.unpack("<H", 0x3E)
    found: Sections = {}
    for section in table[1:]:
        name = _string(table, table[0].link if names == _SHN_XINDEX else names, section.name)
        found.setdefault(name, []).append(section.data)
    return found


def _table(image: Region) -> List[_Section]:
    start, count = image.unpack("<Q12xH", 0x28)
    if start and not count:  # a count that does not fit in the header is the size of the first section
        count = image.unpack(_SECTION, start)[3]
    entries = image.part(start, count * _SECTION_BYTES)
    table = []
    for index in range(count):
        name, kind, offset, size, link = entries.unpack(_SECTION, index * _SECTION_BYTES)
        table.append(_Section(name, kind, None if kind in (_SHT_NULL, _SHT_NOBITS) else image.part(offset, size), link))
    return table


def _version_names(section: Region) -> Iterator[int]:
    """The section is a linked list of libraries, each with a linked list of versions, in entries of 16 bytes."""
    room = section.size // 16
    for library in _chain(section, 0):
        (first,) = section.unpack("<I", library + 8)
        for version in _chain(section, library + first):
            room -= 1
            if room < 0:  # the lists overlap, and would take quadratic time
                raise ValueError("its symbol versions are damaged")
            yield section.unpack("<I", version + 8)[0]


def _chain(section: Region, position: int) -> Iterator[int]:
    step = 1
    while step:
        (step,) = section.unpack("<I", position + 12)
        yield position
        position += step


def _string(table: List[_Section], index: int, offset: int) -> str:
    strings = table[index].data if index < len(table) else None
    if strings:
        for size in _STRING_SIZES:
            text, end, _ = strings.after(offset).head(size).partition(b"\0")
            if end:
                return text.decode("utf-8", "replace")
    raise ValueError("its ELF string tables are damaged")
