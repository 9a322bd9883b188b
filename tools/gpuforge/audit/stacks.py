"""The names of the libraries that GPU packages are built on, for Linux and for Windows."""

import re
from typing import Optional

CUDA, ROCM, TORCH = "CUDA", "ROCm", "PyTorch"

# A package that links to one of these cannot do its job without it, and they come in sets of one release.
_CORE = {
    CUDA: r"(lib)?(cudart|cublas|cublaslt|cufft|curand|cusolver|cusparse|nvrtc|nvjitlink)(64)?[._]",
    ROCM: r"(lib)?(amdhip64|hsa-runtime64|hiprtc|(hip|roc)(blas|fft|rand|solver|sparse))[._0-9]",
    TORCH: r"(lib)?(torch(_cpu|_cuda|_hip|_python)?|c10(_cuda|_hip)?)\.",
}
# A package often has optional modules for these.
_ADD_ONS = {
    CUDA: r"(lib)?(cudnn|cusparselt|cutensor|cufile|cupti|nccl|npp|nvinfer|nvjpeg|nvshmem|nvtoolsext)",
    ROCM: r"(lib)?(amd_|amdhip|hip|hsa|roc(?!ks)|rccl|miopen|migraphx)",
}
_DRIVER = r"libcuda\.so|libnvidia-|libnvcuvid\.|nvcuda\.dll|nvml\.dll"


def core_of(library: str) -> Optional[str]:
    return next((stack for stack, pattern in _CORE.items() if re.match(pattern, library.lower())), None)


def stack_of(library: str) -> Optional[str]:
    if is_driver(library):
        return CUDA
    add_on = next((stack for stack, pattern in _ADD_ONS.items() if re.match(pattern, library.lower())), None)
    return core_of(library) or add_on


def of_gpu(gpu: str) -> str:
    return CUDA if gpu.startswith("sm_") else ROCM


def is_driver(library: str) -> bool:
    return bool(re.match(_DRIVER, library.lower()))
