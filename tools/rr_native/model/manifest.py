"""`rr.txt`, through which d4r's loader finds every other file of a model, and what the loader demands of them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import text
from gpuforge.errors import UsageError
from rr_native.stages import STAGES, native_files

NAME = "rr.txt"
# The copy of the translated model's manifest that a build leaves, for `restore`.
TRANSLATED = "rr.translated.txt"
MAGIC = "D4RR0001"
PRESETS = {"4": "D", "5": "E"}
TEMPLATE_SIZES = {"enc0": 1032, "hkpn": 480}
EXPOSURE_SHADERS = ("exposure_rr0.spv", "exposure_rr1.spv")
SURFACE_FORMATS = ("rgba16f", "rg16f", "r16f", "rgba8_snorm")

MAX_FILE_BYTES = 256 << 20
# What d4r's compile_rr_dxil.py makes from a model for D3D12, or takes in the place of its sources.
D3D12_FILES = (".dxil", "-dx.bin", "rr-d3d12.txt", ".preprocessed.comp")

_MAX_BYTES = 1 << 20
_OFFSET = "[0-9]{1,9}"
_STAGE_FORM = "SPV 32|64 WEIGHTS OFFSET,...|- OFFSET:FORMAT,...|-"
_STAGE_LINE = rf"stage \S+ \S+ (32|64) \S+ (-|{_OFFSET}(,{_OFFSET})*) (-|{_OFFSET}:\w+(,{_OFFSET}:\w+)*)( .*)?"


class StageLine(NamedTuple):
    """A stage's files, and the kernel argument offsets of the images that the loader binds for it."""

    position: int
    shader: str
    weights: str
    textures: tuple[int, ...]
    surfaces: tuple[tuple[int, str], ...]


class Manifest(NamedTuple):
    """What could be read of an `rr.txt`, and everything for which the loader would refuse it."""

    lines: tuple[str, ...]
    # D or E.
    preset: str | None
    arithmetic: str | None
    stages: Mapping[str, StageLine]
    templates: Mapping[str, str]
    problems: tuple[str, ...]

    def to_bytes(self) -> bytes:
        # The loader wants the magic word in the file's first bytes.
        return "\n".join(self.lines).lstrip().encode()

    @property
    def files(self) -> list[str]:
        """Every other file that the loader opens."""
        of_stages = [name for line in self.stages.values() for name in (line.shader, line.weights)]
        return list(dict.fromkeys([*of_stages, *self.templates.values(), *EXPOSURE_SHADERS]))

    @property
    def native_stages(self) -> list[str]:
        return [name for name, line in self.stages.items() if line.shader.split("/")[-1] == native_files(name)[0]]

    def with_files(self, files: Mapping[str, tuple[str, str]]) -> "Manifest":
        """Point stages at a new shader and weights. `noopt` goes: it works around translated code only."""
        replacements = {}
        for stage, (shader, weights) in files.items():
            fields = self.line_of(stage).split()
            fields[2], fields[4] = shader, weights
            replacements[stage] = " ".join(word for word in fields if word != "noopt")
        return self.with_lines(replacements)

    def with_arithmetic(self, arithmetic: str | None) -> "Manifest":
        """Set or remove the line that tells d4r's runtime which GPUs' arithmetic the shaders have."""
        if arithmetic == self.arithmetic:
            return self
        lines = [line for line in self.lines if line.split()[:1] != ["arithmetic"]]
        if arithmetic:
            after_preset = next(index for index, line in enumerate(lines, 1) if line.split()[:1] == ["preset"])
            lines.insert(after_preset, f"arithmetic {arithmetic}")
        return parse("\n".join(lines))

    def line_of(self, stage: str) -> str:
        return self.lines[self.stages[stage].position]

    def with_lines(self, replacements: Mapping[str, str]) -> "Manifest":
        lines = list(self.lines)
        for stage, line in replacements.items():
            lines[self.stages[stage].position] = line
        return parse("\n".join(lines))


def read(model: Path) -> Manifest:
    if not (model / NAME).is_file():
        raise UsageError(f"{model} has no {NAME}", "name a model that rr-native or d4r's engine/compile_rr.py wrote")
    return parse(text.read_text(model / NAME, limit=_MAX_BYTES))


def listing(title: str, problems: Sequence[str]) -> str:
    return "\n  - ".join([f"{title}:", *(problem.replace("\n", "\n    ") for problem in problems)])


def file_problems(model: Path, manifest: Manifest) -> list[str]:
    problems = [problem for name in manifest.files if (problem := size_problem(model / name))]
    for stage, name in manifest.templates.items():
        if not size_problem(model / name) and (size := (model / name).stat().st_size) != TEMPLATE_SIZES[stage]:
            problems.append(f"{model / name} has {size} bytes, and must have {TEMPLATE_SIZES[stage]} as a template")
    return problems


def size_problem(file: Path) -> str | None:
    if not file.is_file():
        return f"{file} is missing"
    if not 0 < file.stat().st_size <= MAX_FILE_BYTES:
        return f"{file} is empty or larger than the loader's limit of {MAX_FILE_BYTES >> 20} MiB"
    return None


def parse(content: str) -> Manifest:
    lines = tuple(content.split("\n"))
    magic = "".join(content.split(maxsplit=1)[:1])
    if magic != MAGIC:
        problem = f"{NAME} does not start with {MAGIC}, so this is no Ray Reconstruction model"
        if re.fullmatch("D4RR[0-9]{4}", magic):
            problem = f"{NAME} is {magic}, another or a newer kind of model; rr-native reads {MAGIC} (presets D and E)"
        return Manifest(lines, None, None, {}, {}, (problem,))

    settings: dict[str, str] = {}
    stages: dict[str, StageLine] = {}
    templates: dict[str, str] = {}
    listed: list[str] = []
    problems: list[str] = []
    for position, line in enumerate(lines):
        where = f"{NAME} line {position + 1}"
        match fields := line.split():
            case ["preset" | "arithmetic" as key, *values]:
                settings[key] = "".join(values[:1])
            case ["template", "enc0" | "hkpn" as stage, file, *_]:
                templates[stage] = file
            case ["template", *_]:
                problems.append(f"{where} must read `template enc0|hkpn FILE`")
            case ["stage", stage, *_] if stage in STAGES:
                listed.append(stage)
                if not re.fullmatch(_STAGE_LINE, " ".join(fields)):
                    problems.append(f"{where} must read `stage {stage} {_STAGE_FORM}`")
                    continue
                textures = tuple(int(offset) for offset in re.findall(_OFFSET, fields[5]))
                surfaces = tuple((int(offset), kind) for offset, kind in re.findall(rf"({_OFFSET}):(\w+)", fields[6]))
                stages[stage] = StageLine(position, fields[2], fields[4], textures, surfaces)
                for kind in (kind for _, kind in surfaces if kind not in SURFACE_FORMATS):
                    problems.append(f"{where}: surface format {kind} is none of {', '.join(SURFACE_FORMATS)}")
            case ["stage", *_]:
                problems.append(f"{where} names none of the stages {', '.join(STAGES)}")

    preset, arithmetic = PRESETS.get(settings.get("preset", "")), settings.get("arithmetic")
    if not preset:
        problems.append(f"{NAME} needs a line `preset 4` or `preset 5`")
    if arithmetic not in (None, "gfx11", "gfx12"):
        problems.append(f"{NAME} has `arithmetic {arithmetic}`, which is neither gfx11 nor gfx12")
    problems += [f"{NAME} has no line for stage {stage}" for stage in STAGES if stage not in listed]
    if listed != [stage for stage in STAGES if stage in listed]:
        problems.append(f"{NAME} must list each stage once, in the order {', '.join(STAGES)}")
    problems += [f"{NAME} has no line for template {stage}" for stage in TEMPLATE_SIZES if stage not in templates]
    return Manifest(lines, preset, arithmetic, stages, templates, tuple(problems))
