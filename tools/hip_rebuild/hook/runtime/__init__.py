"""Lets Triton and torch.compile work with no compiler on the machine.

gpuforge_triton_hook.pth imports this package at every start of Python, so this file imports nothing more until one of
those libraries is imported. The package runs on CPython 3.10 and later, with the standard library alone.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# For each module that the hook changes: our module, and the function in it that makes the change.
_PATCHES = {
    "triton.runtime.build": ("triton_build", "attach"),
    "triton.runtime.cache": ("triton_cache", "attach"),
    "triton.backends": ("absent_programs", "supply_ldconfig"),
    "torch._inductor.cpp_builder": ("inductor", "attach"),
    "torch._inductor.codecache": ("absent_programs", "supply_openssl"),
}


class Finder:
    """Lets the other finders locate a module, and wraps the loader that they choose."""

    def __init__(self) -> None:
        # The search comes back to this finder, perhaps through another import hook. Python locks the module meanwhile.
        self.searching: set[str] = set()

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in _PATCHES or name in self.searching:
            return None
        self.searching.add(name)
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec: Any = next(filter(None, specs), None)
        finally:
            self.searching.remove(name)
        if spec and spec.loader:
            spec.loader = Loader(spec.loader)
        return spec


class Loader:
    """Has the real loader execute a module, and then makes our change to it. No file is touched."""

    def __init__(self, loader: "Any") -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self.loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        try:
            ours, function = _PATCHES[module.__name__]
            getattr(__import__(f"{__name__}.{ours}", fromlist=[function]), function)(module)
        except Exception as error:  # Whatever is wrong with the hook, the user's import must succeed.
            print(f"gpuforge: the hook is off for {module.__name__} ({error!r})", file=sys.stderr)


# Inside gpuforge this package has another name, and is only data.
if __name__ == "gpuforge_triton":
    sys.meta_path.insert(0, Finder())
