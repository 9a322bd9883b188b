"""`rocm-jax JAX_PATH`: the whole pipeline."""

import argparse
from contextlib import ExitStack
from typing import List, Optional

from gpuforge.base import console, receipts
from gpuforge.errors import Problems
from rocm_jax import cache, credentials, paths
from rocm_jax.build import probe
from rocm_jax.build.plan import Plan, recorded_commands, tool_inputs
from rocm_jax.commands import results
from rocm_jax.inputs import bazel, rocm
from rocm_jax.wheel import wheelhouse


def run(options: argparse.Namespace) -> None:
    problems = Problems()
    found = probe.run(options, problems)
    if options.dry_run:
        from rocm_jax.commands import dry_run

        dry_run.show(found, options, problems)
        return
    published = None
    if found.plan and not problems.failures and not options.check and not options.write_rocm_targets:
        published = problems.attempt(wheelhouse.current, found.wheelhouse, found.plan.key)
    published = published or _build(found, options, problems)
    if published:
        results.show(found.wheelhouse, published, options.json)
    else:
        console.note("ready to build")
        console.result([], {"ready": True}, as_json=options.json)


def _build(found: probe.Findings, options: argparse.Namespace, problems: Problems) -> Optional[List[wheelhouse.Entry]]:
    from rocm_jax.audit import reports
    from rocm_jax.build import pipeline, preflight, progress
    from rocm_jax.wheel import repair

    with ExitStack() as stack:
        problems.attempt(stack.enter_context, cache.in_use())
        pythons, tools = preflight.run(found, options, problems)
        problems.raise_if_any()
        plan = found.plan
        assert plan and tools, "each is missing only with a problem"
        if options.check:
            return None
        if options.write_rocm_targets:
            rocm.write_targets(plan.rocm, plan.gpu_targets)
        workspace = stack.enter_context(cache.workspace(progress.KIND, plan.compile_key))
        wheels = pipeline.run(plan, pythons, tools, workspace)
        finished = [
            wheelhouse.Finished(wheel.path, plan.finished_key(artifact), reports.for_receipt(wheel, plan.gpu_targets))
            for artifact, wheel in wheels.items()
        ]
        repairs = [
            arguments
            for artifact, wheel in wheels.items()
            if not plan.download(artifact)
            for arguments in repair.recorded_commands(wheel, plan.platform)
        ]
        inputs = {**plan.inputs, **tool_inputs(plan.requirements), **dict(plan.published.values())}
        recipe = wheelhouse.Recipe(plan.key, _arguments(plan, options), inputs, recorded_commands(plan) + repairs)
        return wheelhouse.publish(plan.wheelhouse, recipe, finished)


def _arguments(plan: Plan, options: argparse.Namespace) -> List[str]:
    """The command line that makes these wheels again, run in the wheelhouse, on this machine alone."""
    named_paths = [("--xla-path", options.xla_path), ("--rocm-path", options.rocm_path)]
    named_programs = [("--clang-path", options.clang_path and plan.compiler.path)]
    named_programs += [("--python", path) for path in options.python]
    kept = [each for each in options.bazel_option if bazel.affects_wheels(each) and not credentials.present_in(each)]
    return [
        "build",
        paths.portable(plan.tree.path, plan.wheelhouse),
        f"--rocm-version={plan.rocm.version}",
        "--python-versions=" + ",".join(plan.pythons),
        f"--compiler={plan.compiler.kind}",
        "--gpu-targets=" + ",".join(plan.gpu_targets),
        f"--plat={plan.platform}",
        "--wheels=" + ",".join(plan.roles),
        *["--jaxlib-from-pypi"] * bool(plan.published),
        *["--rocm-sdk"] * options.rocm_sdk,
        *([f"--version-suffix={plan.version_suffix}", f"--git-hash={plan.git_hash}"] * plan.tree.has_wheel_rules),
        *(f"{flag}={paths.portable(path, plan.wheelhouse)}" for flag, path in named_paths if path),
        *(f"{flag}={paths.portable_name(path, plan.wheelhouse)}" for flag, path in named_programs if path),
        *(f"--bazel-option={option}" for option in kept),
        "--wheelhouse",
        receipts.OUTPUT,
    ]
