"""`rocm-jax JAX_PATH`, when there is work to do: printing the plan, or carrying it out and publishing the wheels."""

import argparse
import os
from typing import Dict, List

from gpuforge.base import console, files, processes, receipts, text
from gpuforge.binaries import gfx
from gpuforge.errors import Problems
from gpuforge.store import cache
from rocm_jax.build import preflight, probe
from rocm_jax.build.pipeline import Pipeline
from rocm_jax.build.plan import PURE_COMMAND, Artifact, Plan, build_command, recorded_commands
from rocm_jax.build.progress import Progress
from rocm_jax.inputs import bazel, jax_tree, rocm
from rocm_jax.wheel import publishing, repair, repair_lock, wheelhouse


def run(found: probe.Findings, options: argparse.Namespace, problems: Problems) -> None:
    plan, (pythons, tools) = found.plan, preflight.run(found, options, problems)
    if plan and options.dry_run:  # It is printed despite problems, for a machine that has no ROCm.
        _show(plan, pythons, options.json)
    problems.raise_if_any()
    if not plan or not tools:
        return
    if options.check:
        console.note("ready to build")
        console.result([], {"ready": True}, as_json=options.json)
        return
    if options.write_rocm_targets:
        _write_targets(plan)
    with cache.workspace("rocm-builds", plan.compile_key) as workspace:
        finished, commands = {}, recorded_commands(plan)
        for artifact, wheel in Pipeline(plan, tools, workspace).run(pythons).items():
            finished[wheel.path] = repair.entry(wheel, plan.finished_key(artifact), plan.gpu_targets)
            if not plan.download(artifact):
                commands += repair.recorded_commands(wheel, plan.platform)
        inputs = {**plan.inputs, **repair_lock.receipt_inputs(), **dict(plan.published.values())}
        recipe = receipts.Receipt(wheelhouse.TOOL, plan.key, {}, _arguments(plan, options), inputs, commands)
        wheelhouse.show(plan.wheelhouse, publishing.publish(plan.wheelhouse, recipe, finished), options.json)


def _show(plan: Plan, pythons: Dict[str, str], as_json: bool) -> None:
    done = Progress(plan)
    commands = [] if Artifact(jax_tree.PURE) in done.finished else [["python", "-m", *PURE_COMMAND]]
    for version in filter(done.to_compile, plan.pythons):
        python = pythons.get(version, f"python{version}")
        commands.append([python, *build_command(plan, version, done.to_compile(version), "OUT", "RC")])
    actions = {artifact: "download" if plan.download(artifact) else "build" for artifact in plan.artifacts}
    actions.update({**dict.fromkeys(done.compiled, "repair"), **dict.fromkeys(done.finished, "reuse")})
    private_options = [bazel.masked(option) for option in plan.private_options]
    details = {
        "jax": plan.tree.version,
        "wheelhouse": plan.wheelhouse,
        "platform": plan.platform,
        "gpu_targets": plan.gpu_targets,
        "wheels": [{"name": each.role, "python": each.python, "action": action} for each, action in actions.items()],
        "commands": commands,
        "private_options": private_options,
    }
    lines = [f"# JAX {plan.tree.version} for {plan.platform}, into {plan.wheelhouse}"]
    lines += [f"# {action} {artifact}" for artifact, action in actions.items()]
    lines += [f"# RC holds {option}" for option in private_options]
    console.result([*lines, *map(processes.quoted, commands)], details, as_json=as_json)


def _write_targets(plan: Plan) -> None:
    """Name the GPUs for rocm_agent_enumerator, which some builds ask on a machine that has none."""
    path, version_file = (os.path.join(plan.rocm.path, name) for name in ("bin/target.lst", rocm.VERSION_FILE))
    listing = "".join(name + "\n" for name in gfx.ordered(map(gfx.processor, plan.gpu_targets)))
    if text.read_if_any(path) != listing:
        console.note(f"writing {path}")
        files.write(path, listing.encode())
    if not os.path.exists(version_file):
        files.write(version_file, b"")


def _arguments(plan: Plan, options: argparse.Namespace) -> List[str]:
    """The command line that makes these wheels again, run in the wheelhouse, on this machine alone."""
    named_paths = [("--xla-path", options.xla_path), ("--rocm-path", options.rocm_path)]
    named_programs = [("--clang-path", options.clang_path and plan.compiler.path)]
    named_programs += [("--python", path) for path in options.python]
    versioning = [f"--version-suffix={plan.version_suffix}", f"--git-hash={plan.git_hash}"]
    return [
        "build",
        wheelhouse.portable(plan.tree.path, plan.wheelhouse),
        f"--rocm-version={plan.rocm.version}",
        "--python-versions=" + ",".join(plan.pythons),
        f"--compiler={plan.compiler.kind}",
        "--gpu-targets=" + ",".join(plan.gpu_targets),
        f"--plat={plan.platform}",
        "--wheels=" + ",".join(plan.roles),
        *(["--jaxlib-from-pypi"] if plan.published else []),
        *(["--rocm-sdk"] if options.rocm_sdk else []),
        *(versioning if plan.tree.has_wheel_rules else []),
        *(f"{flag}={wheelhouse.portable(path, plan.wheelhouse)}" for flag, path in named_paths if path),
        *(f"{flag}={wheelhouse.portable_name(path, plan.wheelhouse)}" for flag, path in named_programs if path),
        *(f"--bazel-option={option}" for option in bazel.recorded(options.bazel_option)),
        "--wheelhouse",
        receipts.OUTPUT,
    ]
