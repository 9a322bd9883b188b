"""What is known of how particular packages choose among their libraries, which their files alone do not show."""

import os
import re
from typing import Dict, List, Optional, Sequence, Tuple

from gpuforge.audit import packages
from gpuforge.audit.loading import sources
from gpuforge.audit.packages import Package

# Files with GPU code that ordinary use of their package never loads, each with what does load it.
_ON_DEMAND = {
    r"/(lib)?(cupti|checkpoint\.|nvperf_|pcsamplingutil)[^/]*$": "a profiler",
    r"/(lib)?torch_cuda_linalg\.": "torch.linalg, and only its MAGMA backend needs these kernels",
    r"(^|/)torch/(bin|test)/": "PyTorch's own tests",
}
# A library with a copy for each release of CUDA or ROCm, such as libbitsandbytes_cuda128.so or cuda_v12/libggml.so.
_RELEASE = r"(?:^|[/_-])(cuda|cu|rocm|hip)(?:_v)?(\d{2,3})[/._]"
# A library with a copy for each GPU, such as sm90/ops.so or _attention_gfx942.so.
_GPU = r"(?<![a-z0-9])(sm_?\d{2,3}[af]?|gfx\d{2,3}[0-9a-fx])(?![a-z0-9])"
# From this release on, bitsandbytes takes the closest library of the same major version if none matches exactly.
_BITSANDBYTES_FALLS_BACK = (0, 50)

# The two parts of cuda128.
Label = Tuple[str, str]


def loaded_only_by(name: str) -> Optional[str]:
    portable = name.replace(os.sep, "/")
    return next((user for pattern, user in _ON_DEMAND.items() if re.search(pattern, portable)), None)


def in_ordinary_use(package: Package) -> Package:
    return package._replace(
        binaries={name: each for name, each in package.binaries.items() if not loaded_only_by(name)}
    )


def for_any_gpu(name: str) -> str:
    """The same for files whose names differ only in a GPU. A package loads the one that suits."""
    return re.sub(_GPU, "*", name)


def choices(package: Package, others: Sequence[Package], for_nvidia: bool) -> Dict[str, Optional[Package]]:
    """For each release that it may take, such as "CUDA 12.8", the package with only that copy, or None if it has none.

    There is only one if the PyTorch that decides it is among `others`. Its name is empty if there are no such copies.
    """
    matches = {name: re.search(_RELEASE, packages.installed_path(name)) for name in package.binaries}
    labels = {name: (match.group(1), match.group(2)) for name, match in matches.items() if match}
    if len(set(labels.values())) < 2:
        return {"": package}
    torch = next((sources.torch_release(each) for each in others if each.key == "torch"), None)
    is_cuda = torch[0] if torch else for_nvidia
    available = sorted({each for each in labels.values() if each[0].startswith("cu") == is_cuda}, key=_release)
    if torch and available:
        wanted = _beside_torch(package, available, torch[1])
        if wanted in available:
            available = [wanted]
        elif package.key == "bitsandbytes":
            return {_described(wanted): None}

    def with_only(label: Label) -> Package:
        kept = {name: each for name, each in package.binaries.items() if labels.get(name, label) == label}
        return package._replace(binaries=kept)

    return {_described(label): with_only(label) for label in available} or {"": package}


def _beside_torch(package: Package, available: List[Label], release: Tuple[int, int]) -> Label:
    """The copy for PyTorch's release, or else the closest of its major version, preferring an older one."""
    backend, (major, minor) = available[0][0], release
    exact = (backend, f"{major}{minor}")
    if package.key == "bitsandbytes":
        override = os.environ.get(f"BNB_{backend.upper()}_VERSION", "")
        if re.fullmatch(r"[0-9]{2,}", override):
            return backend, override
        if tuple(map(int, re.findall(r"\d+", package.version)[:2])) < _BITSANDBYTES_FALLS_BACK:
            return exact
    same_major = [each for each in available if _release(each)[0] == major]
    older = [each for each in same_major if _release(each)[1] <= minor]
    return older[-1] if older else same_major[0] if same_major else exact


def _described(label: Label) -> str:
    return "{} {}.{}".format("CUDA" if label[0].startswith("cu") else "ROCm", *_release(label))


def _release(label: Label) -> Tuple[int, int]:
    """cuda128 is 12.8 and rocm714 is 7.14, since a major version that starts with 1 has two digits."""
    digits = label[1]
    width = 2 if digits.startswith("1") else 1
    return int(digits[:width]), int(digits[width:] or 0)
