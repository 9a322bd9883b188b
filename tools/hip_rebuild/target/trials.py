"""A trial: one process of the target launches a kernel, or compiles a function, and keeps a journal of what it sees.

The journal survives a crash, which a damaged module in Triton's cache can cause.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gpuforge.base import console, files
from gpuforge.errors import BuildError
from hip_rebuild.backends import BACKENDS
from hip_rebuild.target.interpreter import Interpreter

FUNCTION = "torch.compile"


class Trial(NamedTuple):
    """Paths are as the target names them."""

    # A backend's name, or FUNCTION.
    subject: str
    # Whether each step worked, in order, with None for one that was not reached.
    steps: Mapping[str, bool | None]
    error: str | None = None
    # All that the process printed, such as a compiler's errors.
    output: str = ""
    import_failed: str | None = None
    # Why nothing was tried, and whether that is because of the build of torch.
    no_driver: str | None = None
    wrong_torch: bool = False
    # Whose function does Triton's compile step: "ours", "other" or "none".
    hook: str | None = None
    # What the user's own C compiler would lack, as sentences.
    lacks: Sequence[str] = ()
    # The cause and the fix for each cache that cannot hold a module.
    unusable_caches: Sequence[Sequence[str]] = ()
    triton_cache: str | None = None
    # The last module that Triton took from that cache. After a failure, it is named only if it was the cause.
    reused: str | None = None
    # Inductor's cache, and its folder of precompiled headers.
    inductor_caches: Sequence[str] = ()
    ptxas_variable: str = "TRITON_PTXAS_PATH"


def of_kernels(target: Interpreter, backend: str | None) -> list[Trial]:
    return [run(target, name) for name in ([backend] if backend in BACKENDS else BACKENDS)]


def run(target: Interpreter, subject: str) -> Trial:
    """If a module from the cache may be to blame for a failure, a second process without it decides that."""
    trial = _run_once(target, subject, fresh=False)
    if trial.error and trial.reused:
        fresh = _run_once(target, subject, fresh=True)
        if sum(map(bool, fresh.steps.values())) <= sum(map(bool, trial.steps.values())):
            return trial._replace(reused=None)
    return trial


def _run_once(target: Interpreter, subject: str, *, fresh: bool) -> Trial:
    """If `fresh`, the process sees none of the entries in Triton's cache."""
    scratch = Path(tempfile.mkdtemp(prefix="gpuforge-status-"))
    steps = dict.fromkeys(["cpu", "gpu"] if subject == FUNCTION else ["helper", "kernel", "launcher"])
    job = {"subject": subject, "steps": steps, "fresh": fresh, "scratch": target.inner(scratch)}
    seen: dict[str, Any] = {"steps": steps}
    try:
        with console.progress(f"trying {subject}"):
            _, seen["output"] = target.ask("trial", job, "the trial")
    except BuildError as error:
        seen["error"], _, seen["output"] = error.cause.replace("the trial failed", "the process died").partition("\n")
    finally:
        with suppress(FileNotFoundError, ValueError):
            for line in (scratch / "journal").read_bytes().splitlines():
                for field, value in json.loads(line).items():  # A list grows, and any other value is replaced.
                    seen[field] = seen.get(field, []) + value if isinstance(value, list) else value
        # We clear up for the process, since it may have died, and Windows lets no program delete a DLL that it uses.
        for folder in [scratch, *map(target.outer, seen.pop("scratches", []))]:
            files.discard(folder)
        for name in sorted(seen.pop("made", []), reverse=True):
            with suppress(OSError):  # Another program has put something in it meanwhile.
                target.outer(name).rmdir()
    return Trial(subject, **seen)
