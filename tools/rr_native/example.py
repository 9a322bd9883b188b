"""Stand-ins for what cannot be shipped: a d4r checkout, NVIDIA's DLL, a capture and a translated model.

The checkout is data in the folder `example/`, which cannot be imported, since this module has its name. Its scripts
have the names and command lines of d4r's and do none of their arithmetic. Its shaders use the same extensions, macros
and bindings, and compute nothing useful. So the result loads, but denoises nothing.
"""

import hashlib
import struct
from collections.abc import Iterable
from pathlib import Path

from gpuforge.base import digests, files, processes
from gpuforge.provision import toolchains
from gpuforge.store import cache, publish
from rr_native.inputs import dll
from rr_native.inputs.snapshot import DLL
from rr_native.model import check, manifest
from rr_native.stages import STAGES, TRANSLATED_ENC0
from rr_native.steps import plan

CHECKOUT = Path(__file__).with_name("example") / "d4r"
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


def create(root: Path, *, from_dll: bool) -> None:
    """Make `root` with the folder d4r/, and either the DLL or the folders capture/ and model/."""
    with publish.claim(root):
        if not root.exists():
            with publish.folder(root) as draft:
                write_checkout(draft / "d4r")
                if from_dll:
                    (draft / DLL).write_bytes(dll_image(ptx_modules().values()))
                else:
                    write_capture(draft / "capture")
                    write_model(draft / "model")


def write_checkout(root: Path) -> None:
    for source in CHECKOUT.rglob("*.*"):
        if source.suffix != ".pyc":  # An installer compiles every .py file of a wheel.
            files.write(root / source.relative_to(CHECKOUT), source.read_bytes(), durable=False)
    sources = root / "engine" / "rr"
    known = [f"{name} {digests.of_bytes(module)}" for name, module in ptx_modules().items() if "_swin_" in name]
    (sources / "native_kernels.txt").write_text("\n".join([f"# The kernels of the stand-in {DLL} 1.0", *known, ""]))
    header = b"{'descr': '|u1', 'fortran_order': False, 'shape': (256,)}".ljust(117) + b"\n"
    table = b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header + bytes(reversed(range(256)))
    (sources / "f16_to_e4m3.npy").write_bytes(table)


def ptx_modules() -> dict[str, bytes]:
    """By kernel: an empty entry, with a comment that gives the stand-in translator its bindings."""
    modules = {}
    for preset in "DE":
        for stage, kernel in _kernels(preset).items():
            bindings = _BINDINGS[stage].removesuffix(" noopt")
            modules[kernel] = f".version 8.0\n// bindings {bindings}\n.entry {kernel}() {{ ret; }}\n\0".encode()
    return modules


def dll_image(modules: Iterable[bytes], fatbins: bytes = b"") -> bytes:
    """A PE file of one section, which holds a fatbin for each module, any other `fatbins`, and the weights."""
    entries = (struct.pack("<HHIQ48x", 1, 0x101, 64, len(module)) + module for module in modules)
    section = b"".join(struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry for entry in entries) + fatbins
    section += b"".join(b"WEIGHTS:" + _noise(512, "model", preset) for preset in "DE")
    headers = b"MZ".ljust(0x3C, b"\0") + struct.pack("<I4sHH12xHH", 0x40, b"PE", 0x8664, 1, 240, 0x2022)
    headers += struct.pack("<H238x8s4I16x", 0x20B, b".rdata", len(section), 0x1000, len(section), 0x200)
    return headers.ljust(0x200, b"\0") + section


def write_capture(root: Path, arena_bytes: int = 4096, preset: str = "E") -> None:
    for name in ("dump", "run"):
        (root / name).mkdir(parents=True)
    (root / "run" / "run.log").write_text("a stand-in capture\n")
    for sequence, stage in enumerate(STAGES * FRAMES, 1):
        kernel = _kernels(preset)[stage]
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


def write_model(root: Path, preset: str = "E") -> None:
    root.mkdir(parents=True)
    lines = [manifest.MAGIC, "preset 4" if preset == "D" else "preset 5"]
    for stage, bindings in _BINDINGS.items():
        lines.append(f"stage {stage} {stage}.spv 32 weights-{stage}.bin {bindings}")
        (root / f"{stage}.spv").write_bytes(compiled(_TRANSLATED_ENC0 if stage == "enc0" else _TRANSLATED_OTHER))
        (root / f"weights-{stage}.bin").write_bytes(_noise(WEIGHT_IMAGE_BYTES, "weights", stage))
    for stage, size in manifest.TEMPLATE_SIZES.items():
        lines.append(f"template {stage} {stage}.args")
        (root / f"{stage}.args").write_bytes(_noise(size, "template", stage))
    for name in manifest.EXPOSURE_SHADERS:
        (root / name).write_bytes(compiled(_TRANSLATED_OTHER))
    (root / TRANSLATED_ENC0).write_text(_TRANSLATED_ENC0)
    (root / manifest.NAME).write_text("\n".join([*lines, ""]))


def compiled(source: str) -> bytes:
    def make(folder: Path) -> None:
        program, *flags = *plan.COMPILE, "--stdin", "-S", "comp"
        compiler = toolchains.ensure(check.TOOLCHAIN) / "bin" / program
        processes.run([compiler, *flags], step="compiling a stand-in", cwd=folder, stdin=source)

    return (cache.entry("rr-standin", [toolchains.identity(check.TOOLCHAIN), source], make) / "comp.spv").read_bytes()


def _kernels(preset: str) -> dict[str, str]:
    output = "cuda_dldn_engine_hkpn_output_kernel_transformer" + ("_diamond_wallaby" if preset == "D" else "")
    return dict(zip(STAGES, [*dll.kernel_names(preset), output], strict=True))


def _noise(size: int, *seed: object) -> bytes:
    return hashlib.shake_128(repr(seed).encode()).digest(size)
