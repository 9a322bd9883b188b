"""Finding the credentials in Bazel's options, and keeping them out of all that is shown or stored."""

import re
from typing import Iterable, Iterator, Set

from gpuforge.base import text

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


def secrets(options: Iterable[str]) -> Set[bytes]:
    """What has to be masked in the output of a program that is given these options."""
    return {text.encoded(spelling) for option in options for spelling in _spellings(option)}


def _spellings(option: str) -> Iterator[str]:
    """Each way in which a program may print the option's secrets."""
    from base64 import b64encode
    from urllib.parse import unquote

    parts: Set[str] = {secret for pattern in (_HEADER, _QUERY) for _, secret in re.findall(pattern, option)}
    for _, user in re.findall(_USER, option):
        name, colon, password = user.partition(":")
        parts.update([password, b64encode(text.encoded(unquote(user))).decode()])
        if not colon or len(name) >= _SHORTEST_USER_NAME:  # then it is a token
            parts.add(name)
        if user:
            yield user + "@"
    yield from (spelling for part in parts for spelling in (part, unquote(part)) if len(spelling) >= _SHORTEST_SECRET)
