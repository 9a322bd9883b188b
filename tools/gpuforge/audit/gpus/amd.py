"""Which AMD GPUs a package runs on, and for one that it does not, which of its files are at fault."""

import glob
import os
import re
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence, Set

from gpuforge.audit import packages, variants
from gpuforge.audit.contents import Binary
from gpuforge.audit.findings import JIT, NO, PARTIAL, RUNS, UNKNOWN, Finding
from gpuforge.audit.packages import Package
from gpuforge.binaries import gfx, kpack

NAME_THE_ARCHIVE = "name the wheel with that archive too, or audit the environment with --installed"

# The processors of each of these are close enough that people run one's code on another.
_INTERCHANGEABLE = ("gfx10-3-generic", "gfx11-generic")
# Tensile finds its kernels through an index, which is either for one processor or for all of them.
_TENSILE_FILE = r"TensileLibrary|Kernels\.so-000-"
_TENSILE_INDEX = r"TensileLibrary(?:_lazy)?(?:_(gfx[0-9a-f]+|gfx[\d-]+generic))?(?:-xnack[+-])?\.(?:dat|yaml)(?:\.\w+)?"
_ROCBLAS = r"(^|[/\\])(lib)?rocblas\.(so[.\d]*|dll)$"
# AOTriton's kernels are compressed, in a folder for each GPU or family, such as amd-gfx120x.
_AOTRITON_FOLDER = r"(.*aotriton\.images)/(?:amd-)?(gfx[0-9a-fx]+)/.*|(.*?)/?(?:amd-)?(gfx[0-9a-fx]+)/.*\.aks2"


class Coverage(NamedTuple):
    # The bundles of each part: a library, or a folder of code objects, which are alternatives and count as one bundle.
    bundles: Dict[str, Sequence[List[str]]]
    # For each file whose targets cannot be told, the reason.
    unknown: Dict[str, str]
    # For each library that rocm-kpack has split, where its archives belong.
    archives: Dict[str, List[str]]
    # The parts that are folders, with the path of each.
    folders: Dict[str, str]

    @property
    def targets(self) -> List[str]:
        """Every target that any bundle has."""
        return gfx.ordered(target for each in self.bundles.values() for bundle in each for target in bundle)

    def lacking(self, wanted: str) -> List[str]:
        """A kernel fails at launch if its own bundle lacks the target, so every bundle must have it."""
        return sorted(
            name for name, each in self.bundles.items() if any(_runs(wanted, bundle) is False for bundle in each)
        )

    def runs_on(self, wanted: str) -> Optional[bool]:
        """None if that cannot be told."""
        answers = {_runs(wanted, bundle) for each in self.bundles.values() for bundle in each}
        return False if False in answers else None if None in answers or self.unknown else True


def coverage(package: Package, audited: Sequence[Package] = ()) -> Coverage:
    """ROCm's packages may keep their GPU code in a package for each GPU, so the others in the audit count too."""
    # Two wheels of one distribution are alternatives, and never add to each other.
    others = [each for each in audited if each.key not in ("", package.key) and each.root == package.root]
    together = [package, *others] if package.key else [package]
    found = Coverage({}, {}, {}, {})
    for name, binary in package.binaries.items():
        if binary.unknown:
            found.unknown[name] = binary.unknown
        elif binary.kpack_reference:
            _add_split_library(found, name, binary.kpack_reference, together)
        elif binary.bundles:
            found.bundles[name] = binary.bundles
    _merge_copies(found)
    _add_folders(found, together)
    if not found.bundles and not found.unknown:  # Otherwise "none" would be said of files that were not read.
        found.unknown.update({name: each.skipped for name, each in package.binaries.items() if each.skipped})
    return found


def judge(code: Coverage, gpu: str, distribution: str) -> List[Finding]:
    """The finding for each part."""
    found = []
    for name, bundles in code.bundles.items():
        answers = [_runs(gpu, bundle) for bundle in bundles]
        if False in answers:
            present = ", ".join(bundles[answers.index(False)])
            subject = "has kernels with code" if True in answers else "has code"
            cause = f"{subject} only for {present}" if present else "is missing, or has no code for any GPU"
            fix = "; or ".join(remedies(code, gpu, distribution))
            found.append(Finding(PARTIAL if True in answers else NO, cause, fix, file=name))
        elif None in answers:
            cause = f"has generic code, and {gpu} or that code is newer than this tool's table"
            found.append(Finding(UNKNOWN, cause, "update this tool", file=name))
        else:
            is_native = all(gfx.covered(gpu, set(bundle) - {gfx.SPIRV}) for bundle in bundles)
            found.append(Finding(RUNS if is_native else JIT, file=name))
    split = sorted(code.unknown.keys() & code.archives.keys())
    return found + [Finding(UNKNOWN, f"is split: {code.unknown[name]}", NAME_THE_ARCHIVE, file=name) for name in split]


def remedies(code: Coverage, target: str, distribution: str) -> Iterator[str]:
    """What to do about a target that is missing."""
    name = gfx.processor(target)
    places = [code.archives[each][0] for each in code.lacking(target) if code.archives.get(each)]
    if places:
        yield f"install the device package that has {places[0].replace(kpack.ANY_TARGET, name)}"
    if code.bundles and "xnack" in gfx.features(name):
        without = [part for part in target.split(":") if not part.startswith("xnack")]
        for sign, value in (("+", 1), ("-", 0)):
            other = ":".join([*without, "xnack" + sign])
            if code.runs_on(other):
                yield f"it has code for {other}: ask for that, and run it with HSA_XNACK={value}"
    if distribution.startswith("jax_rocm"):
        yield f"build it with --gpu-targets {name} (a Bazel option or rc file can override the list)"
    else:
        yield f"install a build for {name}, or compile it with --offload-arch={name}"
    family = gfx.generic_of(name)
    if code.bundles and family in _INTERCHANGEABLE:
        close = [each for each in gfx.members(family or "") if code.runs_on(each)]
        if close:
            nearest = min(close, key=lambda each: abs(int(each[3:]) - int(name[3:])))
            version = f"{nearest[3:-2]}.{nearest[-2]}.{nearest[-1]}"
            yield f"try its {nearest} code with HSA_OVERRIDE_GFX_VERSION={version}, which may crash or be wrong"


def aotriton_targets(package: Package) -> Dict[str, Set[str]]:
    """The processors in each folder of AOTriton's images."""
    patterns: Dict[str, Set[str]] = {}
    for name in package.files:
        match = re.fullmatch(_AOTRITON_FOLDER, packages.installed_path(name)) if "gfx" in name else None
        if match:
            folder = match.group(1) or match.group(3) or "."
            patterns.setdefault(folder, set()).add("gfx" + (match.group(2) or match.group(4))[3:].replace("x", "."))
    return {
        folder: {name for name in [*gfx.processors(), *each] if "." not in name and re.fullmatch("|".join(each), name)}
        for folder, each in patterns.items()
    }


def _runs(wanted: str, bundle: List[str]) -> Optional[bool]:
    if gfx.covered(wanted, bundle):
        return True
    name = gfx.processor(wanted)
    # The table cannot say what a generic target that is newer than it covers, nor which covers a newer processor.
    generics = [each for each in map(gfx.processor, bundle) if each.endswith("-generic")]
    of_its_generation = [each for each in generics if each.partition("-")[0] == name.partition("-")[0][:-2]]
    is_new = name not in gfx.processors() or not gfx.processors().keys() >= set(of_its_generation)
    return None if of_its_generation and is_new else False


def _merge_copies(found: Coverage) -> None:
    """The copies of a library for several GPUs are one part, which has what any of them has in full."""
    groups: Dict[str, List[str]] = {}
    for name in found.bundles:
        groups.setdefault(variants.for_any_gpu(name), []).append(name)
    for pattern, names in groups.items():
        if len(names) > 1:
            complete = [set.intersection(*map(set, found.bundles.pop(name))) for name in names]
            found.bundles[pattern] = [gfx.ordered(set().union(*complete))]


def _folders(package: Package) -> Dict[str, Set[str]]:
    found = aotriton_targets(package)
    for name, binary in package.binaries.items():
        if binary.standalone:
            found.setdefault(packages.kernel_folder(name), set()).update(binary.standalone)
    return found


def _add_folders(found: Coverage, together: List[Package]) -> None:
    """Each folder serves a library of its own, so rocBLAS gains nothing from the kernels of hipBLASLt."""
    package, folders = together[0], _folders(together[0])
    files = [name for each in together for name in each.files if re.search(_TENSILE_FILE, name)]
    for other in together[1:] if folders else []:
        for folder, present in _folders(other).items():
            folders.get(folder, set()).update(present)
    for folder, present in folders.items():
        label = f"the folder {os.path.basename(package.path.rstrip(os.sep)) if folder == '.' else folder}"
        if len(package.binaries) == 1 and any(each.standalone for each in package.binaries.values()):
            (label,) = package.binaries
        found.bundles[label], found.folders[label] = [gfx.ordered(present)], folder
        tensile = [os.path.basename(name) for name in files if packages.kernel_folder(name) == folder]
        indexes = [match.group(1) for match in (re.fullmatch(_TENSILE_INDEX, name) for name in tensile) if match]
        if tensile and None not in indexes:
            found.bundles[f"Tensile's index in {label}"] = [gfx.ordered(indexes)]
    has_rocblas = any(re.search(_ROCBLAS, name) for name in package.binaries)
    if has_rocblas and not files and package.root is not None and len(package.files) > 1:
        found.bundles["the folder rocblas/library"] = [[]]


def _add_split_library(found: Coverage, name: str, reference: kpack.Reference, together: List[Package]) -> None:
    root = together[0].root
    folder = os.path.dirname(packages.installed_path(name))
    places = found.archives[name] = [os.path.normpath(os.path.join(folder, each)) for each in reference.search_paths]
    if root is None:
        pattern = "|".join("[^/]+".join(map(re.escape, place.split(kpack.ANY_TARGET))) for place in places)
        archives = {
            path: binary
            for each in together
            for path, binary in each.binaries.items()
            if re.fullmatch(pattern, os.path.normpath(packages.installed_path(path)))
        }
    else:
        beside = os.path.dirname(os.path.realpath(os.path.join(root, name)))
        names = [os.fsdecode(each.encode()) for each in reference.search_paths if "\0" not in each]
        wildcards = [glob.escape(os.path.join(beside, each)) for each in names]
        paths = [path for each in wildcards for path in sorted(glob.glob(each.replace(kpack.ANY_TARGET, "*")))]
        archives = {path: packages.read_file(path) or Binary() for path in paths}
    unread = [path for path, archive in archives.items() if archive.kpack_index is None]
    if unread:
        found.unknown[name] = f"its GPU code is in {unread[0]}, which cannot be read as a kpack archive"
    elif root is None and not archives:
        found.unknown[name] = f"its GPU code is in {' or '.join(places)}, which none of these wheels has"
    else:
        found.bundles[name] = kpack.bundles(reference, [each.kpack_index or {} for each in archives.values()])
