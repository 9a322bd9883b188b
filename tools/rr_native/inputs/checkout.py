"""The user's checkout of d4r. Its files are read as text and run as programs, and never imported."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from gpuforge.base import console, git_refs, pins
from rr_native.inputs.snapshot import Snapshot
from rr_native.request import ANY_KERNELS, GFX11, MIX, RELAXED, FromDll, Request

SOURCES = "d4r/engine/rr/"
BUILDER = f"{SOURCES}build_native_model.py"

_PIN = {"commit": "[0-9a-f]{40}"}
# The options that rr-native relies on and that not every version of a script has.
_OPTIONS = {
    "compile_rr.py": ("--dll", "--network-bindings-only"),
    **dict.fromkeys(("swin_ref.py", "enc0_ref.py", "dec0_ref.py"), ("--extract",)),
}
# The scripts, macros and variables of d4r's builder. One that names others builds in a way that rr-native does not.
_BUILDER_TERM = re.compile(r"""(\w+\.py)['"](?!s)|['"]-D(\w+)|\b(D4R_RR_\w+)['"]""")
_KNOWN_TERMS = {
    *("extract_dlss_ptx.py", "compile_rr.py", "dll_weights.py", "swin_pack.py", "dec0_pack.py", "enc0_pack.py"),
    *("gen_enc0_m.py", "widen_weights.py", "spv_exact_convert.py"),
    *("RR_EXACT_CONVERT", "RR_PRESET_D", "RR_RELAXED", "RR_NATIVE", "RR_MIX", "RR_GFX11", "W_WIDE"),
    *(RELAXED, MIX, GFX11, ANY_KERNELS),
}


def pinned_commit(request: Request) -> str:
    return str(pins.load("rr_native_dll" if isinstance(request.source, FromDll) else "rr_native", _PIN)["commit"])


def problems(request: Request, snapshot: Snapshot, needed: Collection[str], macros: Iterable[str]) -> list[str]:
    """How the checkout is too old or too new to run the files `needed` with these `macros`."""
    if not snapshot.listing(SOURCES):
        return [f"{request.d4r} is not a checkout of d4r that has engine/rr/; name one with --d4r-dir or $D4R_DIR"]

    def content(name: str) -> str:
        return Path(snapshot.path(name)).read_text("utf-8", "replace") if snapshot.is_file(name) else ""

    found = []
    for name in sorted(needed):
        if not snapshot.is_file(name):
            found.append(f"{snapshot.path(name)} is missing")
        elif lacking := [option for option in _OPTIONS.get(Path(name).name, ()) if option not in content(name)]:
            found.append(f"{snapshot.path(name)} has no option {lacking[0]}")
    # A compiler ignores a macro that no shader tests, and the model would be of another kind than was asked for.
    shaders = (SOURCES + name for name in snapshot.listing(SOURCES) if name.endswith((".comp", ".glsl")))
    tested = set(re.findall(r"\bRR_\w+", "\n".join(map(content, shaders))))
    unknown = [name for macro in macros if (name := macro.partition("=")[0]) not in tested]
    found += [f"the shaders in {snapshot.path(SOURCES)} do not know the macro {name}" for name in unknown]
    if isinstance(request.source, FromDll):
        terms = {"".join(groups) for groups in _BUILDER_TERM.findall(content(BUILDER))}
        if newer := sorted(terms - _KNOWN_TERMS):
            found.append(f"{snapshot.path(BUILDER)} uses {', '.join(newer)}, so it is newer than rr-native")
    return found


def warn_unless_pinned(request: Request) -> None:
    head, pinned = git_refs.commit_at(request.d4r) or "", pinned_commit(request)
    if head != pinned:
        console.warn(f"{request.d4r} is at {head[:12] or 'no known commit'}; rr-native follows d4r {pinned[:12]}")
