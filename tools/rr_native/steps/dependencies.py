"""What a step turned out to read: from the tracer's log for a script, and from the dependency file for glslang."""

import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from gpuforge.base import locations
from rr_native.inputs.snapshot import Snapshot, Stamp
from rr_native.steps.plan import SHADERS

# For each input, the stamps that it had when the step read it.
Read = dict[str, list[Stamp]]

_INCLUDE = re.compile(rb'#\s*include\s*["<]([^">\n]+)')


def of_script(log: Path, snapshot: Snapshot, scratch: Collection[Path]) -> Read:
    """Neither the files that the script wrote nor those in its `scratch` folders are inputs."""
    fields = iter(os.fsdecode(log.read_bytes() if log.exists() else b"").split("\0"))
    records = list(zip(fields, fields, fields, strict=False))
    written = {path for kind, path, _ in records if kind == "write"}
    ours = tuple(f"{path}/" for folder in [*scratch, *locations.stores()] for path in (folder, folder.resolve()))
    read: Read = {}
    for kind, path, stamp in records:
        if kind == "variable":
            read[f"${path}"] = []
        elif path not in written and not f"{path}/".startswith(ours):
            name = _name(path, snapshot, is_used=kind == "import" or (kind == "read" and bool(stamp)))
            if name and kind == "list":
                read[f"{name}/"] = []
            elif name:
                read.setdefault(name, []).append([*map(int, stamp.split())] or None)
    return read


def copy_shaders(source: str, generated: Collection[str], snapshot: Snapshot, folder: Path) -> set[str]:
    """Copy into a compile's `folder` all that its `source` could include. Return each place that it could look in.

    glslang looks beside a source before it follows -I, so a header that was left in the checkout would beat the
    generated one. It is not copied.
    """
    (folder / SHADERS).mkdir(parents=True)
    places: set[str] = set()
    folders, included = {SHADERS}, set()
    pending = {source}
    while pending:
        for path in pending:
            name = _shader_name(path)
            if path not in generated:
                if not snapshot.is_file(name):
                    continue
                folders.add(os.path.dirname(path))
                if not os.path.isabs(path):
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(snapshot.path(name), folder / path)
            included |= {*map(os.fsdecode, _INCLUDE.findall((folder / path).read_bytes()))}
        places |= pending
        paths = {os.path.normpath(os.path.join(start, name)) for start in folders for name in included - {*generated}}
        pending = ({path for path in paths if path.split("/")[0] != ".."} | (included & {*generated})) - places
    return places - {*generated}


def of_shader(depfile: Path, places: Collection[str], snapshot: Snapshot) -> Read:
    """The files that glslang opened, and the empty places where a new file could take the place of one."""
    listed = re.findall(r"(?:\\.|\S)+", os.fsdecode(depfile.read_bytes()))
    opened = {os.path.normpath(path.replace("\\", "").replace("$$", "$")) for path in listed}
    return {_shader_name(path): [] for path in places if path in opened or not snapshot.is_file(_shader_name(path))}


def summary(names: Collection[str], snapshot: Snapshot) -> list[str]:
    """Fewer inputs that change whenever one of `names` does: a folder's listing covers each module that it lacks."""
    kept = set()
    for name in names:
        folder, _, entry = name.removesuffix("/__init__.py").rpartition("/")
        is_absent_module = name.endswith(".py") and snapshot.state(name) is None and not entry.startswith(".")
        kept.add(f"{folder}/" if is_absent_module and entry not in snapshot.listing(f"{folder}/") else name)
    return sorted(kept)


def _name(path: str, snapshot: Snapshot, *, is_used: bool) -> str | None:
    """The input at `path`. Outside the checkout, Python's own look-ups do not count, nor what the plan lists."""
    holders = [root for root, folder in snapshot.roots.items() if f"{path}/".startswith(f"{folder}/")]
    if not holders:
        return path if is_used and not path.startswith(("/proc/", "/sys/")) else None
    nearest = max(holders, key=lambda root: len(snapshot.roots[root]))
    return "d4r" + path.removeprefix(snapshot.roots["d4r"]) if nearest == "d4r" else None


def _shader_name(path: str) -> str:
    return path if os.path.isabs(path) else f"d4r/{path}"
