"""The parts of a triton-windows wheel that are needed, and what is wrong with a wheel that is refused."""

from __future__ import annotations

import re
from pathlib import Path

from gpuforge.base import digests
from gpuforge.errors import ForgeError, MismatchError, UsageError
from gpuforge.provision import archives, downloads
from gpuforge.store import cache
from hip_rebuild.backends import PYTHONS, Backend, abi
from hip_rebuild.releases import SOURCE_FIELDS, Catalogue, Release

LICENCE = "*.dist-info/**/LICENSE"
_METADATA = re.compile(r"triton_windows-([^/]+)\.dist-info/WHEEL")
_METADATA_BYTES = 4096
# Enough for `import triton` and its driver classes: no compilers, and no profiler.
_IMPORTABLE = ("triton/*.py", "triton/backends/*/driver.c", "triton/_C/libtriton.pyd", "*.dist-info/*")


def sources(backend: Backend, release: Release, own_copy: Path | None) -> Path:
    """A folder, laid out as the wheel is, with what building the backend's helper reads."""
    driver = (f"{backend.folder}/driver.c", f"{backend.folder}/driver.py", "*.dist-info/*LICENSE")
    libraries = (f"{backend.folder}/include/*", f"{backend.folder}/lib/x64/cuda.lib")

    def unpack(folder: Path) -> None:
        wheel = own_copy or downloads.fetch(release.wheel)
        archives.extract(wheel, folder, driver)
        with_headers = wheel if release.headers == release.wheel else downloads.fetch(release.headers)
        archives.extract(with_headers, folder, libraries)
        for needed in (*driver[:2], f"{backend.folder}/include/{backend.header}", LICENCE):
            if not any(folder.glob(needed)):
                fix = "build from a release that gpuforge pins (leave out --manifest)"
                raise UsageError(f"{release.wheel['file']} has no {needed}", fix)

    return cache.entry("triton", [release.wheel["sha256"], release.headers["sha256"], driver, libraries], unpack)


def importable(release: Release, own_copy: Path | None) -> Path:
    """A folder from which Windows CPython can import that Triton."""
    return cache.entry(
        "triton",
        [release.wheel["sha256"], _IMPORTABLE],
        lambda folder: archives.extract(own_copy or downloads.fetch(release.wheel), folder, _IMPORTABLE),
    )


def read_source(path: Path) -> bytes:
    """Sources are edited and hashed with LF for CRLF, as WanGP's loader hashes them."""
    return path.read_bytes().replace(b"\r\n", b"\n")


def driver_hashes(backend: Backend, unpacked: Path) -> dict[str, str]:
    folder = unpacked / backend.folder
    return {field: digests.of_bytes(read_source(folder / name)) for field, name in SOURCE_FIELDS.items()}


def why_refused(wheel: Path, digest: str, catalogue: Catalogue, python: str, wanted: str | None) -> ForgeError:
    """The nearest cause for a wheel whose hash is not pinned: a wrong hash alone tells the user little."""
    with archives.opened(wheel) as archive:
        metadata = next(filter(None, map(_METADATA.fullmatch, archive.namelist())), None)
        if not metadata:
            return UsageError(f"{wheel} is not a triton-windows wheel", "leave out --wheel to download the right one")
        with archive.open(metadata[0]) as file:
            tags = re.findall(r"^Tag: (\S+)", file.read(_METADATA_BYTES).decode(errors="replace"), re.MULTILINE)
    version = metadata[1]
    expected = catalogue.named(wanted or version).wheel
    fix = f"pass {expected['file']}, or leave out --wheel to download it"
    if _tag(python) not in tags:
        fits = [f"add --python {other}, " for other in PYTHONS if _tag(other) in tags]
        cause = f"{wheel} is for {', '.join(tags) or 'no platform'}, not for CPython {python} on Windows x64"
        return UsageError(cause, "".join(fits) + fix)
    if version != expected["version"]:
        return UsageError(f"{wheel} is release {version}, not {wanted}", f"leave out --triton, {fix}")
    return MismatchError(f"{wheel} has SHA-256 {digest}, but {catalogue.origin} pins {expected['sha256']}", fix)


def _tag(python: str) -> str:
    return f"{abi(python)}-{abi(python)}-win_amd64"
