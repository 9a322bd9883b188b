"""`hip-rebuild status`: whether the target's Triton can build and load a helper and a launcher, and if not, why."""

from __future__ import annotations

import argparse
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpuforge.base import console
from gpuforge.errors import MissingError
from hip_rebuild.backends import BACKENDS
from hip_rebuild.target import facts, interpreter
from hip_rebuild.target.facts import Facts
from hip_rebuild.target.interpreter import Interpreter

_HOOKS = {"ours": "gpuforge's", "none": "none", "other": "one of your own"}
_STEPS = {True: "builds and loads", False: "fails", None: "not tried"}


class Verdict(NamedTuple):
    # Whose function does Triton's compile step: a key of _HOOKS.
    hook: str
    # For each backend that was tried: `helper` and `launcher`, each a key of _STEPS, and the first `error`.
    backends: Mapping[str, Mapping[str, Any]]
    causes: Sequence[str]
    cure: str

    @property
    def ok(self) -> bool:
        return not self.causes


def run(options: argparse.Namespace) -> None:
    with interpreter.opened(interpreter.find(options.python_exe, "status")) as target:
        found = facts.gather(target)
        facts.require_triton(target, found)
        verdict = check(target, found, options.backend)
    triton = found.release or found.triton
    lines = [f"Triton {triton} on CPython {found.python}", f"hook: {_HOOKS[verdict.hook]}"]
    for name, result in verdict.backends.items():
        lines += [f"{name} {step}: {_STEPS[result[step]]}" for step in ("helper", "launcher")]
    details = {"ok": verdict.ok, "python": found.python, "triton": triton, **verdict._asdict()}
    console.result(lines, details | {"cure": verdict.cure or None}, as_json=options.json)
    if not verdict.ok:
        raise MissingError("\n".join(verdict.causes), verdict.cure)


def check(target: Interpreter, found: Facts, backend: str | None, byte_compile: Sequence[Path] = ()) -> Verdict:
    job = {
        "backends": [backend] if backend in BACKENDS else list(BACKENDS),
        "byte_compile": list(map(target.inner, byte_compile)),
    }
    answer = target.ask_with_scratch("check_triton", job, f"trying Triton {found.triton} in {target.path}")
    return _diagnose(answer.value, answer.output, f'run `hip-rebuild install --python-exe "{target.path}"`')


def _diagnose(seen: Mapping[str, Any], output: str, install: str) -> Verdict:
    """`output` is what Triton and its compiler printed."""
    errors = [f"{name}: {result['error']}" for name, result in seen["backends"].items() if result["error"]]
    if seen["backends"] and not errors:
        return Verdict(seen["hook"], seen["backends"], [], "")

    causes = re.findall(r"^gpuforge: (.*), so Triton", output, re.MULTILINE)
    cures = [install] if causes or (errors and seen["hook"] == "none") else []
    if seen["hook"] == "none":
        lacks = []
        if seen["stale_cc"] is not None:
            lacks.append(f"CC is stale: it names {seen['stale_cc']!r}, which is no program")
        if "Failed to find C compiler" in "".join(errors):
            lacks.append("there is no C compiler on PATH")
        if seen["missing_header"]:
            lacks.append(f"this Python has no C headers: there is no {seen['missing_header']}")
        causes += lacks
        cures = [install] if lacks else cures
    if not seen["backends"]:
        causes += [f"no {name} driver was found: {reason}" for name, reason in seen["missing_drivers"].items()]
        cures.append("install the GPU's driver, or give the container its GPU")
    elif seen["hook"] == "other":
        cures.append(f"mend your own triton.knobs.build.impl, or remove it and {install}")
    causes += re.findall(r"^.*\berror\b.*: .*$", output.replace("\r", ""), re.MULTILINE)[:1] + [e[:300] for e in errors]
    return Verdict(seen["hook"], seen["backends"], causes, "; ".join(cures) or "reinstall Triton and the GPU's driver")
