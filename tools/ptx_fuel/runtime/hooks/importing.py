"""Changing a module as soon as it has been imported, before any other module can take names from it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from typing import Any

Change = Callable[[Any], object]


def when_imported(changes: Mapping[str, Change]) -> None:
    """Call each change with the module of its name: at once if that is loaded, and otherwise when it is."""
    for name in changes.keys() & sys.modules.keys():
        _apply(changes[name], sys.modules[name])
    sys.meta_path.insert(0, _Finder(changes))


def _apply(change: Change, module: Any) -> None:
    """A release that has renamed what we change must still import. Its launches are then listed as not metered."""
    try:
        change(module)
    except (AttributeError, KeyError) as error:
        print(f"ptx-fuel: warning: this release of {module.__name__} is not supported: {error!r}", file=sys.stderr)


class _Finder:
    def __init__(self, changes: Mapping[str, Change]) -> None:
        self._changes = changes

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name not in self._changes:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec and spec.loader:
                loader: Any = _Loader(spec.loader, self._changes[name])
                spec.loader = loader
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any, change: Change) -> None:
        self._loader, self._change = loader, change

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _apply(self._change, module)
