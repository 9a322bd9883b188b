"""Giving a wheel a true manylinux tag, with nothing bundled into it and no library in it changed."""

import os
import shutil
from typing import List

from rocm_jax import processes
from rocm_jax.errors import BuildError
from rocm_jax.wheel import audit, wheels
from rocm_jax.wheel.repair_environment import RepairEnvironment


def recorded_commands(wheel: wheels.Wheel, platform: str) -> List[List[str]]:
    """For a receipt. They read the same whether `wheel` is the input or the result."""
    any_platform = os.path.basename(wheel.path).rpartition("-")[0] + "-*.whl"
    return [["python", "-m", *arguments] for arguments in _commands(wheel, platform, any_platform)]


def repaired(wheel: wheels.Wheel, platform: str, tools: RepairEnvironment, scratch: str) -> wheels.Wheel:
    """The repaired copy, in the empty folder `scratch`. A pure wheel is copied as it is."""
    name = os.path.basename(wheel.path)
    copy = shutil.copyfile(wheel.path, os.path.join(scratch, name))
    if wheel.name.platform == "any":
        return wheel._replace(path=copy)
    if not wheel.natives:
        raise BuildError(f"{name} has a platform tag, and no native library", "build it again, or tag it `any`")
    try:
        for arguments in _commands(wheel, platform, name):
            tools.run(arguments, f"repairing {name}", scratch)
    except processes.ChildError as error:
        if "too-recent versioned symbols" not in error.output:
            raise
        raise BuildError(
            f"{name} needs a newer system than {platform}: it uses {', '.join(audit.newest_symbols(wheel))}",
            "build in a container for that platform, or pass a newer --plat, which reuses what was compiled",
        ) from None
    (made,) = os.listdir(os.path.join(scratch, "out"))
    result = wheels.read(os.path.join(scratch, "out", made))
    altered = sorted({member for member, _ in set(result.payload.items()) ^ set(wheel.payload.items())})
    if altered:
        raise BuildError(
            f"repairing {name} for {platform} would add or change {', '.join(altered)}",
            "pass a newer --plat, which has more libraries of its own",
        )
    return result


def _commands(wheel: wheels.Wheel, platform: str, name: str) -> List[List[str]]:
    """auditwheel keeps every manylinux tag that it finds, and JAX's build writes one unchecked: so that goes first."""
    if wheel.name.platform == "any":
        return []
    plain = "linux_" + platform.split("_", 3)[3]
    excluded = [f"--exclude={library}" for library in audit.needed_libraries(wheel)]
    retagged = f"{name.rpartition('-')[0]}-{plain}.whl"
    return [
        ["wheel", "tags", "--remove", "--platform-tag", plain, name],
        ["auditwheel", "repair", "--plat", platform, "--only-plat", *excluded, "--wheel-dir", "out", retagged],
    ]
