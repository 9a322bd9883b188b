"""The console scripts. Each runs its tool's `cli.main` in a process that starts and ends as quickly as it can.

An up-to-date run is over in a few hundredths of a second, and a fifth of that would go to the garbage collector, the
search for translations and the interpreter's shutdown. Changing those is safe only here, where the process is ours.
"""

import gc
import os
import sys

# Python's own 700 makes the collector search everything that has been imported, dozens of times.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000
# Once one of these is loaded, the shutdown may have work to do: exit functions, threads, or the C library's buffers.
_NEED_A_SHUTDOWN = {"atexit", "threading", "weakref", "ctypes"}


def hip_rebuild() -> int:
    return _run("hip_rebuild")


def ptx_fuel() -> int:
    return _run("ptx_fuel")


def rocm_jax() -> int:
    return _run("rocm_jax")


def rr_native() -> int:
    return _run("rr_native")


def triton_pins() -> int:
    return _run("triton_pins")


def _run(tool: str) -> int:
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    if tool not in ("rocm_jax", "rr_native"):  # When they are up to date, these two need no pathlib.
        _import_pathlib_alone()
    import argparse

    vars(argparse)["_"] = lambda message: message  # CPython ships no translations of argparse's messages.
    code: int = __import__(f"{tool}.cli").cli.main()
    if _NEED_A_SHUTDOWN.isdisjoint(sys.modules):
        os._exit(code)  # `console.guard` has flushed both streams.
    gc.freeze()  # The shutdown would search every object for cycles, only to free memory that is about to go.
    return code


def _import_pathlib_alone() -> None:
    """Before CPython 3.13, pathlib imports urllib and ipaddress for `as_uri`. Put that off until it is called."""
    if sys.version_info >= (3, 13) or "urllib.parse" in sys.modules:
        return

    def quote_from_bytes(path: bytes) -> str:
        import urllib.parse

        return urllib.parse.quote_from_bytes(path)

    placeholder = sys.modules["urllib.parse"] = type(sys)("urllib.parse")
    vars(placeholder)["quote_from_bytes"] = quote_from_bytes
    try:
        import pathlib  # noqa: F401
    finally:
        del sys.modules["urllib.parse"]
