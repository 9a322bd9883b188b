"""Reading a wheel whole, in constant memory: its tags, its RECORD, and each binary in it."""

import base64
import codecs
import csv
import errno
import hashlib
import os
import re
import tempfile
import zipfile
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Collection, Dict, Iterator, List, NamedTuple, Optional, Tuple

from gpuforge.audit import contents
from gpuforge.audit.contents import Binary
from gpuforge.base import console
from gpuforge.binaries import regions
from gpuforge.errors import UsageError

COPY_AGAIN = "copy, download or build it again"

_NAME = r"([\w.]+)-([\w.!+]+)(?:-\d\w*)?-([\w.]+)-([\w.]+)-([\w.]+)\.whl"
_LARGEST_UNPACKED = 32 << 30
_LARGEST_METADATA = 64 << 20
# zipfile unpacks this many bytes of an LZMA or bzip2 member at once, however large they turn out.
_CHUNK_BYTES, _CHUNK_BYTES_UNBOUNDED = 1 << 19, 1 << 12
_UNRECORDED = ("RECORD", "RECORD.jws", "RECORD.p7s")
_HASHES = {name for name in hashlib.algorithms_guaranteed if not name.startswith("shake")}


class DamagedWheel(UsageError):
    def __init__(self, path: str, reason: object) -> None:
        super().__init__(f"{path} is truncated or damaged: {reason}", COPY_AGAIN)


class WheelName(NamedTuple):
    distribution: str
    version: str
    python: str
    abi: str
    platform: str

    @property
    def tags(self) -> List[str]:
        pythons, abis, platforms = (part.split(".") for part in (self.python, self.abi, self.platform))
        return sorted(f"{python}-{abi}-{platform}" for python in pythons for abi in abis for platform in platforms)


class Wheel(NamedTuple):
    path: str
    name: WheelName
    # Its .dist-info folder, with a slash at the end.
    info: str
    # As its WHEEL and METADATA files have them.
    tags: List[str]
    requires: List[str]
    # The SHA-256 of each file outside .dist-info.
    payload: Dict[str, str]
    binaries: Dict[str, Binary]
    # For each file that RECORD is wrong about, a sentence that says how.
    misrecorded: Dict[str, str]
    # The files of which RECORD has no hash that `wheel tags` accepts.
    unhashed: List[str]

    @property
    def damage(self) -> str:
        """Tools that retag a wheel often leave RECORD stale for its metadata, and pip installs it, so that passes."""
        return console.listed([fault for name, fault in self.misrecorded.items() if not name.startswith(self.info)], 1)


def parse_name(path: str) -> Optional[WheelName]:
    match = re.fullmatch(_NAME, os.path.basename(path))
    return WheelName(*match.groups()) if match else None


def read(path: str) -> Wheel:
    os.stat(path)
    name = parse_name(path)
    if not name or not os.path.isfile(path):
        raise UsageError(f"{path} is not a wheel", "name a file like NAME-VERSION-PYTHON-ABI-PLATFORM.whl")
    with open(path, "rb") as stream, ThreadPoolExecutor(1) as thread:
        if stream.read(2) != b"PK":
            raise UsageError(f"{path} is not a wheel: it is no zip archive", COPY_AGAIN)
        with _damage_reported(path):
            archive = zipfile.ZipFile(stream)
        wheel, recorded = _described(archive, path, name)
        for member in (member for member in archive.infolist() if not member.filename.endswith("/")):
            file, promise = member.filename, recorded.pop(member.filename, None)
            algorithm = (promise or "").partition("=")[0]
            digests = {each: hashlib.new(each) for each in {"sha256", algorithm} & _HASHES}
            binary = _read_member(_chunks(archive, member, path), digests.values(), thread)
            if binary:
                wheel.binaries[file] = binary
            if not file.startswith(wheel.info):
                wheel.payload[file] = digests["sha256"].hexdigest()
            if promise is None:
                wheel.misrecorded[file] = f"{file} is not in RECORD"
            elif promise and (algorithm not in digests or record_hash(digests[algorithm]) != promise):
                wheel.misrecorded[file] = f"{file} does not have the hash in RECORD"
    for file in filter(recorded.get, recorded):
        wheel.misrecorded[file] = f"{file} is in RECORD, and not in the archive"
    return wheel


def record_hash(digest: Any) -> str:
    return f"{digest.name}={base64.urlsafe_b64encode(digest.digest()).decode()}".rstrip("=")


def _described(archive: zipfile.ZipFile, path: str, name: WheelName) -> Tuple[Wheel, Dict[str, str]]:
    """The wheel without its files, and the hash that RECORD has of each, which may be empty."""
    if sum(member.file_size for member in archive.infolist()) > _LARGEST_UNPACKED:
        raise UsageError(f"{path} unpacks to more than {_LARGEST_UNPACKED >> 30} GiB", "split it, or strip it")
    names = archive.namelist()
    folders = [each[: -len("WHEEL")] for each in names if re.fullmatch(r"[^/]+\.dist-info/WHEEL", each)]
    if len(folders) != 1 or folders[0] + "RECORD" not in names:
        raise UsageError(f"{path} is not a wheel: it needs one .dist-info folder with WHEEL and RECORD", "name a wheel")
    info = folders[0]
    with _damage_reported(path):
        tags = sorted(tag.decode() for tag in re.findall(rb"(?m)^Tag: *([!-~]+)", _metadata(archive, info + "WHEEL")))
        requires = requirements(_metadata(archive, info + "METADATA") if info + "METADATA" in names else b"")
        record = _metadata(archive, info + "RECORD")
        rows = csv.reader(record.decode("utf-8-sig").splitlines())
        recorded = {row[0]: row[1].rstrip("=") for row in rows if len(row) > 1}
    exempt = {info + each: "" for each in _UNRECORDED}
    files = (file for file in names if not file.endswith("/") and file not in exempt)
    unhashed = [file for file in files if not re.match("sha(256|384|512)=", recorded.get(file, ""))]
    if record.startswith(codecs.BOM_UTF8):  # `wheel tags` takes it for the start of the first name.
        unhashed += list(recorded)[:1]
    return Wheel(path, name, info, tags, requires, {}, {}, {}, unhashed), {**recorded, **exempt}


@contextmanager
def _damage_reported(path: str) -> Iterator[None]:
    """zipfile and each of its decompressors raise errors of their own for bad data, and these share no base class."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # the disk's fault
            raise
        raise DamagedWheel(path, str(error) or type(error).__name__) from None


def requirements(metadata: bytes) -> List[str]:
    return [each.decode() for each in re.findall(rb"(?m)^Requires-Dist: *([ -~]+)", metadata)]


def _chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: str) -> Iterator[bytes]:
    is_bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    with _damage_reported(path), archive.open(member) as source:
        yield from iter(lambda: source.read(_CHUNK_BYTES if is_bounded else _CHUNK_BYTES_UNBOUNDED), b"")


def _read_member(chunks: Iterator[bytes], digests: Collection[Any], thread: Executor) -> Optional[Binary]:
    """The `thread` unpacks the next chunk while this one hashes and writes the last."""
    chunk = next(chunks, b"")
    is_binary = chunk.startswith(contents.MAGICS)
    # ELF is read back to front, which a zip member does not allow.
    with tempfile.TemporaryFile() if is_binary else open(os.devnull, "wb") as unpacked:
        while chunk:
            coming = thread.submit(next, chunks, b"")
            unpacked.write(chunk)
            for digest in digests:
                digest.update(chunk)
            chunk = coming.result()
        return contents.read(regions.of_file(unpacked), with_symbols=True) if is_binary else None


def _metadata(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > _LARGEST_METADATA:
        raise ValueError(f"{name} is larger than {_LARGEST_METADATA >> 20} MiB")
    return archive.read(name)
