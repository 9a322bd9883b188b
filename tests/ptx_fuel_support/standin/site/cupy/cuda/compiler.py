import os
import types
import zlib
from pathlib import Path

from cupy.cuda import function

driver = types.SimpleNamespace(
    CUDADriverError=type("CUDADriverError", (Exception,), {}), funcGetAttribute=lambda *_: 32
)


def _get_arch():
    return "90"


def _is_cudadevrt_needed(options):
    return "-dc" in options


def _get_arch_for_options_for_nvrtc(arch=None):
    return "-arch=sm_90", "cubin"


def _compile_module_with_cache(source, options=(), *, backend):
    image = (b"binary" if _get_arch_for_options_for_nvrtc()[1] == "cubin" else b"") + source.encode()
    folder = Path(os.environ["CUPY_CACHE_DIR"])
    folder.mkdir(exist_ok=True)
    (folder / f"{zlib.crc32(image)}.cubin").write_bytes(image)
    module = function.Module()
    module.load(image)
    return module
