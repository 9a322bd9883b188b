"""What one file holds. Files are known by their first bytes, and never by their names."""

import re
from contextlib import suppress
from typing import Iterator, List, NamedTuple, Optional, Sequence, Union

from gpuforge.audit import stacks
from gpuforge.audit.gpus import cuda_code, nvidia
from gpuforge.binaries import bundles, code_objects, cubins, elf, fatbins, gfx, kpack, pe
from gpuforge.binaries.regions import Region

_STATIC_LIBRARY, _AOTRITON = b"!<arch>\n", b"AKS2"
_BUNDLES = (bundles.PLAIN, bundles.COMPRESSED)
MAGICS = (elf.MAGIC, pe.MAGIC, *_BUNDLES, kpack.MAGIC, fatbins.MAGIC[:4], _STATIC_LIBRARY, _AOTRITON)

# Whatever holds a fat binary calls one of these to hand it to the runtime.
_REGISTRATIONS = (b"__hipRegisterFatBinary", b"__cudaRegisterFatBinary")
_AMD_TRIPLE, _NVIDIA_TRIPLE = b"-amd-amdhsa", b"nvptx64-nvidia"
# The sections that may hold GPU code, each by its name in an ELF file and in a PE file.
_HIP, _HIP_WRAPPERS = (".hip_fatbin", ".hip_fat"), (".hipFatBinSegment", ".hipFatB")
_CUDA, _CUDA_RELOCATABLE = (".nv_fatbin", ".nv_fatb"), ("__nv_relfatbin", "__nv_rel")
_KPACK = (".rocm_kpack_ref", ".kpackrf")
_DATA = (".rodata", ".lrodata", ".data", ".ldata", ".rdata")

Symbols = Union[elf.Symbols, pe.Symbols]


class Binary(NamedTuple):
    # What it asks of the loader, if it is an ELF file for a CPU, or a Windows program or DLL.
    host: Optional[elf.File] = None
    windows: Optional[pe.File] = None
    # They are large, so they are kept only for a file of a wheel, which cannot be read again cheaply.
    symbols: Optional[Symbols] = None
    # The AMD targets of each different bundle in a library. A kernel runs only if its own bundle has the GPU's target.
    bundles: Sequence[List[str]] = ()
    # The AMD targets of a file that is only GPU code, which a library loads by name.
    standalone: Sequence[str] = ()
    kpack_reference: Optional[kpack.Reference] = None
    kpack_index: Optional[kpack.Index] = None
    cuda: Optional[cuda_code.Code] = None
    # Why the GPUs that it runs on cannot be told, and whether the reason is damage or a format that is new to us.
    unknown: str = ""
    is_unreadable: bool = False
    # Why it has no say in a verdict, although it may have to do with GPU code.
    skipped: str = ""
    # Whether it is an ELF file whose needs could not be read.
    has_unknown_needs: bool = False

    @property
    def has_amd_code(self) -> bool:
        return bool(self.bundles or self.standalone or self.kpack_reference)

    @property
    def has_code(self) -> bool:
        return self.has_amd_code or bool(self.cuda)

    @property
    def needed(self) -> List[str]:
        """The libraries that load with it."""
        return self.host.needed if self.host else self.windows.needed if self.windows else []

    @property
    def uses_gpu(self) -> bool:
        return self.has_code or any(map(stacks.stack_of, self.needed))

    @property
    def remedy(self) -> str:
        """What to do if its GPU code is `unknown`."""
        if self.is_unreadable:
            return "copy, build or install it again; if its compiler is newer than this tool, update the tool"
        return "audit the file that holds the code"


def read(image: Region, *, with_symbols: bool = False, with_data: bool = True) -> Optional[Binary]:
    """None for a file of any other kind. Without `with_data`, GPU code is looked for only in its own sections."""
    magic = image.head(len(bundles.PLAIN))
    try:
        binary = _by_magic(image, magic, with_data)
        return binary._replace(symbols=symbols(binary, image)) if binary and with_symbols else binary
    except ValueError as error:
        return Binary(unknown=str(error), is_unreadable=True, has_unknown_needs=magic.startswith(elf.MAGIC))


def symbols(binary: Binary, image: Region) -> Optional[Symbols]:
    return elf.symbols(image) if binary.host else pe.symbols(image) if binary.windows else None


def _by_magic(image: Region, magic: bytes, with_data: bool) -> Optional[Binary]:
    if magic.startswith(elf.LITTLE_ENDIAN_64):
        return _elf(image, with_data)
    if magic.startswith(elf.MAGIC):  # Neither HIP nor CUDA has a 32-bit or big-endian host.
        return Binary(has_unknown_needs=True)
    if magic.startswith(_BUNDLES):
        return Binary(standalone=gfx.ordered(target for each in bundles.read(image) for target in each))
    if magic.startswith(kpack.MAGIC):
        index = kpack.index(image)
        return Binary(standalone=gfx.ordered(target for each in index.values() for target in each), kpack_index=index)
    if magic.startswith(fatbins.MAGIC[:4]):
        return Binary(cuda=cuda_code.summarize(others=fatbins.read(image)))
    if pe.is_pe(image):
        return _with_code(Binary(windows=pe.read(image)), pe.sections(image), with_data)
    if magic.startswith(_STATIC_LIBRARY) and image.contains(bundles.PLAIN, *_REGISTRATIONS):
        return Binary(skipped="a static library with GPU code: audit what it is linked into")
    if magic.startswith(_AOTRITON):
        return Binary(skipped="a file of AOTriton's compressed kernels: audit the whole of aotriton.images")
    return None


def _elf(image: Region, with_data: bool) -> Binary:
    machine = elf.header(image).machine
    if machine == code_objects.MACHINE:
        return Binary(standalone=[code_objects.target(image)])
    if machine == cubins.MACHINE:
        return Binary(cuda=cuda_code.of_cubin(cubins.read(image)))
    file, sections = elf.read(image), elf.sections(image)
    if not sections:
        has_code = image.contains(*_REGISTRATIONS, fatbins.MAGIC)
        return Binary(unknown="its section table has been stripped" if has_code else "", has_unknown_needs=True)
    host = Binary(file)
    has_section = any(name in sections for name in _HIP + _CUDA)
    if sections.get(".text") == [None] or sections.get(".dynamic") == [None]:
        return host._replace(skipped="a debug file: audit the library that it was split from") if has_section else host
    # Other vendors' code, such as Intel's SYCL, is kept in such sections too.
    offloading = any(each.contains(_AMD_TRIPLE, _NVIDIA_TRIPLE) for each in _named(sections, ".llvm.offloading"))
    offloading |= any(name.startswith(bundles.PLAIN) and _AMD_TRIPLE in name for name in map(str.encode, sections))
    if file.is_relocatable and (offloading or _named(sections, *_CUDA_RELOCATABLE)):
        return host._replace(skipped="an object file whose GPU code is not linked yet: audit what it is linked into")
    if offloading and not has_section:
        return host._replace(unknown="its GPU code is in the sections of OpenMP or SYCL, which are not read")
    return _with_code(host, sections, with_data)


def _with_code(host: Binary, sections: elf.Sections, with_data: bool) -> Binary:
    try:
        registered = [each for section in _named(sections, *_CUDA) for each in fatbins.read(section)]
        relocatable = [each for section in _named(sections, *_CUDA_RELOCATABLE) for each in fatbins.read(section)]
        # NVIDIA's own libraries have hundreds of megabytes of data, which would not change the answer.
        is_nvidias = host.host and re.match(nvidia.OWN_LIBRARY, host.host.soname)
        data = _named(sections, *_DATA) if with_data else []
        cuda = cuda_code.summarize(registered, relocatable)
        if not (cuda and is_nvidias):
            embedded = cuda_code.summarize(others=(each for section in data for each in fatbins.search(section)))
            cuda = cuda._replace(alternatives=embedded.alternatives) if cuda and embedded else cuda or embedded
        host = host._replace(cuda=cuda)
        for reference in _named(sections, *_KPACK):
            return host._replace(kpack_reference=kpack.reference(reference, _named(sections, *_HIP_WRAPPERS)))
        found = {tuple(bundle) for section in _named(sections, *_HIP) for bundle in bundles.read(section)}
    except ValueError as error:
        return host._replace(unknown=str(error), is_unreadable=True)
    if (sections.keys() & _HIP and not found) or (sections.keys() & _CUDA and not registered):
        return host._replace(unknown="its GPU code has been moved out of the file, which does not say where to")
    # A library hands such bundles to the runtime itself, and can choose among them, so together they count as one.
    among_data = () if is_nvidias else tuple(gfx.ordered(_embedded_targets(data)))
    return host._replace(bundles=sorted(map(list, found | {among_data} if among_data else found)))


def _named(sections: elf.Sections, *names: str) -> List[Region]:
    return [section for name in names for section in sections.get(name, []) if section]


def _embedded_targets(data: List[Region]) -> Iterator[str]:
    for rest in (section.after(start) for section in data for magic in _BUNDLES for start in section.find(magic)):
        with suppress(ValueError):  # A library that reads bundles has their magic among its strings.
            yield from bundles.first(rest)[0]
