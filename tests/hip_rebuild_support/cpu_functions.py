"""`cpu_functions.py [NAME ...]`, in a Python with PyTorch: compile functions of CPU tensors, and compare with eager.

It prints one JSON object: the compiler, the vector instructions, and for each function the seconds of its first call,
or its error. With REPEATS set, it also has the least seconds of that many later calls. A NAME such as
`sum+gather` puts those functions in one graph.
"""

import json
import os
import sys
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch._inductor import cpp_builder, cpu_vec_isa

torch.manual_seed(0)
torch.set_num_threads(2)


def floats(*shape, dtype=torch.float32):
    return torch.randn(*shape).to(dtype)


def convolutional():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3), nn.SiLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))


def transformer():
    return nn.TransformerEncoderLayer(64, 4, 128, dropout=0, activation="gelu", batch_first=True)


# The sizes are large enough for Inductor to use threads, and odd, so that neither vectors nor threads divide them.
# Each case is a function and the arguments of its calls.
X, Y = floats(301, 1003), floats(301, 1003)
INDICES = torch.randint(0, 301, (2001,))
CASES = {
    "pointwise": (lambda x, y: (x.sin() * y + 1).relu(), [(X, Y)]),
    "special": (lambda x: x.erf() + x.tanh() + x.abs().log1p() + x.abs().pow(1.5) + (x.abs() + 1).lgamma(), [(X,)]),
    "sum": (lambda x: (x * x).sum(), [(X,)]),
    "column_mean": (lambda x: x.mean(0), [(X,)]),
    "argmax": (lambda x: (x.argmax(1), x.amin()), [(X,)]),
    "variance": (lambda x: torch.var_mean(x), [(X,)]),
    "softmax": (lambda x: F.log_softmax(x, -1), [(X,)]),
    "layer_norm": (lambda x: F.layer_norm(x, (1003,)), [(X,)]),
    "bf16": (lambda x, y: (F.gelu(x), (x * y).amax(1)), [(X.bfloat16(), Y.bfloat16())]),
    "f16": (lambda x: x.sigmoid(), [(X.half(),)]),
    "f64": (lambda x: (x.exp() / 3).sum(1), [(X.double(),)]),
    "integers": (lambda x: ((x * 7) // 3 % 5 ^ x, (x > 0).any(1)), [((X * 1000).long(),)]),
    "bytes": (lambda x: (x * 40).clamp(0, 255).to(torch.uint8), [(X,)]),
    "not_a_number": (lambda x: torch.where(x.log().isnan(), x, x.log()).maximum(x.sqrt()), [(X,)]),
    "transpose": (lambda x, y: (x.t() + y.t()).contiguous(), [(X, Y)]),
    "pad_and_cat": (lambda x, y: torch.cat([F.pad(x, (2, 3)), y * 2], 1), [(X, Y)]),
    "gather": (lambda x, indices: x[indices] * 2, [(X, INDICES)]),
    "scatter_add": (lambda x, indices: torch.zeros(301, 1003).index_add(0, indices[:301], x.cos()), [(X, INDICES)]),
    "many_inputs": (lambda *each: sum(each), [tuple(X + number for number in range(41))]),
    "mixed_sizes": (lambda x, y: (x * 2, y[0, :3] + 1, x.cos().sum(1)), [(X, Y)]),
    "dynamic_shapes": (lambda x: (x - x.mean(1, True)).square(), [(X,), (floats(77, 515),), (floats(5, 3),)]),
    "cross_entropy_backward": (
        lambda x, wanted: F.cross_entropy(x, wanted),
        [(X.clone().requires_grad_(), INDICES[:301])],
    ),
    "convolutional_backward": (convolutional(), [(floats(8, 3, 35, 35).requires_grad_(),)]),
    "transformer_backward": (transformer(), [(floats(8, 65, 64).requires_grad_(),)]),
}


def call(function, arguments):
    """The result and, if an argument asks for them, the gradients of it and of the parameters."""
    result = function(*arguments)
    if not arguments[0].requires_grad:
        return result
    parameters = function.parameters() if isinstance(function, nn.Module) else ()
    return result, torch.autograd.grad(result.sin().sum(), [arguments[0], *parameters])


def timed(function, arguments):
    start = time.perf_counter()
    result = call(function, arguments)
    return time.perf_counter() - start, result


def together(names):
    """Several cases as one function, which is compiled only once."""
    cases = [CASES[name] for name in names]
    return lambda _: [function(*calls[0]) for function, calls in cases], [(X,)]


def check(name):
    function, calls = together(name.split("+")) if "+" in name else CASES[name]
    compiled = torch.compile(function, fullgraph=True, dynamic=len(calls) > 1)
    tolerance = {} if name in ("bf16", "f16", "f64") else {"atol": 1e-3, "rtol": 1e-3}
    seconds = []
    for arguments in calls:
        took, result = timed(compiled, arguments)
        seconds.append(took)
        torch.testing.assert_close(result, call(function, arguments), equal_nan=True, **tolerance)
    later = [timed(compiled, calls[0])[0] for _ in range(int(os.environ.get("REPEATS", 0)))]
    return {"first": seconds[0], "later": min(later, default=None)}


def attempt(name):
    try:
        return check(name)
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"[-3000:]}


if __name__ == "__main__":
    results = {name: attempt(name) for name in sys.argv[1:] or CASES}
    failed = any("error" in result for result in results.values())
    tools = {} if failed else {"compiler": cpp_builder.get_cpp_compiler(), "vectors": str(cpu_vec_isa.pick_vec_isa())}
    print(json.dumps({"torch": torch.__version__, **tools, "functions": results}))
    sys.exit(failed)
