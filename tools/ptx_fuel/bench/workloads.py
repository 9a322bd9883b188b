"""How the bundled kernels are launched, and on what."""

from __future__ import annotations

import array
import ctypes
import itertools
import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ptx_fuel.driver import Argument, Buffer, Program, Shape

DATA = Path(__file__).parent / "kernels"
_K, _M = 1 << 10, 1 << 20


class Filled(NamedTuple):
    """32-bit words that a kernel of inputs.cu makes."""

    kernel: str
    length: int
    extra: Sequence[int] = ()


class Offsets(NamedTuple):
    """Where each of so many lists of 0 to 31 entries begins."""

    lists: int


class Workload(NamedTuple):
    kernel: str
    grid: Shape
    block: Shape
    arguments: Sequence[Filled | Offsets | int]


def _uniform(length: int) -> Filled:
    return Filled("uniform", length)


def _below(length: int, bound: int) -> Filled:
    return Filled("below", length, [bound])


def _zeros(length: int) -> Filled:
    return _below(length, 1)


# By source file.
SUITES = {
    "workloads": (
        Workload("saxpy", [64 * _K], [256], [_uniform(16 * _M), _uniform(16 * _M), 16 * _M]),
        Workload("adam_step", [4 * _K], [256], [*[_uniform(_M)] * 4, _M]),
        Workload("nearest", [_K], [256], [_uniform(250 * _K), _uniform(1000 * _K), _zeros(_K), 4 * _K, 250]),
        Workload("collatz", [16 * _K], [256], [_zeros(4 * _M), 4 * _M]),
        Workload("matmul", [128, 128], [16, 16], [_uniform(4 * _M), _uniform(4 * _M), _zeros(4 * _M), 2 * _K]),
        Workload("best_move", [8 * _K], [128], [Offsets(_M), _below(31 * _M, _M), _below(_M, 64), _zeros(_M), _M]),
        Workload(
            "lower_bound",
            [16 * _K],
            [256],
            [Filled("ascending", 64 * _K), _uniform(4 * _M), _zeros(4 * _M), 64 * _K, 4 * _M],
        ),
        Workload("count_above", [_K], [256], [_uniform(16 * _M), _zeros(1), 16 * _M]),
    ),
    "further": (
        Workload("relu", [64 * _K], [256], [_uniform(16 * _M), _zeros(16 * _M), 16 * _M]),
        Workload("transpose", [128, 128], [32, 8], [_uniform(16 * _M), _zeros(16 * _M), 4 * _K]),
        Workload("stencil", [128, 512], [32, 8], [_uniform(16 * _M), _zeros(16 * _M), 4 * _K]),
        Workload("mandelbrot", [128, 128], [16, 16], [_zeros(4 * _M), 2 * _K, 500]),
        Workload("histogram", [_K], [256], [_below(16 * _M, 256), _zeros(256), 16 * _M]),
        Workload("softmax", [4 * _K], [256], [_uniform(16 * _M), _zeros(16 * _M), 512]),
        Workload(
            "spmv",
            [4 * _K],
            [256],
            [Offsets(_M), _below(31 * _M, _M), _uniform(31 * _M), _uniform(_M), _zeros(_M), _M],
        ),
        Workload("nbody", [256], [256], [_uniform(256 * _K), _zeros(256 * _K), 64 * _K]),
        Workload("block_sum", [64 * _K], [256], [_uniform(16 * _M), _zeros(64 * _K)]),
        Workload("insertion_sort", [2 * _K], [256], [_uniform(16 * _M), _zeros(512 * _K), 32]),
        Workload("hash_chain", [4 * _K], [256], [_zeros(2 * _M), 200]),
        Workload("tiled_gemm", [32, 32], [256], [_uniform(16 * _M), _uniform(16 * _M), _zeros(16 * _M), 4 * _K]),
    ),
}


def arguments(workload: Workload, inputs: Program) -> list[Argument]:
    """Fresh arguments, the same every time. `inputs` is inputs.cu, loaded."""
    return [_made(each, seed, inputs) for seed, each in enumerate(workload.arguments)]


def _made(argument: Filled | Offsets | int, seed: int, inputs: Program) -> Argument:
    if isinstance(argument, int):
        return ctypes.c_int(argument)
    if isinstance(argument, Offsets):
        lengths = (byte % 32 for byte in random.Random(seed).randbytes(argument.lists))
        return Buffer(inputs.device, array.array("i", itertools.accumulate(lengths, initial=0)).tobytes())
    buffer = Buffer(inputs.device, 4 * argument.length)
    numbers = map(ctypes.c_int, (argument.length, seed, *argument.extra))
    inputs.launcher(argument.kernel, [_K], [256], [buffer, *numbers])()
    return buffer
