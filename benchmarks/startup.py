"""What it costs to find that there is nothing to do, through a console script and through a task."""

from __future__ import annotations

import tempfile
from pathlib import Path

from benchmarks.measuring import SCRIPTS, Ratio, command, medians, report
from gpuforge.base import locations

ROUNDS = 15
# For each console script: its task, and the arguments that follow either.
JOBS = {
    "hip-rebuild": ("rebuild", ["--backend", "hip"]),
    "ptx-fuel": ("ptx-fuel", ["example"]),
    "triton-pins": ("triton-checkout", ["--torch-dir=example/pytorch", "--gitrepo-origin=example/triton.git"]),
    "rocm-jax": ("rocm-jax", ["example"]),
    "rr-native": ("rr-native", ["example"]),
}
EMPTY_TASK = "import invoke\n\n@invoke.task\ndef empty(context): pass\n"
EMPTY_SESSION = "import nox\n\n@nox.session(reuse_venv=True)\ndef empty(session): pass\n"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # Each entry point has its own folder, because some outputs depend on the interpreter.
        here, there = (_prepared(Path(scratch, name)) for name in ("script", "task"))
        actions = {
            "python": command(SCRIPTS / "python", "-c", "pass"),
            "task": command(SCRIPTS / "invoke", "empty", cwd=there),
            "session": command(SCRIPTS / "nox", "-s", "empty", cwd=there),
        }
        for script, (task, argv) in JOBS.items():
            subcommand = ["checkout"] if script == "triton-pins" else []
            actions[script] = command(SCRIPTS / script, *subcommand, *argv, cwd=here)
            actions[f"invoke {script}"] = command(SCRIPTS / "invoke", "-r", locations.PROJECT, task, *argv, cwd=there)
        medians(actions, 2)  # the first round builds
        times = medians(actions, ROUNDS)
    ratios = [Ratio(script, times[script], times["python"], 6) for script in JOBS]
    for script, (task, _) in JOBS.items():
        ratios.append(Ratio(f"invoke {task}", times[f"invoke {script}"], times["task"] + times["session"], 1.5))
    report(ratios)


def _prepared(root: Path) -> Path:
    """A folder with the inputs of triton-pins, an empty task and an empty session."""
    root.mkdir()
    command(SCRIPTS / "triton-pins", "example", cwd=root)()
    folder = root / "build" / "triton_pins"
    (folder / "tasks.py").write_text(EMPTY_TASK)
    (folder / "noxfile.py").write_text(EMPTY_SESSION)
    return folder


if __name__ == "__main__":
    main()
