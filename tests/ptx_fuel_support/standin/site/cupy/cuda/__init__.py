from contextlib import nullcontext as Device

from cupy.cuda import compiler, function

__all__ = ["Device", "compiler", "function"]
