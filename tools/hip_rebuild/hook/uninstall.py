"""`hip-rebuild uninstall`: remove all that `install` left for one Python, and nothing else."""

from __future__ import annotations

import argparse

from gpuforge.base import console
from hip_rebuild import triton_cache
from hip_rebuild.hook import layout
from hip_rebuild.hook.layout import Layout
from hip_rebuild.target import facts, interpreter


def run(options: argparse.Namespace) -> None:
    with interpreter.opened(interpreter.find(options.python_exe, "uninstall")) as target:
        found = facts.gather(target)
        removed = [path for site in found.sites for path in Layout.inside(target.outer(site)).remove()]
        removed += triton_cache.remove(target, found)
        restored = layout.restore_site(target.path)
    for path in removed:
        if path.is_dir():
            console.note(f"{path} stays, with the files in it that are yours")
    for path in restored:
        console.note(f"took our `import site` out of {path}")
    if not removed:
        console.note(f"nothing of ours is installed in {target.path}")
    console.result(removed, {"removed": removed, "restored": restored}, as_json=options.json)
