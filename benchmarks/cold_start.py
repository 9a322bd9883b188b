"""What a toolchain costs from an empty cache: downloading, unpacking and sealing it.

The downloads are timed against a mirror on loopback that answers as late as a distant one, so that the figure does not
depend on the machine's own line.
"""

from __future__ import annotations

import http.server
import os
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from unittest import mock

from benchmarks.measuring import Ratio, medians, report, seconds
from gpuforge.provision import downloads, toolchains
from gpuforge.store import integrity

WHEELS, CONDA_PACKAGES = "nvcc", "python-3.12"
# A connection, its TLS handshake and a request, at 50 ms for each round trip.
LATENCY_SECONDS = 0.15
ROUNDS = 3


def main() -> None:
    report([_downloading(CONDA_PACKAGES), *_unpacking(WHEELS), *_unpacking(CONDA_PACKAGES)])


def _downloading(name: str) -> Ratio:
    packages = toolchains.packages(name)
    served = {path.name: path for path in downloads.fetch_all(packages)}

    class Mirror(http.server.SimpleHTTPRequestHandler):
        def translate_path(self, path: str) -> str:
            time.sleep(LATENCY_SECONDS)
            return str(served[path.rpartition("/")[2]])

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        condarc = os.path.join(folder, "condarc")
        with open(condarc, "w", encoding="utf-8") as file:
            file.write(f"mirrored_channels: {{conda-forge: ['http://127.0.0.1:{server.server_port}']}}")
        with mock.patch.dict(os.environ, MAMBARC=condarc, NO_PROXY="127.0.0.1"):
            together = partial(_in_an_empty_cache, lambda: downloads.fetch_all(packages))
            in_turn = partial(_in_an_empty_cache, lambda: list(map(downloads.fetch, packages)))
            times = medians({"together": together, "in turn": in_turn}, ROUNDS)
        server.shutdown()
    return Ratio(f"{name}: downloads together, to one at a time", times["together"], times["in turn"], 0.5)


def _unpacking(name: str) -> list[Ratio]:
    times = {}

    def install() -> None:
        downloads.fetch_all(toolchains.packages(name))
        times["install"] = seconds(lambda: toolchains.ensure(name))
        folder = toolchains.ensure(name)
        times["seal"] = seconds(lambda: integrity.make(folder))
        times["reuse"] = seconds(lambda: toolchains.ensure(name))

    _in_an_empty_cache(install)
    return [
        Ratio(f"{name}: sealing, to unpacking and sealing", times["seal"], times["install"], 0.5),
        Ratio(f"{name}: reusing, to unpacking and sealing", times["reuse"], times["install"], 0.05),
    ]


def _in_an_empty_cache(action: Callable[[], object]) -> None:
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, GPUFORGE_CACHE=folder):
        action()


if __name__ == "__main__":
    main()
