"""`check`: the loader's rules, spirv-val, and the bindings."""

import json
import os
from array import array

import pytest

from gpuforge.base import receipts
from rr_native import example
from rr_native.model import check
from rr_native_support.sites import replace, run, tree

pytestmark = pytest.mark.slow


def problems(site):
    return check.model(site.model)[1]


def test_a_translated_and_a_native_model_pass_and_are_not_written_to(pristine, reference):
    for site, native in ((pristine, 0), (reference, 11)):
        before = tree(site.model)
        done = run("check", site.model)
        assert (done.returncode, done.stdout) == (0, f"{site.model}\n")
        assert f"{native} of 11" in done.stderr and tree(site.model) == before


def test_a_failure_lists_every_problem(built):
    (built.model / "weights-enc2m.bin").write_bytes(b"")
    os.truncate(built.model / "weights-enc3m.bin", (256 << 20) + 1)
    (built.model / "exposure_rr1.spv").unlink()
    (built.model / "hkpn.args").write_bytes(bytes(479))
    (built.model / "dec1_m.spv").write_text("a text, not a shader")
    os.truncate(built.model / "dec2_m.spv", 400)
    done = run("check", built.model, "--json")
    found = json.loads(done.stdout)["problems"]
    expected = ["enc2m.bin is empty", "256 MiB", "rr1.spv is missing", "must have 480", "fails spirv-val", "not SPIR-V"]
    assert done.returncode == 1
    assert all(cause in problem for cause, problem in zip(expected, found, strict=True)), found


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("D4RR0001", "D4RR0003", "another or a newer kind"),
        ("D4RR0001", "D4RK0001", "does not start with D4RR0001"),
        ("D4RR0001", "\ufeffD4RR0001", "BOM"),
        ("D4RR0001", "\nD4RR0001", "blank space before"),
        ("preset 5", "preset 6", "`preset 4` or `preset 5`"),
        ("preset 5", "preset 5\narithmetic gfx10", "neither gfx11 nor gfx12"),
        ("enc3_m.spv 32", "enc3_m.spv 16", "line 6 must read `stage enc3"),
        ("weights-hkpn.bin 176", "weights-hkpn.bin", "line 14 must read"),
        ("224:rgba16f", "224", "line 14 must read"),
        ("224:rgba16f", "224:rgba32f", "surface format rgba32f"),
        (
            "template hkpn",
            "stage hkpn hkpn.spv 32 weights-hkpn.bin - -\ntemplate hkpn",
            "each stage once, in the order",
        ),
        ("template hkpn", "stage dec9\ntemplate hkpn", "names none of the stages"),
        ("template hkpn hkpn.args", "", "no line for template hkpn"),
        ("144:rgba8_snorm", "144:rgba16f", "rgba8_snorm surface S144 at binding 7, where the loader binds the rgba16f"),
        (",144:rgba8_snorm", "", "S144 at binding 7, but the loader binds 0 to 6"),
        ("dec3m.bin 88,96,104", "dec3m.bin 88,90,104", "T96 at binding 4, where the loader binds the texture 90"),
        ("enc5m.bin 88 ", "enc5m.bin 88,96 ", "S112 at binding 4, where the loader binds the texture 96"),
    ],
)
def test_one_wrong_line(built, old, new, cause):
    replace(built.model / "rr.txt", old, new)
    [problem] = problems(built)
    assert cause in problem


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("\nstage", "\n\nunknown line\nstage"),
        ("preset 5", "preset 4\narithmetic gfx11"),
        (" 32 ", " 64 "),
    ],
)
def test_what_the_loader_accepts_passes(built, old, new):
    replace(built.model / "rr.txt", old, new)
    assert problems(built) == []


@pytest.mark.parametrize(
    ("declaration", "cause"),
    [
        ("layout(binding = 0) uniform U { uint x; };", "uniform buffer U at binding 0"),
        ("layout(push_constant) uniform P { uint x; };", "push constant P"),
        ("layout(set = 1, binding = 0) buffer B { uint x; };", "not in descriptor set 0"),
        ("layout(binding = 1) buffer B { uint x; };", "where the loader binds the texture"),
        ("layout(binding = 9) uniform sampler2D unused; const uint x = 1;", None),
    ],
)
def test_the_resources_of_an_exposure_shader(built, declaration, cause):
    source = f"#version 460\n{declaration}\nlayout(binding = 2) buffer O {{ uint y; }};\nvoid main() {{ y = x; }}\n"
    (built.model / "exposure_rr0.spv").write_bytes(example.compiled(source))
    assert [cause in problem for problem in problems(built)] == ([True] if cause else [])


STORE_THROUGH_A_FUNCTION = """#version 460
layout(binding = 4, {format}) uniform writeonly image2D S224;
void put(writeonly image2D surface) {{ imageStore(surface, ivec2(1), vec4(1)); }}
void main() {{ put(S224); put(S224); }}
"""


def test_a_surface_passed_to_a_function_as_d4rs_translation_does_is_accepted_and_still_checked(built):
    shader = built.model / "hkpn.spv"
    sound = example.compiled(STORE_THROUGH_A_FUNCTION.format(format="rgba16f"))
    shader.write_bytes(sound)
    assert problems(built) == []

    shader.write_bytes(example.compiled(STORE_THROUGH_A_FUNCTION.format(format="r16f")))
    assert ["r16f surface S224" in problem for problem in problems(built)] == [True]

    # The called function comes last, where spirv-val would never get to: its store becomes one with no image.
    words = array("I", sound)
    store = words.index(4 << 16 | 99)
    words[store + 1] = words[store + 2]
    shader.write_bytes(words.tobytes())
    assert ["OpImageWrite" in problem for problem in problems(built)] == [True]


def test_any_other_mismatch_in_a_call_fails(built):
    source = STORE_THROUGH_A_FUNCTION.format(format="rgba16f")
    words = array("I", example.compiled(source))
    words[words.index(9 << 16 | 25) + 5] = 1  # the parameter's image becomes an array of images
    (built.model / "hkpn.spv").write_bytes(words.tobytes())
    assert ["OpFunctionCall Argument" in problem for problem in problems(built)] == [True]


def test_a_newer_receipt_is_refused(built):
    replace(receipts.inside(built.model), '"format": 1', '"format": 2')
    done = built.run()
    assert done.returncode == 2 and "upgrade gpuforge" in done.stderr
