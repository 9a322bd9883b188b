"""Runs a Triton or CuPy program with an atomic addition before every instruction, and prints the count of each line.

The counting shares no code with the product. The hooks are the product's, so that both compile and launch the same.
"""

import collections
import ctypes
import gc
import json
import os
import re
import runpy
import sys

from ptx_fuel.runtime.hooks import cupy_compiler, importing, timing
from ptx_fuel_support.naive import pieces

LINES, MOST = {}, 1 << 14
modules = set()


def counting(text, **_):
    files = dict(re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', text))
    out, place = [], None
    for kind, piece in pieces(text):
        if kind == "header":
            place = None
        elif re.match(r"\.loc\s", piece):
            file, line = piece.split()[1:3]
            place = f"{os.path.basename(files[file])}:{line}" if int(line) else None
        elif kind == "instruction" and place:
            out.append(f"red.global.add.u64 [naive_lines+{8 * LINES.setdefault(place, len(LINES))}], 1;\n")
        out += [piece, f"\n.visible .global .u64 naive_lines[{MOST}];\n" * piece.startswith(".address_size")]
    return "".join(out)


def count_in_triton(compiler):
    make_cubin = compiler.CUDABackend.make_cubin
    compiler.CUDABackend.make_cubin = lambda self, text, *rest: make_cubin(self, counting(text), *rest)
    compiler.knobs.runtime.kernel_load_end_hook.add(lambda module, *_: modules.add(module))


importing.when_imported(
    {
        "triton.backends.nvidia.compiler": count_in_triton,
        "triton.runtime.autotuner": timing.take_first_triton_config,
        "cupy.cuda.compiler": lambda compiler: cupy_compiler.meter_modules(compiler, counting),
    }
)
program = runpy.run_path(sys.argv[1], run_name="__main__")
modules |= {each.ptr for each in gc.get_objects() if type(each).__module__ == cupy_compiler.__name__}
driver, counts = ctypes.CDLL("libcuda.so.1"), collections.Counter()
assert not driver.cuCtxSynchronize()
for module in modules:
    address, values = ctypes.c_uint64(), (ctypes.c_uint64 * MOST)()
    assert not driver.cuModuleGetGlobal_v2(ctypes.byref(address), None, ctypes.c_void_p(module), b"naive_lines")
    assert not driver.cuMemcpyDtoH_v2(values, address, ctypes.c_size_t(8 * MOST))
    counts.update({place: values[at] for place, at in LINES.items()})
print(json.dumps(+counts))
