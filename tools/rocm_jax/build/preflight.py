"""The checks that an up-to-date run can do without. With the probe's, they all come before any build."""

import argparse
import os
from pathlib import Path
from typing import Dict, Iterator, Optional, Tuple

from gpuforge.audit import manylinux, wheels
from gpuforge.base import console, digests, receipts
from gpuforge.binaries import zstd
from gpuforge.errors import MissingError, Problems
from rocm_jax.build import build_py, kernel_check
from rocm_jax.build.plan import Plan
from rocm_jax.build.probe import Findings
from rocm_jax.build.progress import Progress
from rocm_jax.inputs import compilers, interpreters, jax_tree
from rocm_jax.wheel import publishing, repair


def run(found: Findings, options: argparse.Namespace, problems: Problems) -> Tuple[Dict[str, str], Optional[Path]]:
    """Return the interpreter of each version, and the repair tools, since installing them is their only check.

    A dry run has only the checks that leave no trace and need no network, and so gets no tools.
    """
    for path in options.python:
        if not interpreters.ask(path)[0]:
            problems.add(MissingError(f"--python {path} is not a working CPython", "name the interpreter's executable"))
    tried = {version: problems.attempt(interpreters.find, version, options.python) for version in found.pythons}
    pythons = {version: path for version, path in tried.items() if path}
    sound = [each for each in found.gpu_targets if problems.attempt(kernel_check.checked_target, found.rocm, each)]
    plan = found.plan and found.plan._replace(gpu_targets=sound)
    problems.attempt(manylinux.check, options.plat)
    problems.attempt(zstd.library)
    problems.attempt(publishing.check_writable, found.wheelhouse)
    done = problems.attempt(Progress, plan) if plan else None
    if plan and done:
        problems.attempt(_check_no_overwrite, plan, done)
        # A missing hipcc has been reported already, and a rebuild repeats a build that is known to have worked.
        needs_hipcc = any(each.role != jax_tree.JAXLIB for python in plan.pythons for each in done.to_compile(python))
        is_wanted = options.check or (needs_hipcc and not receipts.rebuilding())
        if is_wanted and plan.gpu_targets and os.access(plan.rocm.hipcc, os.X_OK):
            problems.attempt(kernel_check.run, plan)
        for caveat in _caveats(plan, options):
            console.warn(caveat)
        if found.is_shell_safe and not options.dry_run:
            for version in filter(done.to_compile, pythons):
                problems.attempt(build_py.run, plan, pythons[version], version, plan.artifacts_of(version))
    tools = None if options.dry_run else problems.attempt(repair.ensure_tools, [*pythons.values(), *options.python])
    if tools and manylinux.glibc_of(options.plat):
        problems.attempt(repair.check_platform, tools, options.plat)
    return pythons, tools


def _check_no_overwrite(plan: Plan, done: Progress) -> None:
    published = dict(plan.published.values())

    def to_be_written(file: str) -> bool:
        name = wheels.parse_name(file)
        if not name or file in published:
            return bool(name)
        own = [each for each in plan.artifacts if not plan.download(each) and each.matches(name.distribution, name.abi)]
        is_for_platform = name.platform == "any" or plan.platform in name.platform.split(".")
        return is_for_platform and any(plan.has_version(artifact, name.version) for artifact in own)

    known = {*map(digests.of_file, done.finished.values()), *published.values()}
    publishing.check_no_overwrite(plan.wheelhouse, to_be_written, known)


def _caveats(plan: Plan, options: argparse.Namespace) -> Iterator[str]:
    """What may surprise the user, and does not stop a build."""
    tree, rocm, kind, compiles_jaxlib = plan.tree, plan.rocm, plan.compiler.kind, jax_tree.JAXLIB in plan.roles
    yield from jax_tree.caveats(tree, rocm.label, compiles_jaxlib)
    if rocm.is_another_release:
        yield f"building with ROCm {rocm.release} at {rocm.path}, although --rocm-version is {rocm.version}"
    if kind == compilers.CLANG and options.compiler != compilers.CLANG and not options.clang_path:
        yield f"JAX {tree.version} builds only with clang, so gcc is not used"
    if kind == compilers.GCC and not tree.is_from("0.5"):
        yield f"JAX {tree.version} passes -Qunused-arguments, which gcc rejects; pass --compiler clang"
    if kind == compilers.HERMETIC and compiles_jaxlib and options.wheels is None:
        yield "jaxlib is compiled, since it may differ from the published one; --jaxlib-from-pypi takes that one"
    own, promised = (os.confstr("CS_GNU_LIBC_VERSION") or "glibc 0").split()[1], manylinux.glibc_of(plan.platform)
    if promised and jax_tree.numbers(own)[:2] > promised:
        yield (
            f"this system has glibc {own}, so what it compiles may be too new for {plan.platform}; "
            "build in a manylinux container, or pass a newer --plat"
        )
