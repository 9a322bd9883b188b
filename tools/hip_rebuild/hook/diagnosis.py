"""From what the trials saw to the causes of a failure, each with a fix."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuforge.base import console
from hip_rebuild.hook import installation
from hip_rebuild.hook.runtime import inductor, triton_cache
from hip_rebuild.hook.runtime.inductor import series
from hip_rebuild.target.interpreter import Facts, Interpreter
from hip_rebuild.target.trials import FUNCTION, Trial

_OLD_PTXAS = r"Value '(sm_\w+)' is not defined for option 'gpu-name'|Unsupported \.(?:version|target) ('?[\w.]+'?)"
_NO_COMPILER = "InvalidCxxCompiler|CppCompileError|is not found|Python\\.h|'openssl'"
# What Inductor takes from its cache unchecked.
_COMPILED = ("??/*.py", "??/*.so", "??/*.pyd", "*.gch")


class Finding(NamedTuple):
    cause: str
    # It is empty for a line that only gives the evidence for another finding.
    fix: str = ""


def explain(target: Interpreter, found: Facts, tried: Sequence[Trial]) -> list[Finding]:
    """Why a program would fail in that Python. The list is empty if it would not."""
    kernels = [trial for trial in tried if trial.subject != FUNCTION]
    findings = list(_wrong_triton(target, found, tried))
    if kernels and all(trial.no_driver for trial in kernels):
        findings += _no_gpu(kernels)
    for trial in tried:
        if trial.error:
            known = list(_causes(target, found, trial))
            fix = "" if known or findings else "correct what that error reports"
            # A compiler's or a loader's own words say more than the exception that follows them.
            said = re.findall(r"^.*\b(?:error|fatal)\b.*: .*$", trial.output, re.MULTILINE)[:1]
            findings += [*known, *map(Finding, said), Finding(f"{trial.subject}: {trial.error[:300]}", fix)]
        findings += _damaged_entries(target, found, trial)
    return list(dict.fromkeys(findings))


def summary(findings: Sequence[Finding]) -> tuple[str, str]:
    """The causes and the fixes, as an error gives them."""
    fixes = dict.fromkeys(finding.fix for finding in findings if finding.fix)
    return "\n".join(finding.cause for finding in findings), "; ".join(fixes)


def too_old(target: Interpreter, found: Facts) -> Finding | None:
    if not () < series(found.triton) < (3, 1):
        return None
    fix = f'upgrade it to the release that suits your PyTorch: pip install -U "{target.triton_name}>=3.1"'
    return Finding(f"Triton {found.triton} has no compile step that the hook can replace", fix)


def _install(target: Interpreter) -> str:
    return f'run `hip-rebuild install --python-exe "{target.path}"`'


def _wrong_triton(target: Interpreter, found: Facts, tried: Sequence[Trial]) -> Iterator[Finding]:
    """Inductor uses Triton's internals, so only a function that was compiled for the GPU can excuse a mismatch."""
    if not found.triton or not found.torch_needs or any(trial.steps.get("gpu") for trial in tried):
        return
    name, version = found.torch_needs
    if series(version) != series(found.triton):
        wanted = "triton-windows=={}.{}.*".format(*series(version)) if target.windows else f"{name}=={version}"
        cause = f"torch requires {name} {version}, but this Python has Triton {found.triton}"
        yield Finding(cause, f'run `"{target.path}" -m pip install "{wanted}"`')


def _no_gpu(kernels: Sequence[Trial]) -> Iterator[Finding]:
    if wrong_torch := [trial for trial in kernels if trial.wrong_torch]:
        fix = "install the build of torch for your GPU and its driver, and check CUDA_VISIBLE_DEVICES"
        yield from (Finding(str(trial.no_driver), fix) for trial in wrong_torch)
    else:
        fix = "install the GPU's driver, or give the container its GPU; for ROCm, TRITON_LIBHIP_PATH can name it"
        yield from (Finding(f"no {trial.subject} driver was found: {trial.no_driver}", fix) for trial in kernels)


def _causes(target: Interpreter, found: Facts, trial: Trial) -> Iterator[Finding]:
    """The causes that we know, of which the first that fits is the only one."""
    said = f"{trial.error}\n{trial.output}"
    if trial.import_failed:
        fix = "install what that names (Triton 3.1 and 3.2 need setuptools), or install it again"
        yield Finding(f"{target.path} cannot import its {trial.import_failed}", fix)
    elif trial.unusable_caches:
        yield from map(Finding._make, trial.unusable_caches)
    elif "/sbin/ldconfig" in said and not found.starts_hook:
        yield Finding("Triton looks for the driver with /sbin/ldconfig, which this system lacks", _install(target))
    elif old := re.search(_OLD_PTXAS, said):
        # Triton knows the ptxas of CUDA 13 from 3.5 on.
        package = "nvidia-cuda-nvcc" if series(found.triton) >= (3, 5) else "nvidia-cuda-nvcc-cu12"
        yield Finding(
            f"the ptxas that Triton runs is too old for this GPU: it does not know {old[1] or old[2]}",
            f"set {trial.ptxas_variable} to a newer ptxas, such as the one of `pip install -U {package}`",
        )
    elif trial.reused and not found.starts_hook:
        cause = f"Triton's cache holds a module that is damaged, or is for another Python: {trial.reused}"
        yield Finding(cause, _install(target))
    elif trial.hook == "other":
        fix = f"mend your own triton.knobs.build.impl, or remove it and {_install(target)}"
        yield Finding("a hook of your own does Triton's compile step", fix)
    elif any(installation.is_damaged(target.outer(site)) for site in found.sites):
        yield Finding("the hook is damaged, or is one of an earlier release", _install(target))
    elif trial.subject == FUNCTION:
        yield from _function_causes(target, found, trial)
    elif finding := too_old(target, found):
        yield finding
    elif found.starts_hook:
        for reason in re.findall(r"^gpuforge: (.*), so Triton", trial.output, re.MULTILINE):
            if "'cuda.h' file not found" in reason:
                yield Finding(reason, "install CUDA's headers (conda's cuda-cudart-dev), or set CUDA_HOME to a toolkit")
            else:
                yield Finding(reason, "install what that names, or reinstall Triton")
    elif trial.steps.get("kernel") is not False:
        lacks = list(trial.lacks)
        if "Failed to find C compiler" in said:
            lacks.append("there is no C compiler on PATH")
        elif not lacks and re.search("CalledProcessError|ImportError", said):
            lacks.append("your C compiler cannot build a module that this Python loads")
        yield from (Finding(lack, _install(target)) for lack in lacks)


def _function_causes(target: Interpreter, found: Facts, trial: Trial) -> Iterator[Finding]:
    if trial.steps.get("gpu") is False:
        if not found.triton:
            yield Finding("torch.compile needs Triton for a GPU", f"install {target.triton_name} there")
    elif re.search(_NO_COMPILER, str(trial.error)):
        known = "{}.{} to {}.{}".format(*inductor.OLDEST, *inductor.NEWEST)
        if not inductor.OLDEST <= series(found.torch) <= inductor.NEWEST:
            cause = f"there is no C++ compiler that works, and the hook serves only torch {known}"
            yield Finding(cause, "install a C++ compiler and Python's headers, or one of those releases of torch")
        elif not found.starts_hook:
            yield Finding("torch.compile has no C++ compiler that works, for CPU tensors", _install(target))


def _damaged_entries(target: Interpreter, found: Facts, trial: Trial) -> Iterator[Finding]:
    """What a trial compiles is not the user's code, so the entries of theirs are looked at."""
    if trial.triton_cache and not found.starts_hook:  # The hook builds such entries again.
        folder = target.outer(trial.triton_cache)
        damaged = [path for path in folder.glob("*/__grp__*.json") if triton_cache.is_damaged(path)]
        if series(found.triton) < (3, 4):  # Later releases build a module again if it does not load.
            damaged += filter(triton_cache.is_blank, [*folder.glob("*/*.so"), *folder.glob("*/*.pyd")])
        if damaged:
            entries = console.listed(sorted({str(path.parent) for path in damaged}), 3)
            yield Finding(f"Triton's cache has damaged entries, whose kernels fail: {entries}", _install(target))
    paths = (path for name in trial.inductor_caches for each in _COMPILED for path in target.outer(name).glob(each))
    for path in sorted(filter(triton_cache.is_blank, paths)):
        yield Finding(f"Inductor's cache has an empty file, which it will not make again: {path}", f'delete "{path}"')
