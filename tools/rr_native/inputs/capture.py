"""A capture: the kernel launches of a few denoiser frames, as d4r's CUDA bridge recorded them."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import text
from gpuforge.errors import UsageError

_WEIGHTS_ARGUMENT = 40
_PRESET_D_KERNEL = "diamond_wallaby"


class Launch(NamedTuple):
    kernel: str = ""
    # The thread block to record: one that is clear of the picture's border, if the grid has room.
    block: str = ""
    # Relative to the capture. The files include those of dump/, with what the buffers held after the launch.
    weight_image: str = ""
    files: Sequence[str] = ()
    problems: Sequence[str] = ()


def select(
    capture: Path, stages: Sequence[str], frame: int, preset: str | None, problems: list[str]
) -> dict[str, Launch]:
    """Each stage's launch in `frame`, counted from 1. Whatever would stop d4r's scripts is added to `problems`."""
    if not (capture / "replay").is_dir():
        problems.append(f"{capture} is not a capture: it has no folder replay/")
        return {}
    launches = _launches(capture, problems)
    captured = "D" if any(_PRESET_D_KERNEL in launch.kernel for launch in launches) else "E"
    if launches and preset not in (None, captured):
        problems.append(f"{capture} is a capture of preset {captured}, and the model is of preset {preset}")

    selected: dict[str, Launch] = {}
    too_short: dict[int, list[str]] = {}
    for stage in stages:
        frames = [launch for launch in launches if f"swin_{stage}" in launch.kernel]
        if len(frames) < max(frame, 1):
            too_short.setdefault(len(frames), []).append(stage)
        elif frame >= 1:
            launch = selected[stage] = frames[frame - 1]
            problems += launch.problems
            if stage not in ("enc0", "dec0") and not any("-buffer-" in name for name in launch.files):
                name = launch.files[0].split("/")[1]
                problems.append(f"dump/ has no buffer of {name}; capture with D4R_CUDA_LAUNCH_DUMP_DIR set")
    for count, names in too_short.items():
        if count:
            problems.append(f"--frame {frame} is past the end: {capture} has {count} frame(s) of {', '.join(names)}")
        else:
            problems.append(f"{capture} has no launch of {', '.join(names)}")
    return selected


def _launches(capture: Path, problems: list[str]) -> list[Launch]:
    results: dict[tuple[int, str], list[str]] = {}
    for name in sorted(os.listdir(capture / "dump")) if (capture / "dump").is_dir() else ():
        if found := re.match(r"launch-(\d+)-(.+?)-arg", name):
            results.setdefault((int(found[1]), found[2]), []).append(name)

    # d4r's scripts open every launch, whichever one they are asked for.
    launches = []
    for name in sorted(os.listdir(capture / "replay")):
        folder = capture / "replay" / name
        numbered = re.match(r"replay-(\d+)-", name)
        if not (numbered and (folder / "manifest.txt").is_file() and (folder / "args.bin").is_file()):
            problems.append(f"{folder} is not a whole launch (manifest.txt, args.bin); move it out of replay/")
            continue
        try:
            launches.append(_launch(folder, int(numbered[1]), results))
        except (UsageError, ValueError, IndexError):
            problems.append(f"{folder / 'manifest.txt'} is not as d4r's bridge writes it; take the capture again")
    return launches


def _launch(folder: Path, sequence: int, results: Mapping[tuple[int, str], list[str]]) -> Launch:
    title, shape, *records = (line.split() for line in text.read_text(folder / "manifest.txt").split("\n"))
    sizes = {int(fields[1]): int(fields[3]) for fields in records if fields[:1] == ["alloc"]}
    pointers = {int(fields[1]): int(fields[2]) for fields in records if fields[:1] == ["pointer"]}
    buffers = {f"alloc-{index}.bin": sizes.get(index, 0) for index in pointers.values()}
    # The bridge does not notice a full disk, so a capture can have short files.
    problems = [
        f"{folder / name} is missing or shorter than its {size} bytes"
        for name, size in buffers.items()
        if not (folder / name).is_file() or (folder / name).stat().st_size < size
    ]
    if _WEIGHTS_ARGUMENT not in pointers:
        problems.append(f"{folder} has no weight image (argument {_WEIGHTS_ARGUMENT})")
    before = [f"replay/{folder.name}/{name}" for name in ("manifest.txt", "args.bin", *buffers)]
    after = [f"dump/{name}" for name in results.get((sequence, title[1]), [])]
    block = "5,5" if min(int(shape[1]), int(shape[2])) > 5 else "1,1"
    weight_image = f"replay/{folder.name}/alloc-{pointers.get(_WEIGHTS_ARGUMENT)}.bin"
    return Launch(title[1], block, weight_image, before + after, problems)
