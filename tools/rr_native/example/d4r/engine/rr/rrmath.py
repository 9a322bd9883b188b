"""Stand-in: bytes that depend on every input, in place of arithmetic."""

import hashlib
from pathlib import Path

import numpy

TABLE = Path(__file__).with_name("f16_to_e4m3.npy")


def scramble(size, *inputs):
    noise = hashlib.shake_128(b"|".join(inputs)).digest(size)
    return numpy.load(TABLE)[numpy.frombuffer(noise, numpy.uint8)]
