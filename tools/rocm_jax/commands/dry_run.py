"""`rocm-jax JAX_PATH --dry-run`: the plan, printed. It is printed despite problems, for a machine that has no ROCm."""

import argparse
from typing import Any, Dict, List

from rocm_jax import console, credentials, preflight, processes, progress
from rocm_jax.errors import Problems
from rocm_jax.interpreters import Interpreter
from rocm_jax.plan import PURE_COMMAND, Plan, Slot, build_command
from rocm_jax.survey import Survey
from rocm_jax.wheel_names import PURE


def show(survey: Survey, options: argparse.Namespace, problems: Problems) -> None:
    pythons = preflight.inspect(survey, options, problems)
    if survey.plan:
        details = _details(survey.plan, pythons)
        console.result(_lines(details), details, options.json)
    problems.raise_if_any()


def _details(plan: Plan, pythons: Dict[str, Interpreter]) -> Dict[str, Any]:
    done = progress.of(plan)
    commands = [] if Slot(PURE) in done.finished else [["python", "-m", *PURE_COMMAND]]
    for version in plan.pythons:
        slots = done.to_compile(plan.slots_of(version))
        if slots:
            python = pythons[version].path if version in pythons else f"python{version}"
            commands.append([python, *build_command(plan, version, slots, "OUT", "RC")])
    actions = {**dict.fromkeys(done.compiled, "repair"), **dict.fromkeys(done.finished, "reuse")}
    return {
        "jax": plan.tree.version,
        "wheelhouse": plan.wheelhouse,
        "platform": plan.platform,
        "gpu_targets": plan.gpu_targets,
        "wheels": [
            {"name": slot.role, "python": slot.python, "action": actions.get(slot, "build")} for slot in plan.slots
        ],
        "commands": commands,
        "private_options": [credentials.masked(option) for option in plan.private_options],
    }


def _lines(details: Dict[str, Any]) -> List[str]:
    return [
        f"# JAX {details['jax']} for {details['platform']}, into {details['wheelhouse']}",
        *(f"# {wheel['action']} {Slot(wheel['name'], wheel['python'])}" for wheel in details["wheels"]),
        *(f"# RC holds {option}" for option in details["private_options"]),
        *map(processes.quoted, details["commands"]),
    ]
