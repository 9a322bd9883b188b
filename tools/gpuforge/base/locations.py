"""Where things are: gpuforge's own files, in a checkout, an installed wheel or the zipapp, and the cache."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Dict, List, Optional, Union

from gpuforge.errors import MissingError, UsageError

if TYPE_CHECKING:
    StrPath = Union[str, os.PathLike[str]]
else:  # CPython 3.6 cannot subscript PathLike.
    StrPath = Union[str, os.PathLike]

# What holds every tool's package: `tools/`, site-packages, or the zipapp.
PACKAGES = Path(os.path.realpath(__file__)).parents[2]
ZIPPED = PACKAGES.is_file()
_BUNDLE = PACKAGES / "gpuforge" / "bundle"
INSTALLED = ZIPPED or _BUNDLE.is_dir()
# The folder that holds `tasks.py`, `noxfile.py` and `pins/`.
PROJECT = _BUNDLE if INSTALLED else PACKAGES.parent
PINS = PROJECT / "pins"

# A release that lays the cache out in another way uses another folder of it.
LAYOUT = "v1"
NAME_A_CACHE = "set GPUFORGE_CACHE to a folder that you can write to"

_VERBATIM = "\\\\?\\"


def home() -> Optional[str]:
    """The user's home directory. A container's user may have none."""
    found = os.path.expanduser("~")
    return found if os.path.isabs(found) else None


def cache() -> Path:
    """`$GPUFORGE_CACHE`, else gpuforge's folder in the user's cache directory."""
    chosen = os.environ.get("GPUFORGE_CACHE")
    if not chosen:
        parent = _local_app_data() if sys.platform == "win32" else os.environ.get("XDG_CACHE_HOME")
        chosen = os.path.join(parent or os.path.join("~", ".cache"), "gpuforge")
    chosen = os.path.expanduser(chosen)
    if chosen.startswith("~"):
        raise MissingError(f"there is no home directory for the cache {chosen}", NAME_A_CACHE)
    return Path(os.path.abspath(chosen))


def stores() -> List[Path]:
    """The folders to look for cached things in. New things go into the first.

    That is this release's part of the cache. If it is read-only, a private folder in TMPDIR comes before it.
    """
    given = cache() / LAYOUT
    if os.path.isdir(given) and not os.access(given, os.W_OK):
        return [_private_folder() / LAYOUT, given]
    return [given]


def store() -> Path:
    """Where to write what is to be cached."""
    return stores()[0]


def nearest_existing(path: Path) -> Path:
    """`path`, or the place that it would be made in."""
    return next((place for place in (path, *path.parents) if os.path.exists(place)), path)


def unlimited(path: StrPath) -> str:
    """The spelling of `path` to which Windows does not apply its limit of 260 characters. Never show it to the user."""
    if os.name != "nt" or os.fspath(path).startswith(_VERBATIM):
        return os.fspath(path)
    whole = os.path.abspath(path)
    return _VERBATIM + (f"UNC{whole[1:]}" if whole.startswith("\\\\") else whole)


def is_in_zipapp(path: StrPath) -> bool:
    return ZIPPED and PACKAGES in Path(path).parents


def read_own(path: StrPath) -> bytes:
    """The bytes of one of gpuforge's own files, which may be a member of the zipapp."""
    data: bytes = globals()["__loader__"].get_data(os.fspath(path))
    return data


def own_files(folder: StrPath) -> Dict[str, bytes]:
    """Every file under one of gpuforge's own folders but compiled Python, by its name there with forward slashes."""
    prefix = os.path.join(folder, "")
    if is_in_zipapp(folder):
        import zipfile  # It is slow to import, and only the zipapp needs it.

        with zipfile.ZipFile(str(PACKAGES)) as archive:
            paths = [str(PACKAGES / name) for name in archive.namelist() if not name.endswith("/")]
    else:
        paths = []
        for parent, subfolders, names in os.walk(folder):
            subfolders[:] = [name for name in subfolders if name != "__pycache__"]
            paths += [parent + os.sep + name for name in names]
    return {path[len(prefix) :].replace(os.sep, "/"): read_own(path) for path in paths if path.startswith(prefix)}


def _private_folder() -> Path:
    """Programs are run from it, so it must not be one that another user has put there. Windows' TEMP is private."""
    import tempfile  # It is slow to import, and only a read-only cache needs it.

    user = 0 if sys.platform == "win32" else os.geteuid()
    folder = Path(tempfile.gettempdir(), f"gpuforge-cache-{user}")
    folder.mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    if sys.platform != "win32" and (status.st_uid != user or status.st_mode & 0o022):
        cause = f"the cache {cache()} is read-only, and {folder}, where new work would go, is not yours alone"
        raise UsageError(cause, f"set TMPDIR to another folder, or {NAME_A_CACHE}")
    return folder


def _local_app_data() -> Optional[str]:
    """The parent of the cache on Windows, or None if that is ~/.cache.

    What the Microsoft Store's Python writes under %LOCALAPPDATA% is redirected to a place that its children cannot
    see. So it uses ~/.cache, and once that cache exists every other Python does too.
    """
    is_from_store = "windowsapps" in sys.base_prefix.lower()
    if is_from_store or os.path.isdir(os.path.expanduser(os.path.join("~", ".cache", "gpuforge", LAYOUT))):
        return None
    return os.environ.get("LOCALAPPDATA")
