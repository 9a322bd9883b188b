"""Waits for Triton to be imported, and then hands its compile step to the package gpuforge_triton.

`hip-rebuild install` put this here, and `hip-rebuild uninstall` removes it. Every start of this Python runs it, from
the .pth file of the same name, so it imports nothing until Triton is imported.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class Finder:
    """Lets the other finders locate Triton's build module, and wraps the loader that they choose."""

    searching = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        # Another import hook may start the search over from within ours. Python locks the module meanwhile.
        if name != "triton.runtime.build" or self.searching:
            return None
        self.searching = True
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec: Any = next(filter(None, specs), None)
        finally:
            self.searching = False
        if spec and spec.loader:
            spec.loader = Loader(spec.loader)
        return spec or None


class Loader:
    def __init__(self, loader: "Any") -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self.loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        module.__loader__ = self.loader
        if module.__spec__:
            module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        try:
            from importlib import import_module

            import_module("gpuforge_triton.attach").attach(module, import_module("gpuforge_triton.compiler").build)
        except Exception as error:  # Whatever is wrong with the hook, `import triton` must succeed.
            print(f"gpuforge: the hook is off ({error!r}), so Triton compiles in its own way", file=sys.stderr)


if __name__ == "gpuforge_triton_hook":
    sys.meta_path.insert(0, Finder())
