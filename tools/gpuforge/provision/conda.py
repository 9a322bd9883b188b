"""conda-forge, reached through rattler, so that the machine needs no conda. The user's mirror settings apply."""

from __future__ import annotations

import asyncio
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rattler
import rattler.package_streaming
import yaml

from gpuforge.base import text
from gpuforge.base.pins import Package
from gpuforge.errors import BuildError, MissingError, UsageError

CHANNEL = "conda-forge"
# Packages have their prefix pasted into scripts and Python modules unquoted, which a path such as /home/O'Neil breaks.
# The programs that we pin find their files relative to themselves, so they are given a prefix that is never there.
_NOMINAL_PREFIX = "/nonexistent/gpuforge"


def channel_url() -> str:
    """Where the channel is, by conda's own settings."""
    settings = _settings()
    if mirrors := (settings.get("mirrored_channels") or {}).get(CHANNEL):
        return str(mirrors[0]).rstrip("/")
    server = (
        (settings.get("custom_channels") or {}).get(CHANNEL)
        or os.environ.get("CONDA_CHANNEL_ALIAS")
        or settings.get("channel_alias")
    )
    return f"{server.rstrip('/')}/{CHANNEL}" if server else str(rattler.Channel(CHANNEL).base_url).rstrip("/")


def download(package: Package, folder: Path) -> None:
    url = f"{channel_url()}/{package['subdir']}/{package['file']}"
    try:
        asyncio.run(_download(url, folder / package["file"]))
    except Exception as error:  # rattler's errors share no base class
        reason = describe(error)
        if "No space left on device" in reason:
            raise BuildError(f"cannot store {package['file']}: {reason}", "free some disk space") from None
        raise MissingError(
            f"cannot download {package['file']} from {CHANNEL}: {reason}",
            "connect to the network, or name a mirror that has it (channel_alias in .condarc, or CONDA_CHANNEL_ALIAS)",
        ) from None


def install(archives: Sequence[Path], platform: str, prefix: Path) -> None:
    """Unpack packages into `prefix`. Their install scripts are not run."""

    async def link(unpacked: Path) -> None:
        for_platform: Any = platform
        records = [await rattler.RepoDataRecord.from_package_archive(archive) for archive in archives]
        await rattler.install(
            records,
            prefix,
            cache_dir=unpacked,
            platform=rattler.Subdir(for_platform),
            alternative_target_prefix=_NOMINAL_PREFIX,
            execute_link_scripts=False,
            show_progress=False,
            config=rattler.Config.from_toml("[concurrency]\ndownloads = 1"),  # each unpacking holds its own buffers
        )

    with tempfile.TemporaryDirectory(dir=prefix.parent) as unpacked:
        try:
            asyncio.run(link(Path(unpacked)))
        except Exception as error:
            raise BuildError(f"cannot unpack into {prefix}: {error}", "check the free space there") from None


def describe(error: Exception) -> str:
    """rattler's message, without the password or token that a mirror's URL may hold."""
    return re.sub(r"(?<=://)[^/@\s]*@|/t/[^/\s]+(?=/)", "", str(error))


async def _download(url: str, target: Path) -> None:
    if url.startswith("file:"):
        import shutil
        from urllib.request import url2pathname

        shutil.copyfile(url2pathname(url.removeprefix("file://")), target)
    else:
        await rattler.package_streaming.download_to_path(rattler.Client.authenticated_client(), url, target)


def _settings() -> dict[str, Any]:
    """The user's configuration files, merged. As in conda, a later one wins."""
    home = Path.home()
    files = [Path("/etc/conda/.condarc"), home / ".config/conda/.condarc", home / ".conda/.condarc", home / ".condarc"]
    files += [home / ".mambarc", *(Path(os.environ[name]) for name in ("CONDARC", "MAMBARC") if name in os.environ)]
    settings: dict[str, Any] = {}
    for path in filter(Path.is_file, files):
        try:
            settings |= yaml.safe_load(text.read_text(path)) or {}
        except (yaml.YAMLError, TypeError, ValueError) as error:
            raise UsageError(f"{path} is not a conda configuration: {error}", "correct the file") from None
    return settings
