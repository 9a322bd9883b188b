"""Building the stand-in driver, and running programs on it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from gpuforge.base import digests, locations
from gpuforge.provision import toolchains
from gpuforge.store import cache
from ptx_fuel.data import runfile

HERE = Path(__file__).parent


def library():
    def build(folder):
        includes = [f"-I{toolchains.ensure(name)}/nvidia/cu13/include" for name in ("nvcc", "cupti")]
        includes.append(f'-DREAL_CUPTI="{toolchains.ensure("cupti")}/nvidia/cu13/lib/libcupti.so.13"')
        compiler = shutil.which("cc") or toolchains.ensure("gxx") / "bin/gcc"
        argv = [
            compiler,
            "-shared",
            "-fPIC",
            *includes,
            HERE / "driver.c",
            "-ldl",
            "-pthread",
            "-o",
            folder / "libcuda.so.1",
        ]
        subprocess.run([*argv, "-Wl,-soname,libcuda.so.1"], check=True)
        shutil.copy(folder / "libcuda.so.1", folder / "libcuda.so")

    key = [
        *map(digests.of_file, sorted(HERE.glob("*.c"))),
        toolchains.identity("nvcc"),
        str(toolchains.ensure("cupti")),
    ]
    return cache.entry("test-drivers", key, build) / "libcuda.so.1"


def environment(**variables):
    path = library()
    settings = {"LD_LIBRARY_PATH": str(path.parent), "PTX_FUEL_CUPTI": str(path)}
    return os.environ | settings | {"PYTHONPATH": f"{locations.PACKAGES}:{HERE.parents[1]}"} | variables


def exec_argv(folder, *command, options=()):
    return [sys.executable, "-m", "ptx_fuel", "exec", "-o", folder / "run.json", *options, "--", *command]


def run_exec(folder, *command, options=(), stdin="", **variables):
    """The finished process, and its RUN.json if it left one."""
    argv = exec_argv(folder, *command, options=options)
    done = subprocess.run(
        argv, env=environment(**variables), cwd=folder, input=stdin, capture_output=True, text=True, timeout=300
    )
    return done, runfile.read(folder / "run.json") if (folder / "run.json").exists() else None


def counts(run):
    return {kernel.name: (kernel.launches, kernel.fuel) for kernel in run.kernels}
