"""The plan that takes each stage's weights from a replay of its captured launch, as d4r's build_native.py does."""

import os
from collections.abc import Mapping, Sequence

from rr_native.inputs.capture import Launch
from rr_native.inputs.checkout import SOURCES
from rr_native.inputs.snapshot import CORPUS, ZLUDA, Snapshot
from rr_native.request import FromCapture
from rr_native.stages import TRANSLATED_ENC0, family
from rr_native.steps import plan
from rr_native.steps.plan import Plan, Prefix, Step, Variant

_WEIGHT_ALIGNMENT = 256
# A replay is a native program, so what it reads is not recorded. These are its code and its settings.
_REPLAY_INPUTS = (
    *("d4r/build/replay_rr_launch", "capture/run/run.log"),
    *("$D4R_ZLUDA*", "$ZLUDA_*", "$HSA_*", "$HIP_*", "$ROCR_*", "$LD_PRELOAD"),
)


def make(source: FromCapture, variant: Variant, launches: Mapping[str, Launch], snapshot: Snapshot) -> Plan:
    replay = [*_REPLAY_INPUTS]
    replay += [f"{CORPUS}/{name}" for name in snapshot.listing(f"{CORPUS}/") if name.endswith(".ptx")]
    replay += [f"{ZLUDA}/{name}" for name in snapshot.listing(f"{ZLUDA}/") if ".so" in name]
    steps: list[Step] = []
    for stage in source.stages:
        launch = launches[stage]
        image = f"capture/{launch.weight_image}"
        size = os.path.getsize(snapshot.path(image))
        prefix = Prefix(image, size + -size % _WEIGHT_ALIGNMENT, _WEIGHT_ALIGNMENT)
        recorded = [f"capture/{file}" for file in launch.files]
        steps += _steps(stage, variant, source.frame, launch.block, recorded, replay, prefix)
    return Plan(variant, tuple(steps), also_read=(f"{CORPUS}/", f"{ZLUDA}/"))


def sources_of(stage: str, variant: Variant) -> set[str]:
    """The files of the checkout that the stage needs, whatever the capture holds."""
    return Plan(variant, tuple(_steps(stage, variant, 1, "", [], [], Prefix(None, 0)))).sources


def _steps(
    stage: str, variant: Variant, frame: int, block: str, recorded: Sequence[str], replay: Sequence[str], prefix: Prefix
) -> list[Step]:
    operands, tensors, is_swin = f"{stage}_all.npz", f"{stage}_w.npz", family(stage) == "swin"
    dump = plan.script(
        *(stage, "dump", f"{SOURCES}phase_dump.py", "capture", stage, str(frame), block, operands),
        makes=[operands],
        reads=[*recorded, *replay],
    )
    extract = plan.script(
        *(stage, "extract", f"{SOURCES}{family(stage)}_ref.py", "capture", *([stage] if is_swin else []), str(frame)),
        *(tensors, "--extract", operands, *(["--dump-block", block] if is_swin else [])),
        makes=[tensors],
        reads=recorded,
        takes={operands: dump.product(operands)},
    )
    first = [plan.generate(f"model/{TRANSLATED_ENC0}")] if stage == "enc0" else []
    return [*first, dump, extract, *plan.pack_and_compile(stage, variant, {tensors: extract.product(tensors)}, prefix)]
