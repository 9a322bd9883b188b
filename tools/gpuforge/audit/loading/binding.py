"""What the loader checks once it has found every library: symbol versions, symbols, and the limits of dlopen."""

import os
import re
from typing import List, Sequence, Set

from gpuforge.audit import manylinux, stacks
from gpuforge.audit.findings import UNKNOWN
from gpuforge.audit.loading import search
from gpuforge.audit.loading.libraries import Library
from gpuforge.audit.loading.loader import REINSTALL, Process, Refused
from gpuforge.binaries import elf, pe

# glibc keeps 1,664 bytes of each thread's storage for the libraries that are loaded later, and rounds that up a little.
_SPARE_STATIC_TLS = 2048
_FIRST_GLIBC_WITHOUT_EXECUTABLE_STACK = "GLIBC_2.41"
_IN_EVERY_PYTHON = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0")


def check(process: Process) -> None:
    """Raises `Refused` where the real loader would fail."""
    for library in process.loaded:
        if library.binary.host:
            _check_versions(process, library, library.binary.host)
            if not process.is_program:
                _check_dlopen(process, library, library.binary.host)
    runtimes = sorted({each.soname for each in process.loaded if each.soname.startswith("libamdhip64.so.")})
    if len(runtimes) > 1:
        fix = f"install the build of {process.short_label} for the installed major version of ROCm"
        raise Refused(f"would load both {' and '.join(runtimes)}, which cannot share a GPU's memory", fix)
    for library in process.loaded:
        symbols = process.libraries.symbols(library)
        if isinstance(symbols, pe.Symbols):
            _check_windows_symbols(process, library, symbols)
        elif symbols:
            _check_symbols(process, library, symbols)
        else:
            raise process.refusal(library, "has a damaged table of symbols", REINSTALL, UNKNOWN)


def _check_versions(process: Process, library: Library, file: elf.File) -> None:
    for name, version in reversed(file.needed_versions):
        provider = process.by_name.get(name)
        defined = provider.defined_versions if provider else []
        if provider and defined and version not in defined:
            if version.startswith("GLIBC_"):
                needs, has = (manylinux.newest(each).get("GLIBC", ()) for each in (file.symbol_versions, defined))
                wanted = manylinux.dotted(needs) if needs > has else version
                cause = f"needs glibc {wanted}, and this system has {manylinux.dotted(has)}"
                raise process.refusal(library, cause, "use a newer Linux, or a build for an older one")
            cause = f"needs version {version} of {name}, which {provider.label} does not have"
            raise process.refusal(library, cause, f"install a newer {name}, or a build for the one that you have")


def _check_dlopen(process: Process, library: Library, file: elf.File) -> None:
    """What the loader refuses only once a program is running."""
    libc, tunables = process.by_name.get("libc.so.6"), os.environ.get("GLIBC_TUNABLES", "")
    is_new_glibc = libc and _FIRST_GLIBC_WITHOUT_EXECUTABLE_STACK in libc.defined_versions
    if file.has_executable_stack and is_new_glibc and "execstack=2" not in tunables:
        cause = "asks for an executable stack, which glibc 2.41 and later refuse"
        raise process.refusal(library, cause, "install a newer build, or run `patchelf --clear-execstack` on it")
    if file.refuses_dlopen or (file.is_program and file.soname):
        raise process.refusal(library, "is linked so that it cannot be loaded at run time", "build it again")
    is_preloaded = os.path.basename(library.path) in os.environ.get("LD_PRELOAD", "")
    if file.static_tls_bytes > _SPARE_STATIC_TLS and "optional_static_tls" not in tunables and not is_preloaded:
        cause = f"needs {file.static_tls_bytes:,} bytes of static TLS, more than the loader has to spare"
        raise process.refusal(library, cause, f"run with LD_PRELOAD={library.path}")


def _check_symbols(process: Process, library: Library, symbols: elf.Symbols) -> None:
    """Python and ctypes bind every symbol at once, so one that is missing stops the whole library."""
    absent = [name for name, found in process.by_name.items() if not found]
    if not all(map(stacks.is_driver, absent)):
        return
    missing = _without(process, set(symbols.imports), process.loaded + process.interpreter)
    missing = {each for each in missing if not (absent and re.match(rb"cu[A-Z]|cuvid|nvml", each))}
    if not process.interpreter:
        missing = _without_the_host_program(process, missing)
    for provider in _global_libraries(process) if missing else []:
        rest = _without(process, missing, [provider])
        if rest != missing and (not process.is_ours(provider) or process.is_preloaded(provider)):
            missing = rest
    if not missing:
        return
    symbol = min(missing).decode("utf-8", "replace")
    count = f" (and {len(missing) - 1} more)" if len(missing) > 1 else ""
    torch = next((each.owner for each in process.loaded if stacks.core_of(each.soname) == stacks.TORCH), None)
    if re.match(r"_?Py", symbol):
        cause, fix = "this Python does not have", "install the build for this version of Python"
    elif re.search(r"3c10|N2at|6caffe2|5torch|^aoti_torch|^torch_|THP", symbol):
        label = torch.label if torch and torch.distribution else "the installed PyTorch"
        cause = f"{label} does not have: it was built for another PyTorch"
        fix = f"install the build of {process.short_label} for {label}, or compile it again"
    else:
        cause = "none of the libraries that load with it has"
        fix = "install the versions that it was built with, and see that LD_LIBRARY_PATH does not name older ones"
    raise process.refusal(library, f"needs the symbol {_readable(symbol)}{count}, which {cause}", fix)


def _without_the_host_program(process: Process, missing: Set[bytes]) -> Set[bytes]:
    """A library may leave it to the program that loads it to bring Python, the C library or the GPU's runtime."""
    if not any(stacks.core_of(name) for name in process.by_name):
        runtime = {each for each in missing if re.match(rb"(__)?(hip|cuda)[A-Z]", each)}
        if runtime:
            process.assumed.add("the runtime of CUDA or HIP")
        missing = missing - runtime
    system = [process.first(search.system_paths(name), True) for name in _IN_EVERY_PYTHON] if missing else []
    return {each for each in _without(process, missing, list(filter(None, system))) if not re.match(rb"_?Py", each)}


def _without(process: Process, names: Set[bytes], providers: Sequence[Library]) -> Set[bytes]:
    for provider in providers:
        symbols = process.libraries.symbols(provider) if names else None
        if isinstance(symbols, elf.Symbols):
            names = names - symbols.exports
    return names


def _global_libraries(process: Process) -> List[Library]:
    """Those that may be loaded first with RTLD_GLOBAL: the package's own, and the CUDA or ROCm that torch loads."""
    own = [process.libraries.of(process.package, name) for name, each in process.package.binaries.items() if each.host]
    shared = process.libraries.named("libtorch_global_deps.so")[:1] if "libc10.so" in process.by_name else []
    theirs = [each for one in shared for name in one.binary.needed for each in process.libraries.named(name)]
    return [] if process.is_program else [each for each in own + theirs if each.soname not in process.by_name]


def _check_windows_symbols(process: Process, library: Library, symbols: pe.Symbols) -> None:
    for name, imports in symbols.imports.items():
        provider = process.by_name.get(name.lower())
        theirs = process.libraries.symbols(provider) if provider else None
        missing = sorted(set(imports) - theirs.exports) if isinstance(theirs, pe.Symbols) else []
        if provider and missing:
            fix = f"install the build of {process.short_label} that was made for it"
            raise process.refusal(library, f"needs the symbol {missing[0]}, which {provider.label} does not have", fix)


def _readable(symbol: str) -> str:
    """A C++ function's qualified name, such as c10::cuda::SetDevice, and then the symbol as the loader prints it."""
    parts, length = [], re.match(r"_ZN?[KRO]*([0-9]{1,3})", symbol)
    while length:
        end = length.end() + int(length.group(1))
        parts.append(symbol[length.end() : end])
        length = re.compile(r"([0-9]{1,3})").match(symbol, end)
    shown = symbol if len(symbol) <= 60 else symbol[:57] + "..."
    return f"{'::'.join(parts)} ({shown})" if parts else shown
