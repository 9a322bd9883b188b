"""Training steps of a two-layer GPT-2 under torch.compile. Arguments: [--graphs] [--serve]."""

import sys
import time

import timing
import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, VOCABULARY, BATCH, LENGTH = 768, 12, 50304, 8, 512


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(self.norm1(x)).view(BATCH, LENGTH, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        x = x + self.out(functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.norm2(x))))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Parameter(torch.zeros(LENGTH, WIDTH))
        self.layers = nn.Sequential(Block(), Block(), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False))

    def forward(self, tokens, targets):
        with torch.autocast("cuda", torch.bfloat16):
            return functional.cross_entropy(self.layers(self.tokens(tokens) + self.places).flatten(0, 1), targets)


def step():
    optimizer.zero_grad()
    loss = compiled(tokens, targets)
    loss.backward()
    optimizer.step()
    return loss


def wall_microseconds(case):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(20):
        case()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / 20 * 1e6


def gpu_microseconds(case):
    """The step is queued behind a wait, so that the time is the GPU's alone."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(60_000_000)
    start.record()
    case()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1000


torch.manual_seed(0)
with torch.device("cuda"):
    model = Model()
    tokens, targets = torch.randint(VOCABULARY, (BATCH, LENGTH)), torch.randint(VOCABULARY, (BATCH * LENGTH,))
compiled = torch.compile(model, mode="reduce-overhead" if "--graphs" in sys.argv else None)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
if "--serve" in sys.argv:
    timing.serve({"step": step, "gpu": step}, wall_microseconds, gpu=gpu_microseconds)
else:
    # Atomics change the last bits of the gradients, and erf branches on its input, so fuel repeats only while the
    # weights stand still. They move once at the end, and an eager pass shows what the gradients did.
    optimizer.param_groups[0]["lr"] = 0
    losses = [step().item() for _ in range(5)]
    optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"]
    optimizer.step()
    print([*losses, model(tokens, targets).item()])
