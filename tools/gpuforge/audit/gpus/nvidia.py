"""Whether NVIDIA code runs on a GPU, and which driver it needs for that."""

import ctypes
import os
import re
import sys
from typing import Iterable, List, NamedTuple, Optional, Sequence, Tuple

from gpuforge.audit.findings import JIT, NO, OUTCOMES, PARTIAL, RUNS, UNKNOWN, Finding
from gpuforge.audit.gpus.cuda_code import UNDOCUMENTED_KINDS, Code, Fatbin, Image, Version
from gpuforge.binaries import fatbins
from gpuforge.errors import UsageError

# From NVIDIA's release notes: each release of CUDA, the driver branch that came with it, and its newest PTX.
RELEASES = [
    ((9, 0), 384, (6, 0)),
    ((9, 1), 387, (6, 1)),
    ((9, 2), 396, (6, 2)),
    ((10, 0), 410, (6, 3)),
    ((10, 1), 418, (6, 4)),
    ((10, 2), 440, (6, 5)),
    ((11, 0), 450, (7, 0)),
    ((11, 1), 455, (7, 1)),
    ((11, 2), 460, (7, 2)),
    ((11, 3), 465, (7, 3)),
    ((11, 4), 470, (7, 4)),
    ((11, 5), 495, (7, 5)),
    ((11, 6), 510, (7, 6)),
    ((11, 7), 515, (7, 7)),
    ((11, 8), 520, (7, 8)),
    ((12, 0), 525, (8, 0)),
    ((12, 1), 530, (8, 1)),
    ((12, 2), 535, (8, 2)),
    ((12, 3), 545, (8, 3)),
    ((12, 4), 550, (8, 4)),
    ((12, 5), 555, (8, 5)),
    ((12, 6), 560, (8, 5)),
    ((12, 7), 565, (8, 6)),
    ((12, 8), 570, (8, 7)),
    ((12, 9), 575, (8, 8)),
    ((13, 0), 580, (9, 0)),
    ((13, 1), 590, (9, 1)),
    ((13, 2), 595, (9, 2)),
    ((13, 3), 610, (9, 3)),
    ((13, 4), 615, (9, 4)),
    ((13, 5), 620, (9, 5)),
]
# The release of CUDA that first knew each GPU. An older driver does not find it at all.
_FIRST_RELEASE = {75: (10, 0), 80: (11, 0), 86: (11, 1), 87: (11, 4), 89: (11, 8), 90: (11, 8), 100: (12, 8)}
_FIRST_RELEASE.update({101: (12, 8), 103: (12, 9), 107: (13, 4), 110: (13, 0), 120: (12, 8), 121: (12, 9)})
# The last release whose driver supports the GPUs below each number: Kepler, and then Maxwell to Volta.
_LAST_RELEASE = {50: (11, 4), 75: (13, 0)}
_FIRST_WITH_ZSTD = (12, 4)
# From this release on, Jetson's GPUs run the machine code of the other GPUs of their generation.
_FIRST_WITH_JETSON_UNIFIED = (13, 2)
# NVIDIA's own libraries have kernels that are tuned for each GPU, and choose among them when they run.
OWN_LIBRARY = r"(lib)?(cublas|cudnn|cufft|curand|cusolver|cusparse|cutensor|nccl|npp|nvinfer|nvjpeg|nvshmem)"
# So does any library with this many fat binaries that are each for only some of the GPUs that it supports.
_MANY_SPECIALIZED = 100


class Driver(NamedTuple):
    # The newest release of CUDA that it supports.
    cuda: Version
    compiles_ptx: bool = True
    ignores_cubins: bool = False
    # Whether it is newer than the table, so that it may support more than `cuda`.
    is_newer: bool = False


def driver_for(cuda: Version) -> str:
    """What to call the oldest driver that supports this release."""
    branch = branch_for(cuda)
    return f"driver {branch}" if branch else f"a driver for CUDA {cuda[0]}.{cuda[1]}"


def branch_for(cuda: Version) -> Optional[int]:
    return next((branch for release, branch, _ in RELEASES if release >= cuda), None)


def parse_driver(text: str) -> Driver:
    """A driver's version, such as 570.86.10, or the version of CUDA that it supports, such as 12.8."""
    match = re.fullmatch(r"r?([0-9]{1,4})(?:\.([0-9]{1,3}))?(\.[0-9]+)?", text.strip().lower())
    first = int(match.group(1)) if match else 0
    if match and RELEASES[0][0][0] <= first < 100:
        return Driver((first, int(match.group(2) or 0)))
    supported = [release for release, branch, _ in RELEASES if branch <= first]
    if not supported:
        fix = "give it as nvidia-smi prints it, such as 570.86.10, or give the CUDA version beside it, such as 12.8"
        raise UsageError(f"--driver {text} is not the version of an NVIDIA driver from {RELEASES[0][1]} on", fix)
    return Driver(supported[-1], is_newer=first >= RELEASES[-1][1] + 5)


def local() -> Tuple[List[str], Optional[Driver]]:
    """This machine's GPUs and driver. The driver itself is asked, so CUDA_VISIBLE_DEVICES applies."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return [], None
    version, count, device, major, minor = (ctypes.c_int() for _ in range(5))
    if library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count)):
        return [], None
    library.cuDriverGetVersion(ctypes.byref(version))
    gpus = []
    for index in range(count.value):
        library.cuDeviceGet(ctypes.byref(device), index)
        for value, attribute in ((major, 75), (minor, 76)):  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
            library.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
        gpus.append(f"sm_{major.value}{minor.value}")
    return gpus, Driver(
        (version.value // 1000, version.value % 1000 // 10),
        compiles_ptx="1" not in (os.environ.get("CUDA_DISABLE_PTX_JIT"), os.environ.get("CUDA_DISABLE_JIT")),
        ignores_cubins="1" in (os.environ.get("CUDA_FORCE_PTX_JIT"), os.environ.get("CUDA_FORCE_JIT")),
    )


def targets(codes: Iterable[Code]) -> List[str]:
    """Every target that any of them has."""
    every = (fatbin for code in codes for fatbin in [*code.registered, *code.relocatable, *code.alternatives])
    return _names(image for fatbin in every for image in fatbin)


def judge(name: str, code: Code, gpu: str, driver: Optional[Driver]) -> Finding:
    """The finding for one file. A kernel fails at launch if its own fat binary has nothing for the GPU."""
    number = int(gpu[len("sm_") :])
    last = min((release for limit, release in _LAST_RELEASE.items() if number < limit), default=None)
    if driver and last and driver.cuda > last:
        return Finding(NO, f"cannot reach {gpu}, which no driver after {branch_for(last)} supports", "use that driver")
    linkable = [_fatbin(each, code, number, driver) for each in code.relocatable]
    found = {each: _fatbin(each, code, number, driver) for each in code.registered if _loads(each)}
    if linkable and all(each.works for each in linkable):
        found = {fatbin: _worst(linkable) if each.outcome == NO else each for fatbin, each in found.items()}
    parts = list(found.values())
    unused = [fatbin for fatbin, each in found.items() if each.outcome == NO]
    if len(unused) < len(found) and _chooses(name, code):
        parts, unused = [min(parts, key=_badness)], []
    elif len(unused) < len(found):
        # Code for sm_90a, say, can only be meant for that GPU, so a library has to check before it launches it.
        unused = [each for each in unused if all(image.suffix and not _fits(image, code, number) for image in each)]
        parts = [each for fatbin, each in found.items() if fatbin not in unused]
    choices = [_fatbin(each, code, number, driver) for each in code.alternatives if _loads(each)]
    if choices:
        parts.append(min(choices, key=_badness))
    if not parts:
        return Finding(UNKNOWN, "has only GPU code that is not linked yet", "audit what it is linked into")
    worst = _worst(parts)
    if worst.outcome == NO and any(each.works for each in parts):
        return worst._replace(outcome=PARTIAL, cause=worst.cause.replace("has code", "has kernels with code", 1))
    if all(each.cause.startswith("has code only") for each in parts):
        return _lacking([image for each in [*code.registered, *code.alternatives] for image in each], number)
    if worst.works and unused:
        names = ", ".join(_names(image for each in unused for image in each))
        return worst._replace(cause=f"also has kernels that are only for other GPUs: {names}")
    return worst


def with_driver(finding: Finding, cuda: Version, reason: str, driver: Optional[Driver]) -> Finding:
    """The finding, given that something else also needs a driver that supports this release of CUDA."""
    if not finding.works:
        return finding
    if not driver or cuda <= driver.cuda:
        return finding._replace(cuda=max(cuda, finding.cuda or cuda))
    if driver.is_newer:
        return Finding(UNKNOWN, f"{reason}, which is newer than this tool", "give --driver as a version of CUDA", cuda)
    has = f"CUDA {driver.cuda[0]}.{driver.cuda[1]}"
    cause = f"{reason}, which needs {driver_for(cuda)} or later, and this driver supports only {has}"
    return Finding(NO, cause, f"update the driver, or install a build for {has}", cuda)


def _fatbin(fatbin: Fatbin, code: Code, gpu: int, driver: Optional[Driver]) -> Finding:
    """As the driver does, this takes machine code if there is some, and else the PTX that is closest to the GPU."""
    fitting = [image for image in fatbin if _fits(image, code, gpu)]
    cubins = [image for image in fitting if image.kind == fatbins.CUBIN]
    if cubins and not (driver and driver.ignores_cubins):
        return _needs(Finding(RUNS), cubins[-1], code, gpu, driver)
    ptx = [image for image in fitting if image.kind == fatbins.PTX]
    if ptx and driver and not driver.compiles_ptx:
        return Finding(NO, f"has only PTX for sm_{gpu}, and the driver's JIT is off", "unset CUDA_DISABLE_PTX_JIT")
    if ptx:
        return _needs(Finding(JIT), ptx[-1], code, gpu, driver)
    if cubins:
        return Finding(NO, "has no PTX, and the driver is told to ignore machine code", "unset CUDA_FORCE_PTX_JIT")
    if any(image.kind in UNDOCUMENTED_KINDS for image in fatbin):
        return Finding(UNKNOWN, "has a kind of GPU code whose rules this tool does not know", "update this tool")
    return _lacking(fatbin, gpu)


def _needs(finding: Finding, image: Image, code: Code, gpu: int, driver: Optional[Driver]) -> Finding:
    """A driver runs the machine code of any release with its major version, but only the PTX that it knows."""
    needs = [(_FIRST_RELEASE.get(gpu, RELEASES[0][0]), f"would run on sm_{gpu}")]
    if code.toolkit:
        needs.append(((code.toolkit[0], 0), f"is built with CUDA {code.toolkit[0]}"))
    if image.needs_zstd:
        needs.append((_FIRST_WITH_ZSTD, "has its GPU code compressed with zstd"))
    if image.version:
        major, minor = image.version
        release = next((release for release, _, ptx in RELEASES if ptx >= image.version), None)
        if not release and major != RELEASES[-1][2][0]:
            return Finding(UNKNOWN, f"has PTX {major}.{minor}, which this tool does not know", "update this tool")
        needs.append((release or (RELEASES[-1][0][0], minor), f"reaches sm_{gpu} only through PTX {major}.{minor}"))
    return with_driver(finding, *max(needs), driver)


def _fits(image: Image, code: Code, gpu: int) -> bool:
    is_unified = bool(code.toolkit and code.toolkit >= _FIRST_WITH_JETSON_UNIFIED)
    return fatbins.runs_on(image.kind, image.architecture, image.suffix, gpu, jetson_is_apart=not is_unified)


def _lacking(present: Sequence[Image], gpu: int) -> Finding:
    numbers = [image.architecture for image in present]
    age = "an older release, or " if gpu < min(numbers) else "a newer release, or " if gpu > max(numbers) else ""
    fix = f"install {age}a build for sm_{gpu}; from source, compile with -arch=sm_{gpu}"
    return Finding(NO, f"has code only for {', '.join(_names(present))}", fix)


def _chooses(name: str, code: Code) -> bool:
    """Whether no GPU is in all of its fat binaries by design, as in a library that cuBLAS is linked into."""
    if re.match(OWN_LIBRARY, os.path.basename(name)):
        return True
    generations = {fatbin: {image.architecture // 10 for image in fatbin} for fatbin in code.registered}
    lone = [fatbin for fatbin, each in generations.items() if len(each) == 1]
    is_spread = len({min(generations[fatbin]) for fatbin in lone}) > 2
    return is_spread and sum(code.registered[fatbin] for fatbin in lone) >= _MANY_SPECIALIZED


def _loads(fatbin: Fatbin) -> bool:
    return any(image.kind != fatbins.LTO for image in fatbin)


def _badness(finding: Finding) -> Tuple[int, Version]:
    """Of those that fail, one that a newer driver would cure is the best."""
    return OUTCOMES.index(finding.outcome), finding.cuda or (99, 0)


def _worst(findings: List[Finding]) -> Finding:
    worst = max(findings, key=_badness)
    return worst._replace(cuda=worst.cuda and max(each.cuda for each in findings if each.cuda))


def _names(images: Iterable[Image]) -> List[str]:
    """In nvcc's words: sm_90 is machine code, and compute_90 is PTX."""
    prefixes = {fatbins.CUBIN: "sm", fatbins.PTX: "compute"}
    keys = {(image.kind == fatbins.PTX, image.architecture, image.suffix, image.kind) for image in images}
    return [f"{prefixes[kind]}_{number}{suffix}" for _, number, suffix, kind in sorted(keys) if kind in prefixes]
