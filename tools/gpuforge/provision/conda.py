"""conda-forge's packages, downloaded and unpacked with no conda on the machine. The user's mirror settings apply."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuforge.base import files, roots, text
from gpuforge.base.pins import Package
from gpuforge.errors import BuildError, MissingError, UsageError
from gpuforge.provision import conda_settings, transfers

if TYPE_CHECKING:
    import rattler

# Packages have their prefix pasted into scripts and Python modules unquoted, which a path such as /home/O'Neil breaks.
# The programs that we pin find their files relative to themselves, so they are given a prefix that is never there.
_NOMINAL_PREFIX = "/nonexistent/gpuforge"
# rattler can only limit the time of a whole request, so the limit must allow for the largest file on a slow line.
_RATTLER_TIMEOUTS = 30


def download(package: Package, folder: Path) -> None:
    channel = conda_settings.channel_url()
    try:
        _download(f"{channel}/{package['subdir']}/{package['file']}", folder / package["file"])
    except MissingError as error:
        raise MissingError(
            describe(f"cannot download {package['file']} from {channel}: {error.cause}"), error.fix
        ) from None
    except ValueError as error:
        cause = describe(f"the conda mirror {channel}, or its proxy, is not a URL: {error}")
        raise UsageError(cause, "correct it in .condarc, or in CONDA_CHANNEL_ALIAS") from None


def install(archives: Sequence[Path], platform: str, prefix: Path) -> None:
    """Unpack packages into `prefix`. Their install scripts are not run."""
    import asyncio

    import rattler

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
            client=rattler.Client(),  # The default one looks for credentials in a home directory, which may not exist.
            config=rattler.Config.from_toml("[concurrency]\ndownloads = 1"),  # Each unpacking holds its own buffers.
        )

    with files.scratch(str(prefix.with_name("pkgs"))) as unpacked:
        try:
            asyncio.run(link(Path(unpacked)))
        except MemoryError:
            raise
        except Exception as error:  # rattler's errors share no base class.
            raise BuildError(f"cannot unpack into {prefix}: {error}", "check the free space there") from None


def client(url: str) -> rattler.Client:
    """rattler's own client, with the user's settings for `url`."""
    import rattler

    connection = conda_settings.connection(url)
    settings = [f"tls-no-verify = {json.dumps(not connection.verify)}"]
    if connection.proxy:
        proxy = json.dumps(connection.proxy if "://" in connection.proxy else f"http://{connection.proxy}")
        settings += ["[proxy-config]", f"http = {proxy}", f"https = {proxy}"]
    if connection.authorities:  # This variable is the only way to give rattler one.
        authority = connection.authorities[-1]
        os.environ["SSL_CERT_DIR" if os.path.isdir(authority) else "SSL_CERT_FILE"] = authority
    if not roots.home():  # rattler fails if it has no place to look for credentials in.
        os.environ["HOME"] = roots.cache()
    seconds = int(connection.timeout * _RATTLER_TIMEOUTS) + 1
    return rattler.Client.from_config(
        rattler.Config.from_toml("\n".join(settings)), connection.retries, timeout=seconds
    )


def describe(error: object) -> str:
    return text.without_credentials(str(error))


def _download(url: str, target: Path) -> None:
    """rattler serves where urllib cannot: cloud storage, other kinds of proxy, and the credentials of `pixi auth`."""
    connection = conda_settings.connection(url)
    if not transfers.is_supported(url, connection):
        return _download_with_rattler(url, target)
    try:
        return transfers.fetch(url, target, connection)
    except transfers.Unauthorized:
        with suppress(MissingError):
            return _download_with_rattler(url, target)
        raise


def _download_with_rattler(url: str, target: Path) -> None:
    import asyncio

    from rattler.package_streaming import download_to_path

    try:
        asyncio.run(download_to_path(client(url), url, target))
    except Exception as error:  # rattler's errors share no base class.
        if "No space left on device" in str(error):
            raise BuildError(f"cannot store {target.name}: {describe(error)}", "free some disk space") from None
        raise MissingError(str(error), f"connect to the network, or {transfers.NAME_A_MIRROR}") from None
