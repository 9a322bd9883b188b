"""Stand-ins for what cannot be shipped: a d4r checkout, a capture and a translated model.

The scripts in `engine/` have the names and command lines of d4r's and do none of their arithmetic. The shaders use the
same extensions and bindings, and compute nothing useful. So the result loads, but denoises nothing.
"""

import hashlib
import shutil
from pathlib import Path

from gpuforge.base import processes
from gpuforge.provision import toolchains
from gpuforge.store import cache, publish
from rr_native import manifest, plan

FRAMES = 3
# Not a multiple of 256, so that enc0's padding shows.
WEIGHT_IMAGE_BYTES = 1000

_ENCODER = "88 112:rgba16f,120:rgba16f,128:rgba16f"
_DECODER = "88,96,104 112:rgba16f"
_BINDINGS = {
    "enc0": "160,168 112:rgba16f,120:rgba16f",
    "enc1": f"{_ENCODER} noopt",
    **dict.fromkeys(("enc2", "enc3", "enc4"), _ENCODER),
    "enc5": "88 112:rgba16f",
    **dict.fromkeys(("dec4", "dec3", "dec2", "dec1"), _DECODER),
    "dec0": f"{_DECODER},144:rgba8_snorm",
    "hkpn": "176 224:rgba16f,240:rgba16f",
}
_TRANSLATED_ENC0 = """#version 460
layout(local_size_x = 32) in;
layout(binding = 3) uniform sampler2D T160;
layout(binding = 5, rgba16f) writeonly uniform image2D S112;
layout(binding = 6, rgba16f) writeonly uniform image2D S120;
void main() {
    imageStore(S120, ivec2(0), texelFetch(T160, ivec2(0), 0));
}
"""
# It uses only binding 0, which is a buffer in every pipeline.
_TRANSLATED_OTHER = """#version 460
layout(binding = 0) buffer Parameters { uint words[]; };
void main() { words[0] += 1; }
"""


def create(root: Path) -> None:
    """Make `root` with the folders d4r/, capture/ and model/."""
    with publish.claim(root):
        if not root.exists():
            with publish.folder(root) as draft:
                write_checkout(draft / "d4r")
                write_capture(draft / "capture")
                write_model(draft / "model")


def write_checkout(root: Path) -> None:
    sources = root / "engine" / "rr"
    sources.mkdir(parents=True)
    for source in Path(__file__).with_name("engine").glob("*.*"):
        shutil.copyfile(source, sources / source.name)
    header = b"{'descr': '|u1', 'fortran_order': False, 'shape': (256,)}".ljust(117) + b"\n"
    table = b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header + bytes(reversed(range(256)))
    (sources / "f16_to_e4m3.npy").write_bytes(table)


def write_capture(root: Path, arena_bytes: int = 4096) -> None:
    for name in ("dump", "run"):
        (root / name).mkdir(parents=True)
    (root / "run" / "run.log").write_text("a stand-in capture\n")
    for sequence, stage in enumerate(manifest.STAGES * FRAMES, 1):
        kernel = "cuda_dldn_engine_" + ("hkpn_output_kernel_transformer" if stage == "hkpn" else f"swin_{stage}_kernel")
        level = 0 if stage == "hkpn" else int(stage[-1])
        folder = root / "replay" / f"replay-{sequence:06}-{kernel}"
        folder.mkdir(parents=True)
        (folder / "manifest.txt").write_text(
            f"kernel {kernel}\nlaunch {81 >> level} {49 >> level} 1 32 4 1 0\n"
            f"alloc 0 0x100000000 {arena_bytes}\npointer 8 0 0\nalloc 1 0x1000 {WEIGHT_IMAGE_BYTES}\npointer 40 1 0\n"
        )
        (folder / "args.bin").write_bytes(_noise(144, "arguments", sequence))
        (folder / "alloc-1.bin").write_bytes(_noise(WEIGHT_IMAGE_BYTES, "weights", stage))
        after = root / "dump" / f"launch-{sequence:03}-{kernel}-arg008-buffer-base0x100000000+0.bin"
        for arena in (folder / "alloc-0.bin", after):
            with arena.open("wb") as file:
                file.write(_noise(4096, arena.name, sequence))
                file.truncate(arena_bytes)


def write_model(root: Path) -> None:
    root.mkdir(parents=True)
    lines = [manifest.MAGIC, "preset 5"]
    for stage, bindings in _BINDINGS.items():
        lines.append(f"stage {stage} {stage}.spv 32 weights-{stage}.bin {bindings}")
        (root / f"{stage}.spv").write_bytes(compiled(_TRANSLATED_ENC0 if stage == "enc0" else _TRANSLATED_OTHER))
        (root / f"weights-{stage}.bin").write_bytes(_noise(WEIGHT_IMAGE_BYTES, "weights", stage))
    for stage, size in manifest.TEMPLATE_SIZES.items():
        lines.append(f"template {stage} {stage}.args")
        (root / f"{stage}.args").write_bytes(_noise(size, "template", stage))
    for name in manifest.EXPOSURE_SHADERS:
        (root / name).write_bytes(compiled(_TRANSLATED_OTHER))
    (root / plan.TRANSLATED_ENC0).write_text(_TRANSLATED_ENC0)
    (root / manifest.NAME).write_text("\n".join([*lines, ""]))


def compiled(source: str) -> bytes:
    def make(folder: Path) -> None:
        program, *flags = plan.COMPILE
        compiler = toolchains.ensure(plan.TOOLCHAIN) / "bin" / program
        processes.run(
            [compiler, *flags, "--stdin", "-S", "comp"], step="compiling a stand-in", cwd=folder, stdin=source
        )

    return (cache.entry("rr-standin", [toolchains.identity(plan.TOOLCHAIN), source], make) / "comp.spv").read_bytes()


def _noise(size: int, *seed: object) -> bytes:
    return hashlib.shake_128(repr(seed).encode()).digest(size)
