"""Stand-in: phase_dump.py CAPTURE STAGE FRAME BX,BY OUT.npz"""

import os
import subprocess
import sys
from pathlib import Path

import numpy
from rr_capture import launch_folder

capture, stage, frame, block, out = sys.argv[1:]
script = Path(__file__).resolve()
scratch = script.parents[2] / "build" / "rr" / f"phase-{stage}"
scratch.mkdir(parents=True, exist_ok=True)
# Unchecked on purpose: d4r's dump does not notice a replay that was killed either.
replay = [sys.executable, script.with_name("zluda_replay.py"), launch_folder(capture, stage, frame), block, scratch]
subprocess.run(replay, env=dict(os.environ), check=False)
numpy.savez(out, p1_w0_B=numpy.fromfile(scratch / "arena.out.bin", numpy.uint8))
