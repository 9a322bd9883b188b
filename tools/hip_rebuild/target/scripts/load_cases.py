"""The cases of the load test. Each calls through a helper in the real Triton, against a stand-in driver."""

from __future__ import annotations

import ctypes
import importlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

AWKWARD = "Zoë's GPU 驱动"
NO_DRIVER = "a driver that does not exist"


def error_of(action: Callable[[], object], kind: type[Exception]) -> Any:
    try:
        action()
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__} was raised")


class Case:
    """One case's helper, and its copies of the stand-in under the current folder."""

    def __init__(self, job: dict[str, str]) -> None:
        self.backend = job["backend"]
        self.helper = Path(job["helper"])
        self.standin = Path(job["standin"])
        vendor = "amd" if self.backend == "hip" else "nvidia"
        self.driver: Any = importlib.import_module(f"triton.backends.{vendor}.driver")

    def copy_standin(self, folder: str) -> Path:
        # The default, copy2, calls CopyFile2, which Wine 8 lacks.
        shutil.copytree(self.standin.parent, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        return Path(folder, self.standin.name).absolute()

    def start(self) -> Any:
        """Triton's driver utilities on our helper, which its compile step is made to hand over."""
        importlib.import_module("triton").knobs.build.impl = lambda *_: str(self.helper)
        return self.driver.HIPUtils() if self.backend == "hip" else self.driver.CudaUtils()

    def call_through(self, standin: Path) -> None:
        """Query a device, load a kernel, provoke an error and launch: all must reach `standin`."""
        utils = self.start()
        device = utils.get_device_properties(0)
        assert (device["multiprocessor_count"], device["warpSize"]) == (42, 32), device
        assert utils.load_binary("kernel", b"image", 0, 0)[:3] == (0x1000, 0x2000, 24)
        error = error_of(lambda: utils.load_binary("absent", b"image", 0, 0), RuntimeError)
        assert "stand-in error" in str(error), error
        # Before 3.7 the launcher is not in the helper: Triton compiles one for each kernel.
        if hasattr(utils, "launch"):
            self.launch(utils)
            seen = (ctypes.c_char * 256).in_dll(ctypes.CDLL(str(standin)), "standin_launch").value.decode()
            assert seen == "0x2000 grid=5,6,7 threads=128 shared=512 (0x123456789a, -3, 1099511627776, 1.50)", seen

    def launch(self, utils: Any) -> None:
        """Go through Triton's own launcher, which knows the calling convention of its release."""
        importlib.import_module("triton").runtime.driver.set_active(SimpleNamespace(utils=utils))
        kernel = SimpleNamespace(signature={"out": "*fp32", "n": "i32", "size": "i64", "scale": "fp32"})
        unused = ["launch_cooperative_grid", "launch_pdl"]
        unused += [f"{kind}_scratch_{field}" for kind in ("global", "profile") for field in ("size", "align")]
        metadata = SimpleNamespace(warp_size=32, **dict.fromkeys(unused, 0))
        launcher = self.driver.HIPLauncher if self.backend == "hip" else self.driver.CudaLauncher
        launcher(kernel, metadata)(5, 6, 7, 0, 0x2000, (4, 1, 512), None, None, None, 0x123456789A, -3, 2**40, 1.5)


def hip_on_path(case: Case) -> None:
    # Not TRITON_LIBHIP_PATH: Triton cannot decode its own variables unless they are ASCII.
    standin = case.copy_standin(AWKWARD)
    os.environ["PATH"] = f"{standin.parent};{os.environ['PATH']}"
    case.call_through(standin)


def hip_named(case: Case, path: str) -> None:
    os.environ["TRITON_LIBHIP_PATH"] = path
    case.call_through(case.copy_standin(str(Path(path).parent)))


def hip_already_loaded(case: Case) -> None:
    loaded = case.copy_standin("torch")
    ctypes.CDLL(str(loaded))
    case.copy_standin("other")
    os.environ["TRITON_LIBHIP_PATH"] = r"other\amdhip64.dll"
    case.call_through(loaded)


def hip_missing(case: Case) -> None:
    # Triton refuses a TRITON_LIBHIP_PATH that does not exist, but passes on whatever rocm_sdk answers.
    path = str(Path(AWKWARD, "amdhip64.dll").absolute())
    case.driver._get_hip_library_from_rocm_sdk = lambda: path
    assert error_of(case.start, OSError).filename == path


def cuda_in(case: Case, folder: str, spell: Callable[[Path], str]) -> None:
    standin = case.copy_standin(folder)
    # This folder is searched before System32, where a real driver would be.
    ctypes.CDLL("kernel32").SetDllDirectoryW(spell(standin.parent))
    case.call_through(standin)


def cuda_missing(case: Case) -> None:
    utils = case.start()
    error_of(lambda: utils.get_device_properties(0), RuntimeError)


CASES: dict[str, dict[str, Callable[[Case], None]]] = {
    "hip": {
        "a path with spaces and non-ASCII letters": hip_on_path,
        "a path with no backslash": lambda case: hip_named(case, "rocm/amdhip64.dll"),
        "a bare file name": lambda case: hip_named(case, "amdhip64.dll"),
        "a runtime that is already loaded": hip_already_loaded,
        "a path that does not exist": hip_missing,
    },
    "cuda": {
        "a path with spaces and non-ASCII letters": lambda case: cuda_in(case, AWKWARD, str),
        "a path with no backslash": lambda case: cuda_in(case, "driver", Path.as_posix),
        NO_DRIVER: cuda_missing,
    },
}


def main(job: dict[str, str]) -> None:
    CASES[job["backend"]][job["case"]](Case(job))
