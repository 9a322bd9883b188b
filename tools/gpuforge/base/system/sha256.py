"""The quickest SHA-256 for the amount of data at hand.

hashlib loads OpenSSL, which takes as long as CPython's own, slower code needs for most of a megabyte. An up-to-date run
hashes less than that, so OpenSSL is loaded only once a process has asked for more.
"""

import sys
from contextlib import suppress
from typing import Any

_OWN_MODULE = "_sha2" if sys.version_info >= (3, 12) else "_sha256"
_bytes_until_openssl = 512 << 10


def new(size: int) -> Any:
    """An empty hash object, for about `size` bytes."""
    global _bytes_until_openssl
    _bytes_until_openssl -= size
    if _bytes_until_openssl > 0 and "hashlib" not in sys.modules:
        with suppress(ImportError):  # Some distributions build CPython without its own hashes.
            return __import__(_OWN_MODULE).sha256()

    import hashlib

    return hashlib.sha256()


def of(data: bytes) -> str:
    digest = new(len(data))
    digest.update(data)
    return str(digest.hexdigest())
