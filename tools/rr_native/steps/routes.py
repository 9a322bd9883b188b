"""The two plans: from the DLL, as d4r's build_native_model.py builds, and from a capture, as build_native.py does."""

import os
from collections.abc import Mapping

from rr_native.inputs.capture import Launch
from rr_native.inputs.checkout import BUILDER, SOURCES
from rr_native.inputs.dll import KNOWN_KERNELS
from rr_native.inputs.snapshot import CORPUS, DLL, ZLUDA, Snapshot
from rr_native.request import FromCapture, FromDll, Variant
from rr_native.stages import NATIVE_STAGES, TRANSLATED_ENC0, family
from rr_native.steps import plan
from rr_native.steps.plan import Plan, Prefix, Product, Step

TRANSLATED = Product("model: translate", "translated")

# The DLL holds the presets' weights in this order.
_MODEL_INDEX = {"D": "0", "E": "1"}
# Preset E dithers its input with a table, which its first stage reads from the start of its weights.
_NOISE, _NOISE_BYTES = "tensors/noise.bin", 4096
_WEIGHT_ALIGNMENT = 256
# This step splices the native part of enc0 into its translated source.
_GENERATE, _ENC0 = ("enc0", "generate", f"{SOURCES}gen_enc0_m.py"), "enc0_m.comp"
# A replay is a native program, so what it reads is not recorded. These are its code and its settings.
_REPLAY_INPUTS = (
    *("d4r/build/replay_rr_launch", "capture/run/run.log"),
    *("$D4R_ZLUDA*", "$ZLUDA_*", "$HSA_*", "$HIP_*", "$ROCR_*", "$LD_PRELOAD"),
)


def from_dll(source: FromDll, variant: Variant) -> Plan:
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
    takes = {TRANSLATED_ENC0: translate.product(f"{TRANSLATED.name}/{TRANSLATED_ENC0}")}
    # The translation is the longest chain of steps, so it comes first, and the other stages build beside it.
    steps = [ptx, translate, weights, plan.script(*_GENERATE, TRANSLATED_ENC0, _ENC0, makes=[_ENC0], takes=takes)]
    prefix = Prefix(weights.product(_NOISE), _NOISE_BYTES) if has_noise else Prefix(None, 0)
    for stage in NATIVE_STAGES:
        steps += plan.pack_and_compile(stage, variant, {"weights.npz": weights.product(f"tensors/{stage}.npz")}, prefix)
    return Plan(variant, steps, also_read=[KNOWN_KERNELS, BUILDER])


def from_capture(source: FromCapture, variant: Variant, launches: Mapping[str, Launch], snapshot: Snapshot) -> Plan:
    """A stage that has no launch gets its steps too, so that the preflight can name the scripts that they lack."""
    replay = [*_REPLAY_INPUTS]
    replay += [f"{CORPUS}/{name}" for name in snapshot.listing(f"{CORPUS}/") if name.endswith(".ptx")]
    replay += [f"{ZLUDA}/{name}" for name in snapshot.listing(f"{ZLUDA}/") if ".so" in name]
    steps: list[Step] = []
    for stage in source.stages:
        launch, frame = launches.get(stage, Launch()), str(source.frame)
        operands, tensors, is_swin = f"{stage}_all.npz", f"{stage}_w.npz", family(stage) == "swin"
        recorded, image = [f"capture/{file}" for file in launch.files], f"capture/{launch.weight_image}"
        if stage == "enc0":
            translated = f"model/{TRANSLATED_ENC0}"
            steps.append(plan.script(*_GENERATE, translated, _ENC0, makes=[_ENC0], reads=[translated]))
        dump = plan.script(
            *(stage, "dump", f"{SOURCES}phase_dump.py", "capture", stage, frame, launch.block, operands),
            makes=[operands],
            reads=[*recorded, *replay],
        )
        extract = plan.script(
            *(stage, "extract", f"{SOURCES}{family(stage)}_ref.py", "capture", *([stage] if is_swin else []), frame),
            *(tensors, "--extract", operands, *(["--dump-block", launch.block] if is_swin else [])),
            makes=[tensors],
            reads=recorded,
            takes={operands: dump.product(operands)},
        )
        size = os.path.getsize(snapshot.path(image)) if os.path.isfile(snapshot.path(image)) else 0
        prefix = Prefix(image, size + -size % _WEIGHT_ALIGNMENT)
        steps += [dump, extract, *plan.pack_and_compile(stage, variant, {tensors: extract.product(tensors)}, prefix)]
    return Plan(variant, steps, also_read=[f"{CORPUS}/", f"{ZLUDA}/"])
