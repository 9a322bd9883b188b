"""Whether a package's kernels would launch on a GPU of either vendor."""

import re
from typing import Dict, List, Optional, Sequence, Set

from gpuforge.audit import packages, stacks, variants
from gpuforge.audit.contents import Binary
from gpuforge.audit.findings import NO, OUTCOMES, RUNS, Finding
from gpuforge.audit.gpus import amd, cuda_code, nvidia
from gpuforge.audit.packages import Package

_VENDOR_NAMES = {stacks.CUDA: "NVIDIA", stacks.ROCM: "AMD"}


def judge(
    package: Package, loaded: Package, gpu: str, driver: Optional[nvidia.Driver], together: Sequence[Package]
) -> List[Finding]:
    """The finding for each part, or one for the whole package.

    `loaded` is the package without the files that would not load, and with the libraries that it brings from outside.
    """
    built_for, stack = vendors(package) or vendors(loaded), stacks.of_gpu(gpu)
    if built_for and stack not in built_for:
        cause = f"is built for {_VENDOR_NAMES[min(built_for)]} GPUs only"
        return [Finding(NO, cause, f"install its build for {stack}, if it has one")]
    has_loaded = all(name in loaded.binaries for name in package.binaries if "libtorch" in name)
    if package.key == "torch" and has_loaded and not built_for:
        return [Finding(NO, "is a build for the CPU only", f"install PyTorch's build for {stack}")]
    if stack == stacks.ROCM:
        return amd.judge(amd.coverage(loaded, together), gpu, package.distribution)
    found = {name: nvidia.judge(name, each, gpu, driver) for name, each in _cuda_code(loaded, gpu).items()}
    for name, binary in loaded.binaries.items():
        for major in re.findall(r"(?:libcudart\.so\.|cudart64_)(\d\d)", " ".join(binary.needed)):
            finding = found.get(name, Finding(RUNS))
            limited = nvidia.with_driver(finding, (int(major), 0), f"is built with CUDA {major}", driver)
            if name in found or limited.outcome != RUNS:
                found[name] = limited
    # Of the copies of a library for several GPUs, only the one that does best counts.
    ranked = sorted(found, key=lambda name: OUTCOMES.index(found[name].outcome), reverse=True)
    best = {variants.for_any_gpu(name): name for name in ranked}.values()
    return [each._replace(file=name) for name, each in found.items() if name in best]


def for_these_gpus(package: Package, gpus: Sequence[str]) -> Package:
    """A package with a backend for each vendor never loads the one for the vendor that is not there."""
    wanted = set(map(stacks.of_gpu, gpus)) & vendors(package)
    kept = {name: each for name, each in package.binaries.items() if (_stacks(each) or wanted) & wanted}
    return package._replace(binaries=kept) if wanted else package


def code_for(package: Package) -> Set[str]:
    """The stacks that it has GPU code for."""
    found = {stacks.CUDA for each in package.binaries.values() if each.cuda}
    has_amd_code = any(each.has_amd_code for each in package.binaries.values()) or amd.aotriton_targets(package)
    return found | {stacks.ROCM} if has_amd_code else found


def vendors(package: Package) -> Set[str]:
    """The stacks that it has code for, or else those that it links to."""
    return code_for(package) or {stack for each in package.binaries.values() for stack in _stacks(each)}


def _stacks(binary: Binary) -> Set[str]:
    """Those that it has code for or links to."""
    found = set(map(stacks.stack_of, binary.needed))
    found |= {stacks.CUDA if binary.cuda else None, stacks.ROCM if binary.has_amd_code else None}
    return _VENDOR_NAMES.keys() & found


def _cuda_code(package: Package, gpu: str) -> Dict[str, cuda_code.Code]:
    """Each library's code. The cubins of one folder are alternatives, so they count as one."""
    found: Dict[str, cuda_code.Code] = {}
    folders: Dict[str, Dict[str, cuda_code.Code]] = {}
    for name, binary in package.binaries.items():
        if binary.cuda:
            group = found if binary.host or binary.windows else folders.setdefault(packages.kernel_folder(name), {})
            group[name] = binary.cuda
    for folder, files in folders.items():
        alternatives = sorted({fatbin for code in files.values() for fatbin in code.alternatives})
        usable = [code for code in files.values() if nvidia.judge(folder, code, gpu, None).works]
        toolkit = min((code.toolkit for code in usable if code.toolkit), default=None)
        found[min(files) if len(files) == 1 else f"the folder {folder}"] = cuda_code.Code({}, [], alternatives, toolkit)
    return found
