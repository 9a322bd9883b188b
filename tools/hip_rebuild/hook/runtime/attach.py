"""Puts our compiler in the place of Triton's compile step, and steps aside whenever it fails."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any


def attach(build: Any, compiler: Callable[..., str]) -> None:
    """`build` is the module triton.runtime.build, which has just been executed."""
    if getattr(build._build, "__globals__", None) is not vars(build):
        return  # Another import hook has already replaced the function.
    setting = getattr(getattr(build, "knobs", None), "build", None)
    if setting is None or not hasattr(setting, "impl"):
        # Up to 3.3 there is no setting. The backends import this name later, so they get our function.
        build._build = Hook(build._build, compiler)
    elif setting.impl is None:
        setting.impl = Hook(build._build, compiler)


class Hook:
    def __init__(self, stock: FunctionType, compiler: Callable[..., str]) -> None:
        self.stock = stock
        self.compiler = compiler
        self.reported: set[str] = set()

    def __call__(self, *arguments: Any, **keywords: Any) -> str:
        given = (
            self._arguments_of_caller() or inspect.signature(self.stock).bind_partial(*arguments, **keywords).arguments
        )
        try:
            return self.compiler(*arguments, **keywords, ccflags=given.get("ccflags") or [])
        except Exception as error:  # Whatever went wrong, Triton must be no worse off than without us.
            reason = " ".join(str(error).split()) or repr(error)
        if reason not in self.reported:
            self.reported.add(reason)
            print(f"gpuforge: cannot build {given['name']} ({reason}), so Triton tries its own way", file=sys.stderr)
        if "ccflags" in inspect.signature(self.stock).parameters:
            given.setdefault("ccflags", [])
        # A user's hook that calls ours may have changed the arguments.
        given.update(zip(inspect.signature(self.stock).parameters, arguments, strict=False))
        return str(self._without_hooks()(**given))

    def _arguments_of_caller(self) -> dict[str, Any]:
        """What Triton's `_build` was called with. It passes neither `ccflags` nor `language` on to a hook."""
        frame = inspect.currentframe()
        while frame and frame.f_code is not self.stock.__code__:
            frame = frame.f_back
        return {name: frame.f_locals[name] for name in inspect.signature(self.stock).parameters} if frame else {}

    def _without_hooks(self) -> FunctionType:
        """Triton's `_build`, blind to the setting. To unset it for a moment would also affect other threads."""
        names = dict(self.stock.__globals__)
        if "knobs" in names:
            names["knobs"] = knobs = SimpleNamespace(**vars(names["knobs"]))
            knobs.build = copy.copy(knobs.build)
            knobs.build.impl = None
        return FunctionType(self.stock.__code__, names, argdefs=self.stock.__defaults__)
