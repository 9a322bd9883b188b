"""Stand-in: spv_exact_convert.py SHADER.spv. It changes only the header's word that names the generator."""

import sys

with open(sys.argv[1], "r+b") as shader:
    shader.seek(8)
    shader.write(bytes(4))
