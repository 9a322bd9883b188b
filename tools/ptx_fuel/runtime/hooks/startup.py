"""Sets up a Python process of the command that `exec` runs."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any


def install(settings: dict[str, Any], hook: Callable[[str], Any]) -> None:
    """`hook(name)` loads a file of this folder. Most processes never import a GPU library, and load only one."""
    triton_cache, inductor_cache = (os.path.join(settings["cache"], name) for name in ("triton", "inductor"))

    def meter(text: str, **options: Any) -> str:
        return _metered(settings, {"text": text, "profile": settings["profile"], "lines": settings["lines"], **options})

    def timing(change: int) -> None:
        _collector().fuel_timing(change)

    def change(file: str, function: str, *arguments: object) -> Callable[[Any], object]:
        return lambda module: getattr(hook(file), function)(module, *arguments)

    inductor = "torch._inductor.runtime"
    changes = {
        "cupy.cuda.compiler": change("cupy_compiler", "meter_modules", meter),
        "triton.backends": change("triton_compiler", "meter_cubins", meter, inductor_cache),
        "triton.runtime.cache": change("triton_compiler", "redirect_triton_cache", triton_cache),
        f"{inductor}.cache_dir_utils": change(
            "triton_compiler", "redirect_inductor_cache", inductor_cache, triton_cache
        ),
        "triton.testing": change("timing", "mark_triton_benchmarks", timing),
        f"{inductor}.benchmarking": change("timing", "mark_inductor_benchmarks", timing),
    }
    if settings["lines"]:
        changes["triton.compiler.compiler"] = change("triton_compiler", "key_on_paths")
    if not settings["autotune"]:
        changes["triton.runtime.autotuner"] = change("timing", "take_first_triton_config")
        changes[f"{inductor}.triton_heuristics"] = change("timing", "choose_inductor_config_by_size")
    hook("importing").when_imported(changes)
    _read_counters_before_os_exit()


def _collector(mode: int = 0) -> Any:
    import ctypes

    return ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"], mode)


def _read_counters_before_os_exit() -> None:
    """`os._exit`, with which multiprocessing ends its workers, skips the collector's exit handler."""
    plain_exit = os._exit

    def _exit(status: int) -> Any:
        try:
            _collector(os.RTLD_NOLOAD).fuel_before_exit()
        finally:  # In a process that never used CUDA, the collector is not loaded, and that raises.
            plain_exit(status)

    os._exit = _exit


def _metered(settings: dict[str, Any], request: dict[str, Any]) -> str:
    """The meter runs in ptx-fuel's own Python, and only once for each module."""
    import hashlib
    import json
    import subprocess
    import tempfile
    from pathlib import Path

    question = json.dumps(request).encode()
    remembered = Path(settings["cache"], "ptx", hashlib.sha256(question).hexdigest())
    if remembered.exists():
        return remembered.read_bytes().decode()
    done = subprocess.run(settings["meter"], input=question, capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(f"ptx-fuel failed to meter a kernel:\n{done.stderr.decode(errors='replace')}")
    remembered.parent.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=remembered.parent, delete=False) as draft:
        draft.write(done.stdout)
    os.replace(draft.name, remembered)
    return done.stdout.decode()
