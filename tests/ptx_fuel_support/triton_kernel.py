"""The source of kernels/triton.ptx."""

import triton
import triton.language as tl


@triton.jit
def tiles(out, n):
    total = tl.zeros((128,), tl.float32)
    square = (tl.arange(0, 32)[:, None] + tl.arange(0, 32)[None, :]).to(tl.float16)
    for trip in range(n % 7 + tl.program_id(0) % 3):
        total += tl.sum(tl.dot(square + trip, square)) + tl.cumsum(tl.arange(0, 128))
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(out + at, total, mask=at < n)


def ptx(capability):
    source = triton.compiler.ASTSource(tiles, {"out": "*fp32", "n": "i32"})
    return triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", capability, 32)).asm["ptx"]
