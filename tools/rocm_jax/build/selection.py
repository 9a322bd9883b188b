"""Which wheels are made, by which compiler, and under what version. The defaults follow the JAX release."""

import argparse
import os
import re
from typing import Any, Dict, List, Optional, Sequence, Tuple

from gpuforge.base import git_refs, pins, shapes
from gpuforge.errors import Problems, UsageError
from rocm_jax.inputs import compilers, jax_tree, sources
from rocm_jax.inputs.jax_tree import JAXLIB, PJRT, PLUGIN, Tree

ALL = [JAXLIB, PLUGIN, PJRT]
SUFFIX_VARIABLE = "ML_WHEEL_VERSION_SUFFIX"
JAXLIB_PINS = "pins/jaxlib.json"
# The parts of a tree that decide its jaxlib.
JAXLIB_SOURCES = ("jaxlib", "third_party", "WORKSPACE", "MODULE.bazel")

_DEFAULT_PYTHONS = ["3.10", "3.12"]
# build.py's own names are accepted too.
_ROLES = {"jaxlib": JAXLIB, "plugin": PLUGIN, "pjrt": PJRT}
_SUFFIX = r"(\.?(a|b|rc)[0-9]+)?(\.post[0-9]+)?(\.dev[0-9]+)?(\+[a-zA-Z0-9]+([._-][a-zA-Z0-9]+)*)?"


def pythons(listing: Optional[str], tree: Optional[Tree], problems: Problems) -> List[str]:
    """Each as X.Y. A wheel serves every patch release, so a patch number is accepted and has no effect."""
    known, chosen = tree.pythons if tree else [], set()
    if listing is None:
        return [python for python in _DEFAULT_PYTHONS if python in known] or known[:1] or _DEFAULT_PYTHONS
    for name in re.findall(r"[^\s,]+", listing) or [listing]:
        version = re.fullmatch(r"(3\.[1-9][0-9]?)(\.[0-9]+)?", name)
        if not version:
            problems.add(UsageError(f"{name!r} is not a Python version", "write --python-versions like 3.11,3.12"))
        elif tree and known and version[1] not in known:
            cause = f"JAX {tree.version} cannot be built for Python {version[1]}"
            problems.add(UsageError(cause, f"choose --python-versions from {','.join(known)}"))
        else:
            chosen.add(version[1])
    return sorted(chosen, key=jax_tree.numbers)


def compiler_kind(options: argparse.Namespace, tree: Optional[Tree]) -> str:
    if options.compiler == compilers.HERMETIC and options.clang_path:
        raise UsageError("--compiler hermetic and --clang-path name two compilers", "drop one of them")
    if options.compiler == compilers.HERMETIC and tree and not tree.has_hermetic_clang:
        raise UsageError(f"JAX {tree.version} has no hermetic clang for ROCm", "use --compiler clang, or JAX 0.10.2")
    kind = options.compiler or (compilers.HERMETIC if tree and tree.has_hermetic_clang else compilers.GCC)
    needs_clang = kind == compilers.GCC and tree and tree.has_wheel_rules
    return compilers.CLANG if options.clang_path or needs_clang else kind


def wheels(
    options: argparse.Namespace, tree: Tree, pythons: Sequence[str], replaces_a_repository: bool
) -> Tuple[List[str], Dict[str, Tuple[str, str]]]:
    """The roles to compile, and the name and hash of each Python's published jaxlib, if that is taken instead."""
    roles = ALL if options.wheels is None else _roles(options.wheels)
    # Whoever names a compiler or an XLA wants jaxlib made with it.
    names_compiler = options.clang_path or options.compiler in (compilers.GCC, compilers.CLANG)
    is_customized = names_compiler or options.xla_path or replaces_a_repository
    if not options.jaxlib_from_pypi:
        if options.wheels is not None or is_customized or not tree.uses_published_jaxlib:
            return roles, {}
        # A fork, an edited tree and a commit between two releases all state the version of a release.
        if _pins().get("sources", {}).get(tree.version) != sources.read(tree.path, JAXLIB_SOURCES).digest:
            return roles, {}
    if options.wheels is not None and JAXLIB in roles:
        raise UsageError("--jaxlib-from-pypi and --wheels both provide jaxlib", "drop one of them")
    published = {}
    for python in pythons:
        tag, processor = "cp" + python.replace(".", ""), options.plat.split("_", 3)[-1]
        for file, sha256 in _pins()["sha256"].items():
            if file.startswith(f"jaxlib-{tree.version}-{tag}-{tag}-") and file.endswith(f"_{processor}.whl"):
                published[python] = file, sha256
    lacking = ", ".join(python for python in pythons if python not in published)
    if lacking and options.jaxlib_from_pypi:
        raise UsageError(
            f"{JAXLIB_PINS} has no hash for jaxlib {tree.version} on Python {lacking} and this processor",
            f"pass --wheels plugin,pjrt alone, and `pip install jaxlib=={tree.version}` beside them",
        )
    return (roles, {}) if lacking else ([role for role in roles if role != JAXLIB], published)


def versioning(options: argparse.Namespace, tree: Tree) -> Tuple[str, str]:
    """The suffix of the wheels' version, and the commit that they record."""
    suffix, commit = options.version_suffix, options.git_hash
    if not tree.has_wheel_rules and (suffix or commit):
        cause = f"JAX {tree.version} has no setting for {'--version-suffix' if suffix else '--git-hash'}"
        raise UsageError(cause, f"drop it, or use JAX {jax_tree.FIRST_WITH_WHEEL_RULES} or newer")
    if suffix is None:  # Bazel's rules read the variable themselves, so it counts even where the option is not given.
        suffix = os.environ.get(SUFFIX_VARIABLE, "") if tree.has_wheel_rules else ""
    if commit is None:
        commit = (git_refs.commit_at(tree.path) if tree.uses_published_jaxlib else None) or ""
    if suffix and not re.fullmatch(_SUFFIX, suffix):
        fix = "write the suffix like +rocm7.1.0 or .post1, with one + at most"
        raise UsageError(f"{tree.version}{suffix} would not be a valid version", fix)
    if commit and not re.fullmatch("[0-9a-f]{7,64}", commit.lower()):
        raise UsageError(f"--git-hash {commit!r} is not a commit's hash", "give what `git rev-parse HEAD` prints")
    return suffix, commit.lower()


def _roles(listing: str) -> List[str]:
    names = re.findall(r"[^\s,]+", listing) or [listing]
    chosen = [_ROLES.get(re.sub(r"^(jax[-_])?rocm[0-9]*[-_]", "", name.lower())) for name in names]
    if None in chosen:
        fix = "choose from jaxlib, plugin and pjrt; the jax wheel is always made"
        raise UsageError(f"--wheels names {names[chosen.index(None)]!r}", fix)
    return [role for role in ALL if role in chosen]


def _pins() -> Dict[str, Any]:
    return pins.load("jaxlib", {"sha256": {str: shapes.SHA256}, "sources?": {str: shapes.SHA256}})
