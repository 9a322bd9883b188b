"""What d4r's loader binds for each shader, and whether the shader expects that."""

from collections.abc import Sequence
from typing import NamedTuple

from rr_native import spirv
from rr_native.manifest import EXPOSURE_SHADERS, Manifest, StageLine


class Slot(NamedTuple):
    """What the loader puts at one binding."""

    kind: str
    # The kernel argument that an image stands for. d4r's shaders name the image after it, as in T88 or S112.
    offset: int | None = None
    format: str | None = None


_BUFFER, _TEXTURE, _SURFACE = Slot(spirv.BUFFER), Slot(spirv.TEXTURE), Slot(spirv.SURFACE)
_EXPOSURE_LAYOUTS = ([_BUFFER, _TEXTURE, _BUFFER], [_BUFFER, _BUFFER, _BUFFER, _SURFACE, _SURFACE])


def pipelines(manifest: Manifest) -> list[tuple[str, str, list[Slot]]]:
    """The name, the shader and the bindings of each pipeline that the loader creates."""
    stages = [(stage, line.shader, _layout(line)) for stage, line in manifest.stages.items()]
    return stages + [("exposure", *pair) for pair in zip(EXPOSURE_SHADERS, _EXPOSURE_LAYOUTS, strict=True)]


def problems(interface: spirv.Interface, layout: Sequence[Slot]) -> list[str]:
    """The loader does not compare a shader with its line: the GPU would just read the wrong image."""
    found = [] if "main" in interface.compute_entry_points else ["has no compute entry point named main"]
    for name, descriptor_set, binding, kind, format in interface.resources:
        if descriptor_set != 0 or binding is None:
            found.append(f"uses the {kind} {name}, which is not in descriptor set 0")
        elif binding >= len(layout):
            found.append(f"uses the {kind} {name} at binding {binding}, but the loader binds 0 to {len(layout) - 1}")
        elif not _fits(name, kind, format, slot := layout[binding]):
            wanted, bound = _words(format, kind, name), _words(slot.format, slot.kind, slot.offset)
            found.append(f"uses the {wanted} at binding {binding}, where the loader binds the {bound}")
    return found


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
