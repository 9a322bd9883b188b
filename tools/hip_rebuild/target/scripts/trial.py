"""Does what a user's program does: launches a Triton kernel on one backend, or has torch.compile make a function."""

from __future__ import annotations

import ctypes
import getpass
import importlib.machinery
import importlib.util
import json
import os
import re
import runpy
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

# Triton reads a kernel's source from its file.
KERNEL = """
import triton
import triton.language as tl

@triton.jit
def kernel(out, count, offset, value):
    index = tl.arange(0, 64)
    tl.store(out + offset % 2 + index, value, mask=index < count)
"""
COMPUTE_CAPABILITY = (75, 76)


class Journal:
    """Writes down the fields of a `Trial` (target/trials.py) as they become known, since the process may crash."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.scratch, self.steps = Path(job["scratch"]), dict[str, bool | None](job["steps"])

    def note(self, **seen: object) -> None:
        with open(self.scratch / "journal", "a") as file:
            print(json.dumps(seen), file=file)

    def attempt(self, step: str, action: Callable[[], object]) -> None:
        """The step counts as failed until it has returned."""
        self.note(steps=self.steps | {step: False})
        action()
        self.steps[step] = True
        self.note(steps=self.steps)

    def load(self, package: str) -> Any:
        self.note(import_failed=package)
        module = importlib.import_module(package)
        self.note(import_failed=None)
        return module


def main(job: dict[str, Any]) -> None:
    journal = Journal(job)
    try:
        if job["subject"] == "torch.compile":
            try_function(journal, job["fresh"])
        else:
            try_kernel(journal, job["subject"], job["fresh"])
    except Exception as error:
        journal.note(error=describe(error))


def try_function(journal: Journal, fresh: bool) -> None:
    cache = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or default_inductor_cache()
    journal.note(
        inductor_caches=[os.path.abspath(cache), os.path.join(default_inductor_cache(), "precompiled_headers")]
    )
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = scratch_in(journal, cache, "TORCHINDUCTOR_CACHE_DIR")
    # Inductor keeps its precompiled headers in the temporary folder, whatever that variable says.
    tempfile.tempdir = str(journal.scratch)
    torch = journal.load("torch")

    def function(x: Any) -> Any:
        return (x.sin() * 2).sum(0)

    def compare(device: str) -> None:
        x = torch.arange(512.0, device=device).reshape(8, 64)
        torch.testing.assert_close(torch.compile(function, fullgraph=True)(x), function(x), atol=1e-4, rtol=1e-4)

    # The GPU comes first, so that a missing C++ compiler does not hide its answer.
    if torch.cuda.is_available():
        if importlib.util.find_spec("triton"):
            # Unless told otherwise, Inductor has Triton use a cache inside its own.
            os.environ.setdefault("TRITON_CACHE_DIR", os.path.join(cache, "triton", "0"))
            shield_triton_cache(journal, fresh)
        journal.attempt("gpu", lambda: compare("cuda"))
    journal.attempt("cpu", lambda: compare("cpu"))


def try_kernel(journal: Journal, backend: str, fresh: bool) -> None:
    has_torch = importlib.util.find_spec("torch")
    # A program imports torch first, and with it the HIP runtime of its wheel.
    torch: Any = journal.load("torch") if has_torch else stand_in_for_torch(backend)
    triton = journal.load("triton")
    journal.note(hook=hook_in_use(), lacks=lacks())
    try:
        if backend == "hip":
            backend_names("amd")["_get_path_to_hip_runtime_dylib"]()
        capability = cuda_capability() if backend == "cuda" else ()
    except Exception as error:
        journal.note(no_driver=describe(error))
        return
    if not has_torch:
        torch.cuda.get_device_capability = lambda device=0: capability
    elif not torch.cuda.is_available() or bool(torch.version.hip) != (backend == "hip"):
        reason = f"there is a {backend} driver, but torch {torch.__version__} cannot use it"
        journal.note(no_driver=reason, wrong_torch=True)
        return
    if capability >= (10, 0) and hasattr(getattr(getattr(triton, "knobs", None), "nvidia", None), "ptxas_blackwell"):
        journal.note(ptxas_variable="TRITON_PTXAS_BLACKWELL_PATH")

    shield_triton_cache(journal, fresh)
    (journal.scratch / "kernel.py").write_text(KERNEL)
    kernel = runpy.run_path(str(journal.scratch / "kernel.py"))["kernel"]
    # Without torch there is no memory to write to, so the kernel gets a null pointer and no elements.
    null = SimpleNamespace(dtype="torch.float32", data_ptr=lambda: 0)
    out: Any = torch.zeros(64, device="cuda") if has_torch else null
    arguments = out, 64 if has_torch else 0, 2**40, 1.5

    def launch() -> None:
        kernel[(1,)](*arguments)
        if has_torch and out.tolist() != [1.5] * 64:
            raise RuntimeError("the kernel ran, and wrote the wrong numbers")

    journal.attempt("helper", lambda: triton.runtime.driver.active.get_current_target())
    journal.attempt("kernel", lambda: kernel.run(*arguments, grid=(1,), warmup=True))
    journal.attempt("launcher", launch)


def scratch_in(journal: Journal, cache: str, variable: str) -> str:
    """A new folder in a cache, to be used in its place. It has the same mount, permissions and free space."""
    folder = Path(cache).absolute()
    scratch = folder / f".{journal.scratch.name}"
    journal.note(scratches=[str(scratch)], made=[str(each) for each in scratch.parents if not os.path.exists(each)])
    try:
        scratch.mkdir(parents=True, exist_ok=True)
        if not is_noexec(scratch):
            return str(scratch)
        obstacle = "is on a file system that is mounted noexec, so no module can be loaded from it"
    except OSError as error:
        obstacle = f"cannot be written to: {error.strerror}"
    name = variable.partition("_")[0].lower() + "-cache"
    parents = map(Path, (os.path.expanduser("~/.cache"), sys.prefix, tempfile.gettempdir(), "/var/tmp"))
    usable = (f'"{parent / name}"' for parent in parents if os.access(parent, os.W_OK) and not is_noexec(parent))
    place = next(usable, "a folder that you can write to and run programs in")
    journal.note(unusable_caches=[(f"the cache {folder} {obstacle}", f"set {variable} to {place}")])
    return str(scratch)


def shield_triton_cache(journal: Journal, fresh: bool) -> None:
    """Have Triton write to a scratch folder. Unless `fresh`, it finds there a copy of each entry that it asks for."""
    cache: Any = importlib.import_module("triton.runtime.cache")
    knobs: Any = sys.modules.get("triton.knobs")
    real = knobs.cache.dir if knobs else os.getenv("TRITON_CACHE_DIR", "").strip() or cache.default_cache_dir()
    journal.note(triton_cache=os.path.abspath(real))
    scratch = scratch_in(journal, real, "TRITON_CACHE_DIR")
    if knobs:  # On Windows, Triton cannot read a variable that is not ASCII.
        knobs.cache.dir = scratch
    else:
        os.environ["TRITON_CACHE_DIR"] = scratch
    open_entry, get_file = cache.FileCacheManager.__init__, cache.FileCacheManager.get_file

    def open_copy(manager: Any, *arguments: Any, **keywords: Any) -> None:
        open_entry(manager, *arguments, **keywords)
        entry = Path(real, os.path.basename(manager.cache_dir))
        copy = Path(scratch, entry.name)
        if entry.is_dir() and copy.is_dir() and not os.listdir(copy):
            for file in filter(Path.is_file, entry.iterdir()):
                shutil.copyfile(file, copy / file.name)

    def get_noted(manager: Any, filename: str) -> Any:
        path = get_file(manager, filename)
        if path and path.endswith((".so", ".pyd")):
            journal.note(reused=os.path.join(real, *Path(path).parts[-2:]))
        return path

    if not fresh:
        cache.FileCacheManager.__init__, cache.FileCacheManager.get_file = open_copy, get_noted


def default_inductor_cache() -> str:
    """Inductor makes this folder when it is imported, so it cannot be asked."""
    try:
        user = getpass.getuser()
    except (KeyError, ImportError, OSError):
        user = f"uid_{os.getuid()}" if hasattr(os, "getuid") else "unknown_user"
    return os.path.join(tempfile.gettempdir(), "torchinductor_" + re.sub(r'[\\/:*?"<>|]', "_", user))


def is_noexec(folder: Path) -> bool:
    return sys.platform == "linux" and bool(os.statvfs(folder).f_flag & os.ST_NOEXEC)


def describe(error: BaseException) -> str:
    """The error on one line, without the long lists of paths and options that Triton and Inductor put in theirs."""
    text = re.sub(r"(?s) after attempted paths.*|Command:\n.*?\nOutput:(.*?error: )?", "", str(error))
    return f"{type(error).__name__}: {' '.join(text.split())}"


def stand_in_for_torch(backend: str) -> Any:
    """Triton asks torch only which GPU and which stream to use."""
    torch: Any = ModuleType("torch")
    torch.__spec__ = importlib.machinery.ModuleSpec("torch", None)
    torch.Tensor = type("Tensor", (), {})
    torch.version = SimpleNamespace(hip="7" if backend == "hip" else None, cuda="12")
    torch.cuda = SimpleNamespace(
        is_available=lambda: True,
        current_device=lambda: 0,
        set_device=lambda device: None,
        current_stream=lambda device=0: SimpleNamespace(cuda_stream=0),
    )
    sys.modules["torch"] = torch
    return torch


def backend_names(name: str) -> dict[str, Any]:
    """The globals of a backend's driver module, which Triton up to 3.3 keeps out of sys.modules."""
    names: dict[str, Any] = sys.modules["triton.backends"].backends[name].driver.__init__.__globals__
    return names


def cuda_capability() -> tuple[int, ...]:
    """That of the first GPU. An error says why there is none."""
    with suppress(Exception):  # With the hook, this loads a driver that is outside the loader's path.
        backend_names("nvidia")["libcuda_dirs"]()
    driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1", winmode=0 if os.name == "nt" else None)
    device, values = ctypes.c_int(), [ctypes.c_int(), ctypes.c_int()]
    if code := driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        raise RuntimeError(f"the driver has no GPU to offer (CUDA error {code})")
    for value, attribute in zip(values, COMPUTE_CAPABILITY, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
    return tuple(value.value for value in values)


def hook_in_use() -> str:
    build: Any = importlib.import_module("triton.runtime.build")
    step = getattr(getattr(getattr(build, "knobs", None), "build", None), "impl", None) or build._build
    owner = str(getattr(step, "__module__", None))
    return "ours" if owner.startswith("gpuforge_triton.") else "none" if owner == build.__name__ else "other"


def lacks() -> list[str]:
    found = []
    compiler = os.environ.get("CC")
    if compiler is not None and not shutil.which(compiler):
        found.append(f"CC is stale: it names {compiler!r}, which is no program")
    scheme = "posix_prefix" if sysconfig.get_default_scheme() == "posix_local" else sysconfig.get_default_scheme()
    header = os.path.join(sysconfig.get_path("include", scheme), "Python.h")
    if not os.path.exists(header):
        found.append(f"this Python has no C headers: there is no {header}")
    return found
