"""What decides how this Python is cured: its kind, its site folders, its Triton, and the source of each helper."""

from __future__ import annotations

import hashlib
import importlib
import importlib.metadata
import importlib.util
import os
import platform
import runpy
import site
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

drivers = importlib.import_module("triton_drivers")


class Intercepted(Exception):
    """Stops Triton at the moment that it would compile, with what it would have compiled."""


def main(job: dict[str, Any]) -> dict[str, Any]:
    user_site = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    facts: dict[str, Any] = {
        "python": "{}.{}".format(*sys.version_info),
        "suffix": sysconfig.get_config_var("EXT_SUFFIX"),
        "libc": "" if os.name == "nt" else platform.libc_ver()[0],
        "sites": [sysconfig.get_path("purelib"), *user_site],
        "reads_pth": not sys.flags.no_site,
        "triton": None,
        "release": None,
        "import_error": None,
        "helpers": {},
        "obstacles": {},
    }
    spec = importlib.util.find_spec("triton")
    if not spec or not spec.origin:
        return facts
    # The hook goes where Triton is if that is the user's own folder, since the other one may be read-only.
    if user_site and Path(spec.origin).is_relative_to(user_site[0]):
        facts["sites"].reverse()
    with suppress(importlib.metadata.PackageNotFoundError):
        facts["release"] = importlib.metadata.version("triton-windows")
    try:
        facts["triton"] = importlib.import_module("triton").__version__
        facts["cache"] = user_cache()
    except Exception as error:
        return facts | {"import_error": drivers.describe_error(error)}
    with suppress(ImportError):
        facts["has_build_step"] = hasattr(importlib.import_module("triton.runtime.build"), "_build")
    if facts.get("has_build_step"):
        describe_helpers(job, facts)
    return facts


def user_cache() -> str | None:
    """Only releases that have this setting can have a helper of ours in their cache."""
    knobs = sys.modules.get("triton.knobs")
    return os.path.abspath(knobs.cache.dir) if hasattr(knobs, "cache") and knobs else None


def describe_helpers(job: dict[str, Any], facts: dict[str, Any]) -> None:
    source_key = runpy.run_path(job["compiler"])["source_key"]

    def intercept(
        name: str, src: str, _: str, __: list[str], include_dirs: list[str], *more: Any, **___: Any
    ) -> NoReturn:
        source = Path(src).read_bytes()
        found = {"key": source_key(source, include_dirs), "include_dirs": include_dirs, "libraries": more[0]}
        raise Intercepted(found | {"source": source.decode("latin-1")})

    drivers.use_cache(job["scratch"])
    sys.modules["triton.runtime.build"].__dict__["_build"] = intercept
    for backend in drivers.BACKENDS:
        try:
            driver = drivers.module(backend)
            # A container is often built where there is no GPU, so Triton must not look for the driver.
            driver._build, driver.libcuda_dirs = intercept, list
            drivers.utils(backend)
            facts["obstacles"][backend] = "something else supplies its helper"
        except Intercepted as found:
            original = Path(driver.__file__).with_name("driver.c").read_bytes().replace(b"\r\n", b"\n")
            facts["helpers"][backend] = found.args[0] | {"driver_source_sha256": hashlib.sha256(original).hexdigest()}
        except Exception as error:
            facts["obstacles"][backend] = drivers.describe_error(error)
