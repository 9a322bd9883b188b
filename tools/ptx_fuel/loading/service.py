"""The process that meters modules for the collectors of one run. collector/loads.c is the other end.

It is apart from the program, whose Python may be any or none, and may hold its own lock while it loads a module.
What it learns of each module goes into the run's folder, for the recorder.
"""

from __future__ import annotations

import io
import json
import os
import re
import shutil
import socket
import struct
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuforge.base import digests, files
from gpuforge.binaries import regions
from gpuforge.errors import ForgeError, UsageError
from gpuforge.store import cache
from ptx_fuel import instrument
from ptx_fuel.loading import assembling, built, images, line_tables, sources
from ptx_fuel.loading.images import Refused

_PART = struct.Struct("2Q")
_REPLY = 2**64 - 1
_TAG = re.compile(rb"__fuel_counters_([0-9a-f]{16})")
_KERNEL = re.compile(r"\.entry\s+([\w$]+)")


class _RemoteImage(io.BytesIO):
    """An image in the memory of the program, whose collector sends each part that is read."""

    def __init__(self, stream: io.BufferedRWPair) -> None:
        super().__init__()
        self._stream = stream

    def read(self, size: int | None = -1, /) -> bytes:
        self._stream.write(_PART.pack(self.tell(), size))
        self._stream.flush()
        return self._stream.read(size)


def main() -> None:
    """The arguments are the run's folder, a listening socket, and a pipe that ends when the recorder has gone."""
    folder, listener, lifeline = Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])), int(sys.argv[3])
    spare_threads = threading.Semaphore(0)

    def accept() -> None:
        """Threads are used again, since starting one would add a quarter to the time of a load that is cached."""
        while True:
            connection, _ = listener.accept()
            if not spare_threads.acquire(blocking=False):
                threading.Thread(target=accept, daemon=True).start()
            _serve(connection, folder)
            spare_threads.release()

    threading.Thread(target=accept, daemon=True).start()
    os.read(lifeline, 1)
    shutil.rmtree(folder, ignore_errors=True)


def _serve(connection: socket.socket, folder: Path) -> None:
    with connection, connection.makefile("rwb") as stream:
        header, _, path = stream.read(int.from_bytes(stream.read(8), "little")).partition(b"\n")
        request = json.loads(header) | {"path": os.fsdecode(path)}
        request["pid"] = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        try:
            found, cubin = _answer(request, regions.Region(_RemoteImage(stream), 0, sys.maxsize))
        except (OSError, ValueError):  # The driver knows a format that we do not, and its kernels are listed as binary.
            found, cubin = {}, b""
        if not cubin:
            _write_down(folder, found, request)
        stream.write(_PART.pack(_REPLY, len(cubin)) + cubin)
        stream.flush()
        if cubin:
            if error := stream.read(64).rstrip(b"\0").decode():
                found = {"kernels": found["kernels"], "refused": f"the driver rejects its metered code with {error}"}
            _write_down(folder, found, request)


def _answer(request: dict[str, Any], image: regions.Region) -> tuple[dict[str, Any], bytes]:
    """Returns what there is to say of the module, and its metered cubin, which may be empty."""
    length = request["length"]
    if request["path"]:
        data = Path(request["path"]).read_bytes()
        image, length = regions.of_bytes(data), (data + b"\0").index(0)
        if request["settings"]["lines"]:
            with suppress(OSError):  # Triton keeps the PTX, with its lines, beside the cubin.
                request["origin"].setdefault("ptx", Path(request["path"]).with_suffix(".ptx").read_text("utf-8"))
    code = images.chosen(image, length, request["architecture"], forces_ptx=request["forces_ptx"])
    if not code:
        return {}, b""

    def make(entry: Path) -> None:
        found, cubin = _meter(code, request)
        (entry / "found.json").write_text(json.dumps(found))
        (entry / "metered.cubin").write_bytes(cubin)

    given = [request[name] for name in ("architecture", "driver", "jit")]
    settings = [_meter_options(request), "ptx" in request["origin"], _needs_lines(request)]
    try:
        key = [instrument.version(), digests.of_bytes(code.stored), code.options, given, settings]
        described, cubin = cache.contents("metered-modules", key, make, "found.json", "metered.cubin")
        return json.loads(described), cubin
    except Exception as error:
        # Whatever went wrong, the program must run. It may not go wrong again, so the failure is not cached.
        cause = error.cause if isinstance(error, ForgeError) else f"metering it failed: {error!r}"
        return {"kernels": _KERNEL.findall(code.unpack().decode("latin-1")), "refused": cause}, b""


def _meter(code: images.Code, request: dict[str, Any]) -> tuple[dict[str, Any], bytes]:
    data, lines = code.unpack(), request["settings"]["lines"]
    if b"__fuel_" in data:  # `ptx-fuel nvcc` has built it.
        return {
            "linked": sorted({tag.decode() for tag in _TAG.findall(data)}),
            "maps": built.maps(data) if lines else [],
        }, b""
    source = images.source(data, code.options, request["jit"], request["architecture"])
    kernels = _KERNEL.findall(source.ptx) if source else []
    if not source or not kernels:
        return {}, b""
    try:
        if not request["architecture"]:
            raise Refused("it may run on GPUs of several architectures; CUDA_VISIBLE_DEVICES can choose one kind")
        images.check(source, request["jit"])
        has_lost_lines = source.cubin and _needs_lines(request)
        ptx = _with_lines(source, request["origin"].get("ptx", "")) if has_lost_lines else source.ptx
        options = _meter_options(request)
        cubin, version = assembling.metered(source, ptx, options, pid=request["pid"], driver=request["driver"])
    except Refused as refusal:
        return {"kernels": kernels, "refused": str(refusal)}, b""
    except UsageError as refusal:
        return {"kernels": kernels, "refused": f"the meter refused it: {refusal.cause}"}, b""
    return {"kernels": kernels, "compiler": f"ptxas {version}", "maps": built.maps(cubin) if lines else []}, cubin


def _needs_lines(request: dict[str, Any]) -> bool:
    """An access that is not coalesced is named by the metered cubin's own line table."""
    return bool(request["settings"]["lines"] or request["settings"].get("sass"))


def _meter_options(request: dict[str, Any]) -> dict[str, Any]:
    return {name: request["settings"][name] for name in ("profile", "lines", "alarm")}


def _with_lines(source: images.Source, offered: str) -> str:
    """The compiler's own PTX has a line for every instruction, but is taken only if it is what the cubin holds."""
    kept, given = source.ptx.rstrip().split("\n"), offered.rstrip().split("\n")
    if len(given) >= len(kept) and all(
        ours.strip() in ("", theirs.strip()) for ours, theirs in zip(kept, given, strict=False)
    ):
        return offered
    return line_tables.restored(source.ptx, source.cubin)


def _write_down(folder: Path, found: dict[str, Any], request: dict[str, Any]) -> None:
    linked = found.pop("linked", [])
    for tag in linked if len(linked) > 1 else []:
        with (folder / f"{tag}.linked").open("a") as file:
            file.write("\n".join([*linked, ""]))
    # A source may be saved again while the program runs, so its text is kept now.
    for described in found.get("maps", []) if "compiler" in found else []:
        described["sources"] = {}
        paths = described["layout"]["files"].values()
        for path, (name, text) in sources.resolve(paths, found["kernels"][0], request["origin"]).items():
            copy = None if text is None else f"{digests.of_data(text)}.source"
            if copy and not (folder / copy).exists():
                files.write(folder / copy, json.dumps(text).encode(), durable=False)
            described["sources"][path] = (name, copy)
    if any(found.values()):
        with (folder / "modules").open("ab", buffering=0) as log:
            log.write(json.dumps(found).encode() + b"\n")
