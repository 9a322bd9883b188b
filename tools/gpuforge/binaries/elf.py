"""A 64-bit ELF file's sections, and what it asks of the loader and offers to others."""

import itertools
from typing import Dict, FrozenSet, Iterator, List, NamedTuple, Optional, Tuple

from gpuforge.binaries.regions import Region

MAGIC = b"\x7fELF"
LITTLE_ENDIAN_64 = MAGIC + b"\x02\x01"
ARCHITECTURES = {62: "x86_64", 183: "aarch64", 21: "ppc64le"}

_SECTION, _SECTION_BYTES = "<II16xQQI20x", 64
_SEGMENT, _SEGMENT_BYTES = "<II32xQ8x", 56
_ET_REL, _ET_EXEC = 1, 2
_SHT_NULL, _SHT_STRTAB, _SHT_RELA, _SHT_DYNAMIC, _SHT_NOBITS, _SHT_DYNSYM = 0, 3, 4, 6, 8, 11
_SHT_GNU_VERDEF, _SHT_GNU_VERNEED = 0x6FFFFFFD, 0x6FFFFFFE
# The last three are the global, local and shared memory of a relocatable cubin, which have a size and no bytes.
_WITHOUT_BYTES = (_SHT_NULL, _SHT_NOBITS, 0x70000007, 0x70000009, 0x7000000A)
_SHN_XINDEX = 0xFFFF
_PT_INTERP, _PT_TLS, _PT_GNU_STACK, _PF_X = 3, 7, 0x6474E551, 1
_DT_NULL, _DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_RUNPATH, _DT_FLAGS, _DT_FLAGS_1 = 0, 1, 14, 15, 29, 30, 0x6FFFFFFB
_DF_STATIC_TLS, _DF_1_NOOPEN, _DF_1_PIE = 0x10, 0x40, 0x8000000
_STB_GLOBAL, _VER_FLG_WEAK = 1, 2
# For each machine, the relocation that asks for a fixed place in every thread's storage.
_STATIC_TLS_RELOCATIONS = {62: 18, 183: 1030, 21: 73}

# The sections of each name. One that has no bytes in the file, as in a debug file, is None.
Sections = Dict[str, List[Optional[Region]]]


class Header(NamedTuple):
    abi_version: int
    kind: int
    machine: int
    version: int
    flags: int


class File(NamedTuple):
    machine: int
    # Whether it is an input of the linker, which nothing can load.
    is_relocatable: bool
    is_program: bool
    soname: str
    needed: List[str]
    rpath: str
    runpath: str
    # Pairs such as (libc.so.6, GLIBC_2.27). The loader refuses a library that does not define the version.
    needed_versions: List[Tuple[str, str]]
    defined_versions: List[str]
    has_executable_stack: bool
    refuses_dlopen: bool
    # How much of each thread's storage it wants at a fixed place, of which the loader has little to spare.
    static_tls_bytes: int

    @property
    def symbol_versions(self) -> List[str]:
        return [version for _, version in self.needed_versions]


class Symbols(NamedTuple):
    # Weak symbols are left out, since the loader does without them.
    imports: List[bytes]
    exports: FrozenSet[bytes]


class _Section(NamedTuple):
    name: int
    kind: int
    data: Optional[Region]
    link: int


def header(image: Region) -> Header:
    if image.head(len(LITTLE_ENDIAN_64)) != LITTLE_ENDIAN_64:
        raise ValueError("it is not a 64-bit little-endian ELF file")
    return Header(*image.unpack("<8xB7xHHI24xI"))


def read(image: Region) -> File:
    head, table = header(image), _table(image)
    start, count = image.unpack("<Q16xH", 0x20)
    segments = {kind: (flags, size) for kind, flags, size in image.part(start, count * _SEGMENT_BYTES).rows(_SEGMENT)}
    names: Dict[int, List[str]] = {_DT_NEEDED: [], _DT_SONAME: [], _DT_RPATH: [], _DT_RUNPATH: []}
    flags = {_DT_FLAGS: 0, _DT_FLAGS_1: 0}
    for section, strings in _with_strings(table, _SHT_DYNAMIC):
        for tag, value in itertools.takewhile(lambda row: row[0] != _DT_NULL, section.rows("<qQ")):
            flags[tag] = value
            if tag in names:
                names[tag].append(strings.string(value))
    soname, rpath, runpath = (":".join(names[tag]) for tag in (_DT_SONAME, _DT_RPATH, _DT_RUNPATH))
    # glibc's libc.so.6 has an interpreter too, and so a soname tells the libraries from the programs.
    is_program = head.kind == _ET_EXEC or flags[_DT_FLAGS_1] & _DF_1_PIE or (_PT_INTERP in segments and not soname)
    has_static_tls = flags[_DT_FLAGS] & _DF_STATIC_TLS and _PT_TLS in segments and _fixes_own_tls(table, head.machine)
    return File(
        machine=head.machine,
        is_relocatable=head.kind == _ET_REL,
        is_program=bool(is_program),
        soname=soname,
        needed=names[_DT_NEEDED],
        rpath=rpath,
        runpath=runpath,
        needed_versions=list(_needed_versions(table)),
        defined_versions=list(_defined_versions(table)),
        has_executable_stack=bool(segments.get(_PT_GNU_STACK, (0, 0))[0] & _PF_X),
        refuses_dlopen=bool(flags[_DT_FLAGS_1] & _DF_1_NOOPEN),
        static_tls_bytes=segments[_PT_TLS][1] if has_static_tls else 0,
    )


def sections(image: Region) -> Sections:
    table = _table(image)
    (names,) = image.unpack("<H", 0x3E)
    found: Sections = {}
    for section in table[1:]:
        strings = _data(table, table[0].link if names == _SHN_XINDEX else names)
        found.setdefault(strings.string(section.name), []).append(section.data)
    return found


def string_tables(image: Region) -> List[Region]:
    """These hold the names of all sections and symbols."""
    return [each.data for each in _table(image) if each.kind == _SHT_STRTAB and each.data]


def symbols(image: Region) -> Symbols:
    imports, exports = [], []
    for section, strings in _with_strings(_table(image), _SHT_DYNSYM):
        names = strings.read()
        for offset, info, place in section.rows("<IBxH16x"):
            name, binding = names[offset : names.find(b"\0", offset)], info >> 4
            if binding and place:
                exports.append(name)
            elif binding == _STB_GLOBAL:
                imports.append(name)
    return Symbols(imports, frozenset(exports))


def _table(image: Region) -> List[_Section]:
    start, count = image.unpack("<Q12xH", 0x28)
    if start and not count:  # A count that does not fit in the header is stored as the size of the first section.
        count = image.unpack(_SECTION, start)[3]
    return [
        _Section(name, kind, image.part(offset, size) if kind not in _WITHOUT_BYTES else None, link)
        for name, kind, offset, size, link in image.part(start, count * _SECTION_BYTES).rows(_SECTION)
    ]


def _data(table: List[_Section], index: int) -> Region:
    data = table[index].data if index < len(table) else None
    if not data:
        raise ValueError("its ELF section table is damaged")
    return data


def _with_strings(table: List[_Section], kind: int) -> List[Tuple[Region, Region]]:
    """Each section of this kind, with the string table that it points into."""
    return [(each.data, _data(table, each.link)) for each in table if each.kind == kind and each.data]


def _needed_versions(table: List[_Section]) -> Iterator[Tuple[str, str]]:
    """The section is a linked list of libraries, each with a linked list of versions, in entries of 16 bytes."""
    for section, strings in _with_strings(table, _SHT_GNU_VERNEED):
        room = section.size // 16
        for library in _chain(section, 0, 12):
            library_name, first = section.unpack("<4xII", library)
            for version in _chain(section, library + first, 12):
                room -= 1
                if room < 0:  # The lists overlap, and would take quadratic time.
                    raise ValueError("its symbol versions are damaged")
                flags, name = section.unpack("<4xH2xI", version)
                if not flags & _VER_FLG_WEAK:
                    yield strings.string(library_name), strings.string(name)


def _defined_versions(table: List[_Section]) -> Iterator[str]:
    for section, strings in _with_strings(table, _SHT_GNU_VERDEF):
        for version in _chain(section, 0, 16):
            (first,) = section.unpack("<I", version + 12)
            yield strings.string(section.unpack("<I", version + first)[0])


def _chain(section: Region, position: int, link_offset: int) -> Iterator[int]:
    """The position of each entry of a linked list."""
    step = 1
    while step:
        (step,) = section.unpack("<I", position + link_offset)
        yield position
        position += step


def _fixes_own_tls(table: List[_Section], machine: int) -> bool:
    """A library has the flag for static TLS even if it only reaches into another's, such as libc's errno."""
    wanted = _STATIC_TLS_RELOCATIONS.get(machine)
    return any(
        kind == wanted and (not symbol or symbol_table.unpack("<6xH", 24 * symbol)[0])
        for relocations, symbol_table in _with_strings(table, _SHT_RELA)
        for kind, symbol in relocations.rows("<8xII8x")
    )
