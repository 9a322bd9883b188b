"""The distribution in a site folder, whoever put it there: checking, writing and removing it, with no pip.

RECORD says which files are ours. It is written first and removed last, so the next run can finish one that was killed.
The .pth file is written last and removed first, so Python never starts a part of the hook.
"""

from __future__ import annotations

import base64
import csv
import os
import re
from contextlib import suppress
from pathlib import Path

from gpuforge.base import console, digests, files, receipts, text
from gpuforge.errors import UsageError
from gpuforge.store import publish
from hip_rebuild.hook.distribution import PACKAGE, PTH, RECORD, Distribution

# Release 0.1.0 had this module beside the package, and a receipt in place of RECORD.
_EARLIER_MODULE = "gpuforge_triton_hook"
# When no list of our files is left, these are the names that a release has had in the package.
_OUR_NAMES = re.compile(
    r"(ziglang|python|c\+\+|lib|include|winpthreads|helpers)/.*|hook\.json|gpuforge-receipt\.json"
    r"|(__init__|attach|compiler|startup|absent_programs|toolchain|cxx|inductor|triton_build|triton_cache)\.py"
)
_IMPORT_SITE = (
    b"\r\n# hip-rebuild install added the next line, and hip-rebuild uninstall removes it.\r\nimport site\r\n"
)


def is_damaged(site: Path) -> bool:
    """Whether the folder has a hook with no RECORD, with a file that is not as that says, or that cannot be run."""
    recorded, zig = _recorded(site), site / PACKAGE / Distribution(windows=False).compiler
    if PTH not in recorded or (zig.exists() and not os.access(zig, os.X_OK)):
        return (site / PACKAGE).exists()
    hashed = {site / name: digest for name, digest in recorded.items() if digest}
    return not all(path.is_file() and digests.of_file(path) == digest for path, digest in hashed.items())


def ensure(site: Path, distribution: Distribution) -> None:
    """Install it in the place of any other hook of ours. A file that the user added or changed is kept."""
    if _is_current(site, distribution):
        return
    with publish.claim(site / PACKAGE), files.scratch(files.draft(site / PACKAGE)) as draft:
        if _is_current(site, distribution):  # A parallel install was quicker.
            return
        names = []
        with console.progress("unpacking the hook"):
            for name, content in distribution.files():
                Path(draft, name).parent.mkdir(parents=True, exist_ok=True)
                Path(draft, name).touch(0o777 if name == f"{PACKAGE}/{distribution.compiler}" else 0o666)
                Path(draft, name).write_bytes(content)
                names.append(name)
        _remove(site)
        for name in sorted(names, key=lambda name: (name != RECORD, name == PTH)):
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            if (site / name).exists():
                files.keep_if_edited(site / name, [digests.of_content(Path(draft, name))])
            os.replace(Path(draft, name), site / name)


def remove(site: Path) -> list[Path]:
    """Returns the parts that were there. A file that the user added or changed stays."""
    if not [*site.glob(f"{PACKAGE}*"), *site.glob(f".{PACKAGE}*")]:
        return []
    with publish.claim(site / PACKAGE):
        ours = [site / PACKAGE, *site.glob(f"{PACKAGE}-*.dist-info"), site / f"{_EARLIER_MODULE}.py", site / PTH]
        present = [path for path in ours if path.exists()]
        _remove(site)
    return present


def set_import_site(python: Path, *, wanted: bool) -> list[Path]:
    """Add the line that makes an embedded Python read .pth files, or take it out. Returns the files that changed."""
    changed = [path for path in python.parent.glob("*._pth") if (_IMPORT_SITE in path.read_bytes()) != wanted]
    for path in changed:
        with publish.claim(path):
            before, _, after = path.read_bytes().partition(_IMPORT_SITE)
            line_end = b"\r\n" if after and not before.endswith(b"\n") else b""
            files.write(path, before + (_IMPORT_SITE if wanted else line_end) + after)
    return changed


def _is_current(site: Path, distribution: Distribution) -> bool:
    receipt = _receipt(site)
    return receipt is not None and receipt.key == distribution.key() and not is_damaged(site)


def _remove(site: Path) -> None:
    ours = _recorded(site) or _unrecorded(site)
    lists = ("/RECORD", f"{PACKAGE}/{receipts.NAME}")
    for name in sorted(ours, key=lambda name: (name != PTH, name.endswith(lists), name.endswith(lists[0]))):
        if (digest := ours[name]) and not name.endswith(lists):
            files.keep_if_edited(site / name, [digest])
        (site / name).unlink(missing_ok=True)
    files.discard(site / PACKAGE / "__pycache__")
    for top in [site / PACKAGE, site / "__pycache__", *site.glob(f"{PACKAGE}-*.dist-info")]:
        for folder, _, _ in os.walk(top, topdown=False):
            with suppress(OSError):  # It still holds a file of the user's.
                os.rmdir(folder)


def _recorded(site: Path) -> dict[str, str | None]:
    """The SHA-256 of each file that RECORD lists. Bytecode, and RECORD itself, have none."""
    found: dict[str, str | None] = {}
    for record in site.glob(f"{PACKAGE}-*.dist-info/RECORD"):
        with suppress(UsageError, ValueError, csv.Error):  # A damaged list is as good as none.
            found |= {
                name: base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "==").hex() or None
                for name, digest, _ in csv.reader(text.read_text(record).splitlines())
                if name.startswith(PACKAGE) and receipts.stays_inside(name)
            }
    return found


def _unrecorded(site: Path) -> dict[str, str | None]:
    """The files of a hook that has no RECORD: by its receipt if that is left, and otherwise by their names."""
    found: dict[str, str | None] = dict.fromkeys([PTH, f"{_EARLIER_MODULE}.py", f"{PACKAGE}/{receipts.NAME}"])
    for path in [*site.glob(f"{PACKAGE}-*.dist-info/**/*"), *site.glob(f"__pycache__/{_EARLIER_MODULE}.*.pyc")]:
        if path.is_file():
            found[path.relative_to(site).as_posix()] = None
    if receipt := _receipt(site):
        if earlier := receipt.outputs.get("startup.py"):  # The earlier module was a copy of this file.
            found[f"{_EARLIER_MODULE}.py"] = str(earlier)
        return found | {f"{PACKAGE}/{name}": str(digest) for name, digest in receipt.outputs.items()}
    names = (path.relative_to(site / PACKAGE).as_posix() for path in (site / PACKAGE).rglob("*") if path.is_file())
    return found | {f"{PACKAGE}/{name}": None for name in names if _OUR_NAMES.fullmatch(name) and ".edited" not in name}


def _receipt(site: Path) -> receipts.Receipt | None:
    with suppress(UsageError, OSError):  # A damaged receipt is as good as none.
        return receipts.read(receipts.inside(site / PACKAGE))
    return None
