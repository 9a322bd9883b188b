"""What d4r's loader binds for each shader, and whether the shader expects that."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rr_native.model import spirv
from rr_native.model.manifest import EXPOSURE_SHADERS, Manifest, StageLine


class Descriptor(NamedTuple):
    """What the loader puts at one binding."""

    kind: str
    # The kernel argument that an image stands for. d4r's shaders name the image after it, as in T88 or S112.
    offset: int | None = None
    format: str | None = None

    def __str__(self) -> str:
        return " ".join(str(part) for part in (self.format, self.kind, self.offset) if part is not None)


_BUFFER, _TEXTURE, _SURFACE = Descriptor(spirv.BUFFER), Descriptor(spirv.TEXTURE), Descriptor(spirv.SURFACE)
_EXPOSURE_LAYOUTS = ([_BUFFER, _TEXTURE, _BUFFER], [_BUFFER, _BUFFER, _BUFFER, _SURFACE, _SURFACE])


def pipelines(manifest: Manifest) -> list[tuple[str, str, list[Descriptor]]]:
    """The name, the shader and the bindings of each pipeline that the loader creates."""
    stages = [(stage, line.shader, _layout(line)) for stage, line in manifest.stages.items()]
    return stages + [("exposure", *pair) for pair in zip(EXPOSURE_SHADERS, _EXPOSURE_LAYOUTS, strict=True)]


def problems(module: bytes, layout: Sequence[Descriptor]) -> list[str]:
    """The loader does not compare a shader with its line: the GPU would just read the wrong image."""
    found = [] if spirv.has_compute_main(module) else ["has no compute entry point named main"]
    for name, descriptor_set, binding, kind, format in spirv.resources(module):
        if descriptor_set != 0 or binding is None:
            found.append(f"uses the {kind} {name}, which is not in descriptor set 0")
        elif binding >= len(layout):
            found.append(f"uses the {kind} {name} at binding {binding}, but the loader binds 0 to {len(layout) - 1}")
        else:
            wanted = Descriptor(kind, int(name[1:]) if re.fullmatch("[TS][0-9]{1,9}", name) else None, format)
            if any(None not in pair and pair[0] != pair[1] for pair in zip(wanted, layout[binding], strict=True)):
                used = f"{wanted._replace(offset=None)} {name}"
                found.append(f"uses the {used} at binding {binding}, where the loader binds the {layout[binding]}")
    return found


def _layout(line: StageLine) -> list[Descriptor]:
    textures = (Descriptor(spirv.TEXTURE, offset) for offset in line.textures)
    surfaces = (Descriptor(spirv.SURFACE, offset, format) for offset, format in line.surfaces)
    return [_BUFFER, _BUFFER, _BUFFER, *textures, *surfaces]  # The buffers are the parameters, weights and arena.
