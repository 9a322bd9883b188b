"""Turning what a pin asks for into exact files and hashes. Only `pins-update` does this; builds never resolve."""

from __future__ import annotations

import asyncio
import atexit
import functools
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import rattler
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from gpuforge.base import console, digests, files, locations, lock_files, pip, processes
from gpuforge.base.pins import Package
from gpuforge.errors import MissingError, UsageError
from gpuforge.provision import conda_settings

# A tool's pins may follow a PyPI project. They then have `releases`, each with its `wheels` by CPython, and `track`:
# the `package`, its oldest version, the wheels' `platform`, the `pythons`, and what the tool runs for a new release.
TRACKING = {
    "track": {"package": str, "from": r"\d+(\.\d+)*", "platform": str, "pythons": [r"3\.\d+"], "then": [str]},
    "releases": {str: {"wheels": {str: {"file": str, "sha256": str}}}},
}
# The oldest systems that a pin must run on, whatever machine resolves it.
_GLIBC_MINOR = 28
_MACOS = 13
_SYSTEM = {
    "linux": {"__unix": "0", "__linux": "4.18", "__glibc": f"2.{_GLIBC_MINOR}"},
    "osx": {"__unix": "0", "__osx": f"{_MACOS}.0"},
    "win": {"__win": "10"},
}
# rattler can only limit the time of a whole request, so the limit must allow for a large index on a slow line.
_RATTLER_TIMEOUTS = 30


def lock(name: str) -> str:
    """The text of a lock that is good on every platform."""
    source = lock_files.path(name).with_suffix(".in")
    command = [sys.executable, "-I", "-m", "uv", "pip", "compile", source.name, "--universal", "--generate-hashes"]
    command += ["--no-header", "--no-annotate", "--no-config", "--no-build", "--no-python-downloads"]
    command += [f"--python={sys.executable}", f"--python-version={lock_files.oldest_python(name)}"]
    index = pip.settings().get("index-url")  # uv does not read pip's settings.
    env = {"UV_DEFAULT_INDEX": index, **os.environ} if index else None
    return lock_files.HEADER + processes.run(command, step=f"locking {name}", cwd=source.parent, env=env).stdout


def toolchain(pin: dict[str, Any], platform: str) -> list[Package]:
    found = _wheels(pin["requests"], _tags(platform)) if pin["source"] == "pypi" else _conda_packages(pin, platform)
    return sorted(found, key=lambda package: package["name"])


def releases(pin: dict[str, Any]) -> dict[str, Any]:
    """The pin's releases, and every wheel that the registry has besides. A pinned wheel is never changed or dropped."""
    track, found = pin["track"], dict(pin["releases"])
    is_offered = False
    for python in track["pythons"]:
        tags = [f"--platform={track['platform']}", f"--python-version={python}", "--implementation=cp"]
        for version in _versions(track["package"], tags):
            is_offered = True
            release = found.get(version, {"wheels": {}})
            if Version(version) >= Version(track["from"]) and python not in release["wheels"]:
                console.note(f"downloading {track['package']} {version} for CPython {python}")
                [wheel] = _wheels([f"{track['package']}=={version}"], tags)
                found[version] = release | {"wheels": _by_version(release["wheels"] | {python: wheel})}
    if not is_offered:
        raise MissingError(f"pip finds no release of {track['package']}", "check the network and pip's index")
    return _by_version(found)


def _by_version(named: dict[str, Any]) -> dict[str, Any]:
    return {version: named[version] for version in sorted(named, key=Version)}


def _versions(package: str, tags: list[str]) -> list[str]:
    step = f"listing the releases of {package}"
    command = [*pip.OWN, "index", "versions", package, "--only-binary=:all:", *tags, "--disable-pip-version-check"]
    done = processes.run(command, step=step, env=pip.environment("download"), check=False)
    if listed := re.search(r"^Available versions: (.*)", done.stdout, re.MULTILINE):
        return listed[1].strip().split(", ")
    if "No matching distribution" in done.stderr and not re.search("Retrying|Could not fetch", done.stderr):
        return []
    raise pip.failure(processes.describe_failure(step, done))


def _tags(platform: str) -> list[str]:
    system, machine = platform.split("-")
    machine = "x86_64" if machine == "64" else machine
    glibc = [*(f"_2_{minor}" for minor in range(_GLIBC_MINOR, 4, -1)), "2014"]
    tags = {
        "linux": [f"manylinux{version}_{machine}" for version in glibc],
        "osx": [f"macosx_{_MACOS + 2}_0_{machine}"],
        "win": ["win_amd64"],
    }
    return [f"--platform={tag}" for tag in tags[system]]


def _wheels(requests: list[str], tags: list[str]) -> list[Package]:
    found: list[Package] = []
    with tempfile.TemporaryDirectory() as folder:
        pip.download(requests, tags, folder)
        for wheel in Path(folder).iterdir():
            name, version, _, _ = parse_wheel_filename(wheel.name)
            found.append(Package(name=name, version=str(version), file=wheel.name, sha256=digests.of_content(wheel)))
    return found


def _conda_packages(pin: dict[str, Any], platform: Any) -> list[Package]:
    system = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in _SYSTEM[platform.split("-")[0]].items()
    ]
    channel = conda_settings.channel_url()
    try:
        gateway = rattler.Gateway(_index_cache(), client=_client(channel))
        platforms: Any = [platform, "noarch"]
        records = asyncio.run(rattler.solve([channel], pin["requests"], gateway, platforms, virtual_packages=system))
    except UsageError:
        raise
    except Exception as error:  # rattler's errors share no base class.
        cause = f"cannot resolve {', '.join(pin['requests'])} for {platform}: {error}"
        raise MissingError(cause, "check the pin's requests, and the network") from None
    requested = {re.split(r"[^\w.-]", request)[0] for request in pin["requests"]}
    return [
        Package(
            name=record.name.normalized,
            version=str(record.version),
            file=record.file_name,
            sha256=(record.sha256 or b"").hex(),
            subdir=record.subdir,
        )
        for record in records
        if pin.get("dependencies", True) or record.name.normalized in requested
    ]


@functools.cache
def _index_cache() -> Path:
    """rattler's own cache would keep the channel's URL, with its password, after this process has ended."""
    folder = Path(tempfile.mkdtemp(prefix="gpuforge-index-"))
    atexit.register(files.discard, folder)
    return folder


def _client(url: str) -> rattler.Client:
    """rattler reads a channel's index itself. This gives it the user's settings for `url`."""
    connection = conda_settings.connection(url)
    settings = [f"tls-no-verify = {json.dumps(not connection.verify)}"]
    if connection.proxy:
        proxy = json.dumps(connection.proxy if "://" in connection.proxy else f"http://{connection.proxy}")
        settings += ["[proxy-config]", f"http = {proxy}", f"https = {proxy}"]
    if authority := connection.authority:  # This variable is the only way to give rattler one.
        os.environ["SSL_CERT_DIR" if os.path.isdir(authority) else "SSL_CERT_FILE"] = authority
    if not locations.home():  # rattler fails if it has no place to look for credentials in.
        os.environ["HOME"] = str(locations.cache())
    seconds = int(connection.timeout * _RATTLER_TIMEOUTS) + 1
    return rattler.Client.from_config(
        rattler.Config.from_toml("\n".join(settings)), connection.retries, timeout=seconds
    )
