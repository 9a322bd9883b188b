"""The steps of a build, as data: each one's command, and everything that its result depends on."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import digests
from gpuforge.provision import requirements, toolchains
from rr_native.capture import Launch
from rr_native.checkout import Checkout
from rr_native.manifest import native_files
from rr_native.request import Request

TOOLCHAIN = "glslang"
SCRIPTS_PYTHON, SCRIPTS_LOCK = "3.12", "rr_native_scripts"
COMPILE = ("glslangValidator", "-V", "--target-env", "vulkan1.3")
TRANSLATED_ENC0 = "enc0.generated.comp"
_WEIGHT_ALIGNMENT = 256


class Step(NamedTuple):
    """One command. It runs in a folder of its own, which holds only the files that it `takes` from earlier steps."""

    stage: str
    action: str
    # A Path is one of the user's. It stays out of the key, so moving a checkout or a capture costs no step.
    command: tuple[str | Path, ...]
    # The user's files, by names that are the same on every machine.
    reads: Mapping[str, Path]
    takes: tuple[str, ...]
    makes: tuple[str, ...]
    variables: Mapping[str, str] = {}
    # What a shader could include. Only those that it turns out to include count.
    includes: Mapping[str, Path] = {}

    @property
    def title(self) -> str:
        return f"{self.stage}: {self.action}"

    @property
    def inputs(self) -> dict[str, Path]:
        return {**self.reads, **self.includes}

    @property
    def portable_command(self) -> list[str]:
        return [word if isinstance(word, str) else self._name(word) for word in self.command]

    def _name(self, path: Path) -> str:
        return next((name for name, read in self.reads.items() if read == path), "capture")


class Stage(NamedTuple):
    name: str
    steps: tuple[Step, ...]
    packed: str
    # NGX's weight image and its padded size, where the shader reads that before the packed weights.
    prefix: tuple[Path, int] | None


class Plan(NamedTuple):
    stages: tuple[Stage, ...]
    # The hash of every file that any step reads or could include.
    hashes: Mapping[str, str]
    compiler: str
    interpreter: str

    @property
    def steps(self) -> list[Step]:
        return [step for stage in self.stages for step in stage.steps]

    def key(self, step: Step) -> list[object]:
        """All that decides a step's result, but for what it takes and what it includes."""
        program = self.compiler if step.action == "compile" else self.interpreter
        return [program, step.portable_command, step.variables, {name: self.hashes[name] for name in step.reads}]


def sources_of(stage: str) -> tuple[str, ...]:
    """The files of `engine/rr/` without which the stage cannot start."""
    family = _family(stage)
    last = "gen_enc0_m.py" if family == "enc0" else f"{family}_m.comp"
    return "phase_dump.py", f"{family}_ref.py", f"{family}_pack.py", last


def make(request: Request, checkout: Checkout, launches: Mapping[str, Launch]) -> Plan:
    replay_files = checkout.replay_files()
    if (log := request.capture / "run" / "run.log").is_file():  # it holds the textures' filter modes
        replay_files["capture/run/run.log"] = log
    stages = tuple(_stage(name, request, checkout, launches[name], replay_files) for name in request.stages)
    files = {name: path for stage in stages for step in stage.steps for name, path in step.inputs.items()}
    return Plan(
        stages,
        hashes={name: digests.of_file(path) for name, path in files.items()},
        compiler=toolchains.identity(TOOLCHAIN),
        interpreter=digests.of_data([SCRIPTS_PYTHON, requirements.entries(SCRIPTS_LOCK)]),
    )


def _family(stage: str) -> str:
    return stage if stage in ("enc0", "dec0") else "swin"


def _stage(name: str, request: Request, checkout: Checkout, launch: Launch, replay_files: Mapping[str, Path]) -> Stage:
    def located(*sources: str) -> dict[str, Path]:
        return {f"d4r/engine/rr/{source}": checkout.files[source] for source in sources}

    def script(
        action: str, file: str, *words: str | Path, reads: Mapping[str, Path], takes: str = "", makes: tuple[str, ...]
    ) -> Step:
        needs = checkout.needs(file)
        variables = {
            variable: value
            for variable, value in request.variables.items()
            if variable in needs.variables or (action == "dump" and variable.startswith("D4R_ZLUDA"))
        }
        command = ("python", checkout.files[file], *words)
        return Step(name, action, command, located(*needs.files) | dict(reads), tuple(takes.split()), makes, variables)

    family, capture, frame = _family(name), request.capture, str(request.frame)
    dumper, extractor, packer, last = sources_of(name)
    recorded = {f"capture/{file}": capture / file for file in launch.files}
    dump, weights, source = f"{name}_all.npz", f"{name}_w.npz", f"{family}_m.comp"
    shader, packed = native_files(name)
    header = "swin_stage.h" if family == "swin" else f"{name}_m_w.h"
    which = (name,) if family == "swin" else ()
    block = ("--dump-block", launch.block) if family == "swin" else ()

    steps = []
    prefix, base = None, []
    if name == "enc0":
        assert launch.weight_image
        size = launch.weight_image.stat().st_size
        prefix = launch.weight_image, size + -size % _WEIGHT_ALIGNMENT
        packed, base = "enc0_native.bin", [str(prefix[1])]
        translated = request.model / TRANSLATED_ENC0
        reads = {f"model/{TRANSLATED_ENC0}": translated}
        steps.append(script("generate", last, translated, source, reads=reads, makes=(source,)))
    dumping = (capture, name, frame, launch.block, dump)
    extracting = (capture, *which, frame, weights, "--extract", dump, *block)
    steps += [
        script("dump", dumper, *dumping, reads=recorded | dict(replay_files), makes=(dump,)),
        script("extract", extractor, *extracting, reads=recorded, takes=dump, makes=(weights,)),
        script("pack", packer, *which, weights, packed, header, *base, reads={}, takes=weights, makes=(packed, header)),
        Step(
            name,
            "compile",
            command=(*COMPILE, *(f"-D{define}" for define in request.defines), source, "-o", shader),
            reads={} if name == "enc0" else located(source),
            takes=(header, source) if name == "enc0" else (header,),
            makes=(shader,),
            includes=located(*checkout.includes()),
        ),
    ]
    return Stage(name, tuple(steps), packed, prefix)
