"""CUDA to PTX, by nvcc's own two steps: the host's preprocessor, and then cicc.

cicc reads nothing but the preprocessor's output, so that text is a key which cannot be stale, whatever headers,
options and variables went into it.
"""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Sequence
from functools import cache as remembered
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import console, digests, files, processes, text
from gpuforge.store import cache
from ptx_fuel.compiling import jobs, preprocessor, snapshots
from ptx_fuel.compiling.jobs import Job
from ptx_fuel.compiling.snapshots import Fingerprint
from ptx_fuel.compiling.sources import OPTION_VARIABLES, Sources, variables
from ptx_fuel.compiling.toolchain import Toolchain
from ptx_fuel.data import names

_TIG_ARCH = 70
_CICC_VARIABLES = ("LD_PRELOAD", "NVVM", "LIBNVVM", "NV_", "CICC")


class Compiled(NamedTuple):
    ptx: str
    fingerprint: Fingerprint
    command: list[str]
    key: str  # This is a hash of everything that decided the PTX.


def to_ptx(sources: Sources, toolchain: Toolchain, arch: str | None = None, flags: Sequence[str] = ()) -> Compiled:
    """The PTX of the sources. A PTX file is only read."""
    if sources.is_ptx:
        # The file is read only once, so that the hash is of this text even if the file is being saved.
        data = text.read_bytes(sources.base / sources.files[0])
        digest = digests.of_bytes(data)
        return Compiled(
            data.decode("utf-8-sig", "replace"), Fingerprint(digest, {sources.files[0]: digest}), [], digest
        )
    asked = snapshots.question(sources, toolchain, arch, flags)
    options = _options(sources, arch or str(max(_TIG_ARCH, oldest_arch(toolchain))), flags)
    with (
        cache.workspace("nvcc", asked) as workspace,
        files.scratch(str(workspace / "scratch")) as scratch,
    ):
        start = time.time_ns()
        job = jobs.plan(sources, toolchain, options, Path(scratch))
        preprocessed, hashes, snapshot = preprocessor.preprocess(job, toolchain)
        key = digests.of_data([digests.of_content(__file__), _key(job, preprocessed), hashes, toolchain.inputs()])
        ptx = text.read_text(cache.result("ptx", key, lambda folder: _compile(job, folder)) / "module.ptx")
    ptx = names.without_hashes(ptx)
    fingerprint = Fingerprint(digests.of_bytes(ptx.encode()), hashes)
    if snapshot and snapshot.is_older_than(start):
        snapshots.remember(asked, snapshot, fingerprint)
    return Compiled(ptx, fingerprint, ["nvcc", *options, *sources.files], key)


@remembered
def oldest_arch(toolchain: Toolchain) -> int:
    listed = processes.run([toolchain.nvcc(), "--list-gpu-arch"], step="asking nvcc for its architectures").stdout
    return min(map(int, re.findall(r"compute_(\d+)", listed)), default=_TIG_ARCH)


def _options(sources: Sources, arch: str, flags: Sequence[str]) -> list[str]:
    options = ["-ptx", "-arch", f"compute_{arch}", "-code", f"sm_{arch}", *flags]
    if sources.fast_math:
        options.append("--use_fast_math")
    if sources.joined:  # TIG's script passes this flag, which matters only if a variable adds -G.
        options.append("-dopt=on")
    options += [argument for folder in sources.includes for argument in ("-I", folder)]
    return [*options, *(argument for macro in sources.defines for argument in ("-D", macro))]


def _key(job: Job, preprocessed: bytes) -> object:
    """All that cicc depends on. The folder shows in the PTX only as line information, which options ask for."""
    scratch = str(job.scratch)
    place = job.cicc.index("--orig_src_path_name") + 1 if "--orig_src_path_name" in job.cicc else 0
    shows_place = any(name in variables() for name in OPTION_VARIABLES) or {"-g", "-generate-line-info"} & {*job.cicc}
    return [
        digests.of_bytes(preprocessed.replace(os.fsencode(scratch), b"")),
        [argument.replace(scratch, "") for at, argument in enumerate(job.cicc) if at != place],
        job.sources.base.resolve() if shows_place else None,
        [digests.of_file(path) for path in jobs.cicc_files(job) if os.path.isfile(path)],
        {name: value for name, value in job.environment.items() if name.startswith(_CICC_VARIABLES)},
    ]


def _compile(job: Job, folder: Path) -> None:
    with console.progress(f"compiling {job.sources.shown}"):
        jobs.run(job, job.cicc)
    shutil.copyfile(job.scratch / "module.ptx", folder / "module.ptx")
