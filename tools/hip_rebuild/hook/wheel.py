"""`hip-rebuild wheel`: the distribution gpuforge-triton, as a file that pip and uv install."""

from __future__ import annotations

import argparse
import io
import stat
import zipfile
from pathlib import Path

from gpuforge.base import console, digests, receipts
from gpuforge.base.receipts import Receipt
from gpuforge.store import publish
from hip_rebuild import TOOL
from hip_rebuild.hook.distribution import PACKAGE, Distribution

_UNIX = 3


def run(options: argparse.Namespace) -> None:
    folder = (options.output or Path("build", TOOL, "wheels")).resolve()
    wheels = []
    for system in [options.system] if options.system else ["linux", "windows"]:
        distribution = Distribution(system == "windows")
        path = folder / distribution.wheel_name
        wheel = {"system": system, "path": path, "inputs": list(distribution.inputs())}
        wheels.append(wheel if options.dry_run else wheel | _ensure(distribution, system, path))
    lines = [f"would write {wheel['path']}" if options.dry_run else wheel["path"] for wheel in wheels]
    console.result(lines, {"wheels": wheels}, as_json=options.json)


def _ensure(distribution: Distribution, system: str, path: Path) -> dict[str, object]:
    key = digests.of_data([distribution.key(), digests.of_content(__file__)])
    receipt = receipts.current(receipts.beside(path), key, tool=TOOL)
    up_to_date = receipt is not None
    if not receipt:
        with publish.claim(path), console.progress(f"packing {path.name}"):
            content = _pack(distribution)
            arguments = ["wheel", "--system", system, "--output", receipts.OUTPUT]
            receipt = Receipt(TOOL, key, {path.name: digests.of_bytes(content)}, arguments, distribution.inputs())
            publish.file(path, content, receipt)
    return {"sha256": receipt.outputs[path.name], "bytes": path.stat().st_size, "up_to_date": up_to_date}


def _pack(distribution: Distribution) -> bytes:
    """No time, mode or path of this machine gets into the archive."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as wheel:
        for name, content in distribution.files():
            member = zipfile.ZipInfo(name)
            member.create_system = _UNIX
            mode = 0o755 if name == f"{PACKAGE}/{distribution.compiler}" else 0o644
            member.external_attr = (stat.S_IFREG | mode) << 16
            wheel.writestr(member, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
