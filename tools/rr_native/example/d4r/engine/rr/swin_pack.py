"""Stand-in: swin_pack.py STAGE WEIGHTS.npz OUT.bin OUT.h"""

import sys

from enc1_pack import pack
from swin_ref import shape

stage, weights, blob, header = sys.argv[1:]
pack(weights, blob, header, FIRST_WEIGHT=0, **shape(stage))
