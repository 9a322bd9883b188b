"""Pinned files, fetched through the user's own pip or conda settings and checked before use."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from gpuforge.base import console, pins
from gpuforge.base.pins import Package
from gpuforge.store import cache, wheels

Item = TypeVar("Item")
Result = TypeVar("Result")

_AT_ONCE = 4
_CLEAR_UP_SECONDS = 1


def fetch(package: Package) -> Path:
    """The file in the cache, which is known to have the pinned hash."""
    return cache.entry("downloads", wheels.key(package), lambda folder: fetch_into(folder, package)) / package["file"]


def fetch_all(packages: Sequence[Package]) -> list[Path]:
    return several_at_once(fetch, packages)


def is_cached(package: Package) -> bool:
    return cache.peek("downloads", wheels.key(package)) is not None


def fetch_into(folder: Path, package: Package) -> None:
    """Ask the registry for the file, whatever the cache holds."""
    if "subdir" not in package:
        return wheels.download(package, folder)
    from gpuforge.provision import conda  # Its libraries take longer to import than an up-to-date run takes.

    with console.progress(f"downloading {package['file']}"):
        conda.download(package, folder)
    return pins.check_download(package, folder)


def several_at_once(download: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The result for each item. After a failure no other download starts.

    `ThreadPoolExecutor` would make Ctrl-C wait for a server that has stalled. These threads are daemons.
    """
    waiting = iter(range(len(items)))
    results: dict[int, Result] = {}
    failures: list[BaseException] = []

    def work() -> None:
        try:
            while not failures and (index := next(waiting, None)) is not None:
                results[index] = download(items[index])
        except BaseException as failure:
            failures.append(failure)

    workers = [threading.Thread(target=work, daemon=True) for _ in items[:_AT_ONCE]]
    for worker in workers:
        worker.start()
    try:
        for worker in workers:
            while worker.is_alive():
                worker.join(0.2)  # On Windows, Ctrl-C cannot end a wait that has no limit.
    except KeyboardInterrupt as interrupt:
        failures.insert(0, interrupt)
        for worker in workers:
            worker.join(_CLEAR_UP_SECONDS)
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(items))]
