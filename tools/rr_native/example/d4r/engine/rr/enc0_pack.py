"""Stand-in: enc0_pack.py WEIGHTS.npz OUT.bin OUT.h BASE"""

import sys

from enc1_pack import pack

weights, blob, header, base = sys.argv[1:]
pack(weights, blob, header, FIRST_WEIGHT=int(base))
