"""A metered file and its receipt. An unchanged rerun ends here, having loaded neither the meter nor a compiler."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from gpuforge.base import console, digests, receipts
from gpuforge.errors import UsageError
from ptx_fuel import contract
from ptx_fuel.compiling.sources import Settings, Sources
from ptx_fuel.compiling.toolchain import Toolchain


def produce(
    sources: Sources, settings: Settings, toolchain: Toolchain, output: Path, rebuild: Callable[[Path], list[str]]
) -> dict[str, Any]:
    """Bring `output` up to date, and describe it. `rebuild(folder)` gives the arguments that name the sources."""
    if output.exists() and not output.is_file():
        raise UsageError(f"{output} is not a file", "name the PTX file to write")
    receipt = receipts.current(receipts.beside(output), _key(sources, settings, toolchain, output))
    up_to_date = receipt is not None and sources.hashes(receipt.details["files"]) == receipt.details["files"]
    if receipt is None or not up_to_date:
        receipt = _write(sources, settings, toolchain, output, rebuild(output.parent))
    for message in receipt.details["warnings"]:
        console.warn(message)
    return {
        "path": output.absolute(),
        "sha256": receipt.outputs[output.name],
        "profile": settings.profile,
        "metered": receipt.details["metered"],
        "warnings": receipt.details["warnings"],
        "up_to_date": up_to_date,
    }


def _key(sources: Sources, settings: Settings, toolchain: Toolchain, output: Path) -> str:
    place = receipts.relative(sources.base, output.parent)
    return digests.of_data(
        [digests.of_package(contract.__file__), place, output.name, sources.key(), settings, toolchain.inputs()]
    )


def _write(
    sources: Sources, settings: Settings, toolchain: Toolchain, output: Path, arguments: Sequence[str]
) -> receipts.Receipt:
    from gpuforge.store import publish
    from ptx_fuel.compiling import pipeline

    _refuse_to_overwrite(output, sources)
    toolchain = toolchain.available()
    key = _key(sources, settings, toolchain, output)
    product = pipeline.make(sources, settings, toolchain)
    content = product.metered.text.encode()
    options = {"--profile": settings.profile, "--arch": settings.arch, "--stack": settings.stack}
    inputs = {receipts.relative(sources.base / name, output.parent): digest for name, digest in product.files.items()}
    receipt = receipts.Receipt(
        tool="ptx_fuel",
        key=key,
        outputs={output.name: digests.of_bytes(content)},
        arguments=[
            *arguments,
            *(f"--skip={name}" for name in settings.skip),
            *(f"{option}={value}" for option, value in options.items() if value),
            *toolchain.arguments(),
            f"--output={receipts.OUTPUT}/{output.name}",
        ],
        inputs=inputs | toolchain.inputs(),
        commands=product.commands,
        details={"files": product.files, "metered": product.metered.functions, "warnings": product.metered.warnings},
    )
    with publish.claim(output):
        publish.write(output, content)
        publish.write(receipts.beside(output), receipt.to_bytes())
    return receipt


def _refuse_to_overwrite(output: Path, sources: Sources) -> None:
    if not output.exists():
        return
    if any(output.samefile(sources.base / name) for name in sources.files):
        raise UsageError(f"{output} is an input", "name another output")
    # In TIG's tree we take over the output of TIG's script, which has a place for the limit as ours do.
    sign = contract.LIMIT if sources.trusted else contract.MARK
    if output.stat().st_size and not receipts.beside(output).exists() and sign.encode() not in output.read_bytes():
        raise UsageError(f"{output} exists, and ptx-fuel did not make it", "remove it, or name another output")
