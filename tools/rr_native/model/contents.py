"""The files of a whole native model, made from a translated one and the native shaders and weights."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path

from gpuforge.base import receipts, shapes, text
from gpuforge.errors import BuildError
from rr_native.model import manifest
from rr_native.model.manifest import Manifest
from rr_native.request import Variant
from rr_native.stages import NATIVE_STAGES, native_files

# What compile_rr.py records in model.json about a shader that it translated.
_TRANSLATED_ORIGIN = "generated from the DLL"
_FIX = "use the commit of d4r that rr-native follows"


def native_manifest(live: Manifest, native: Collection[str], variant: Variant) -> Manifest:
    """`live`, with each stage whose files are in `native` pointed at them."""
    if live.problems:  # It had none when the build began.
        raise BuildError(manifest.listing(f"{manifest.NAME} changed during the build", live.problems), "run again")
    usual = {stage: native_files(stage) for stage in live.stages if native_files(stage)[0] in native}
    return live.with_files(usual).with_arithmetic("gfx11" if variant.arithmetic.gfx11 else live.arithmetic)


def to_copy(model: Path, live: Manifest) -> list[str]:
    """What a copy of the model needs: the files in its folder, and any that `rr.txt` finds in folders below."""
    beside = {path.name for path in model.iterdir() if not path.name.startswith(".")} - {receipts.NAME}
    wanted = {*(name for name in beside if not name.endswith(manifest.D3D12_FILES)), *live.files}
    return sorted(name for name in wanted if (model / name).is_file())


def from_dll(translated: Path, native: Mapping[str, bytes], variant: Variant) -> dict[str, bytes]:
    """The model that d4r's build_native_model.py leaves. Its translated stages were never compiled."""
    live = manifest.read(translated)
    if live.problems:
        raise BuildError(manifest.listing("d4r's compile_rr.py wrote a model that we cannot read", live.problems), _FIX)
    finished = native_manifest(live, native, variant)
    origins = text.read_json(translated / "model.json")
    shapes.check(origins, {"stages": {"hkpn": dict}}, translated / "model.json", _FIX)
    if origins["stages"]["hkpn"].get("shader") == _TRANSLATED_ORIGIN:
        # The translated output stage has no subgroup operations, so it may run on the wider, faster waves.
        fields = finished.line_of("hkpn").split()
        finished = finished.with_lines({"hkpn": " ".join([*fields[:3], "64", *fields[4:]])})

    unused = {f"weights-{stage}.bin" for stage in NATIVE_STAGES}
    paths = {path.relative_to(translated).as_posix(): path for path in sorted(translated.rglob("*"))}
    files = {name: path.read_bytes() for name, path in paths.items() if path.is_file() and name not in unused}
    # d4r's test tools read each shader's bindings from a file beside it.
    for line in finished.stages.values():
        bindings = json.dumps({"textures": line.textures, "surfaces": line.surfaces})
        files[Path(line.shader).with_suffix(".json").as_posix()] = f"{bindings}\n".encode()
    return {**files, **native, manifest.NAME: finished.to_bytes()}
