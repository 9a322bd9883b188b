"""One verdict for each package: whether it would load, and whether its kernels would then launch on each GPU."""

import os
import re
from typing import Iterator, List, NamedTuple, Optional, Sequence

from gpuforge.audit import manylinux, stacks, tags, variants, wheels
from gpuforge.audit.findings import JIT, NO, OUTCOMES, PARTIAL, RUNS, UNKNOWN, Finding
from gpuforge.audit.gpus import amd, cuda_code, launching, nvidia
from gpuforge.audit.installed import Python
from gpuforge.audit.loading import needs
from gpuforge.audit.loading.libraries import Libraries
from gpuforge.audit.packages import Package
from gpuforge.audit.targets import Machine
from gpuforge.base import console

_CODE_SUFFIX = r"\.(so(\.[\d.]+)?|dll|pyd|cubin|fatbin|hsaco|co|kpack)$"


class Verdict(NamedTuple):
    # Without the files that it would not choose.
    package: Package
    outcome: str
    # The GPUs that the outcome is about.
    gpus: Sequence[str]
    problems: List[Finding]
    remarks: List[str]
    # The oldest version of CUDA that NVIDIA's driver must support.
    cuda: Optional[cuda_code.Version] = None
    # What the verdict takes for granted.
    conditions: Sequence[str] = ()
    has_code: bool = True

    @property
    def summary(self) -> str:
        gpus = ", ".join(self.gpus)
        if self.outcome in (RUNS, JIT):
            line = f"runs on {gpus}" if self.has_code else "loads, and has no GPU code of its own"
            line += " after a JIT compile" if self.outcome == JIT else ""
            line += f", with {nvidia.driver_for(self.cuda)} or later" if self.cuda else ""
            return line + (f", if {' and '.join(self.conditions)}" if self.conditions else "")
        first = self.problems[0]
        files = sorted({each.file for each in self.problems if each.outcome != UNKNOWN} - {first.file, ""})
        others = f" (also at fault: {console.listed(files, 2)})" if files else ""
        lead = {UNKNOWN: "cannot tell whether it runs", PARTIAL: "some of it does not run", NO: "does not run"}
        return f"{lead[self.outcome]} on {gpus}: {first.sentence}{others}. Fix: {first.fix}"


class Auditor:
    """Judges packages that are installed `together`, or would be. `environment` is the Python that has them."""

    def __init__(self, together: Sequence[Package], machine: Machine, environment: Optional[Python] = None) -> None:
        self._together, self._machine = together, machine
        self._libraries = Libraries(together, environment, machine.is_local)

    def judge(self, audited: Sequence[Package]) -> List[Verdict]:
        verdicts = [self._judge(package, audited) for package in audited]
        if any(verdict.has_code for verdict in verdicts):
            return verdicts
        return [_without_any_code(verdict) if verdict.outcome == RUNS else verdict for verdict in verdicts]

    def _judge(self, package: Package, audited: Sequence[Package]) -> Verdict:
        self._libraries.turn_to(package)
        gpus, verdicts = self._machine.gpus, {}
        for_nvidia = stacks.CUDA in map(stacks.of_gpu, gpus)
        for release, choice in variants.choices(variants.in_ordinary_use(package), self._together, for_nvidia).items():
            if not choice:
                cause = f"has no library for {release}, which is what it looks for beside this PyTorch"
                fix = "install a newer release of it, or another build of PyTorch"
                return Verdict(package, NO, gpus, [Finding(NO, cause, fix)], [])
            verdicts[release] = self._judge_choice(launching.for_these_gpus(choice, gpus), audited)
        outcome = min((each.outcome for each in verdicts.values()), key=OUTCOMES.index)
        releases = [release for release, each in verdicts.items() if each.outcome == outcome]
        best = verdicts[releases[-1]]
        if len(verdicts) > 1 and outcome in (RUNS, JIT):
            best = verdicts[releases[0]]
            listing = ", ".join([releases[0], *(release.partition(" ")[2] for release in releases[1:])])
            best = best._replace(
                conditions=[f"it is used with {' or '.join(listing.rsplit(', ', 1))}", *best.conditions]
            )
        elif len(verdicts) == 1 and releases[0]:
            best.remarks.append(f"it takes its library for {releases[0]}")
        best.remarks.extend(_remarks(package, gpus))
        return best

    def _judge_choice(self, package: Package, audited: Sequence[Package]) -> Verdict:
        machine, loading = self._machine, needs.check(package, self._libraries)
        loaded = _as_loaded(package, loading, audited)
        # A PC may have an AMD GPU in its processor beside an NVIDIA card, and a package need suit only one of them.
        vendors = launching.vendors(package) or launching.vendors(loaded)
        gpus = [gpu for gpu in machine.gpus if stacks.of_gpu(gpu) in vendors and machine.is_local] or machine.gpus
        found = {gpu: launching.judge(package, loaded, gpu, machine.driver, self._together) for gpu in gpus}
        on_gpus = [each._replace(gpu=gpu) for gpu in gpus for each in found[gpu]]
        problems = [each for each in [*loading.failures.values(), *_doubts(package), *on_gpus] if not each.works]
        outcomes = {gpu: _outcome(package, found[gpu], problems, gpu, loading.is_fatal) for gpu in gpus}
        outcome = max(outcomes.values(), key=OUTCOMES.index)
        problems.sort(key=lambda each: (each.outcome == UNKNOWN, outcomes.get(each.gpu, outcome) != outcome))

        remarks = sorted({each.sentence for each in on_gpus if each.cause and each.works})
        optional, unchecked = [each for each in loading.failures.values() if each.works], _unchecked(loading)
        if optional:
            more = f" (and {len(optional) - 1} more parts)" if len(optional) > 1 else ""
            first = f"{os.path.basename(optional[0].file)} {optional[0].cause}"
            remarks.append(f"an optional part would not load: {first}{more}")
        if unchecked:
            remarks.append(f"pass --installed PYTHON to check what it links to: {console.listed(unchecked)}")
        return Verdict(
            package,
            outcome,
            [gpu for gpu in gpus if outcomes[gpu] == outcome or outcome == JIT],
            problems,
            remarks,
            max((each.cuda for each in on_gpus if each.cuda), default=None),
            ["what it links to is installed"] if unchecked else [],
            bool(launching.code_for(loaded) or launching.code_for(package)),
        )


def uses_gpu(package: Package) -> bool:
    """Whether an installed package is worth a verdict. A damaged ELF file under another name is some test's data."""
    return bool(amd.aotriton_targets(package)) or any(
        each.uses_gpu or (each.unknown and (each.host or re.search(_CODE_SUFFIX, name)))
        for name, each in variants.in_ordinary_use(package).binaries.items()
    )


def _as_loaded(package: Package, loading: needs.Loading, audited: Sequence[Package]) -> Package:
    """Its files that load, and the libraries from outside the audit, which get no verdict of their own."""
    paths = {each.path for each in audited}
    files = {name: each for name, each in package.binaries.items() if name not in loading.failures}
    for library in loading.libraries:
        is_outside = not library.owner or library.owner.path not in paths
        if is_outside and not stacks.is_driver(os.path.basename(library.path)):
            files[library.identity] = library.binary
    return variants.in_ordinary_use(package._replace(binaries=files))


def _outcome(package: Package, found: List[Finding], problems: List[Finding], gpu: str, is_fatal: bool) -> str:
    failures = {each.outcome for each in problems if each.gpu in ("", gpu)}
    if failures & {NO, PARTIAL}:
        return PARTIAL if any(each.works or each.outcome == PARTIAL for each in found) and not is_fatal else NO
    if failures:
        return UNKNOWN
    # A library from outside has an absolute name. Unless it fails, the line is about the package's own code.
    own = [each for each in found if each.file in package.binaries or not os.path.isabs(each.file)]
    return JIT if any(each.outcome == JIT for each in own or found) else RUNS


def _doubts(package: Package) -> Iterator[Finding]:
    """What could not be read."""
    for name, binary in package.binaries.items():
        if binary.unknown:
            yield Finding(UNKNOWN, f"cannot be read ({binary.unknown})", binary.remedy, file=name)
    if package.wheel and package.wheel.damage:
        yield Finding(UNKNOWN, f"is truncated or damaged: {package.wheel.damage}", wheels.COPY_AGAIN)


def _unchecked(loading: needs.Loading) -> List[str]:
    """What a package that is audited apart from where it will run needs to find there."""
    hosts = filter(None, (each.binary.host for each in loading.libraries))
    glibc = manylinux.newest(version for host in hosts for version in host.symbol_versions).get("GLIBC")
    others = [name for name in loading.assumed if not manylinux.provides(name)]
    return [f"glibc {manylinux.dotted(glibc)}", *others] if glibc and "libc.so.6" in loading.assumed else others


def _remarks(package: Package, gpus: Sequence[str]) -> Iterator[str]:
    """What is wrong with the package, and does not keep it from running."""
    for name, binary in package.binaries.items():
        user = variants.loaded_only_by(name)
        for gpu in (gpu for gpu in gpus if stacks.of_gpu(gpu) == stacks.CUDA):
            if user and binary.cuda and nvidia.judge(name, binary.cuda, gpu, None).outcome in (PARTIAL, NO):
                yield f"{name} lacks code for {gpu}. It is loaded only by {user}"
    untruth = package.wheel and tags.untruth(package.wheel)
    if untruth:
        yield untruth.cause.replace(package.label, "it", 1).partition(": see ")[0]


def _without_any_code(verdict: Verdict) -> Verdict:
    """Debug files and the like have a say only here, where nothing else has GPU code."""
    cause = "has no GPU code that can be read: it may compile its kernels at run time, or call another package's"
    problem = Finding(UNKNOWN, cause, "audit it together with that package")
    for name, binary in verdict.package.binaries.items():
        if binary.skipped:
            what, _, fix = binary.skipped.partition(": ")
            problem = Finding(UNKNOWN, f"is {what}", fix, file=name)
    return verdict._replace(outcome=UNKNOWN, problems=[problem])
