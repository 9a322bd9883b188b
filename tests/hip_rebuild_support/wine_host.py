"""What gpuforge itself needs in order to run under Wine: one DLL that Wine 8 lacks, and a mirror on disk."""

import shutil
import sys
from pathlib import Path

from gpuforge.base import digests, lock_files, pip
from gpuforge.provision import downloads, toolchains
from gpuforge.store import cache
from hip_rebuild.backends import PYTHONS
from hip_rebuild.helper import build, recipes
from hip_rebuild.target import wine

# Rust's standard library, and so rattler, takes its random numbers from this function of Windows 10.
_RANDOM = """
#include <windows.h>
__declspec(dllexport) BOOL ProcessPrng(BYTE *bytes, SIZE_T count) {
  BOOLEAN (*generate)(void *, ULONG) = (void *)GetProcAddress(LoadLibraryA("advapi32.dll"), "SystemFunction036");
  return generate(bytes, count);
}
"""


def add_missing_dll(environment, scratch):
    scratch.mkdir()
    (scratch / "random.c").write_text(_RANDOM)
    recipe = recipes.Recipe(recipes.dll("random.c", "bcryptprimitives.dll"), recipes.TOOLCHAINS, {})
    build.run(recipe, build.places(recipe, scratch), scratch, "building a DLL for Wine")
    shutil.copy(scratch / "bcryptprimitives.dll", Path(environment["WINEPREFIX"], "drive_c/windows/system32"))


def lend_headers(cache_folder):
    """Wine is slow to unpack a CPython, so only the oldest and the newest are left for it to do."""
    for python in PYTHONS[1:-1]:
        for system in ("linux", "windows"):
            slot = toolchains.ensure(f"{system}-python-{python}-headers").parent
            shutil.copytree(slot, cache_folder / "v1/slots/toolchains" / slot.name)


def locked_wheels(python, names=None):
    """A folder with the wheels that the runner's lock names for that CPython on Windows."""
    wanted = [
        f"{each.name}=={each.version}" for each in lock_files.read("runner") if each.name in (names or [each.name])
    ]

    def download(folder):
        options = [*pip.WHEELS_ONLY, "--platform=win_amd64", f"--python-version={python}", f"--dest={folder}"]
        pip.run([sys.executable, "-m", "pip"], ["download", *options, *wanted], step="downloading Windows wheels")

    return cache.entry("test-wheels", digests.of_data([python, wanted]), download)


def mirror(folder, python, triton_wheel):
    """All that `install` and `wheel` download in an embedded CPython of that version. Returns the variables for it."""
    names = ("python-3.11", "zig", "mingw-runtime", "mingw-libstdcxx", *map(recipes.PYTHON_HEADERS.format, PYTHONS))
    linux = ("zig", "linux-libstdcxx-headers", *(f"linux-python-{each}-headers" for each in PYTHONS))
    pinned = [(name, "win-64") for name in names] + [(name, "linux-64") for name in linux]
    packages = [triton_wheel, *(each for name, system in pinned for each in toolchains.load(name)["packages"][system])]
    for package in {package["file"]: package for package in packages}.values():
        place = folder / "conda-forge" / package["subdir"] if "subdir" in package else folder
        place.mkdir(parents=True, exist_ok=True)
        (place / package["file"]).symlink_to(downloads.fetch(package))
    for wheel in [
        *locked_wheels("3.11").iterdir(),
        *locked_wheels(python, ["py-rattler", "pyyaml", "charset-normalizer"]).iterdir(),
    ]:
        if not (folder / wheel.name).exists():
            (folder / wheel.name).symlink_to(wheel)
    url = "file:///" + wine.windows_path(folder).replace("\\", "/")
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": url, "CONDA_CHANNEL_ALIAS": url}
