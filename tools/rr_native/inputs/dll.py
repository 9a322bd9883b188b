"""The user's nvngx_dlssd.dll: is it whole, and which version of the network's kernels does it hold?

d4r knows a version by the SHA-256 of each PTX module that holds a network kernel. The modules lie in CUDA fatbins,
which are found by their magic number, and most are compressed as LZ4 blocks.
"""

import json
import mmap
import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress

from gpuforge.base import digests, memos, text
from gpuforge.errors import UsageError
from rr_native.inputs.snapshot import DLL, Snapshot
from rr_native.request import ANY_KERNELS, FromDll
from rr_native.stages import NATIVE_STAGES, family

KNOWN_KERNELS = "d4r/engine/rr/native_kernels.txt"
MAX_BYTES = 1 << 30
_FIX = f"name NVIDIA's Ray Reconstruction library, {DLL}"
_COPY_AGAIN = "copy or download it again"

_FATBIN_START = struct.pack("<IHH", 0xBA55ED50, 1, 16)
_FATBIN_HEADER_BYTES = 16
_PTX, _LZ4 = 1, 0x2000
_NETWORK_KERNEL = re.compile(rb"\.entry (cuda_dldn_engine_swin_\w+)\(")

Image = bytes | mmap.mmap
# A kernel's name, and the SHA-256 of its module.
Kernels = set[tuple[str, str]]


class Damaged(Exception):
    """The file's CUDA code is not as its own headers describe it."""


def refuse_other_files(path: str) -> None:
    """Refuse what is not a whole Windows DLL. Only headers are read, so a huge file is refused at once."""
    if not os.path.isfile(path):
        raise UsageError(f"{path} is {'not a file' if os.path.exists(path) else 'missing'}", _FIX)
    size = os.path.getsize(path)
    if not size:
        raise UsageError(f"{path} is empty", _COPY_AGAIN)
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        try:
            expected = declared_size(image)
        except struct.error:
            raise UsageError(f"{path} is cut short: it ends within its headers", _COPY_AGAIN) from None
    if expected is None:
        raise UsageError(f"{path} is not a Windows DLL", f"{_FIX}; if it is in an archive, unpack that first")
    if size < expected:
        raise UsageError(f"{path} is cut short: it has {size:,} of its {expected:,} bytes", _COPY_AGAIN)
    text.refuse_large(path, MAX_BYTES)


def refuse_unknown(source: FromDll, snapshot: Snapshot) -> None:
    """Refuse a DLL that lacks the preset's kernels, or whose kernels d4r's shaders were not written for."""
    found = _remembered_kernels(snapshot)
    if not found:
        cause = "it is another library, such as nvngx_dlss.dll, or a version whose network d4r does not know"
        raise UsageError(f"{source.dll} holds none of the Ray Reconstruction kernels: {cause}", _FIX)
    if not source.any_kernels:
        listed = text.read_text(snapshot.path(KNOWN_KERNELS))
        known = {tuple(line.split()) for line in listed.split("\n") if line.strip() and not line.startswith("#")}
        if differing := sorted({name for name, *_ in known ^ found}):
            version = re.search(rf"{DLL} ([0-9][0-9.]*[0-9])", listed)
            raise UsageError(
                f"{source.dll} is a version that d4r does not know: {len(differing)} of its network kernels, such as"
                f" {differing[0]}, are not as {snapshot.path(KNOWN_KERNELS)} lists them",
                f"use {f'version {version[1]} of ' if version else 'another '}{DLL}, or build an unverified model with"
                f" --any-kernels ({ANY_KERNELS}=1)",
            )
    if lacking := sorted(set(kernel_names(source.preset)) - {name for name, _ in found}):
        raise UsageError(f"{source.dll} has no preset {source.preset}: it lacks {lacking[0]}", "use another version")


def kernel_names(preset: str) -> list[str]:
    """The kernel of each native stage. Preset D has its own first and last."""
    variant = "_diamond_wallaby" if preset == "D" else ""
    return [f"cuda_dldn_engine_swin_{stage}{variant * (family(stage) != 'swin')}_kernel" for stage in NATIVE_STAGES]


def declared_size(image: Image) -> int | None:
    """Where the last part that a PE file's headers describe ends, or None if it is no PE file."""
    if image[:2] != b"MZ":
        return None
    (start,) = struct.unpack_from("<I", image, 0x3C)
    if start > 1 << 16:  # The DOS program before the headers is small, so this is other data.
        return None
    signature, section_count, optional_bytes, kind = struct.unpack_from("<4s2xH12xH2xH", image, start)
    if signature != b"PE\0\0":
        return None
    sections = start + 24 + optional_bytes
    parts = [struct.unpack_from("<16xII16x", image, sections + 40 * index) for index in range(section_count)]
    # The signature follows the sections. Its place is the fifth data directory of a 64-bit or a 32-bit header.
    certificate = 144 if kind == 0x20B else 128
    if certificate + 8 <= optional_bytes:
        parts.append(struct.unpack_from("<II", image, start + 24 + certificate))
    return max([sections, *(sum(part) for part in parts if all(part))])


def kernels(image: bytes) -> Kernels:
    return {
        (name.decode(), digests.of_bytes(module))
        for module in ptx_modules(image)
        for name in _NETWORK_KERNEL.findall(module)
    }


def ptx_modules(image: bytes) -> Iterator[bytes]:
    room = MAX_BYTES
    for entry in _fatbin_entries(image):
        kind, header_bytes = struct.unpack_from("<H2xI", entry)
        if kind == _PTX:
            flags, size = struct.unpack_from("<40xQ8xQ", entry) if header_bytes >= 64 else (0, 0)
            module = entry[header_bytes:]
            if flags & _LZ4 and size:
                room -= size
                if room < 0:
                    raise Damaged
                module = decompress(module, size)
            yield module


def decompress(block: bytes, size: int) -> bytes:
    """The `size` bytes of an LZ4 block, which may be followed by padding."""
    out, at = bytearray(), 0
    with suppress(IndexError):
        while True:
            count, length = divmod(block[at], 16)
            at += 1
            if count == 15:
                count, at = _long_length(block, at)
            out += block[at : at + count]
            at += count
            if len(out) >= size:
                return bytes(out[:size])
            start = len(out) - block[at] - 256 * block[at + 1]
            at += 2
            if length == 15:
                length, at = _long_length(block, at)
            length += 4
            if not 0 <= start < len(out) or len(out) + length > size:
                break
            match = out[start : start + length]
            # A match that overlaps its own output repeats the part that is there already.
            out += match if len(match) == length else (match * (length // len(match) + 1))[:length]
    raise Damaged


def _long_length(block: bytes, at: int) -> tuple[int, int]:
    end = at
    while block[end] == 255:
        end += 1
    return 15 + 255 * (end - at) + block[end], end + 1


def _fatbin_entries(image: bytes) -> Iterator[bytes]:
    at = 0
    while (start := image.find(_FATBIN_START, at)) >= 0:
        at = start + _FATBIN_HEADER_BYTES
        end = at + int.from_bytes(image[start + 8 : at], "little")
        if end > len(image):  # These bytes only look like the start of a fatbin.
            at = start + 1
            continue
        while at < end:
            header_bytes, payload_bytes = struct.unpack("<4xIQ", image[at : at + 16].ljust(16, b"\0"))
            if header_bytes < 16 or at + header_bytes + payload_bytes > end:
                raise Damaged
            yield image[at : at + header_bytes + payload_bytes]
            at += header_bytes + payload_bytes


def _remembered_kernels(snapshot: Snapshot) -> Kernels:
    """Decompressing every module takes seconds, so it is done once for each DLL."""
    path, question, reader = snapshot.path(DLL), ["rr-kernels", snapshot.state(DLL)], digests.of_file(__file__)
    answer = memos.recall(question, reader)
    if answer is None:
        with open(path, "rb") as file:
            image = file.read()
        if digests.of_bytes(image) != snapshot.state(DLL):
            raise UsageError(f"{path} changed while it was being read", "run again once it is written")
        try:
            answer = json.dumps(sorted(kernels(image)))
        except Damaged:
            raise UsageError(f"{path} is damaged: its CUDA code cannot be unpacked", _COPY_AGAIN) from None
        memos.remember(question, reader, answer)
    return {(name, digest) for name, digest in json.loads(answer)}
