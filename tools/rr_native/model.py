"""Changing a model so that, at every instant, `rr.txt` names the old model's files or the new model's.

New files have the same names as those that they replace, so they cannot be put in place while `rr.txt` uses those
names. They go into a side folder, and one rename of `rr.txt` switches to them. Only then are they copied to their usual
names, and a second rename switches to the identical copies. Unlike swapping the whole folder, this works in a mount
point or a shell's working directory, and touches no file of the user's.
"""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuforge.base import console, receipts, text
from gpuforge.errors import BuildError, UsageError
from gpuforge.store import publish
from rr_native import check, loader, manifest
from rr_native.manifest import INCOMING, Manifest, native_files
from rr_native.request import DEFAULT_WORK, WORK_SUBFOLDER

TRANSLATED = "rr.translated.txt"

Describe = Callable[[Path, Manifest], bytes]


def update(model: Path, files: Mapping[str, bytes], receipt: Describe, jobs: int) -> None:
    """Switch the model to the native `files`, unless it would then fail `check`."""
    with _editing(model):
        live = manifest.read(model)
        usual = {stage: native_files(stage) for stage in live.stages if native_files(stage)[0] in files}
        staged = dict(usual)
        for stage, (shader, weights) in usual.items():
            if not (_holds(model / shader, files[shader]) and _holds(model / weights, files[weights])):
                staged[stage] = f"{INCOMING}/{shader}", f"{INCOMING}/{weights}"
                for name in (shader, weights):
                    publish.write(model / INCOMING / name, files[name])
        candidate = live.with_files(staged)
        if problems := check.problems(model, candidate, jobs):
            raise BuildError(
                loader.listing("the new model would fail `check`, so it was not published", problems),
                f"correct the shaders or {manifest.NAME}, and run again",
            )
        if not live.native_stages:
            _put(model, TRANSLATED, (model / manifest.NAME).read_bytes())
        _put(model, manifest.NAME, candidate.to_bytes())
        _settle(model)
        _put(model, receipts.NAME, receipt(model, live.with_files(usual)))


def export(model: Path, output: Path, files: Mapping[str, bytes], receipt: Describe, jobs: int) -> None:
    """Make `output` a copy of the model with the native `files`. The model itself is only read."""
    with publish.claim(output):
        earlier = receipts.read(receipts.inside(output)) if receipts.inside(output).exists() else None
        ours = [receipts.NAME, TRANSLATED, *earlier.details["copied"], *earlier.outputs] if earlier else []
        with publish.folder(output, ours=ours) as draft:
            for name in manifest.contents(model):
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(model / name, draft / name)
            update(draft, files, receipt, jobs)


def restore(model: Path) -> list[str]:
    """Go back to the translated model, and return the stages that were native."""
    manifest.read(model)  # before the lock is made in a folder that may be no model
    with _editing(model):
        live = manifest.read(model)
        if live.native_stages:
            _put(model, manifest.NAME, _translated(model, live))
        elif not (model / TRANSLATED).exists():
            return []
        in_use = manifest.read(model).files
        for name in (receipts.NAME, *(name for stage in manifest.NATIVE_STAGES for name in native_files(stage))):
            if name not in in_use:
                (model / name).unlink(missing_ok=True)
        publish.discard(model / DEFAULT_WORK / WORK_SUBFOLDER)
        with suppress(OSError):  # it stays if anything else is in it
            (model / DEFAULT_WORK).rmdir()
        (model / TRANSLATED).unlink(missing_ok=True)  # last: while it is there, a rerun finishes the job
    return live.native_stages


def _translated(model: Path, live: Manifest) -> bytes:
    saved = manifest.parse(text.read_text(model / TRANSLATED) if (model / TRANSLATED).is_file() else "")
    fix = "make the translated model again with d4r's engine/compile_rr.py"
    if saved.problems:
        raise UsageError(f"{model} has native stages, but no usable {TRANSLATED} from rr-native to go back to", fix)
    restored = live.with_lines({stage: saved.line_of(stage) for stage in live.native_stages})
    if problems := loader.file_problems(model, restored):
        raise UsageError(loader.listing("the translated model is no longer whole", problems), fix)
    if restored.to_bytes() == saved.to_bytes():
        return (model / TRANSLATED).read_bytes()
    console.note(f"keeping the changes made to {manifest.NAME} since it became native")
    return restored.to_bytes()


@contextmanager
def _editing(model: Path) -> Iterator[None]:
    with publish.claim(model / manifest.NAME):
        _settle(model)  # after a build that was killed
        (model / INCOMING).mkdir(exist_ok=True)
        try:
            yield
        finally:
            if not _incoming_stages(model, manifest.read(model)):
                publish.discard(model / INCOMING)


def _settle(model: Path) -> None:
    """Give the files that `rr.txt` finds in the side folder their usual names."""
    live = manifest.read(model)
    usual = {stage: native_files(stage) for stage in _incoming_stages(model, live)}
    for name in (name for names in usual.values() for name in names):
        _put(model, name, (model / INCOMING / name).read_bytes())
    if usual:
        _put(model, manifest.NAME, live.with_files(usual).to_bytes())


def _incoming_stages(model: Path, live: Manifest) -> list[str]:
    """A stage whose files someone has deleted from the side folder is left for a build to replace."""
    return [
        stage
        for stage, line in live.stages.items()
        if line.shader.startswith(f"{INCOMING}/") and (model / line.shader).exists() and (model / line.weights).exists()
    ]


def _put(model: Path, name: str, data: bytes) -> None:
    """Replace a file in one step, by way of the side folder, so that a kill leaves nothing anywhere else."""
    if not _holds(model / name, data):
        draft = model / INCOMING / "draft"
        publish.write(draft, data)
        draft.replace(model / name)


def _holds(file: Path, data: bytes) -> bool:
    return file.is_file() and file.read_bytes() == data
