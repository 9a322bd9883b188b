"""The user's nvngx_dlssd.dll: is it whole, and which version of the network's kernels does it hold?

d4r knows a version by the SHA-256 of each PTX module that holds a network kernel. The modules lie in CUDA fatbins,
which are found by their magic number.
"""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpuforge.base import digests, memos, text
from gpuforge.binaries import fatbins, pe, regions
from gpuforge.errors import UsageError
from rr_native.inputs.snapshot import DLL, Snapshot
from rr_native.request import ANY_KERNELS, FromDll
from rr_native.stages import NATIVE_STAGES, family

KNOWN_KERNELS = "d4r/engine/rr/native_kernels.txt"
MAX_BYTES = 1 << 30
_FIX = f"name NVIDIA's Ray Reconstruction library, {DLL}"
_COPY_AGAIN = "copy or download it again"

_NETWORK_KERNEL = re.compile(rb"\.entry (cuda_dldn_engine_swin_\w+)\(")

# A kernel's name, and the SHA-256 of its module.
Kernels = set[tuple[str, str]]


def refuse_other_files(path: str) -> None:
    """Refuse what is not a whole Windows DLL. Only headers are read, so a huge file is refused at once."""
    if not os.path.isfile(path):
        raise UsageError(f"{path} is {'not a file' if os.path.exists(path) else 'missing'}", _FIX)
    size = os.path.getsize(path)
    if not size:
        raise UsageError(f"{path} is empty", _COPY_AGAIN)
    with open(path, "rb") as file:
        image = regions.of_file(file)
        if not pe.is_pe(image):
            raise UsageError(f"{path} is not a Windows DLL", f"{_FIX}; if it is in an archive, unpack that first")
        try:
            expected = pe.declared_size(image)
        except ValueError:
            raise UsageError(f"{path} is cut short: it ends within its headers", _COPY_AGAIN) from None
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
    own = "_diamond_wallaby" if preset == "D" else ""
    return [f"cuda_dldn_engine_swin_{stage}{'' if family(stage) == 'swin' else own}_kernel" for stage in NATIVE_STAGES]


def kernels(image: bytes) -> Kernels:
    found = ((name, module) for module in ptx_modules(image) for name in _NETWORK_KERNEL.findall(module))
    return {(name.decode(), digests.of_bytes(module)) for name, module in found}


def ptx_modules(image: bytes) -> Iterator[bytes]:
    """Raises ValueError if the file's CUDA code is not as its own headers describe it."""
    entries = [entry for each in fatbins.search(regions.of_bytes(image)) for entry in each if entry.kind == fatbins.PTX]
    if sum(entry.unpacked_size for entry in entries) > MAX_BYTES:
        raise ValueError("its modules are too large")
    return (entry.unpack() for entry in entries)


def _remembered_kernels(snapshot: Snapshot) -> Kernels:
    """Decompressing every module takes seconds, so it is done once for each DLL."""
    path, question = snapshot.path(DLL), ["rr-kernels", snapshot.state(DLL)]
    reader = [digests.of_file(__file__), digests.of_package(fatbins.__file__)]
    if (answer := memos.recall(question, reader)) is None:
        try:
            answer = json.dumps(sorted(kernels(Path(path).read_bytes())))
        except ValueError:
            raise UsageError(f"{path} is damaged: its CUDA code cannot be unpacked", _COPY_AGAIN) from None
        if not snapshot.is_unchanged(DLL):
            raise UsageError(f"{path} changed while it was being read", "run again once it is written")
        memos.remember(question, reader, answer)
    return {(name, digest) for name, digest in json.loads(answer)}
