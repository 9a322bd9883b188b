"""Interpreters and published files, from gpuforge, which runs in another process because it needs a newer Python."""

import functools
import os
import subprocess
import sys
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[2] / "tools"
MODERN_PYTHON = os.environ.get("GPUFORGE_PYTHON", sys.executable)
# Taken before a test points the cache elsewhere, so that nothing is downloaded twice.
_ENVIRONMENT = dict(os.environ, PYTHONPATH=str(TOOLS))

_SDIST = """
pin = pins.load("rocm_jax")["sdist"]
def make(folder):
    (folder / "pin.txt").write_text("{name}=={version} --hash=sha256:{sha256}".format(**pin))
    arguments = ["download", "--no-deps", "--no-binary=jax", "-r", folder / "pin.txt", "-d", folder]
    pip.run([sys.executable, "-I", "-m", "pip"], arguments, step="downloading the jax sdist")
print(next(cache.entry("downloads", pin, make).glob("*.tar.gz")))
"""


@functools.lru_cache(maxsize=None)
def ask(code):
    imports = (
        "import sys\nfrom gpuforge.base import pins, pip\nfrom gpuforge.store import cache\n"
        "from gpuforge.provision import downloads, interpreters\n"
    )
    return os.fsdecode(subprocess.check_output([MODERN_PYTHON, "-c", imports + code], env=_ENVIRONMENT).strip())


def python(version):
    return Path(ask(f"print(interpreters.ensure({version!r}))"))


def wheel(which):
    return Path(ask(f"print(downloads.fetch(pins.load('rocm_jax')['wheels'][{which!r}]))"))


def clang():
    """The folder with clang++, lld, clang-offload-bundler and llvm-objcopy."""
    return Path(ask("from gpuforge.provision import toolchains; print(toolchains.ensure('clang'))")) / "bin"


def sdist():
    return Path(ask(_SDIST))
