"""Stand-in: dll_weights.py DLL OUT_DIR --model N [--any-kernels]"""

import sys
from pathlib import Path

import numpy
from rrmath import scramble

match sys.argv[1:]:
    case [dll, out, "--model", index] | [dll, out, "--model", index, "--any-kernels"]:
        model = Path(dll).read_bytes().split(b"WEIGHTS:")[1 + int(index)]
    case _:
        sys.exit(__doc__)

Path(out).mkdir(parents=True, exist_ok=True)
for stage in [*(f"enc{level}" for level in range(6)), *(f"dec{level}" for level in range(5))]:
    numpy.savez(Path(out, f"{stage}.npz"), matrix=scramble(4096, model, stage.encode()))
Path(out, "noise.bin").write_bytes(scramble(4096, b"noise").tobytes())
