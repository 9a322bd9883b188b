"""Running ptx-fuel as a user does."""

import os
import subprocess
import sys
from pathlib import Path

import ptx_fuel
from gpuforge.base import locations, receipts
from ptx_fuel_support import programs

EXAMPLE = Path(ptx_fuel.__file__).parent / "example"
BUILD = ("build", "linear_scan", "--challenge", "closest_point")
CHALLENGE = "tig-challenges/src/closest_point"
ALGORITHM = "tig-algorithms/src/closest_point/linear_scan"
_COMPILING = ("build", "meter", "report", "run", "bench", "example")


def runner(cache, folder):
    """Results go into `cache`, and the pinned nvcc is named as the user's own. `pinned` uses the real cache."""

    def run(*arguments, code=0, cwd=folder, module="ptx_fuel", pinned=False, **variables):
        names_nvcc = module == "ptx_fuel" and arguments[0] in _COMPILING and not pinned and "--nvcc" not in arguments
        own = ["--nvcc", programs.toolchain().nvcc()] if names_nvcc else []
        environment = os.environ | {"PYTHONPATH": str(locations.PACKAGES), "CHALLENGE": ""}
        environment |= ({} if pinned else {"GPUFORGE_CACHE": str(cache)}) | variables
        argv = [sys.executable, "-m", module, *map(str, [*arguments, *own])]
        done = subprocess.run(argv, cwd=cwd, env=environment, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == code, done.stderr
        return done

    return run


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


def script(path, content):
    write(path, f"#!/bin/sh\n{content}\n").chmod(0o755)
    return path


def assert_rebuilds(command, output, scratch, **variables):
    """As `gpuforge verify --rebuild` does."""
    recorded = receipts.read(receipts.beside(output)).arguments
    argv = [argument.replace(receipts.OUTPUT, str(scratch)) for argument in recorded]
    assert "metering" in command(*argv, cwd=output.parent, GPUFORGE_REBUILD="1", **variables).stderr
    assert (scratch / output.name).read_bytes() == output.read_bytes()
