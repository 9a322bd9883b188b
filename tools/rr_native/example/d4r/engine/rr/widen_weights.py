"""Stand-in: widen_weights.py WEIGHTS.bin. It appends a 16-bit copy, and prints where that starts."""

import sys

with open(sys.argv[1], "r+b") as weights:
    narrow = weights.read()
    weights.write(narrow.decode("latin-1").encode("utf-16-le"))
print(len(narrow) // 2)
