"""`rocm-jax repair`: the repair step alone."""

import argparse
import itertools
import os
import shutil
from pathlib import Path

from gpuforge.audit import manylinux, packages, targets, wheels
from gpuforge.base import digests, files, receipts
from gpuforge.errors import Problems, UsageError
from gpuforge.store import cache
from rocm_jax.audit import checks
from rocm_jax.wheel import publishing, repair, repair_lock, wheelhouse


def run(options: argparse.Namespace) -> None:
    folder = os.path.abspath(options.wheelhouse)
    problems = Problems()
    problems.attempt(manylinux.check, options.plat)
    wanted = problems.attempt(targets.parse, options.gpu_targets) or []
    problems.raise_if_any()
    # What is not a file is reported later, along with the files that are not wheels.
    hashes = {os.path.abspath(path): digests.of_file(path) if os.path.isfile(path) else "" for path in options.wheels}
    keys = {path: repair_lock.key([os.path.basename(path), digest], options.plat) for path, digest in hashes.items()}
    key = digests.of_data([list(keys.values()), wanted])
    published = wheelhouse.current(folder, key)
    if not published:
        given = [wheel for wheel in (problems.attempt(wheels.read, path) for path in keys) if wheel]
        checks.check_together(list(map(packages.of_wheel, given)), wanted, problems)
        for one, other in itertools.combinations(given, 2):
            if os.path.basename(one.path).rpartition("-")[0] == os.path.basename(other.path).rpartition("-")[0]:
                problems.add(UsageError(f"{one.path} and {other.path} would get the same name", "repair only one"))
        problems.attempt(publishing.check_writable, folder)
        problems.raise_if_any()
        tools = repair.ensure_tools(options.python)
        repair.check_platform(tools, options.plat)
        repaired = {keys[wheel.path]: _repaired(wheel, keys[wheel.path], options.plat, tools) for wheel in given}
        finished = {wheel.path: repair.entry(wheel, its_key, wanted) for its_key, wheel in repaired.items()}

        arguments = ["repair", *(wheelhouse.portable_name(path, folder) for path in keys), f"--plat={options.plat}"]
        arguments += ["--wheelhouse", receipts.OUTPUT]
        if wanted:
            arguments.append("--gpu-targets=" + ",".join(wanted))
        inputs = {**{os.path.basename(path): digest for path, digest in hashes.items()}, **repair_lock.receipt_inputs()}
        commands = [command for wheel in given for command in repair.recorded_commands(wheel, options.plat)]
        recipe = receipts.Receipt(wheelhouse.TOOL, key, {}, arguments, inputs, commands)
        published = publishing.publish(folder, recipe, finished)
    wheelhouse.show(folder, published, options.json)


def _repaired(wheel: wheels.Wheel, key: str, platform: str, tools: Path) -> wheels.Wheel:
    def make(folder: Path) -> None:
        with files.scratch(str(folder / "scratch")) as scratch:
            shutil.move(repair.repaired(wheel, platform, tools, scratch).path, str(folder))

    return wheels.read(str(next(cache.result(repair_lock.CACHE_KIND, key, make).glob("*.whl"))))
