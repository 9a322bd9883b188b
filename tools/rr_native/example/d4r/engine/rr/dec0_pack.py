"""Stand-in: dec0_pack.py WEIGHTS.npz OUT.bin OUT.h"""

import sys

from enc1_pack import pack

weights, blob, header = sys.argv[1:]
pack(weights, blob, header, FIRST_WEIGHT=0)
