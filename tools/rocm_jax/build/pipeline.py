"""Carrying out a plan. Each wheel is cached as soon as it is compiled, and again once it is repaired and audited."""

import os
import shutil
import zipfile
from pathlib import Path
from typing import Dict, List

from gpuforge.audit import packages, wheels
from gpuforge.audit.gpus import amd
from gpuforge.base import console, files
from gpuforge.errors import BuildError, MismatchError, Problems, UsageError
from gpuforge.store import cache
from gpuforge.store import wheels as downloads
from rocm_jax.audit import checks
from rocm_jax.build import build_py
from rocm_jax.build.plan import PURE_COMMAND, Artifact, Plan
from rocm_jax.build.progress import Progress
from rocm_jax.inputs import bazel_settings, sources
from rocm_jax.inputs.jax_tree import JAXLIB, PURE
from rocm_jax.wheel import repair
from rocm_jax.wheel.repair_lock import CACHE_KIND


class Pipeline:
    """One run of a plan. `tools` is the Python of the repair tools, and the caller holds the lock of `workspace`."""

    def __init__(self, plan: Plan, tools: Path, workspace: Path) -> None:
        self.plan, self.tools, self.workspace, self.scratch = plan, tools, workspace, str(workspace / "scratch")

    def run(self, pythons: Dict[str, str]) -> Dict[Artifact, wheels.Wheel]:
        """Every wheel of the plan, audited. `pythons` has the interpreter of each version."""
        plan = self.plan
        for version in plan.pythons:
            self._cache_output(version)  # A run that failed or was killed may have completed some wheels.
        done = Progress(plan)
        result = {artifact: self._reused(artifact, path) for artifact, path in done.finished.items()}
        # These take seconds, so whatever is wrong with them is heard of before the hours that the others take.
        for artifact in plan.artifacts:
            if artifact.role not in plan.roles and artifact not in result:
                result[artifact] = self._pure() if artifact.role == PURE else self._downloaded(artifact)
        for version in plan.pythons:
            if done.to_compile(version):
                done.compiled.update(self._compile(pythons[version], version, done.to_compile(version)))
            problems = Problems()
            for artifact in filter(done.compiled.get, plan.artifacts_of(version)):
                result[artifact] = problems.attempt(self._repaired, artifact, done.compiled[artifact]) or ""
            problems.raise_if_any()
        return {artifact: wheels.read(result[artifact]) for artifact in plan.artifacts}

    def _reused(self, artifact: Artifact, path: str) -> str:
        """A wheel that is not in the cache is copied there, since another run may replace it in the hours to come."""
        name, key = os.path.basename(path), self.plan.finished_key(artifact)
        console.note(f"reusing {name}")
        return str(cache.entry(CACHE_KIND, key, lambda folder: shutil.copy(path, folder)) / name)

    def _pure(self) -> str:
        """It is built in a copy, so that setuptools leaves nothing in the tree."""
        console.note("building the jax wheel")
        with files.scratch(self.scratch):
            tree = os.path.join(self.scratch, "jax")
            sources.copy(self.plan.sources, tree)
            self._check_unchanged()
            repair.run_tool(self.tools, PURE_COMMAND, "building the jax wheel", self.scratch, cwd=tree)
            (path,) = Path(tree).glob("dist/jax-*.whl")
            return _cached(self.plan.finished_key(Artifact(PURE)), str(path))

    def _downloaded(self, artifact: Artifact) -> str:
        """The published wheel is not repaired, so that it stays the file that PyPI has."""
        file, sha256 = self.plan.published[str(artifact.python)]
        console.note(f"taking the published {file}; --wheels jaxlib,plugin,pjrt compiles it from this tree instead")
        pip, version = [str(self.tools), "-I", "-m", "pip"], self.plan.tree.version
        return str(downloads.fetch({"name": JAXLIB, "version": version, "file": file, "sha256": sha256}, pip))

    def _compile(self, python: str, version: str, artifacts: List[Artifact]) -> Dict[Artifact, str]:
        console.note(f"building {', '.join(artifact.role for artifact in artifacts)} for Python {version}")
        output = self.workspace / f"output-{version}"
        output.mkdir()
        try:
            with open(self.workspace / "build.log", "ab") as log:
                build_py.run(self.plan, python, version, artifacts, str(output), log)
        finally:
            self._check_unchanged(output)
        compiled = self._cache_output(version)
        damaged = [artifact for artifact in artifacts if artifact not in compiled]
        if damaged:
            raise BuildError(f"the build made a damaged wheel of {damaged[0]}", "run again: the other wheels are kept")
        return compiled

    def _cache_output(self, version: str) -> Dict[Artifact, str]:
        """Keep the wheels in build.py's output folder whose index, which is written last, is there."""
        cached, output = {}, self.workspace / f"output-{version}"
        for artifact in self.plan.artifacts_of(version):
            path = build_py.find(self.plan, artifact, str(output))
            if path and zipfile.is_zipfile(path):
                cached[artifact] = _cached(self.plan.compiled_key(artifact), path)
        files.discard(output)
        return cached

    def _repaired(self, artifact: Artifact, compiled: str) -> str:
        try:
            wheel = wheels.read(compiled)
            package = packages.of_wheel(wheel)
            for fault in checks.faults(package, amd.coverage(package), self.plan.gpu_targets):
                raise fault
        except (MismatchError, UsageError) as fault:
            # The cure may change nothing that the key covers, so the next run has to compile this wheel again.
            rejected = shutil.copy(compiled, self.workspace)
            cache.drop(CACHE_KIND, self.plan.compiled_key(artifact))
            files.discard(compiled)  # A wheel that 0.1.0 left is in no entry.
            kind = MismatchError if isinstance(fault, MismatchError) else BuildError
            raise kind(f"{fault.cause}\nthe rejected wheel is {rejected}", fault.fix) from None
        with files.scratch(self.scratch):
            repaired = repair.repaired(wheel, self.plan.platform, self.tools, self.scratch)
            return _cached(self.plan.finished_key(artifact), repaired.path)

    def _check_unchanged(self, *results: Path) -> None:
        """If an input has changed, the `results` are discarded, so that no later run takes them for the plan's."""
        plan = self.plan
        trees = filter(None, (plan.sources, plan.xla, *plan.repositories.values(), *plan.toolchain.values()))
        changed = next(filter(None, map(sources.changed_since, trees)), None)
        if bazel_settings.read(plan.tree, plan.bazel_options).deciding() != plan.settings.deciding():
            changed = "an rc file of Bazel's"
        if changed:
            for folder in results:
                files.discard(folder)
            raise BuildError(
                f"{changed} changed during the build, so no receipt could say what the wheels were made from",
                "run again: Bazel redoes only what the change affects. If it is a log of yours, name it *.log",
            )


def _cached(key: str, wheel: str) -> str:
    """Put a wheel from the workspace in the cache, in the place of any that has its key."""
    name = os.path.basename(wheel)
    entry = cache.entry(CACHE_KIND, key, lambda folder: files.link_or_copy(wheel, folder / name), replace=True)
    return str(entry / name)
