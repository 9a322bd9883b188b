"""Seeded Triton kernels full of branches, and the statements that plain Python runs of them."""

import random
import sys
from types import SimpleNamespace

HEAD = "import triton\nimport triton.language as tl\n"
# Memory from 100 on is never written, so it reads as 0. Only the GPU knows `x`.
CONDITIONS = ["MODE == {c} % 3", "MODE != 1", "n > {c}", "n % 2 == 0", "pid == {c} % 3", "x > {c}", "x % 3 == 1"]
SIMPLE = ["y = x", "x = x * 3 % 7", "y = y + {c}", "x = y % 5 + n", "pass", "x += tl.load(out + 100 + {c})"]
STORE = "tl.store(out + {c}, x + y)"


def source(seed, count):
    """A module of kernels k0, k1 and so on, each with a helper."""
    rng, parts = random.Random(seed), [HEAD]

    def block(depth, helper, may_return):
        lines = []
        for _ in range(rng.randint(1, 3) + (depth == 0)):
            kind, c = rng.random(), rng.randint(2, 7)
            if kind < 0.35 and depth < 2:
                arms = [f"if {rng.choice(CONDITIONS)}:", *indented(block(depth + 1, helper, may_return))]
                arms += ["    return"] if may_return and rng.random() < 0.2 else []
                arms += ["else:", *indented(block(depth + 1, helper, may_return))] if rng.random() < 0.5 else []
            elif kind < 0.45 and depth < 2:
                trips = rng.choice(["n - {c}", "x - {c}", "n"])
                arms = [f"for _ in range({trips}):", *indented(block(depth + 1, helper, False))]
            elif kind < 0.55 and helper:
                arms = [f"x = {helper}(out, n, pid, x, y, {rng.choice(['MODE', '1', '2'])})"]
            else:
                arms = [rng.choice([*SIMPLE, STORE, STORE])]
            lines += (line.format(c=c) for line in arms)
        return lines

    for at in range(count):
        helper = [*block(1, None, False), "return (x + y) % 9"]
        start = ["pid = tl.program_id(0)", "x = tl.load(out + 100) + n + pid", "y = n + pid"]
        kernel = [*start, *block(0, f"helper{at}", True), STORE.format(c=0)]
        parts += ["@triton.jit", f"def helper{at}(out, n, pid, x, y, MODE: tl.constexpr):", *indented(helper)]
        parts += ["@triton.jit", f"def k{at}(out, n, MODE: tl.constexpr):", *indented(kernel)]
    return "\n".join(parts) + "\n"


def indented(lines):
    return [f"    {line}" for line in lines]


def launches(seed, at):
    """Each is a grid, `n` and `MODE`."""
    rng = random.Random(f"{seed} {at}")
    return [(rng.randint(1, 3), rng.choice([2, 3, 4, 5, 8]), mode) for mode in rng.sample(range(3), 2)]


def lines_that_run(seed, count):
    ran, tl = set(), SimpleNamespace(constexpr=None, load=lambda _: 0, store=lambda *_: None)
    names = {"triton": SimpleNamespace(jit=lambda function: function), "tl": tl}
    exec(compile(source(seed, count).replace(HEAD, "\n\n"), "kernels", "exec"), names)

    def trace(frame, event, _):
        ran.update([frame.f_lineno] if event == "line" and frame.f_code.co_filename == "kernels" else [])
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    for at in range(count):
        for grid, n, mode in launches(seed, at):
            for pid in range(grid):
                tl.program_id = lambda _, pid=pid: pid
                names[f"k{at}"](0, n, mode)
    sys.settrace(before)
    return ran
