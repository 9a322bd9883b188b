"""What d4r's loader demands of a model's files, and how it binds each shader."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rr_native import spirv
from rr_native.manifest import EXPOSURE_SHADERS, TEMPLATE_SIZES, Manifest, StageLine

MAX_FILE_BYTES = 256 << 20
_MIN_SHADER_BYTES = 4 * spirv.HEADER_WORDS


class Slot(NamedTuple):
    """What the loader puts at one binding."""

    kind: str
    # The kernel argument that an image stands for. d4r's shaders name the image after it, as in T88 or S112.
    offset: int | None = None
    format: str | None = None


_BUFFER, _TEXTURE, _SURFACE = Slot(spirv.BUFFER), Slot(spirv.TEXTURE), Slot(spirv.SURFACE)
_EXPOSURE_LAYOUTS = ([_BUFFER, _TEXTURE, _BUFFER], [_BUFFER, _BUFFER, _BUFFER, _SURFACE, _SURFACE])


def listing(title: str, problems: Sequence[str]) -> str:
    return "\n  - ".join([f"{title}:", *(problem.replace("\n", "\n    ") for problem in problems)])


def file_problems(model: Path, manifest: Manifest) -> list[str]:
    problems = [problem for name in manifest.files if (problem := size_problem(model / name))]
    for stage, name in manifest.templates.items():
        if not size_problem(model / name) and (size := (model / name).stat().st_size) != TEMPLATE_SIZES[stage]:
            problems.append(
                f"{model / name} has {size} bytes, and the {stage} template must have {TEMPLATE_SIZES[stage]}"
            )
    return problems


def size_problem(file: Path) -> str | None:
    if not file.is_file():
        return f"{file} is missing"
    if not 0 < file.stat().st_size <= MAX_FILE_BYTES:
        return f"{file} is empty or larger than the loader's limit of {MAX_FILE_BYTES >> 20} MiB"
    return None


def is_spirv(module: bytes) -> bool:
    return module.startswith(spirv.MAGIC) and len(module) >= _MIN_SHADER_BYTES and len(module) % 4 == 0


def pipelines(manifest: Manifest) -> list[tuple[str, str, list[Slot]]]:
    """The name, the shader and the bindings of each pipeline that the loader creates."""
    stages = [(stage, line.shader, _layout(line)) for stage, line in manifest.stages.items()]
    return stages + [("exposure", *pair) for pair in zip(EXPOSURE_SHADERS, _EXPOSURE_LAYOUTS, strict=True)]


def binding_problems(interface: spirv.Interface, layout: Sequence[Slot]) -> list[str]:
    """The loader does not compare a shader with its line: the GPU would just read the wrong image."""
    problems = [] if "main" in interface.compute_entry_points else ["has no compute entry point named main"]
    for name, descriptor_set, binding, kind, format in interface.resources:
        if descriptor_set != 0 or binding is None:
            problems.append(f"uses the {kind} {name}, which is not in descriptor set 0")
        elif binding >= len(layout):
            problems.append(f"uses the {kind} {name} at binding {binding}, but the loader binds 0 to {len(layout) - 1}")
        elif not _fits(name, kind, format, slot := layout[binding]):
            wanted, bound = _words(format, kind, name), _words(slot.format, slot.kind, slot.offset)
            problems.append(f"uses the {wanted} at binding {binding}, where the loader binds the {bound}")
    return problems


def _layout(line: StageLine) -> list[Slot]:
    textures = (Slot(spirv.TEXTURE, offset) for offset in line.textures)
    surfaces = (Slot(spirv.SURFACE, offset, format) for offset, format in line.surfaces)
    return [_BUFFER, _BUFFER, _BUFFER, *textures, *surfaces]  # parameters, weights and the arena come first


def _fits(name: str, kind: str, format: str | None, slot: Slot) -> bool:
    offset = int(name[1:]) if name[0] in "TS" and name[1:].isdecimal() else None
    pairs = ((kind, slot.kind), (format, slot.format), (offset, slot.offset))
    return all(wanted is None or bound is None or wanted == bound for wanted, bound in pairs)


def _words(*parts: object) -> str:
    return " ".join(str(part) for part in parts if part is not None)
