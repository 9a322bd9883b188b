"""Copying one file from a conda mirror with urllib, whose errors say why a request failed, as rattler's do not."""

from __future__ import annotations

import base64
import functools
import http.client
import netrc
import os
import shutil
import ssl
import sys
import time
import urllib.error
import urllib.request
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from gpuforge import __version__
from gpuforge.base.system import interrupts
from gpuforge.errors import MissingError, UsageError

NAME_A_MIRROR = "name a mirror that has it (channel_alias in .condarc, or CONDA_CHANNEL_ALIAS)"
_CHUNK_BYTES = 1 << 20
# A CPython from conda-forge looks for its certificate authorities where it was built, so the usual places are added.
_SYSTEM_AUTHORITIES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")


class Connection(NamedTuple):
    proxy: str | None
    verify: bool
    # Files or folders of certificate authorities. If there are none, the system's count.
    authorities: tuple[str, ...]
    # The certificate's file, and that of its key if it is apart.
    client_certificate: tuple[str, ...]
    # How many seconds the server may stay silent.
    timeout: float
    retries: int


class Unauthorized(MissingError):
    """The server wants credentials that we did not have."""


def is_supported(url: str, connection: Connection) -> bool:
    """urllib knows no cloud storage, and no proxy but one that speaks plain HTTP."""
    plain_proxy = not connection.proxy or connection.proxy.startswith("http://") or "://" not in connection.proxy
    return urlsplit(url).scheme == "file" or (urlsplit(url).scheme in ("http", "https") and plain_proxy)


def fetch(url: str, target: Path, connection: Connection) -> None:
    if url.startswith("file:"):
        _copy(local_path(url), target)
        return None
    attempt = 0
    while True:
        try:
            return _request(url, target, connection)
        except http.client.InvalidURL as error:
            raise ValueError(str(error)) from None
        except (OSError, http.client.HTTPException) as error:
            reason = error.reason if type(error) is urllib.error.URLError else error
            if attempt >= connection.retries or not _is_transient(reason):
                raise _explained(reason, connection) from None
        time.sleep(min(0.25 * 2**attempt, 4))
        attempt += 1


def local_path(url: str) -> str:
    """The path that a file: URL names. With a server's name, that is a Windows share."""
    parts = urlsplit(url)
    if parts.netloc in ("", "localhost"):
        return urllib.request.url2pathname(parts.path)
    if sys.platform != "win32":
        raise UsageError(
            f"{url} names the server {parts.netloc}, and only Windows opens a share by its name",
            "mount the share, and name the mirror as file:///MOUNT/POINT, with three slashes",
        )
    is_drive = parts.netloc.endswith(":")
    return os.path.normpath(unquote(f"{'' if is_drive else '//'}{parts.netloc}{parts.path}"))


def _copy(source: str, target: Path) -> None:
    if not os.path.isfile(source):
        raise MissingError(f"{source} does not exist", NAME_A_MIRROR)
    shutil.copyfile(source, target)


def _request(url: str, target: Path, connection: Connection) -> None:
    parts = urlsplit(url)
    address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    request = urllib.request.Request(
        urllib.parse.quote(address, safe="%/:=&?~+!$,;'@()*[]"), headers={"User-Agent": f"gpuforge/{__version__}"}
    )
    if credentials := _credentials(url):  # They must not follow a redirect to another server.
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(credentials.encode()).decode()}")
    proxies = dict.fromkeys(("http", "https"), connection.proxy) if connection.proxy else {}
    context = _tls(connection, os.environ.get("SSL_CERT_FILE"))
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler(proxies), urllib.request.HTTPSHandler(context=context)
    )
    with opener.open(request, timeout=connection.timeout) as response, target.open("wb") as file:
        while chunk := response.read(_CHUNK_BYTES):
            file.write(chunk)
            if interrupts.received():
                raise KeyboardInterrupt
        if response.length:
            raise ConnectionResetError(f"the server closed the connection {response.length:,} bytes before the end")


def _credentials(url: str) -> str | None:
    parts = urlsplit(url)
    if parts.username:
        return f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    with suppress(OSError, ValueError, netrc.NetrcParseError):
        if entry := netrc.netrc(os.environ.get("NETRC") or os.path.expanduser("~/.netrc")).authenticators(
            parts.hostname or ""
        ):
            return f"{entry[0]}:{entry[2]}"
    return None


@functools.cache
def _tls(connection: Connection, system_override: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not connection.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif not connection.authorities:
        context.load_default_certs()
        if not system_override:
            # Windows fetches an authority only when its own TLS needs it, so pip's list is the last resort.
            pip = find_spec("pip")
            of_pip = Path(pip.origin).parent.glob("_vendor/certifi/cacert.pem") if pip and pip.origin else ()
            if bundle := next(filter(os.path.isfile, (*_SYSTEM_AUTHORITIES, *map(str, of_pip))), None):
                context.load_verify_locations(bundle)
    try:
        for path in connection.authorities:
            context.load_verify_locations(**{"capath" if os.path.isdir(path) else "cafile": path})
        if connection.client_certificate:
            path, *key = connection.client_certificate
            context.load_cert_chain(path, key[0] if key else None)
    except ssl.SSLError as error:
        raise UsageError(f"{path} holds no usable certificate: {error}", "name a file in PEM format") from None
    return context


def _is_transient(reason: object) -> bool:
    if isinstance(reason, urllib.error.HTTPError):
        return reason.code in (408, 429, 500, 502, 503, 504)
    return isinstance(reason, ConnectionResetError | http.client.IncompleteRead | ssl.SSLEOFError)


def _explained(reason: object, connection: Connection) -> BaseException:
    import errno

    code = reason.code if isinstance(reason, urllib.error.HTTPError) else None
    if isinstance(reason, OSError) and not code and reason.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return reason
    if code in (401, 403):
        return Unauthorized(str(reason), "give the mirror's credentials in its URL, or in ~/.netrc")
    if code and code != 407:
        return MissingError(str(reason), f"try again later, or {NAME_A_MIRROR}" if code >= 429 else NAME_A_MIRROR)
    if isinstance(reason, ssl.SSLCertVerificationError):
        fix = "name the server's certificate authority in REQUESTS_CA_BUNDLE, or as ssl_verify in .condarc"
        return MissingError(f"the server's certificate is not trusted: {reason.verify_message}", fix)
    if isinstance(reason, TimeoutError):
        fix = "check the network, or allow more seconds with remote_read_timeout_secs in .condarc"
        return MissingError(f"the server did not answer for {connection.timeout:g} s", fix)
    if connection.proxy:
        cause = f"{reason}, with the proxy {connection.proxy.rpartition('@')[2]}"
        return MissingError(cause, "check proxy_servers in .condarc, or HTTPS_PROXY, HTTP_PROXY and NO_PROXY")
    return MissingError(str(reason), f"connect to the network, or {NAME_A_MIRROR}")
