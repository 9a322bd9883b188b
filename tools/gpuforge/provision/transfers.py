"""Copying one file from a conda mirror, with errors that say which setting to look at."""

from __future__ import annotations

import itertools
import logging
import os
import shutil
import ssl
import sys
import time
import urllib.request
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import requests
import truststore

from gpuforge import __version__
from gpuforge.base.system import interrupts
from gpuforge.errors import MissingError, UsageError

_NAME_A_MIRROR = "name a mirror that has it (channel_alias in .condarc, or CONDA_CHANNEL_ALIAS)"
_CHUNK_BYTES = 1 << 18
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)

# nox shows every library's log, and this one has the path and query of each request, where mirrors take their tokens.
logging.getLogger("urllib3").setLevel(logging.ERROR)


class Connection(NamedTuple):
    # It is empty if the settings forbid one.
    proxy: str | None
    verify: bool
    # A file or folder of certificate authorities. If there is none, the system's count.
    authority: str | None
    # The certificate's file, and that of its key, which may be the same.
    client_certificate: tuple[str, str] | None
    # How many seconds the server may stay silent.
    timeout: float
    retries: int


class _Adapter(requests.adapters.HTTPAdapter):
    """requests trusts only its own list of certificate authorities. This adds the system's, as pip does."""

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, options = super().build_connection_pool_key_attributes(request, verify, cert)
        if verify is True and host["scheme"] == "https":
            options["ssl_context"] = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return host, options


def fetch(url: str, target: Path, connection: Connection) -> None:
    """A URL that is malformed raises ValueError."""
    if url.startswith("file:"):
        if not os.path.isfile(source := local_path(url)):
            raise MissingError(f"{source} does not exist", _NAME_A_MIRROR)
        shutil.copyfile(source, target)
        return
    _check_certificates(connection)
    for attempt in itertools.count():
        try:
            _request(url, target, connection)
            return
        except requests.RequestException as error:
            if isinstance(error, ValueError):
                raise
            if attempt == connection.retries or not _may_pass(error):
                raise _explained(error, connection) from None
        time.sleep(min(0.25 * 2**attempt, 4))


def local_path(url: str) -> str:
    """The path that a file: URL names. With a server's name, that is a Windows share."""
    parts = urlsplit(url)
    server = "" if parts.netloc in ("", "localhost") else f"//{parts.netloc}"
    if server and sys.platform != "win32":
        raise UsageError(
            f"{url} names the server {parts.netloc}, and only Windows opens a share by its name",
            "mount the share, and name the mirror as file:///MOUNT/POINT, with three slashes",
        )
    return urllib.request.url2pathname(server + parts.path)


def _check_certificates(connection: Connection) -> None:
    """requests would report a file that holds no certificate as a failure to connect, without the file's name."""
    context, path = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), connection.authority
    try:
        if path and os.path.isfile(path):
            context.load_verify_locations(path)
        if connection.client_certificate:
            path, key = connection.client_certificate
            context.load_cert_chain(path, key)
    except ssl.SSLError as error:
        raise UsageError(f"{path} holds no usable certificate: {error}", "name a file in PEM format") from None


def _request(url: str, target: Path, connection: Connection) -> None:
    parts = urlsplit(url)
    with requests.Session() as session:
        session.mount("https://", _Adapter())
        response = session.get(
            url,
            headers={"User-Agent": f"gpuforge/{__version__}", "Accept-Encoding": "identity"},
            auth=(unquote(parts.username), unquote(parts.password or "")) if parts.username else None,
            proxies={} if connection.proxy is None else dict.fromkeys(("http", "https", "all"), connection.proxy),
            verify=connection.authority or connection.verify,
            cert=connection.client_certificate,
            timeout=connection.timeout,
            stream=True,
        )
        with response, target.open("wb") as file:
            response.raise_for_status()
            for chunk in response.iter_content(_CHUNK_BYTES):
                file.write(chunk)
                interrupts.check()


def _cause(error: BaseException) -> BaseException:
    """requests and urllib3 wrap what went wrong in errors of their own, whose text repeats the URL."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return error


def _may_pass(error: requests.RequestException) -> bool:
    if error.response is not None:
        return error.response.status_code in _PASSING_STATUSES
    cut_short = isinstance(error, requests.exceptions.ChunkedEncodingError)
    return cut_short or isinstance(_cause(error), ConnectionResetError | ssl.SSLEOFError)


def _explained(error: requests.RequestException, connection: Connection) -> MissingError:
    cause: object = _cause(error)
    if error.response is not None:
        status = error.response.status_code
        cause = f"HTTP error {status}: {error.response.reason}"
        if status in (401, 403):
            return MissingError(cause, "give the mirror's credentials in its URL, or in ~/.netrc")
        if status != 407:
            return MissingError(cause, f"try again later, or {_NAME_A_MIRROR}" if status >= 429 else _NAME_A_MIRROR)
    if isinstance(cause, ssl.SSLCertVerificationError):
        fix = "name the server's certificate authority in REQUESTS_CA_BUNDLE, or as ssl_verify in .condarc"
        return MissingError(f"the server's certificate is not trusted: {cause.verify_message}", fix)
    if isinstance(cause, TimeoutError):
        fix = "check the network, or allow more seconds with remote_read_timeout_secs in .condarc"
        return MissingError(f"the server did not answer for {connection.timeout:g} s", fix)
    if connection.proxy:
        fix = "check proxy_servers in .condarc, or HTTPS_PROXY, HTTP_PROXY and NO_PROXY"
        return MissingError(f"{cause}, with the proxy {connection.proxy.rpartition('@')[2]}", fix)
    return MissingError(str(cause), f"connect to the network, or {_NAME_A_MIRROR}")
