"""Stand-in for the GPU replay: zluda_replay.py LAUNCH_FOLDER BLOCK SCRATCH"""

import hashlib
import sys
from pathlib import Path

from test_layer import RECORDED_BYTES

launch, block, scratch = sys.argv[1:]
with Path(launch, "alloc-0.bin").open("rb") as arena:
    state = arena.read(1 << 16) + Path(launch, "args.bin").read_bytes() + block.encode()
Path(scratch, "arena.out.bin").write_bytes(hashlib.shake_128(state).digest(RECORDED_BYTES))
