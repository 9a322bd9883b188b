"""Triton and Inductor under `exec`: kernels are metered as they are compiled, into caches of our own."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any


def meter_cubins(backends: Any, meter: Callable[..., str], inductor_cache: str) -> None:
    """Change `triton.backends`, which in older releases loads each backend without importing it."""
    backend = backends.backends["nvidia"].compiler
    make_cubin, backend_hash = vars(backend)["make_cubin"], backend.hash

    def make_metered_cubin(self: Any, text: str, *arguments: Any) -> Any:
        assemble = make_cubin.__get__(self)  # In older releases it is a static method.
        text, generated = _with_generated_sources(text, inductor_cache)
        metered = meter(text, generated=generated)
        try:
            return assemble(metered, *arguments)
        except Exception:  # Its type differs between releases. If the meter is not the cause, it is raised again.
            return assemble(meter(text, refusal="ptxas rejected its metered PTX"), *arguments)

    backend.make_cubin = make_metered_cubin
    # This is part of every key of Triton's and Inductor's, so metered and plain code cannot be taken for each other.
    backend.hash = lambda self: f"{backend_hash(self)}-ptx-fuel"


def _with_generated_sources(text: str, inductor_cache: str) -> tuple[str, dict[str, str]]:
    """Inductor names its files by a hash, in a folder of ours. They get the kernel's name, and travel with it."""
    kernel = re.search(r"\.entry\s+(\w+)", text)
    for found in re.finditer(r'\.file\s+\d+\s+"([^"]*)"', text):
        path = os.fsdecode(found[1].encode().decode("unicode_escape").encode("latin-1"))
        if kernel and path.startswith(inductor_cache) and os.path.isfile(path):
            name = f"inductor/{kernel[1]}.py"
            return text.replace(f'"{found[1]}"', f'"{name}"'), {name: Path(path).read_text(encoding="utf-8")}
    return text, {}


def key_on_paths(compiler: Any) -> None:
    """Change `triton.compiler.compiler`. Its key leaves out the file's path, which a line count must have right."""
    source_hash = compiler.ASTSource.hash

    def hash_with_path(self: Any) -> str:
        code = getattr(getattr(self.fn, "fn", None), "__code__", None)
        return hashlib.sha256(os.fsencode(source_hash(self) + getattr(code, "co_filename", ""))).hexdigest()

    compiler.ASTSource.hash = hash_with_path


def redirect_triton_cache(cache: Any, folder: str) -> None:
    """Change `triton.runtime.cache`. The folder is set at each use, since a program may set its own at any time."""
    get_cache_manager = cache.get_cache_manager

    def get_private_manager(key: str) -> Any:
        os.environ["TRITON_CACHE_DIR"] = folder
        os.environ.pop("TRITON_CACHE_MANAGER", None)
        if hasattr(cache, "knobs"):
            cache.knobs.cache.dir, cache.knobs.cache.manager_class = folder, None
        return get_cache_manager(key)

    cache.get_cache_manager = get_private_manager


def redirect_inductor_cache(folders: Any, folder: str, triton_folder: str) -> None:
    """Change `torch._inductor.runtime.cache_dir_utils`."""
    cache_dir = folders.cache_dir

    def private_cache_dir() -> Any:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        return cache_dir()

    folders.cache_dir = private_cache_dir
    folders.triton_cache_dir = lambda device: triton_folder
