"""The settings of conda and mamba that say where conda-forge is, and how to reach it."""

from __future__ import annotations

import os
import re
import sys
import urllib.request
from pathlib import Path
from typing import Any

import rattler
import requests
import yaml

from gpuforge.base import shapes, text
from gpuforge.errors import UsageError
from gpuforge.provision.transfers import Connection

CHANNEL = "conda-forge"

_NUMBER = (float, r"[0-9]+(\.[0-9]*)?")
# A variable such as CONDA_SSL_VERIFY overrides each of these.
_SCALARS = {
    "channel_alias": str,
    "ssl_verify": (bool, str),
    "client_ssl_cert": str,
    "client_ssl_cert_key": str,
    "remote_read_timeout_secs": _NUMBER,
    "remote_max_retries": (int, "[0-9]{1,9}"),
}
# These are merged across files.
_MAPS = {
    "custom_channels": {f"{CHANNEL}?": str},
    "mirrored_channels": {f"{CHANNEL}?": [str]},
    "proxy_servers": {str: (str, None, bool)},
}
_SHAPE = {f"{name}?": (shape, None) for name, shape in (_SCALARS | _MAPS).items()}
_LONGEST_TIMEOUT = 10**7
_YES = ("true", "yes", "on", "1", "truststore", "<system>")
_NO = ("false", "no", "off", "0", "<false>")


def channel_url() -> str:
    settings = _load()
    if mirrors := settings["mirrored_channels"].get(CHANNEL):
        return os.path.expandvars(str(mirrors[0])).rstrip("/")
    if server := settings["custom_channels"].get(CHANNEL) or settings.get("channel_alias"):
        return f"{os.path.expandvars(server).rstrip('/')}/{CHANNEL}"
    return str(rattler.Channel(CHANNEL).base_url).rstrip("/")


def connection(url: str) -> Connection:
    settings = _load()
    verify = str(settings.get("ssl_verify", True))
    authority = None
    if verify.lower() not in _NO and url.startswith("https:"):
        named = {"ssl_verify": None if verify.lower() in _YES else verify}
        named |= {name: os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")}
        authority = next((_path(name, path) for name, path in named.items() if path), None)
    client = [_path(name, settings[name]) for name in ("client_ssl_cert", "client_ssl_cert_key") if settings.get(name)]
    timeout = float(str(settings.get("remote_read_timeout_secs", 60)))
    if not 0 < timeout < _LONGEST_TIMEOUT:
        raise UsageError(f"remote_read_timeout_secs is {timeout:g}", f"set it between 0 and {_LONGEST_TIMEOUT}")
    return Connection(
        proxy=_proxy(url, settings["proxy_servers"]),
        verify=verify.lower() not in _NO,
        authority=authority,
        client_certificate=(client[0], client[-1]) if settings.get("client_ssl_cert") else None,
        timeout=timeout,
        retries=int(settings.get("remote_max_retries", 3)),
    )


def _path(name: str, setting: str) -> str:
    path = os.path.expanduser(os.path.expandvars(setting))
    if not os.path.exists(path):
        raise UsageError(f"{name} names {path}, which does not exist", "correct that setting, or remove it")
    return path


def _proxy(url: str, servers: dict[str, Any]) -> str | None:
    """`proxy_servers` outranks the variables, and its entry for one host outranks that for the scheme."""
    if requests.utils.should_bypass_proxies(url, None):
        return None
    chosen = {key: os.path.expandvars(proxy) if isinstance(proxy, str) else "" for key, proxy in servers.items()}
    return requests.utils.select_proxy(url, urllib.request.getproxies() | chosen)


def _load() -> dict[str, Any]:
    settings: dict[str, Any] = {name: {} for name in _MAPS}
    variables = {name: os.environ.get(f"CONDA_{name.upper()}") or None for name in _SCALARS}
    shapes.check(variables, _SHAPE, "the CONDA_ variables", "correct that variable")
    for found in (*map(_read, _files()), variables):
        settings |= {name: found[name] for name in _SCALARS if found.get(name) is not None}
        for name in _MAPS:
            settings[name] |= found.get(name) or {}
    return settings


def _read(path: Path) -> dict[str, Any]:
    try:
        found: dict[str, Any] = yaml.safe_load(text.read_text(path)) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The error's own text quotes the file, which may hold a password.
        place = f" (line {mark.line + 1})" if (mark := getattr(error, "problem_mark", None)) else ""
        raise UsageError(f"{path} is not a conda configuration: it is not YAML{place}", "correct the file") from None
    if wrong := shapes.mismatch(found, _SHAPE):
        wrong = re.sub(" is .*, but must be", " must be", wrong)  # The value may hold a password, cut short.
        raise UsageError(f"{path} is not a conda configuration: {wrong}", "correct the file")
    return found


def _files() -> list[Path]:
    """conda's search path, and mamba's file in the home directory. Each is a file or a folder; a later one wins."""
    system = ["C:/ProgramData/conda"] if sys.platform == "win32" else ["/etc/conda", "/var/lib/conda"]
    folders = [*system, "$CONDA_ROOT", "$XDG_CONFIG_HOME/conda", "~/.config/conda", "~/.conda"]
    found = []
    for place in [*folders, "~/.condarc", "~/.mambarc", "$CONDA_PREFIX", "$CONDARC", "$MAMBARC"]:
        path = Path(os.path.expanduser(os.path.expandvars(place)))
        if path.parts:  # An empty variable does not mean the working directory.
            found += [path, path / ".condarc", path / "condarc", *sorted(path.glob("condarc.d/*.y*ml"))]
    return [path for path in found if os.path.isfile(path) and os.access(path, os.R_OK)]
