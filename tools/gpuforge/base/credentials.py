"""Keeping the passwords and tokens of URLs and headers out of all that is shown or stored."""

import re
from binascii import b2a_base64
from typing import Iterable, Iterator, Set
from urllib.parse import unquote

from gpuforge.base import text

_MASK = "***"
# Each pattern matches the text before a secret, and then the secret. A pasted password may hold an unescaped / or @.
_USER = r"(://)([^/\s:]*:.*|[^/\s]*)(?=@)"
_QUERY = r"(://[^?\s]*\?)(\S+)"
_HEADER = r"(--\w+_header=[^=]*=)(.+)"
_CONDA_TOKEN = r"(https?://\S*?/t/)([^/\s]+)(?=/)"
# On their own, shorter parts are everyday words, and masking each use of them would garble a log.
_SHORTEST_SECRET, _SHORTEST_USER_NAME = 4, 12


def masked(message: str) -> str:
    """The message, with *** in the place of each credential. Use this for all that is shown."""
    for pattern in (_HEADER, _USER, _QUERY, _CONDA_TOKEN):
        message = re.sub(pattern, r"\1" + _MASK, message)
    return message


def anonymous(url: str) -> str:
    """An HTTP URL without its user and password. Unlike a masked URL it still works, so it can be stored."""
    return re.sub(r"(?i)^(https?://)[^/\s]*@", r"\1", url)


def secrets(arguments: Iterable[str]) -> Set[bytes]:
    """What has to be masked in the output of a program that is given these arguments."""
    return {text.encoded(spelling) for argument in arguments for spelling in _spellings(argument)}


class StreamMask:
    """Hides secrets in a stream of bytes, wherever the stream is cut."""

    def __init__(self, hidden: Iterable[bytes]) -> None:
        self._secrets = sorted(filter(None, hidden), key=len, reverse=True)
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """What is safe to pass on. An end that may be the start of a secret waits for the next call."""
        data = self._held + data
        for secret in self._secrets:
            data = data.replace(secret, b"***@" if secret.endswith(b"@") else b"***")  # A URL stays readable.
        cut = len(data) - max((_overlap(data, secret) for secret in self._secrets), default=0)
        self._held = data[cut:]
        return data[:cut]

    def rest(self) -> bytes:
        return self._held


def _overlap(data: bytes, secret: bytes) -> int:
    return next((size for size in range(len(secret) - 1, 0, -1) if data.endswith(secret[:size])), 0)


def _spellings(argument: str) -> Iterator[str]:
    """Each way in which a program may print the argument's secrets."""
    parts = {secret for pattern in (_HEADER, _QUERY, _CONDA_TOKEN) for _, secret in re.findall(pattern, argument)}
    for _, user in re.findall(_USER, argument):
        name, colon, password = user.partition(":")
        parts.update([password, b2a_base64(text.encoded(unquote(user)), newline=False).decode()])
        if not colon or len(name) >= _SHORTEST_USER_NAME:  # Such a name is a token.
            parts.add(name)
        if user:
            yield user + "@"
    yield from (spelling for part in parts for spelling in (part, unquote(part)) if len(spelling) >= _SHORTEST_SECRET)
