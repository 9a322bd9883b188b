"""Small wheels around libraries that gcc really compiles."""

import os
import runpy
import struct
import subprocess
import tempfile
import zlib
from pathlib import Path

from rocm_jax.gpu import regions
from rocm_jax_support.stand_ins import EXAMPLE

_BUILD_PY = runpy.run_path(str(EXAMPLE / "jax/build/build.py"))
offload_bundle, pack = _BUILD_PY["offload_bundle"], _BUILD_PY["pack"]
_SCRATCH = tempfile.TemporaryFile()  # noqa: SIM115

# Needs glibc 2.33 or newer: `stat` was not a symbol of the library before.
TOO_NEW = '#include <sys/stat.h>\nint probe(struct stat *s) { return stat("/", s); }\n'


def region(data):
    """The file behind it lasts until the next call."""
    _SCRATCH.truncate(0)
    os.pwrite(_SCRATCH.fileno(), data, 0)
    return regions.whole(_SCRATCH.fileno())


def bundle(*targets):
    return offload_bundle(list(targets))


def zstd_frame(data):
    """A valid frame, of raw blocks."""
    blocks = [data[at : at + 1000] for at in range(0, len(data), 1000)]
    sized = [
        (len(block) << 3 | (at == len(blocks) - 1)).to_bytes(3, "little") + block for at, block in enumerate(blocks)
    ]
    return b"\x28\xb5\x2f\xfd\x00\x50" + b"".join(sized)


def compressed(plain, version, method):
    packed = zstd_frame(plain) if method else zlib.compress(plain)
    sizes = {
        1: struct.pack("<I", len(plain)),
        2: struct.pack("<II", 24 + len(packed), len(plain)),
    }.get(version, struct.pack("<QQ", 32 + len(packed), len(plain)))
    return b"CCOB" + struct.pack("<HH", version, method) + sizes + bytes(8) + packed


def library(folder, fat_binary=b"", source=""):
    if fat_binary:
        data = ",".join(map(str, fat_binary))
        source += f'__attribute__((used, section(".hip_fatbin"))) static const unsigned char code[] = {{{data}}};'
    path = Path(folder) / "library.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", str(path)], input=source.encode(), check=True)
    return path.read_bytes()


def wheel(folder, libraries, name="jax_rocm7_plugin", platform="linux_x86_64"):
    members = {f"{name}/_{index}.so": content for index, content in enumerate(libraries)}
    return Path(pack(str(folder), name, "1.0", f"cp312-cp312-{platform}", members))
