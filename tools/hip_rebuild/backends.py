"""What differs between Triton's two driver helpers."""

from __future__ import annotations

from typing import NamedTuple


class Backend(NamedTuple):
    name: str
    # The backend's folder in the wheel.
    folder: str
    # The CPython that is built for unless another is named.
    python: str
    # The name under which WanGP's loader looks for the manifest.
    manifest: str
    # The vendor's header, whose opening comment must travel with the binary, and the file that it is saved as.
    header: str
    notice: str

    @property
    def module(self) -> str:
        return f"{self.name}_utils"

    def binary(self, python: str) -> str:
        return f"{self.module}.{abi(python)}-win_amd64.pyd"


CUDA = Backend("cuda", "triton/backends/nvidia", "3.11", "manifest.json", "cuda.h", "CUDA_NOTICE.txt")
HIP = Backend("hip", "triton/backends/amd", "3.12", "manifest_hip.json", "hip/hip_runtime_api.h", "HIP_LICENSE.txt")
BACKENDS = {backend.name: backend for backend in (CUDA, HIP)}
DRIVER_DLLS = {CUDA: "nvcuda.dll", HIP: "amdhip64.dll"}
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")


def abi(python: str) -> str:
    return "cp" + python.replace(".", "")
