"""Giving a wheel a true manylinux tag, with nothing bundled into it and no library in it changed.

auditwheel, wheel, patchelf and build are hash-locked in an environment of their own, and used only as commands.
"""

import csv
import hashlib
import io
import os
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import List, Optional, Sequence

from gpuforge.audit import manylinux, packages, tags, wheels
from gpuforge.audit.gpus import amd
from gpuforge.base import console, digests, processes
from gpuforge.errors import BuildError, ChildError, UsageError
from gpuforge.store import venvs
from rocm_jax.audit import reports
from rocm_jax.inputs import interpreters
from rocm_jax.wheel import repair_lock, wheelhouse

# The earliest time that a zip file can hold. It stands in for the time of the build.
_EPOCH = "315532800"


def ensure_tools(pythons: Sequence[str]) -> Path:
    """The Python of the tools' environment, which is made now if it is missing or damaged."""
    return venvs.python_in(venvs.ensure(interpreters.for_tools(pythons)[1], repair_lock.LOCK))


def run_tool(tools: Path, arguments: Sequence[str], step: str, scratch: str, cwd: Optional[str] = None) -> None:
    """Run `python -m ARGUMENTS`, out of reach of the user's packages, patchelf and settings for these tools."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "AUDITWHEEL_"))}
    env.update(PATH=os.pathsep.join([str(tools.parent), *os.get_exec_path()]), TMPDIR=scratch)
    env.update(SOURCE_DATE_EPOCH=_EPOCH, JAX_RELEASE="1", JAXLIB_RELEASE="1", PYTHONUTF8="1")
    argv = [str(tools), "-I", "-X", "utf8", "-m", *arguments]
    processes.stream(argv, step=step, cwd=cwd or scratch, env=env, umask=0o022)  # Modes end up in wheels.


def check_platform(tools: Path, platform: str) -> None:
    arguments = ["auditwheel", "repair", "--plat", platform, "--help"]
    try:
        run_tool(tools, arguments, "starting auditwheel", tempfile.gettempdir())
    except ChildError as error:
        if "invalid choice" not in error.output:
            raise
        fix = "pass a --plat for this processor, with the glibc of a manylinux policy"
        raise UsageError(f"auditwheel cannot repair to {platform} on this machine", fix) from None


def recorded_commands(wheel: wheels.Wheel, platform: str) -> List[List[str]]:
    """For a receipt. They read the same whether `wheel` is the input or the result."""
    any_platform = os.path.basename(wheel.path).rpartition("-")[0] + "-*.whl"
    return [["python", "-m", *arguments] for arguments in _commands(wheel, platform, any_platform)]


def repaired(wheel: wheels.Wheel, platform: str, tools: Path, scratch: str) -> wheels.Wheel:
    """The repaired copy, in the empty folder `scratch`. A pure wheel only has its metadata mended."""
    name = os.path.basename(wheel.path)
    console.note(f"repairing {name}")
    copy, is_pure, faults = os.path.join(scratch, name), wheel.name.platform == "any", list(wheel.misrecorded.values())
    if wheel.tags != wheel.name.tags:
        faults.append("the tags in WHEEL are not those of its name")
    if wheel.unhashed:
        faults.append(f"RECORD has no usable hash of {console.listed(wheel.unhashed)}")
    if faults:  # pip installs such a wheel, but `wheel tags` refuses it.
        console.warn(f"{name} gets a new WHEEL and RECORD: {'; '.join(faults)}")
        _copy_mended(wheel, copy, zipfile.ZIP_DEFLATED if is_pure else zipfile.ZIP_STORED)
    else:
        shutil.copyfile(wheel.path, copy)
    if is_pure:
        return wheels.read(copy)
    if not any(binary.host or binary.has_unknown_needs for binary in wheel.binaries.values()):
        raise BuildError(f"{name} has a platform tag, and no native library", "build it again, or tag it `any`")
    try:
        for arguments in _commands(wheel, platform, name):
            run_tool(tools, arguments, f"repairing {name}", scratch)
    except ChildError as error:
        if "too-recent versioned symbols" not in error.output:
            raise
        excess = tags.too_new(wheel, platform)
        symbols = ", ".join(sorted({symbol for each in excess.values() for symbol in each}))
        newer = tags.oldest_platform(wheel) or "with a newer tag"
        raise BuildError(
            f"{name} needs a newer system than {platform}: it uses {symbols} in {console.listed(sorted(excess))}",
            f"build in a container for that platform, or pass --plat {newer}, which reuses what was compiled",
        ) from None
    (made,) = os.listdir(os.path.join(scratch, "out"))
    result = wheels.read(os.path.join(scratch, "out", made))
    altered = sorted({member for member, _ in set(result.payload.items()) ^ set(wheel.payload.items())})
    if altered:
        cause = f"repairing {name} for {platform} would add or change {', '.join(altered)}"
        raise BuildError(cause, "pass a newer --plat, which has more libraries of its own")
    untruth = tags.untruth(result)
    if untruth:
        raise untruth
    return result


def entry(wheel: wheels.Wheel, key: str, wanted: Sequence[str]) -> wheelhouse.Entry:
    """What the wheelhouse's receipt says of a finished wheel."""
    package = packages.of_wheel(wheel)
    audit = reports.summary(package, amd.coverage(package), wanted)
    return wheelhouse.Entry(os.path.basename(wheel.path), digests.of_file(wheel.path), key, audit)


def _copy_mended(wheel: wheels.Wheel, copy: str, compression: int) -> None:
    """The copy's WHEEL file has the tags of its name, and its RECORD, which comes last, is true."""
    rows, record = io.StringIO(), wheel.info + "RECORD"
    with zipfile.ZipFile(wheel.path) as old, zipfile.ZipFile(copy, "w") as new:
        for member in sorted(old.infolist(), key=lambda member: member.filename == record):
            name, data = member.filename, old.read(member)
            if name == wheel.info + "WHEEL":
                kept = [line for line in data.splitlines() if line and not line.startswith(b"Tag:")]
                data = b"\n".join([*kept, *(f"Tag: {tag}".encode() for tag in wheel.name.tags), b""])
            if not member.is_dir():
                row = ["", ""] if name == record else [wheels.record_hash(hashlib.sha256(data)), str(len(data))]
                csv.writer(rows).writerow([name, *row])
                info = zipfile.ZipInfo(name)
                info.external_attr = member.external_attr
                new.writestr(info, rows.getvalue().encode() if name == record else data, compression)


def _commands(wheel: wheels.Wheel, platform: str, name: str) -> List[List[str]]:
    """auditwheel keeps every manylinux tag that it finds, and JAX's build writes one unchecked: so that goes first."""
    if wheel.name.platform == "any":
        return []
    plain = "linux_" + manylinux.architecture_of(platform)
    excluded = [f"--exclude={library}" for library in packages.of_wheel(wheel).needed_libraries]
    retagged = f"{name.rpartition('-')[0]}-{plain}.whl"
    return [
        ["wheel", "tags", "--remove", "--platform-tag", plain, name],
        ["auditwheel", "repair", "--plat", platform, "--only-plat", *excluded, "--wheel-dir", "out", retagged],
    ]
