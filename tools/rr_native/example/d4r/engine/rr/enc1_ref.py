"""Stand-in: the extraction that all stages share."""

import os

import numpy
from rr_capture import launch_folder
from rrmath import scramble


def save_weights(stage, capture, frame, out, dump, block=""):
    image = (launch_folder(capture, stage, frame) / "alloc-1.bin").read_bytes()
    rounding = b"fused" if os.environ.get("D4R_RR_FUSE") == "1" else b"separate"
    operands = numpy.load(dump)["p1_w0_B"].tobytes()
    numpy.savez(out, matrix=scramble(4096, operands, image, rounding, block.encode()))
