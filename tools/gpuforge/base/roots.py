"""The folders that everything else is found from, as strings.

`locations` has the same as `Path` objects. They are apart because importing pathlib takes a tenth of an up-to-date run.
"""

import os
import sys
from typing import TYPE_CHECKING, Dict, Optional, Union

from gpuforge.errors import MissingError

if TYPE_CHECKING:
    StrPath = Union[str, os.PathLike[str]]
else:  # CPython 3.6 cannot subscript PathLike, and a quoted type would start the compiler, which takes a millisecond.
    StrPath = Union[str, os.PathLike]

# What holds every tool's package: `tools/`, site-packages, or the zipapp.
PACKAGES = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))
ZIPPED = os.path.isfile(PACKAGES)
_BUNDLE = os.path.join(PACKAGES, "gpuforge", "bundle")
INSTALLED = ZIPPED or os.path.isdir(_BUNDLE)
# The folder that holds `tasks.py`, `noxfile.py` and `pins/`.
PROJECT = _BUNDLE if INSTALLED else os.path.dirname(PACKAGES)
PINS = os.path.join(PROJECT, "pins")

_VERBATIM = "\\\\?\\"
_VERBATIM_SHARE = _VERBATIM + "UNC\\"


def home() -> Optional[str]:
    """The user's home directory. A container's user may have none."""
    found = os.path.expanduser("~")
    return found if os.path.isabs(found) else None


def cache() -> str:
    """`$GPUFORGE_CACHE`, else gpuforge's folder in the user's cache directory."""
    chosen = os.environ.get("GPUFORGE_CACHE")
    if not chosen:
        parent = _local_app_data() if sys.platform == "win32" else os.environ.get("XDG_CACHE_HOME")
        chosen = os.path.join(parent or os.path.join("~", ".cache"), "gpuforge")
    chosen = os.path.expanduser(chosen)
    if chosen.startswith("~"):
        raise MissingError(
            f"there is no home directory for the cache {chosen}", "set GPUFORGE_CACHE to a folder that you can write to"
        )
    return os.path.abspath(chosen)


def store() -> str:
    """The part of the cache that has this release's layout. Its name is the layout's version."""
    return os.path.join(cache(), "v1")


def unlimited(path: StrPath) -> str:
    """The spelling of `path` to which Windows does not apply its limit of 260 characters. Never show it to the user."""
    if os.name != "nt":
        return os.fspath(path)
    whole = os.path.abspath(plain(path))
    return _VERBATIM_SHARE + whole[2:] if whole.startswith("\\\\") else _VERBATIM + whole


def plain(path: StrPath) -> str:
    """The usual spelling of a Windows path that `unlimited`, or another program, has given a prefix."""
    name = os.fspath(path)
    if name.startswith(_VERBATIM_SHARE):
        return "\\\\" + name[len(_VERBATIM_SHARE) :]
    return name[len(_VERBATIM) :] if name.startswith(_VERBATIM) and name[5:6] == ":" else name


def is_in_zipapp(path: StrPath) -> bool:
    return ZIPPED and os.fspath(path).startswith(PACKAGES + os.sep)


def read_own(path: StrPath) -> bytes:
    """The bytes of one of gpuforge's own files, which may be a member of the zipapp."""
    data: bytes = globals()["__loader__"].get_data(os.fspath(path))
    return data


def own_files(folder: StrPath) -> Dict[str, bytes]:
    """Every file under one of gpuforge's own folders but compiled Python, by its name there with forward slashes."""
    prefix = os.path.join(folder, "")
    if is_in_zipapp(folder):
        import zipfile

        with zipfile.ZipFile(PACKAGES) as archive:
            members = [os.path.join(PACKAGES, *name.split("/")) for name in archive.namelist() if name[-1] != "/"]
        paths = [path for path in members if path.startswith(prefix)]
    else:
        paths = []
        for parent, subfolders, names in os.walk(folder):
            subfolders[:] = [name for name in subfolders if name != "__pycache__"]
            paths += [os.path.join(parent, name) for name in names]
    return {path[len(prefix) :].replace(os.sep, "/"): read_own(path) for path in paths}


def _local_app_data() -> Optional[str]:
    """The parent of the cache on Windows, or None if that is ~/.cache.

    What the Microsoft Store's Python writes under %LOCALAPPDATA% is redirected to a place that its children cannot
    see. So it uses ~/.cache, and once that cache exists every other Python does too.
    """
    is_from_store = "windowsapps" in sys.base_prefix.lower()
    if is_from_store or os.path.isdir(os.path.expanduser(os.path.join("~", ".cache", "gpuforge", "v1"))):
        return None
    return os.environ.get("LOCALAPPDATA")
