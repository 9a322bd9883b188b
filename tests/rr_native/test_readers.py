"""Our readers of rr.txt, SPIR-V and the DLL: the stored samples open, and no input gives a traceback.

GPUFORGE_FUZZ_ROUNDS sets the number of inputs, for a longer run.
"""

import contextlib
import importlib
import os
import struct
from array import array
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuforge.base import digests, pins, processes, receipts
from gpuforge.binaries import pe, regions
from gpuforge.provision import toolchains
from rr_native import example
from rr_native.inputs import dll
from rr_native.model import bindings, check, manifest, spirv
from rr_native.model.ownership import Written
from rr_native.stages import STAGES

SAMPLES = Path(__file__).with_name("samples")
# Four literals, a match that overlaps itself and has a long length, and the last literal.
LZ4_BLOCK = b"\x4f" + b"ret;" + b"\x04\x00" + b"\xff\x02" + b"\x10" + b"}"
LZ4_TEXT = b"ret;" * 70 + b"}"


def fuzzed(examples):
    count = int(os.environ.get("GPUFORGE_FUZZ_ROUNDS", examples))
    return settings(
        derandomize=True, max_examples=count, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )


def compressed_fatbin(block, size):
    entry = struct.pack("<HHIQ24xQ8xQ", 1, 0x101, 64, len(block), 0x2011, size) + block
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry


@fuzzed(200)
@given(st.data())
def test_any_edit_of_rr_txt_is_read_or_named_as_a_problem(data):
    pieces = st.text("stage0 ,:-\n\t²\0\x0b/", max_size=6) | st.sampled_from(["\narithmetic ", "\npreset ", "9" * 5000])
    text = (SAMPLES / "rr.translated.txt").read_text()
    for _ in range(data.draw(st.integers(1, 2))):
        start = data.draw(st.integers(0, len(text)))
        text = text[:start] + data.draw(pieces) + text[start + data.draw(st.integers(0, 60)) :]
    found = manifest.parse(text)
    assert found.to_bytes() == text.lstrip().encode()
    assert len(bindings.pipelines(found)) == len(found.stages) + 2
    if not found.problems:
        assert tuple(found.stages) == STAGES
        native = found.with_files({"dec0": ("dec0_m.spv", "w.bin")}).with_arithmetic("gfx11")
        assert (native.problems, native.arithmetic, "dec0" in native.native_stages) == ((), "gfx11", True)


@pytest.fixture(scope="module")
def toolchain():
    return toolchains.ensure("glslang")


@pytest.fixture(scope="module")
def shader():
    return example.compiled("""#version 460
        layout(binding = 0) buffer Parameters { uint count; };
        layout(binding = 3) uniform sampler2D T88;
        layout(binding = 4, rgba16f) uniform writeonly image2D S112;
        void put(writeonly image2D surface) { imageStore(surface, ivec2(count), texelFetch(T88, ivec2(0), 0)); }
        void main() { put(S112); }
    """)


@fuzzed(50)
@given(st.data())
def test_any_edit_of_a_shader_is_read_or_named_as_a_problem(toolchain, shader, data):
    words = array("I", shader)
    for _ in range(data.draw(st.integers(1, 2))):
        place = data.draw(st.integers(0, len(words) - 1))
        words[place] = data.draw(st.integers(0, 60) | st.sampled_from([words[place] ^ 1 << 16, *words]))
    module = words.tobytes()[: data.draw(st.sampled_from([None] * 8 + [-4, -1]))]
    assert not spirv.uses_fp8(module)
    found = check.validate(toolchain, module) or bindings.problems(module, [])
    assert found  # With nothing bound, even the unchanged shader has problems.


@fuzzed(300)
@given(st.data())
def test_any_edit_of_a_dll_is_read_or_called_damaged(data):
    module = b".entry cuda_dldn_engine_swin_x_kernel()"
    image = example.dll_image([module], compressed_fatbin(LZ4_BLOCK, len(LZ4_TEXT)))[:760]
    place, new = data.draw(st.integers(0, len(image))), data.draw(st.binary(min_size=1, max_size=8))
    image = (image[:place] + new + image[place + len(new) :])[: data.draw(st.none() | st.integers(0, len(image)))]
    with contextlib.suppress(ValueError):  # `refuse_other_files` calls this a cut copy.
        assert pe.declared_size(regions.of_bytes(image)) != 0
    with contextlib.suppress(ValueError):
        assert len(dll.kernels(image)) <= 1


def test_a_compressed_module_is_unpacked_and_a_wrong_size_is_damage():
    assert [*dll.ptx_modules(compressed_fatbin(LZ4_BLOCK + bytes(5), len(LZ4_TEXT)))] == [LZ4_TEXT]
    for size in (100, len(LZ4_TEXT) + 9, 1 << 60):
        with pytest.raises(ValueError):
            [*dll.ptx_modules(compressed_fatbin(LZ4_BLOCK, size))]


@pytest.mark.slow
def test_a_fatbin_that_nvidias_own_program_compressed_is_read(tmp_path):
    name = "cuda_dldn_engine_swin_enc1_kernel"
    body = "".join(f"add.u32 %r1, %r1, {number * 7919 % 1000};\n" for number in range(3000))
    start = f".version 8.0\n.target sm_89\n.address_size 64\n.visible .entry {name}()\n"
    (tmp_path / "k.ptx").write_text(f"{start}{{\n.reg .b32 %r1;\n{body}ret;\n}}\n")
    fatbinary = next(toolchains.ensure("nvcc").rglob("bin/fatbinary"))
    found = {}
    for compress in ("true", "false"):
        argv = [
            fatbinary,
            "-64",
            f"--compress={compress}",
            "--compress-mode=speed",
            "--create=k.fatbin",
            "--image3=kind=ptx,sm=89,file=k.ptx",
        ]
        processes.run(argv, step="making a fatbin", cwd=tmp_path)
        image = example.dll_image([], (tmp_path / "k.fatbin").read_bytes())
        [found[compress]] = dll.ptx_modules(image)
        assert (len(image) < len(body) // 2) == (compress == "true")
        assert dll.kernels(image) == {(name, digests.of_bytes(found[compress]))}
    assert found["true"].rstrip(b"\0") == found["false"].rstrip(b"\0")


def test_the_stored_samples_open():
    saved = manifest.parse((SAMPLES / "rr.translated.txt").read_text())
    assert saved.problems == () and saved.stages["dec0"].surfaces == ((112, "rgba16f"), (144, "rgba8_snorm"))
    receipt = receipts.read(SAMPLES / "gpuforge-receipt.json")
    assert receipt.tool == "rr_native" and "dec0_m.spv" in receipt.outputs and receipt.details == {"copied": []}
    assert Written.read(SAMPLES).model["dec0_m.spv"] == receipt.outputs["dec0_m.spv"]
    assert "hkpn.spv" not in Written.read(SAMPLES).model
    assert "native-work/enc0/enc0_m.comp" in Written.read(SAMPLES / "from-dll").model


def test_the_sample_pin_opens(unbuilt, monkeypatch):
    load = pins.load

    def load_sample(name, *shape):
        return pins.read(SAMPLES / "rr_native.json", *shape) if name == "rr_native" else load(name, *shape)

    monkeypatch.setattr(pins, "load", load_sample)
    assert "follows d4r 7c5d3c915748" in unbuilt.run("--dry-run").stderr


def test_the_stand_ins_scripts_cannot_be_imported():
    with pytest.raises(ModuleNotFoundError, match="is not a package"):
        importlib.import_module("rr_native.example.d4r.engine.rr.test_layer")
