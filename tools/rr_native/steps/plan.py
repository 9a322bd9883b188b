"""The steps of a build, as data, and the steps of a stage that are the same wherever its weights come from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rr_native.inputs.checkout import SOURCES
from rr_native.request import Variant
from rr_native.stages import TRANSLATED_ENC0, family, native_files

COMPILE = ("glslangValidator", "--target-env", "vulkan1.3", "-V")
# A compile's folder has the generated files at its top, and copies of the checkout's shaders in this subfolder.
SHADERS = SOURCES.removeprefix("d4r/").removesuffix("/")
# The offset that `widen` prints is kept in a file, and completes this macro of the stage's compile.
WIDE_OFFSET, WIDE_MACRO = "wide-offset.txt", "-DW_WIDE=<offset>u"
# The weights of enc0 are these two files, joined.
PREFIX, ENC0_BLOB = "prefix.bin", "enc0_m.bin"


class Product(NamedTuple):
    """A file or folder that a step makes."""

    step: str
    name: str


class Prefix(NamedTuple):
    """What enc0's shader reads before its packed weights."""

    # An input of the snapshot, the product of a step, or None for nothing.
    source: str | Product | None
    # An input is padded with zeros to this size.
    size: int


class Step(NamedTuple):
    """One command. It runs in a folder of its own, which holds only what it `takes` from earlier steps."""

    # A stage's name, or `model` for a step that serves them all.
    stage: str
    action: str
    # The user's files appear by their names in the snapshot.
    command: tuple[str, ...]
    makes: tuple[str, ...]
    # The inputs that are known beforehand. The others are recorded as the step reads them.
    reads: tuple[str, ...] = ()
    # By their names in the step's folder.
    takes: Mapping[str, Product] = {}
    prefix: Prefix | None = None

    @property
    def title(self) -> str:
        return f"{self.stage}: {self.action}"

    def product(self, name: str) -> Product:
        return Product(self.title, name)


class Plan(NamedTuple):
    variant: Variant
    # Each comes after those that it takes from. Of the steps that are ready, the earliest starts first.
    steps: list[Step]
    # The inputs that decided the plan, and that no step reads.
    also_read: list[str]

    def native_files(self) -> dict[str, Product]:
        """The shaders and weights, by their names in the model. The last step to make a file has the final one."""
        return {
            name: step.product(name) for step in self.steps for name in step.makes if name in native_files(step.stage)
        }

    def intermediate_files(self) -> dict[str, Product]:
        """What each stage is packed and compiled from, by its name in the work folder."""
        return {
            f"{step.stage}/{name}": product
            for step in self.steps
            for name, product in [*step.takes.items(), *((name, step.product(name)) for name in step.makes)]
            if step.action in ("dump", "pack", "generate")
            and name not in (*native_files(step.stage), TRANSLATED_ENC0, PREFIX)
        }


def script(
    stage: str,
    action: str,
    file: str,
    *arguments: str,
    makes: Sequence[str],
    reads: Sequence[str] = (),
    takes: Mapping[str, Product] = {},
) -> Step:
    return Step(stage, action, ("python", file, *arguments), tuple(makes), (file, *reads), takes)


def pack_and_compile(stage: str, variant: Variant, tensors: Mapping[str, Product], prefix: Prefix) -> list[Step]:
    """The steps from a stage's `tensors`, one .npz file, to its weights and shader. Only enc0 uses the `prefix`."""
    shader, weights = native_files(stage)
    steps = [pack := _pack(stage, tensors, prefix)]
    header = pack.makes[1]
    takes = {header: pack.product(header)}
    macros = [f"-D{macro}" for macro in variant.macros()]
    if variant.arithmetic.gfx11:
        file, packed = f"{SOURCES}widen_weights.py", {weights: pack.product(weights)}
        steps.append(widen := script(stage, "widen", file, weights, makes=[weights, WIDE_OFFSET], takes=packed))
        takes[WIDE_OFFSET] = widen.product(WIDE_OFFSET)
        macros.append(WIDE_MACRO)
    source = f"{SHADERS}/{family(stage)}_m.comp"
    if stage == "enc0":
        source = "enc0_m.comp"
        takes[source] = Product("enc0: generate", source)
    macros += [f"-D{define}" for define in variant.defines]
    command = (*COMPILE, *macros, "-I.", f"-I{SHADERS}", "-o", shader, source)
    reads = () if stage == "enc0" else (f"d4r/{source}",)
    steps.append(compiling := Step(stage, "compile", command, (shader,), reads, takes))
    if variant.arithmetic.relaxed in (0, 1):  # The shader is rewritten so that the driver keeps each of its roundings.
        file, compiled = f"{SOURCES}spv_exact_convert.py", {shader: compiling.product(shader)}
        steps.append(script(stage, "convert", file, shader, makes=[shader], takes=compiled))
    return steps


def _pack(stage: str, tensors: Mapping[str, Product], prefix: Prefix) -> Step:
    file, (_, weights) = f"{SOURCES}{family(stage)}_pack.py", native_files(stage)
    is_swin = family(stage) == "swin"
    made = weights, "swin_stage.h" if is_swin else f"{stage}_m_w.h"
    if stage != "enc0":
        return script(stage, "pack", file, *([stage] if is_swin else []), *tensors, *made, makes=made, takes=tensors)
    return script(
        *(stage, "pack", file, *tensors, ENC0_BLOB, made[1], str(prefix.size)),
        makes=[*made, ENC0_BLOB],
        reads=[prefix.source] if isinstance(prefix.source, str) else [],
        takes={**tensors, **({PREFIX: prefix.source} if isinstance(prefix.source, Product) else {})},
    )._replace(prefix=prefix)
