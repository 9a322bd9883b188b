"""Reading a wheel whole, in constant memory: its tags, and each native library in it."""

import base64
import csv
import hashlib
import mmap
import os
import re
import tempfile
import zipfile
import zlib
from typing import Dict, List, NamedTuple, Optional

from rocm_jax.errors import UsageError
from rocm_jax.gpu import bundles, elf
from rocm_jax.wheel import wheel_names

_LARGEST_UNPACKED = 32 << 30
_LARGEST_METADATA = 64 << 20
_CHUNK_BYTES = 1 << 20
_SIGNATURES = ("RECORD", "RECORD.jws", "RECORD.p7s")


class DamagedWheel(UsageError):
    def __init__(self, path: str, reason: object) -> None:
        super().__init__(f"{path} is truncated or damaged: {reason}", "copy, download or build it again")


class UnreadableCode(UsageError):
    def __init__(self, where: str, reason: object) -> None:
        super().__init__(
            f"cannot tell which GPUs {where} is for: {reason}",
            "build the wheel again; if its compiler is newer than this tool, update the tool",
        )


class Native(NamedTuple):
    library: elf.Library
    # The gfx targets of each of its bundles.
    bundles: List[List[str]]


class Wheel(NamedTuple):
    path: str
    name: wheel_names.WheelName
    # As its WHEEL file has them.
    tags: List[str]
    # The SHA-256 of each file outside .dist-info.
    payload: Dict[str, str]
    natives: Dict[str, Native]


def is_whole(path: str) -> bool:
    """A zip's index is written last, so this tells a finished wheel from one whose writer was killed."""
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(".dist-info/RECORD") for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def read(path: str) -> Wheel:
    os.stat(path)
    name = wheel_names.parse(path)
    if not name or not os.path.isfile(path):
        raise UsageError(f"{path} is not a wheel", "name a file like NAME-VERSION-PYTHON-ABI-PLATFORM.whl")
    with open(path, "rb") as stream:
        if stream.read(2) != b"PK":
            raise UsageError(f"{path} is not a wheel: it is no zip archive", "copy, download or build it again")
        if not zipfile.is_zipfile(stream):
            raise DamagedWheel(path, "the index at its end is missing")
        try:
            with zipfile.ZipFile(stream) as archive:
                return _read(archive, path, name)
        except (zipfile.BadZipFile, zlib.error, csv.Error, EOFError, RuntimeError, ValueError) as error:
            raise DamagedWheel(path, error) from None


def _read(archive: zipfile.ZipFile, path: str, name: wheel_names.WheelName) -> Wheel:
    members = [member for member in archive.infolist() if not member.filename.endswith("/")]
    if sum(member.file_size for member in members) > _LARGEST_UNPACKED:
        raise UsageError(f"{path} unpacks to more than {_LARGEST_UNPACKED >> 30} GiB", "split it, or strip it")
    folders = [each[: -len("WHEEL")] for each in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/WHEEL", each)]
    if len(folders) != 1 or folders[0] + "RECORD" not in archive.namelist():
        raise UsageError(f"{path} is not a wheel: it needs one .dist-info folder with WHEEL and RECORD", "name a wheel")
    info = folders[0]
    tags = sorted(re.findall(r"(?m)^Tag: *(\S+)", _text(archive, info + "WHEEL")))
    recorded = {row[0]: row[1] for row in csv.reader(_text(archive, info + "RECORD").splitlines()) if len(row) > 1}
    for signature in _SIGNATURES:
        recorded[info + signature] = ""

    payload, natives = {}, {}
    for member in members:
        hashed = _Hashed(recorded.pop(member.filename, None), member.filename)
        native = _read_member(archive, member, hashed, path)
        if native:
            natives[member.filename] = native
        if not member.filename.startswith(info):
            payload[member.filename] = hashed.sha256.hexdigest()
    lost = sorted(each for each, promise in recorded.items() if promise)
    if lost:
        raise ValueError(f"{lost[0]} is in RECORD, and not in the archive")
    return Wheel(path, name, tags, payload, natives)


class _Hashed:
    """A member's hash, and its check against RECORD."""

    def __init__(self, promise: Optional[str], name: str) -> None:
        if promise is None:
            raise ValueError(f"{name} is not in RECORD")
        self._name = name
        algorithm, _, self._promised = promise.partition("=")
        self.sha256 = hashlib.sha256()
        self._recorded = self.sha256 if algorithm in ("", "sha256") else hashlib.new(algorithm)

    def update(self, data: bytes) -> None:
        for digest in {self.sha256, self._recorded}:
            digest.update(data)

    def check(self) -> None:
        found = base64.urlsafe_b64encode(self._recorded.digest()).decode().rstrip("=")
        if self._promised and found != self._promised.rstrip("="):
            raise ValueError(f"{self._name} does not have the hash in RECORD")


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, hashed: _Hashed, path: str) -> Optional[Native]:
    with archive.open(member) as source:
        magic = source.read(len(elf.MAGIC))
        hashed.update(magic)
        chunks = iter(lambda: source.read(_CHUNK_BYTES), b"")
        if magic != elf.MAGIC:
            for chunk in chunks:
                hashed.update(chunk)
            hashed.check()
            return None
        with tempfile.TemporaryFile() as unpacked:  # ELF is read back to front, which a zip member does not allow
            unpacked.write(magic)
            for chunk in chunks:
                hashed.update(chunk)
                unpacked.write(chunk)
            hashed.check()
            unpacked.flush()
            with mmap.mmap(unpacked.fileno(), 0, access=mmap.ACCESS_READ) as image:
                return _native(image, f"{member.filename} in {path}")


def _native(image: mmap.mmap, where: str) -> Native:
    try:
        library = elf.read(image)
        return Native(
            library, [each for start, end in library.fat_binaries for each in bundles.read(image, start, end)]
        )
    except ValueError as error:
        raise UnreadableCode(where, error) from None


def _text(archive: zipfile.ZipFile, name: str) -> str:
    if archive.getinfo(name).file_size > _LARGEST_METADATA:
        raise ValueError(f"{name} is larger than {_LARGEST_METADATA >> 20} MiB")
    return archive.read(name).decode("utf-8-sig")
