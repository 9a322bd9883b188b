"""`rocm-jax audit`: what is really inside wheels."""

import argparse

from rocm_jax import console
from rocm_jax.errors import Problems
from rocm_jax.gpu import targets
from rocm_jax.wheel import audit


def run(options: argparse.Namespace) -> None:
    wanted = targets.parse(options.gpu_targets)
    problems = Problems()
    wheels = audit.read_all(options.wheels, wanted, problems)
    reports = [{"path": wheel.path, **audit.report(wheel, wanted)} for wheel in wheels]
    for wheel in wheels:
        problems.attempt(audit.check_tags, wheel)
    if wheels:
        console.result([line for each in reports for line in audit.described(each)], {"wheels": reports}, options.json)
    problems.raise_if_any()
