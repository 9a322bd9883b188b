"""Stand-in: swin_ref.py CAPTURE STAGE FRAME OUT.npz --extract DUMP.npz --dump-block BX,BY"""

import sys

from dec1_ref import DECODERS
from enc1_ref import save_weights


def shape(stage):
    return {"DECODER": int(stage in DECODERS), "BOTTLENECK": int(stage == "enc5"), "LEVEL": int(stage[-1])}


if __name__ == "__main__":
    match sys.argv[1:]:
        case [capture, stage, frame, out, "--extract", dump, "--dump-block", block]:
            save_weights(stage, capture, frame, out, dump, block)
        case _:
            sys.exit(__doc__)
