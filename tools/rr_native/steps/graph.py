"""Taking a plan through its steps: from the cache where they are there, and side by side where they are not."""

import json
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import console, digests, lock_files
from gpuforge.base.system import interrupts
from gpuforge.provision import toolchains
from gpuforge.store import cache
from rr_native.inputs.snapshot import Snapshot, State
from rr_native.model import check
from rr_native.steps.commands import SCRIPTS_LOCK, SCRIPTS_PYTHON, Commands
from rr_native.steps.plan import WIDE_MACRO, WIDE_OFFSET, Plan, Product, Step

# Change it when the same command on the same files is to give another result.
_RECIPE = 2
_RECORD = "record.json"


class Result(NamedTuple):
    """A step's entry in the cache."""

    # The step as it ran, with the value of every macro filled in.
    step: Step
    folder: Path
    # The state of each input that it turned out to read, and the hash of each of its products.
    read: Mapping[str, State]
    made: Mapping[str, str]


class Graph:
    def __init__(self, plan: Plan, snapshot: Snapshot) -> None:
        self.plan, self.snapshot = plan, snapshot
        self.compiler = toolchains.identity(check.TOOLCHAIN)
        self.interpreter = digests.of_data([SCRIPTS_PYTHON, lock_files.read(SCRIPTS_LOCK)])
        self.results: dict[str, Result] = {}
        self.ran: set[str] = set()

    def path(self, product: Product) -> Path:
        return self.results[product.step].folder / product.name

    def steps(self) -> list[Step]:
        """The steps as they ran."""
        return [self.results[step.title].step for step in self.plan.steps]

    def predict(self) -> list[tuple[Step, str]]:
        """Each step with `cached`, `run`, or `maybe` if that depends on what an earlier step will make."""
        verdicts = []
        for step in self.plan.steps:
            try:
                verdict = "maybe"
                if self._is_ready(step):
                    step = self._completed(step)
                    verdict = "cached" if self._find(step, cache.peek) else "run"
            except (FileNotFoundError, ValueError, KeyError, TypeError):  # The build would make this entry again.
                verdict = "maybe"
            verdicts.append((step, verdict))
        return verdicts

    def run(self, commands: Commands, jobs: int) -> None:
        """After a failure no step starts. Those under way finish, since the next build can use them."""
        waiting = list(self.plan.steps)
        running: dict[Future[None], Step] = {}

        def has_room(step: Step) -> bool:
            """A dump needs the GPU and not a core, so one may run beside the other `jobs` steps."""
            dumps = sum(each.action == "dump" for each in running.values())
            return dumps == 0 if step.action == "dump" else len(running) - dumps < jobs

        with (
            console.progress(f"building {len(self.plan.native_files()) // 2} stage(s)"),
            ThreadPoolExecutor(jobs + 1) as pool,
        ):
            while waiting or running:
                with interrupts.deferred():  # The pool would lose track of a thread whose start is interrupted.
                    for step in [*filter(self._is_ready, waiting)]:
                        if has_room(step):
                            waiting.remove(step)
                            running[pool.submit(self._obtain, self._completed(step), commands)] = step
                if interrupts.received():
                    raise KeyboardInterrupt
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    del running[future]
                    future.result()

    def _is_ready(self, step: Step) -> bool:
        return all(product.step in self.results for product in step.takes.values())

    def _completed(self, step: Step) -> Step:
        if WIDE_OFFSET not in step.takes:
            return step
        macro = WIDE_MACRO.replace("<offset>", self.path(step.takes[WIDE_OFFSET]).read_text(encoding="ascii"))
        return step._replace(command=tuple(macro if argument == WIDE_MACRO else argument for argument in step.command))

    def _obtain(self, step: Step, commands: Commands) -> None:
        def make(folder: Path) -> None:
            console.note(step.title)
            read = commands.run(step, {name: self.path(product) for name, product in step.takes.items()}, folder)
            record = {"read": self.snapshot.states(read), "made": {name: _digest(folder / name) for name in step.makes}}
            (folder / _RECORD).write_text(json.dumps(record), encoding="ascii")
            self.ran.add(step.title)

        self._find(step, lambda kind, key: cache.result(kind, key, make))

    def _find(self, step: Step, fetch: Callable[[str, object], Path | None]) -> bool:
        """Look up the step's entry. It is keyed on the content of what it takes, so a change with no effect stops here.

        Some of what a step reads is known only once it has run. Its entry lists those inputs' states. If they are not
        today's, today's extend the key, which leads to the entry that was or will be made from them.
        """
        programs = {"compile": [self.compiler], "translate": [self.interpreter, self.compiler]}
        taken = {name: self.results[product.step].made[product.name] for name, product in step.takes.items()}
        reads = self.snapshot.states(step.reads)
        key = [_RECIPE, programs.get(step.action, [self.interpreter]), step.command, step.makes, reads, taken]
        while folder := fetch(f"rr-{step.action}", key):
            result = Result(step, folder, **json.loads((folder / _RECORD).read_bytes()))
            now = self.snapshot.states(result.read)
            if now == result.read:
                self.results[step.title] = result
                return True
            key.append(now)
        return False


def _digest(path: Path) -> str:
    if path.is_dir():
        return digests.of_data({each.name: _digest(each) for each in path.iterdir()})
    return digests.of_content(path)
