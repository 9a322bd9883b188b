"""A metered file and its receipt.

An unchanged rerun ends here. Importing the compiler and the meter would double its time, so they load on demand.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from gpuforge.base import console, digests, files, receipts, text
from gpuforge.errors import UsageError
from ptx_fuel import contract
from ptx_fuel.compiling import snapshots
from ptx_fuel.compiling.snapshots import Fingerprint
from ptx_fuel.compiling.sources import Settings, Sources, variables
from ptx_fuel.compiling.toolchain import Toolchain

_TOOL = "ptx_fuel"
_DETAILS = {"metered": [str], "warnings": [str]}


def produce(
    sources: Sources, settings: Settings, toolchain: Toolchain, output: Path, rebuild: Callable[[Path], list[str]]
) -> dict[str, Any]:
    """Bring `output` up to date, and describe it. `rebuild(folder)` gives the arguments that name the sources there."""
    files.refuse_special(output)
    if output.is_dir():
        raise UsageError(f"{output} is not a file", "name the PTX file to write")
    # A link's target is what gets written, and `verify` looks for the receipt beside that.
    target = Path(os.path.realpath(output)) if output.is_symlink() else output
    arguments = [*rebuild(target.parent), *_options(settings), f"--output={receipts.OUTPUT}/{target.name}"]

    def key(fingerprint: Fingerprint) -> str:
        compilers = [toolchain.key(), variables()]
        return digests.of_data([snapshots.of_tool(), arguments, sources.files, fingerprint, compilers])

    def current(fingerprint: Fingerprint) -> receipts.Receipt | None:
        return receipts.current(receipts.beside(target), key(fingerprint), tool=_TOOL, details=_DETAILS)

    known = snapshots.recall(sources, toolchain, settings.arch)
    receipt = current(known) if known else None
    made = None
    if receipt is None:
        from ptx_fuel.compiling import compiler, pipeline

        _refuse_input(target, sources, sources.files)
        is_known = _is_disposable(target, sources) or receipts.read_if_any(receipts.beside(target), tool=_TOOL)
        if not is_known and contract.MARK.encode() not in _start(target):
            raise UsageError(f"{target} exists, and ptx-fuel did not make it", "remove it, or name another output")
        toolchain = toolchain.available()
        compiled = compiler.to_ptx(sources, toolchain, settings.arch)
        receipt, read = current(compiled.fingerprint), compiled.fingerprint.files
        if receipt is None:
            _refuse_input(target, sources, read)
            made = pipeline.meter(sources, compiled, settings, toolchain)
            receipt = receipts.Receipt(
                tool=_TOOL,
                key=key(compiled.fingerprint),
                outputs={target.name: digests.of_bytes(made.text.encode())},
                arguments=[*arguments, *toolchain.arguments()],
                inputs=_inputs(sources, read, target.parent) | toolchain.inputs(for_ptx=sources.is_ptx),
                commands=[compiled.command] if compiled.command else [],
                details={"files": read, "metered": made.functions, "warnings": made.warnings},
            )
            _write(target, made.text.encode(), receipt, sources)
    for message in receipt.details["warnings"]:
        console.warn(message)
    return {
        "path": output.absolute(),
        "sha256": receipt.outputs[target.name],
        "profile": settings.profile,
        "metered": receipt.details["metered"],
        "warnings": receipt.details["warnings"],
        "up_to_date": made is None,
    }


def _options(settings: Settings) -> list[str]:
    given = {"--profile": settings.profile, "--arch": settings.arch, "--stack": settings.stack}
    skipped = [f"--skip={name}" for name in settings.skip]
    return [*skipped, *(f"{option}={value}" for option, value in given.items() if value is not None)]


def _inputs(sources: Sources, read: Mapping[str, str], folder: Path) -> dict[str, str]:
    given = {} if sources.is_ptx else variables()
    inputs = {receipts.relative(sources.base / name, folder): digest for name, digest in read.items()}
    return inputs | {f"${name}": digests.of_bytes(text.encoded(value)) for name, value in given.items()}


def _write(output: Path, content: bytes, receipt: receipts.Receipt, sources: Sources) -> None:
    from gpuforge.store import publish

    with publish.claim(output):
        if _is_disposable(output, sources) and output.exists():
            files.write(output, content)  # Otherwise it would be kept as the user's work.
        publish.file(output, content, receipt)


def _refuse_input(output: Path, sources: Sources, names: Iterable[str]) -> None:
    paths = (sources.base / name for name in names)
    if output.exists() and any(path.exists() and output.samefile(path) for path in paths):
        raise UsageError(f"{output} is an input", "name another output")


def _is_disposable(output: Path, sources: Sources) -> bool:
    """Whether it is absent or empty, or is what TIG's script left for `build` to replace."""
    if not output.exists() or not output.stat().st_size:
        return True
    # Where the script loses every kernel it adds nothing, but the framework's kernels are always there.
    content = _start(output) if sources.joined else b""
    is_tigs = contract.FINALIZE.encode() in content or contract.LIMIT.encode() in content
    return is_tigs and contract.MARK.encode() not in content


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(min(text.MAX_BYTES, path.stat().st_size))
