"""Finding the credentials in Bazel's options, and keeping them out of all that is shown or stored."""

import re
from typing import Iterable, Iterator, Set

from rocm_jax import console

_MASK = "***"
# Each is the text before a secret, and the secret. A pasted password may hold an unescaped / or @.
_USER = r"(://)([^/\s:]*:.*|[^/\s]*)(?=@)"
_QUERY = r"(://[^?\s]*\?)(\S+)"
_HEADER = r"(--\w+_header=[^=]*=)(.+)"
# On their own, shorter parts are everyday words, and masking each use of them would garble a log.
_SHORTEST_SECRET, _SHORTEST_USER_NAME = 4, 12


def masked(option: str) -> str:
    for pattern in (_HEADER, _USER, _QUERY):
        option = re.sub(pattern, r"\1" + _MASK, option)
    return option


def present_in(option: str) -> bool:
    return masked(option) != option


class Mask:
    """Hides the credentials of some options in a stream of bytes, wherever the stream is cut."""

    def __init__(self, options: Iterable[str]) -> None:
        spellings = {console.encoded(spelling) for option in options for spelling in _spellings(option)}
        self._secrets = sorted(spellings, key=len, reverse=True)
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """What is safe to pass on. An end that may be the start of a secret waits for the next call."""
        data = self._held + data
        for secret in self._secrets:
            data = data.replace(secret, _MASK.encode() + (b"@" if secret.endswith(b"@") else b""))
        cut = len(data) - max((_overlap(data, secret) for secret in self._secrets), default=0)
        self._held = data[cut:]
        return data[:cut]

    def rest(self) -> bytes:
        return self._held


def _overlap(data: bytes, secret: bytes) -> int:
    return next((size for size in range(len(secret) - 1, 0, -1) if data.endswith(secret[:size])), 0)


def _spellings(option: str) -> Iterator[str]:
    """Each way in which a program may print the option's secrets."""
    from base64 import b64encode
    from urllib.parse import unquote

    parts: Set[str] = {secret for pattern in (_HEADER, _QUERY) for _, secret in re.findall(pattern, option)}
    for _, user in re.findall(_USER, option):
        name, colon, password = user.partition(":")
        parts.update([password, b64encode(console.encoded(unquote(user))).decode()])
        if not colon or len(name) >= _SHORTEST_USER_NAME:  # then it is a token
            parts.add(name)
        if user:
            yield user + "@"
    yield from (spelling for part in parts for spelling in (part, unquote(part)) if len(spelling) >= _SHORTEST_SECRET)
