"""The checks that have to run a program or write a file. With the survey's, they all come before any build."""

import argparse
import os
import tempfile
from typing import Dict, NamedTuple, Optional

from rocm_jax import (
    build_py,
    cache,
    compilers,
    console,
    digests,
    files,
    interpreters,
    jax_tree,
    manylinux,
    processes,
    progress,
    rocm,
    toolbox,
    wheel_names,
    wheelhouse,
    zstd,
)
from rocm_jax.errors import MissingError, Problems
from rocm_jax.interpreters import Interpreter
from rocm_jax.plan import Plan
from rocm_jax.survey import Survey

_PROGRAM = "#include <new>\nint *made() { return new (std::nothrow) int; }\n"


class Equipment(NamedTuple):
    interpreters: Dict[str, Interpreter]
    tools: Optional[toolbox.Toolbox]


def inspect(survey: Survey, options: argparse.Namespace, problems: Problems) -> Dict[str, Interpreter]:
    """The checks that leave no trace and need no network. Returns the interpreters that were found."""
    for path in options.python:
        problems.attempt(interpreters.check_named, path)
    found = [problems.attempt(interpreters.find, version, options.python) for version in survey.pythons]
    if survey.compiler:
        problems.attempt(_check_compiler, survey.compiler)
    problems.attempt(zstd.library)
    problems.attempt(wheelhouse.check_writable, survey.wheelhouse)
    if survey.plan:
        problems.attempt(_check_room, survey.plan)
        _warn(survey.plan, options.compiler == compilers.GCC and not options.clang_path)
    return {each.version: each for each in found if each}


def run(survey: Survey, options: argparse.Namespace, problems: Problems) -> Equipment:
    """Every check. The repair tools are installed on the way, which is the only proof that they can be."""
    pythons = inspect(survey, options, problems)
    if survey.plan and survey.can_rehearse:
        problems.attempt(_rehearse, survey.plan, pythons)
    named = [*(python.path for python in pythons.values()), *options.python]
    tools = problems.attempt(toolbox.ensure, survey.requirements, named) if survey.requirements else None
    if tools and manylinux.glibc_of(options.plat):
        problems.attempt(toolbox.check_platform, tools, options.plat)
    return Equipment(pythons, tools)


def _check_compiler(compiler: compilers.Compiler) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        files.write(os.path.join(scratch, "probe.cc"), _PROGRAM.encode())
        argv = [compiler.path, "-std=c++17", "-shared", "-fPIC", "probe.cc", "-lstdc++", "-o", "probe.so"]
        try:
            processes.run(argv, f"compiling C++17 with {compiler.path}", cwd=scratch, timeout=60)
        except processes.ChildError as error:
            raise MissingError(error.cause, "install the C++ compiler and library: g++, or gcc-c++") from None


def _check_room(plan: Plan) -> None:
    def to_be_written(file: str) -> bool:
        name = wheel_names.parse(file)
        return bool(
            name
            and name.version == plan.tree.version
            and name.platform in ("any", plan.platform)
            and any(slot.is_filled_by(name) for slot in plan.slots)
        )

    finished = progress.of(plan).finished.values()
    wheelhouse.check_room(plan.wheelhouse, to_be_written, set(map(digests.of_file, finished)))


def _rehearse(plan: Plan, pythons: Dict[str, Interpreter]) -> None:
    done = progress.of(plan)
    with cache.workspace("rehearsals", digests.of_data(plan.tree.path)) as home:
        for version, python in pythons.items():
            if done.to_compile(plan.slots_of(version)):
                with files.scratch(os.path.join(home, "scratch")) as scratch:
                    build_py.rehearse(plan, python, scratch)


def _warn(plan: Plan, asked_for_gcc: bool) -> None:
    caveats = [jax_tree.caveat(plan.tree, plan.rocm.label), rocm.caveat(plan.rocm)]
    if plan.tree.has_wheel_rules and asked_for_gcc:
        caveats.append(f"JAX {plan.tree.version} builds only with clang, so gcc is not used")
    if plan.tree.always_passes_clang_flags and plan.compiler.kind == compilers.GCC:
        caveats.append(f"JAX {plan.tree.version} passes -Qunused-arguments, which gcc rejects; pass --compiler clang")
    own, promised = manylinux.own_glibc(), manylinux.glibc_of(plan.platform)
    if promised and own > promised:
        caveats.append(
            f"this system has glibc {manylinux.dotted(own)}, so what it compiles may be too new for {plan.platform}; "
            "build in a manylinux container, or pass a newer --plat"
        )
    for caveat in filter(None, caveats):
        console.warn(caveat)
