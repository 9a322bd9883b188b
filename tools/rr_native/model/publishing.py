"""Changing a model so that, at every instant, `rr.txt` names the old model's files or the new model's.

New files have the same names as those that they replace, so they cannot be put in place while `rr.txt` uses those
names. They go into a side folder, and one rename of `rr.txt` switches to them. Only then are they copied to their usual
names, and a second rename switches to the identical copies. Unlike swapping the whole folder, this works in a mount
point or a shell's working directory, and touches no file of the user's. An output that is wholly ours is
swapped as a folder.
"""

import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuforge.base import console, digests, files, receipts, text
from gpuforge.base.receipts import Receipt
from gpuforge.errors import BuildError, UsageError
from gpuforge.store import publish
from rr_native.model import check, contents, manifest
from rr_native.model.manifest import TRANSLATED, Manifest
from rr_native.model.ownership import Written, keep_if_edited
from rr_native.request import DEFAULT_WORK, INCOMING, WORK_SUBFOLDER, Variant
from rr_native.stages import NATIVE_STAGES, native_files


def update(model: Path, native: Mapping[str, bytes], variant: Variant, receipt: Receipt) -> None:
    """Switch the model to the `native` files, unless it would then fail `check`."""
    with _editing(model):
        live, earlier = manifest.read(model), Written.read(model)
        if live.preset != variant.preset or (live.arithmetic == "gfx11" and not variant.arithmetic.gfx11):
            raise BuildError(f"{model / manifest.NAME} changed during the build", "run again")
        finished = contents.native_manifest(live, native, variant)
        staged = {}
        for stage in NATIVE_STAGES:
            shader, weights = names = native_files(stage)
            if shader in native and not all(_holds(model / name, native[name]) for name in names):
                staged[stage] = f"{INCOMING}/{shader}", f"{INCOMING}/{weights}"
                for name in names:
                    files.write(model / INCOMING / name, native[name])
        candidate = finished.with_files(staged)
        _demand_sound(model, candidate)

        backup = {} if live.native_stages else {TRANSLATED: (model / manifest.NAME).read_bytes()}
        for name, data in {**backup, **native}.items():
            keep_if_edited(model, name, earlier.model, data)
        if staged or finished.to_bytes() != live.to_bytes():
            _retire_d3d12_files(model)
        for name, data in backup.items():
            _put(model, name, data)
        _put(model, manifest.NAME, candidate.to_bytes())
        _rename_incoming(model)
        # A build that was killed may have made the backup already.
        made = [*native, *([TRANSLATED] if backup or TRANSLATED not in earlier.model else [])]
        written = {**earlier.model, **_hashes(model, made)}
        _put(model, receipts.NAME, _completed(receipt, _hashes(model, [manifest.NAME, *finished.files]), written))


def export(output: Path, content: Mapping[str, bytes], subjects: Iterable[str], receipt: Receipt) -> None:
    """Make `output` a folder with this `content`, unless it would fail `check`. The user's files there stay."""
    with publish.claim(output):
        earlier = Written.read(output)
        with publish.folder(output, ours=[receipts.NAME, *earlier.model]) as draft:
            for name, data in content.items():
                files.write(draft / name, data, durable=False)
            _demand_sound(draft, finished := manifest.read(draft))
            if not all(_holds(output / name, content[name]) for name in [manifest.NAME, *finished.files]):
                _retire_d3d12_files(output)
            written = {name: digests.of_bytes(data) for name, data in content.items()}
            outputs = {name: written[name] for name in subjects}
            others = {name: digest for name, digest in written.items() if name not in outputs}
            receipt = receipt._replace(byproducts={**receipt.byproducts, **others})
            receipts.inside(draft).write_bytes(_completed(receipt, outputs, written))
            for name in earlier.model.keys() - earlier.checked:  # `publish.folder` looks after the others.
                keep_if_edited(output, name, earlier.model, *([content[name]] if name in content else []))


def copy_intermediate(sources: Mapping[str, Path], work: Path, earlier: Written) -> dict[str, str]:
    """Leave files where the user can read them, or hand them to d4r's checking scripts. Return all our hashes there."""
    hashes = dict(earlier.work or {})
    for name, source in sources.items():
        if _hashes(work, [name]).get(name) != (digest := digests.of_file(source)):
            with publish.claim(work / name):
                keep_if_edited(work, name, hashes)
                files.write(work / name, source.read_bytes(), durable=False)
        hashes[name] = digest
    if earlier.work is None:  # The first release recorded no hashes here, and took the whole folder for its own.
        hashes = _hashes(work, (path.relative_to(work).as_posix() for path in work.rglob("*")))
    return hashes


def restore(model: Path) -> list[str]:
    """Go back to the translated model, and return the stages that were native."""
    manifest.read(model)  # No lock is made in a folder that is no model.
    with _editing(model):
        live, earlier = manifest.read(model), Written.read(model)
        if live.native_stages:
            translated = _translated(model, live)
            _retire_d3d12_files(model)
            _put(model, manifest.NAME, translated)
        elif not (model / TRANSLATED).exists():
            return []
        in_use = manifest.read(model).files
        for name in (name for stage in NATIVE_STAGES for name in native_files(stage) if name not in in_use):
            keep_if_edited(model, name, earlier.model)
            (model / name).unlink(missing_ok=True)
        _remove_intermediate(model / DEFAULT_WORK / WORK_SUBFOLDER, earlier.work)
        # These go last: while they are there, a rerun finishes the job.
        receipts.inside(model).unlink(missing_ok=True)
        (model / TRANSLATED).unlink(missing_ok=True)
    return live.native_stages


def _retire_d3d12_files(model: Path) -> None:
    """Call this before the model changes. d4r's D3D12 runtime would load the old shaders with the new weights."""
    stale = sorted(path.name for path in model.glob("*") if path.name.endswith(manifest.D3D12_FILES))
    if stale:
        folder = Path(tempfile.mkdtemp(prefix="stale-d3d12-", dir=model))
        folder.chmod(stat.S_IMODE(model.stat().st_mode))
        for name in stale:
            (model / name).rename(folder / name)
        fix = "make them again with d4r's engine/compile_rr_dxil.py"
        console.warn(f"{console.listed(stale)} belong to the earlier model, and are now in {folder}; {fix}")


def _remove_intermediate(work: Path, recorded: Mapping[str, str] | None) -> None:
    for path in [*sorted(work.rglob("*"), reverse=True), work, work.parent]:
        if not path.is_file():
            with suppress(OSError):  # A folder stays if anything of the user's is in it.
                path.rmdir()
        elif recorded is None or recorded.get(path.relative_to(work).as_posix()) == digests.of_file(path):
            path.unlink()
        else:
            console.warn(f"{path} is not as gpuforge wrote it, so it is kept")


def _demand_sound(model: Path, candidate: Manifest) -> None:
    if problems := check.problems(model, candidate):
        cause = manifest.listing("the new model would fail `check`, so it was not published", problems)
        raise BuildError(cause, f"correct the shaders or {manifest.NAME}, and run again")


def _translated(model: Path, live: Manifest) -> bytes:
    saved = manifest.parse(text.read_text(model / TRANSLATED) if (model / TRANSLATED).is_file() else "")
    fix = "make the translated model again with d4r's engine/compile_rr.py, which needs a capture"
    if saved.problems:
        raise UsageError(f"{model} has native stages, but no usable {TRANSLATED} from rr-native to go back to", fix)
    restored = live.with_lines({stage: saved.line_of(stage) for stage in live.native_stages})
    if live.arithmetic == "gfx11":  # A build for gfx11 adds this line.
        restored = restored.with_arithmetic(saved.arithmetic)
    if problems := manifest.file_problems(model, restored):
        raise UsageError(manifest.listing("the translated model is no longer whole", problems), fix)
    if restored.to_bytes() == saved.to_bytes():
        return (model / TRANSLATED).read_bytes()
    console.note(f"keeping the changes made to {manifest.NAME} since it became native")
    return restored.to_bytes()


@contextmanager
def _editing(model: Path) -> Iterator[None]:
    with publish.claim(model / manifest.NAME):
        _rename_incoming(model)  # An earlier build may have been killed.
        (model / INCOMING).mkdir(exist_ok=True)
        try:
            yield
        finally:
            if not _incoming_stages(model, manifest.read(model)):
                files.discard(model / INCOMING)


def _rename_incoming(model: Path) -> None:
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
        files.write(draft, data)
        draft.replace(model / name)


def _holds(file: Path, data: bytes) -> bool:
    return file.is_file() and file.read_bytes() == data


def _hashes(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Of those that are files."""
    return {name: digests.of_file(folder / name) for name in names if (folder / name).is_file()}


def _completed(receipt: Receipt, outputs: Mapping[str, str], written: Mapping[str, str]) -> bytes:
    details = {**receipt.details, "written": dict(sorted(written.items()))}
    return receipt._replace(outputs=outputs, details=details).to_bytes()
