"""What the hook leaves in a site folder, and how each part is switched on and taken away."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import digests, files, receipts
from gpuforge.base.receipts import Receipt
from gpuforge.store import publish
from hip_rebuild.helper.outputs import TOOL

RUNTIME = Path(__file__).with_name("runtime")
_MODULE = "gpuforge_triton_hook"
_PTH_CONTENT = f"import {_MODULE}\n".encode()
_IMPORT_SITE = (
    b"\r\n# hip-rebuild install added the next line, and hip-rebuild uninstall removes it.\r\nimport site\r\n"
)


class Layout(NamedTuple):
    """Each part needs only those before it, so they are written in this order and removed in the other."""

    # The toolchain, the helpers, the code that calls them, and the receipt.
    folder: Path
    # The few lines that every start of Python runs, and the file that makes it run them.
    module: Path
    pth: Path

    @classmethod
    def inside(cls, site: Path) -> Layout:
        return cls(site / "gpuforge_triton", site / f"{_MODULE}.py", site / f"{_MODULE}.pth")

    def receipt(self) -> Receipt | None:
        return receipts.read_if_any(receipts.inside(self.folder), tool=TOOL)

    def switch_on(self, earlier: Receipt | None) -> None:
        for path, content in self._contents().items():
            if not path.is_file() or path.read_bytes() != content:
                with publish.claim(path):
                    files.keep_if_edited(path, self._our_hashes(path, earlier))
                    files.write(path, content)

    def remove(self) -> list[Path]:
        """Returns the parts that were there. A file that the user added or changed stays."""
        if not any(name.lstrip(".").startswith(self.folder.name) for name in _listing(self.folder.parent)):
            return []
        with publish.claim(self.folder):
            present, receipt = [path for path in self if path.exists()], self.receipt()
            for path in (self.pth, self.module):
                with publish.claim(path):
                    files.keep_if_edited(path, self._our_hashes(path, receipt))
                    path.unlink(missing_ok=True)
            for bytecode in self.module.parent.glob(f"__pycache__/{_MODULE}.*.pyc"):
                bytecode.unlink()
                _remove_if_empty(bytecode.parent)
            files.discard(self.folder / "__pycache__")
            if receipt:
                remove_outputs(self.folder, receipt)
            _remove_if_empty(self.folder)
        return present

    def _contents(self) -> dict[Path, bytes]:
        return {self.module: (RUNTIME / "startup.py").read_bytes(), self.pth: _PTH_CONTENT}

    def _our_hashes(self, path: Path, earlier: Receipt | None) -> list[str]:
        """The folder has a copy of the module, so its receipt knows the one that an earlier release wrote."""
        return [digests.of_bytes(self._contents()[path]), str(earlier and earlier.outputs.get("startup.py"))]


def remove_outputs(folder: Path, receipt: Receipt) -> None:
    """The receipt goes last, so that a run that is killed can be finished by the next."""
    for name, digest in receipt.outputs.items():
        files.keep_if_edited(folder / name, [str(digest)])
        (folder / name).unlink(missing_ok=True)
    for inner in sorted({parent for name in receipt.outputs for parent in Path(name).parents[:-1]}, reverse=True):
        _remove_if_empty(folder / inner)
    receipts.inside(folder).unlink()
    _remove_if_empty(folder)


def enable_site(python: Path) -> list[Path]:
    """Make an embedded Python read .pth files. Returns the files that were changed."""
    changed = [path for path in python.parent.glob("*._pth") if _IMPORT_SITE not in path.read_bytes()]
    for path in changed:
        with publish.claim(path):
            files.write(path, path.read_bytes() + _IMPORT_SITE)
    return changed


def restore_site(python: Path) -> list[Path]:
    changed = [path for path in python.parent.glob("*._pth") if _IMPORT_SITE in path.read_bytes()]
    for path in changed:
        with publish.claim(path):
            before, _, after = path.read_bytes().partition(_IMPORT_SITE)
            files.write(path, before + (b"\r\n" if after and not before.endswith(b"\n") else b"") + after)
    return changed


def _listing(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []


def _remove_if_empty(folder: Path) -> None:
    if folder.is_dir() and not os.listdir(folder):
        folder.rmdir()
