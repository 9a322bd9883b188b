"""The plan that takes everything from the DLL, with the commands of d4r's build_native_model.py."""

from rr_native.inputs.checkout import SOURCES
from rr_native.inputs.snapshot import DLL
from rr_native.request import FromDll
from rr_native.stages import NATIVE_STAGES, TRANSLATED_ENC0
from rr_native.steps import plan
from rr_native.steps.plan import Plan, Prefix, Product, Variant

TRANSLATED = Product("model: translate", "translated")
# The DLL holds the presets' weights in this order.
_MODEL_INDEX = {"D": "0", "E": "1"}
# Preset E dithers its input with a table, which its first stage reads from the start of its weights.
_NOISE, _NOISE_BYTES = "tensors/noise.bin", 4096


def make(source: FromDll, variant: Variant) -> Plan:
    has_noise = source.preset == "E"
    ptx = plan.script("model", "ptx", "d4r/kernels/tools/extract_dlss_ptx.py", DLL, "ptx", makes=["ptx"], reads=[DLL])
    translate = plan.script(
        *("model", "translate", "d4r/engine/compile_rr.py", "--dll", DLL, "--preset", source.preset),
        *(TRANSLATED.name, "--ptx-dir", "ptx", "--network-bindings-only"),
        makes=[TRANSLATED.name, *(f"{TRANSLATED.name}/{name}" for name in ("rr.txt", "model.json", TRANSLATED_ENC0))],
        reads=[DLL],
        takes={"ptx": ptx.product("ptx")},
    )
    weights = plan.script(
        *("model", "weights", f"{SOURCES}dll_weights.py", DLL, "tensors", "--model", _MODEL_INDEX[source.preset]),
        *(["--any-kernels"] if source.any_kernels else []),
        makes=[*(f"tensors/{stage}.npz" for stage in NATIVE_STAGES), *([_NOISE] if has_noise else [])],
        reads=[DLL],
    )
    # The translation is the longest chain of steps, so it comes first, and the other stages build beside it.
    steps = [ptx, translate, weights, plan.generate(translate.product(f"{TRANSLATED.name}/{TRANSLATED_ENC0}"))]
    prefix = Prefix(weights.product(_NOISE), _NOISE_BYTES) if has_noise else Prefix(None, 0)
    for stage in NATIVE_STAGES:
        steps += plan.pack_and_compile(stage, variant, {"weights.npz": weights.product(f"tensors/{stage}.npz")}, prefix)
    return Plan(variant, tuple(steps))
