"""The changes to Triton's driver.c that let it be built ahead of time."""

from __future__ import annotations

import re

from gpuforge.errors import UsageError
from hip_rebuild.backends import HIP, Backend
from hip_rebuild.releases import Release

ADAPTER = "hip_adapter.h"
# Each edit is a pattern that must match once, and its replacement. The hook makes HIP's too.
HIP_EDITS = {
    r'static const char \*hipLibSearchPaths\[\] = \{"[^"]*"\};': f'#include "{ADAPTER}"',
    # This is the start of that function's body, up to the check of the version.
    r"(?sm)(?<=bool initSymbolTable\(\) \{\n)((?!^\}).)*?(?=  int hipVersion = checkDriverVersion\(lib\);)": (
        "  void *lib = adapterLoadRuntime();\n  if (!lib)\n    return false;\n\n"
    ),
}
_CUDA_EDITS = {rf"(?<=CUlaunchAttribute {name} = )\{{\}};": "{0};" for name in ("clusterAttr", "clusterSchedulingAttr")}


def apply(source: bytes, backend: Backend, release: Release) -> tuple[bytes, list[str]]:
    """The edited source, and the changes as sentences for the manifest."""
    if backend == HIP:
        edits, change = HIP_EDITS, f"The HIP runtime's path is not compiled in: {ADAPTER} asks Triton for it at import."
    elif release.has_launcher:
        edits, change = _CUDA_EDITS, "clusterAttr and clusterSchedulingAttr start as {0}, because {} is not C11."
    else:
        return source, []
    for pattern, replacement in edits.items():
        source, count = re.subn(pattern.encode(), replacement.encode(), source)
        if count != 1:
            raise UsageError(
                f"this Triton's driver.c cannot be edited: the anchor `{pattern}` occurs {count} times, not once",
                "build from a release that gpuforge pins (leave out --manifest), or upgrade gpuforge",
            )
    return source, [change]
