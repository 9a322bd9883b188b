"""Kernels of Triton and Inductor for the benchmark."""

import timing
import torch
import triton
import triton.language as tl
from attention import attention
from torch._inductor import config
from torch.nn import functional

# Every process must run the same configuration of a kernel, whatever the clock says.
config.deterministic, config.triton.autotune_pointwise = True, False


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


@triton.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    inside = tl.arange(0, BLOCK) < width
    at = tl.program_id(0) * width + tl.arange(0, BLOCK)
    row = tl.load(x + at, inside, -1e30)
    row = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, row / tl.sum(row, 0), inside)


@triton.jit
def row_norms(x, out, width, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        part = tl.load(x + tl.program_id(0) * width + start + tl.arange(0, BLOCK))
        total += part * part
    tl.store(out + tl.program_id(0), tl.sqrt(tl.sum(total, 0)))


@triton.jit
def dropout(x, out, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.where(tl.rand(seed, at) > 0.1, tl.load(x + at) / 0.9, 0.0))


@triton.jit
def matmul(a, b, out, n, TILE: tl.constexpr, STEP: tl.constexpr):
    rows, columns = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros([TILE, TILE], tl.float32)
    for start in range(0, n, STEP):
        inner = start + tl.arange(0, STEP)
        left, right = (
            tl.load(a + rows[:, None] * n + inner[None, :]),
            tl.load(b + inner[:, None] * n + columns[None, :]),
        )
        total = tl.dot(left, right, total)
    tl.store(out + rows[:, None] * n + columns[None, :], total)


def gpu_microseconds(case):
    """The launches are queued behind a wait, so that the time is the GPU's alone."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(6_000_000)
    case()
    start.record()
    for _ in range(10):
        case()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 100


def compiled(function, *arguments):
    function = torch.compile(function)
    return lambda: function(*arguments)


torch.manual_seed(0)
N = 4096
x, y, out = torch.randn(3, N, N, device="cuda")
a, b, c = torch.randn(3, N, N, device="cuda", dtype=torch.float16)
labels = torch.randint(N, (N,), device="cuda")
cases = {
    "triton add": lambda: add[(N * N // 1024,)](x, y, out, N * N, 1024),
    "triton softmax": lambda: softmax[(N,)](x, out, N, N, num_warps=8),
    "triton row norms": lambda: row_norms[(N,)](x, out, N, 512),
    "triton dropout": lambda: dropout[(N * N // 1024,)](x, out, 7, 1024),
    "triton matmul": lambda: matmul[(N // 128, N // 128)](a, b, c, N, 128, 64, num_warps=8),
    "triton attention": lambda: attention[(2048 // 128, 32)](a, b, a, c, 2048, 64, 128, 64, num_warps=8),
    "inductor gelu": compiled(lambda a: functional.gelu(a), a),
    "inductor swiglu": compiled(lambda a, b: functional.silu(a) * b, a, b),
    "inductor layer norm": compiled(lambda a: functional.layer_norm(a, (N,)), a),
    "inductor cross entropy": compiled(
        lambda x, labels: functional.cross_entropy(x, labels, reduction="none"), x, labels
    ),
    "inductor column sums": compiled(lambda x: x.sum(0), x),
    "inductor transpose": compiled(lambda x, y: x.t().contiguous() + y, x, y),
    "inductor embedding": compiled(lambda labels, x: functional.embedding(labels, x) * 2, labels, x),
    "inductor max pool": compiled(lambda x: functional.max_pool2d(x.view(16, 16, 256, 256), 3, 2), x),
}
timing.serve(cases, gpu_microseconds)
