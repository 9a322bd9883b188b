"""The checks of GPU code and RECORD that `audit`, `repair` and `build` share, and that of JAX's pair of wheels."""

import re
from typing import Iterator, List, Optional, Sequence

from gpuforge.audit import wheels
from gpuforge.audit.gpus import amd, nvidia
from gpuforge.audit.packages import Package
from gpuforge.base import console
from gpuforge.errors import ForgeError, MismatchError, Problems, UsageError
from rocm_jax.inputs import jax_tree


def faults(
    package: Package, code: amd.Coverage, wanted: Sequence[str], beside_code: bool = False
) -> Iterator[ForgeError]:
    """Code that is damaged is always a fault. Code that is elsewhere is one only if a target is asked for."""
    if package.wheel and package.wheel.damage:
        yield wheels.DamagedWheel(package.path, package.wheel.damage)
    unknown = [name for name, binary in package.binaries.items() if binary.is_unreadable]
    undecided = [target for target in wanted if code.runs_on(target) is None]
    # Debug files and the like have no say beside real code, whether or not they are in its package.
    if undecided and not unknown:
        unknown = [name for name in code.unknown if not (beside_code and package.binaries[name].skipped)]
    if unknown:
        name, others = unknown[0], f" (and {len(unknown) - 1} more)" if len(unknown) > 1 else ""
        where = package.path if package.path.endswith(name) else f"{name} in {package.label}"
        fix = amd.NAME_THE_ARCHIVE if name in code.archives else package.binaries[name].remedy
        yield UsageError(f"cannot tell which GPUs {where} is for: {code.unknown[name]}{others}", fix)
    elif undecided and not code.unknown:
        cause = f"cannot tell whether the generic code of {package.label} runs on {', '.join(undecided)}"
        yield UsageError(cause, "update this tool: that processor or that generic target is newer than its table")
    absent = missing(package, code, wanted)
    if absent:
        at_fault = sorted({name for target in absent for name in code.lacking(target)})
        where = f" in {console.listed(at_fault)}" if at_fault else ", nor for any GPU"
        fix = "; or ".join(amd.remedies(code, absent[0], package.distribution))
        yield MismatchError(f"{package.label} has no code for {', '.join(absent)}{where}", fix)


def check_together(audited: Sequence[Package], wanted: Sequence[str], problems: Problems) -> List[amd.Coverage]:
    """Note the faults of each package, and return what each runs on. One at least must have GPU code."""
    codes = [amd.coverage(package, audited) for package in audited]
    has_code = any(code.bundles for code in codes)
    for package, code in zip(audited, codes):
        for fault in faults(package, code, wanted, has_code):
            problems.add(fault)
    if wanted and not problems.failures and not has_code:
        others = nvidia.targets(each.cuda for package in audited for each in package.binaries.values() if each.cuda)
        cause = f"only for NVIDIA's {console.listed(others)}" if others else "nor for any GPU of AMD's"
        fix = "install a build for ROCm; `gpuforge audit` answers for NVIDIA's GPUs"
        if not others:
            fix = "name the package that has the kernels too, such as JAX's ROCm plugin; if this one compiles them at "
            fix += "run time or only calls ROCm's libraries, audit the ROCm folder"
        problems.add(MismatchError(f"nothing here has code for {', '.join(wanted)}, {cause}", fix))
    return codes


def missing(package: Package, code: amd.Coverage, wanted: Sequence[str]) -> List[str]:
    """Of the packages with no GPU code, only JAX's plugin and pjrt are wrong."""
    if not code.bundles and not code.unknown:
        return list(wanted) if jax_tree.role(package.distribution) in jax_tree.WITH_GPU_CODE else []
    return [target for target in wanted if code.runs_on(target) is False]


def check_pairs(audited: Sequence[Package], problems: Problems) -> None:
    """JAX's plugin and its pjrt work only as a pair. A wheelhouse may hold several releases, so one partner will do."""
    plugins = [each for each in audited if jax_tree.role(each.distribution) == jax_tree.PLUGIN]
    pjrts = [each for each in audited if jax_tree.role(each.distribution) == jax_tree.PJRT]
    if not plugins or not pjrts:
        return
    rows = [[_difference(plugin, pjrt) for pjrt in pjrts] for plugin in plugins]
    for differences in filter(all, [*rows, *zip(*rows)]):
        problems.add(MismatchError(str(differences[0]), "take the plugin and the pjrt from one build"))
    for package in plugins + pjrts:
        code = amd.coverage(package, audited)
        if not code.bundles and not code.unknown:
            problems.add(MismatchError(f"{package.label} has no GPU code", "build it again, with --config=rocm"))


def _difference(plugin: Package, pjrt: Package) -> Optional[str]:
    both = f"{plugin.label} and {pjrt.label}"
    if plugin.distribution.rpartition("_")[0] != pjrt.distribution.rpartition("_")[0]:
        return f"{both} are for different major versions of ROCm"
    # Some releases name their wheels jax_rocm60 whichever ROCm they are built for.
    ours, theirs = (re.findall(r"libamdhip64\.so\.\S+", " ".join(each.needed_libraries)) for each in (plugin, pjrt))
    if ours and theirs and ours != theirs:
        return f"{both} are for different major versions of ROCm: they need {ours[0]} and {theirs[0]}"
    # A plugin may accept every post-release of its pjrt, as with `==0.9.1.*`. A local version names a ROCm build.
    (own, _, own_build), (other, _, other_build) = plugin.version.partition("+"), pjrt.version.partition("+")
    prefixes = re.findall(r"(?m)^jax[-_]rocm\d*[-_]pjrt[ (]*== *([\d.]+\.)\*", "\n".join(plugin.requires))
    is_accepted = own == other or (other + ".").startswith(tuple(prefixes))
    return None if is_accepted and own_build == other_build else f"{both} are of different versions"
