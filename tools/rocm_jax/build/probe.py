"""From the command line to a plan. This is all that an up-to-date rerun does, so it builds and installs nothing."""

import argparse
import glob
import os
import re
from typing import Dict, List, NamedTuple, Optional

from gpuforge.base import digests, locations
from gpuforge.errors import Problems, UsageError
from rocm_jax.build import selection
from rocm_jax.build.plan import Plan
from rocm_jax.inputs import bazel, bazel_settings, compilers, jax_tree, rocm, sources
from rocm_jax.wheel import wheelhouse

# Raise this when the same inputs should give other wheels than they did.
_REVISION = 2


class Findings(NamedTuple):
    """As much as could be found out, so that later checks can go on past a problem."""

    wheelhouse: str
    pythons: List[str]
    rocm: rocm.Rocm
    gpu_targets: List[str]
    plan: Optional[Plan]
    # Whether the plan's command line is fit for the shell that build.py hands it to.
    is_shell_safe: bool


def run(options: argparse.Namespace, problems: Problems) -> Findings:
    tree = problems.attempt(jax_tree.read, os.path.abspath(options.jax_path))
    pythons = selection.pythons(options.python_versions, tree, problems)
    installation = rocm.find(options.rocm_version, options.rocm_path, options.rocm_sdk, problems)
    gpu_targets = problems.attempt(rocm.named_targets, options.gpu_targets or [rocm.DEFAULT_TARGETS]) or []
    kind = problems.attempt(selection.compiler_kind, options, tree) or compilers.HERMETIC
    # The build.py of JAX 0.6.0 insists on a clang++-N beside clang-N, which LLVM does not install.
    found = problems.attempt(compilers.find, kind, options.clang_path, bool(tree and tree.version == "0.6.0"))
    system_files = (problems.attempt(compilers.system_files, found) if found else None) or []
    compiler = found or compilers.Compiler(kind, kind)
    xla = problems.attempt(_xla_sources, options.xla_path) if options.xla_path else None
    bazel_options = bazel.options(options.remote_cache, options.remote_executor, options.bazel_option, problems)
    in_commands = {"ROCm": installation.path, "the cache": str(locations.cache()), "the compiler": compiler.path}
    # build.py uses these paths as they are, and also puts them in double quotes in a shell command.
    unsafe = [f"{what}, {path}" for what, path in in_commands.items() if re.search(r'["$`\\\n]', path)]
    for each in unsafe:
        fix = 'use a path without ", $, ` or a backslash'
        problems.add(UsageError(f"JAX's build.py would let a shell read the path of {each}", fix))
    folder = os.path.abspath(options.wheelhouse or os.path.join(options.jax_path, "wheelhouse"))
    jax_sources = problems.attempt(sources.read, tree.path, jax_tree.source_patterns(tree)) if tree else None

    plan = None
    if tree and jax_sources and pythons:
        settings = bazel_settings.read(tree, bazel_options)
        chosen = problems.attempt(selection.wheels, options, tree, pythons, bool(settings.repositories))
        roles, published = chosen or (selection.ALL, {})
        suffix, git_hash = problems.attempt(selection.versioning, options, tree) or ("", "")
        plan = Plan(
            tree, jax_sources, xla, installation, compiler, gpu_targets, pythons, bazel_options, settings,
            options.plat, folder, roles, published, suffix, git_hash, toolchain={}, repositories={}, inputs={},
        )  # fmt: skip
        plan = problems.attempt(_keyed, plan, system_files)
    return Findings(folder, pythons, installation, gpu_targets, plan, is_shell_safe=bool(found) and not unsafe)


def _keyed(plan: Plan, system_files: List[str]) -> Plan:
    def named(folders: List[str]) -> Dict[str, sources.Sources]:
        return {wheelhouse.portable(folder, plan.tree.path) + "/": sources.read(folder) for folder in folders}

    toolchain = {
        "ROCm's files": sources.read(plan.rocm.path, rocm.BUILD_FILES),
        "the compiler's files": sources.read(os.sep, [glob.escape(path.lstrip(os.sep)) for path in system_files]),
        **named(plan.settings.include_folders),
    }
    repositories = named(plan.settings.repositories)
    inputs = {name: each.digest for name, each in {"jax": plan.sources, **toolchain, **repositories}.items()}
    if plan.xla:
        inputs["xla"] = plan.xla.digest
    for name, path in ((plan.compiler.kind, plan.compiler.path), ("hipcc", plan.rocm.hipcc)):
        if os.path.isfile(path):
            inputs[name] = digests.of_file(path)
    inputs["Bazel's settings"] = digests.of_data([bazel.deciding(plan.bazel_options), plan.settings.deciding()])
    choices = [plan.gpu_targets, plan.compiler.kind, plan.version_suffix, plan.git_hash]
    key = digests.of_data([_REVISION, inputs, plan.installation, choices])
    return plan._replace(toolchain=toolchain, repositories=repositories, inputs=inputs, compile_key=key)


def _xla_sources(path: str) -> sources.Sources:
    if not any(os.path.isfile(os.path.join(path, name)) for name in ("WORKSPACE", "WORKSPACE.bazel", "MODULE.bazel")):
        raise UsageError(f"--xla-path {path} is not a Bazel workspace", "name the top folder of an XLA checkout")
    return sources.read(os.path.abspath(path))
