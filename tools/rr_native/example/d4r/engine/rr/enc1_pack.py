"""Stand-in: the packing that all stages share."""

from pathlib import Path

import numpy


def pack(weights, blob, header, **macros):
    Path(blob).write_bytes(numpy.load(weights)["matrix"].reshape(64, 64).T.tobytes())
    Path(header).write_text("".join(f"#define {name} {value}\n" for name, value in macros.items()))
