"""A user's machine that cannot compile: a Python with no headers, a real Triton, a stale CC, and an empty PATH."""

import json
import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

from gpuforge.base import digests, pins
from gpuforge.provision import archives, downloads, toolchains
from gpuforge.store import cache
from hip_rebuild import cli, load_test, releases
from hip_rebuild.backends import BACKENDS
from hip_rebuild.helper import request, wheels
from hip_rebuild.target import wine
from hip_rebuild_support import running

LAUNCH = Path(__file__).with_name("launch_kernel.py")
CPU_FUNCTIONS = Path(__file__).with_name("cpu_functions.py")
LAUNCHED = "0x2000 grid=5,6,7 threads=128 shared=0 (0x1234567890, 33, 1099511627776, 1.50)"
STALE_CC = "no-such-compiler"
TEST_PINS = pins.load("hip_rebuild_tests")
WHEELS = {
    "linux": TEST_PINS["linux"],
    "windows": TEST_PINS["windows"] | {version: pin["wheels"] for version, pin in releases.load()["releases"].items()},
}
# All but the profiler, the disassemblers and the plug-ins, which are half of a wheel.
_NEEDED = (
    "*.py",
    "*.c",
    "*.cc",
    "*.h",
    "*.hpp",
    "*.bc",
    "*.txt",
    "*/libtriton*",
    "*/ptxas*",
    "*/x64/*",
    "*.dist-info/*",
)


def unpacked(wheel, keep=_NEEDED):
    return cache.entry(
        "test-wheels", [wheel["sha256"], keep], lambda folder: archives.extract(downloads.fetch(wheel), folder, keep)
    )


def link_all(source, folder, but=()):
    folder.mkdir(parents=True, exist_ok=True)
    for path in source.iterdir():
        if path.name not in but and not (folder / path.name).exists():
            (folder / path.name).symlink_to(path)


class Machine:
    """Its large files are links into the cache, so that one costs next to nothing."""

    launcher = ()

    def __init__(self, folder, python, environment):
        self.version = python
        self.folder = folder / "Pythön 山田"
        self.triton_cache = folder / "triton-cache"
        inherited = {name: value for name, value in environment.items() if not name.startswith(("PYTHON", "TRITON_"))}
        self.env = inherited | {"CC": STALE_CC, "CXX": STALE_CC}

    def add_triton(self, version):
        for old in self.site.glob("triton*"):
            old.unlink()
        link_all(unpacked(WHEELS[self.system][version][self.version]), self.site)
        if version < "3.3":
            link_all(unpacked(TEST_PINS["setuptools"]), self.site)
        if version < "3.2" and self.system == "linux":
            # This release gives the path of ptxas to a shell without quotes.
            self.env["TRITON_PTXAS_PATH"] = str((self.site / "triton/backends/nvidia/bin/ptxas").resolve())
        return self

    def own_triton(self):
        """Turn the link to Triton into a folder whose entries a test may move. Its Python files are copies."""

        def place(source, target):
            (shutil.copyfile if source.endswith(".py") else os.symlink)(source, target)

        folder = self.site / "triton"
        shared = folder.resolve()
        folder.unlink()
        return shutil.copytree(shared, folder, copy_function=place)

    def start(self, *argv, env=None, before=()):
        command = [*before, *self.launcher, self.python, *argv]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        environment = self.env | self.bare | (env or {})
        return subprocess.Popen(command, env=environment, encoding="utf-8", errors="replace", **pipes)

    def run(self, *argv, **options):
        return running.finish(self.start(*argv, **options))

    def start_launch(self, backend="cuda", **options):
        return self.start(self.inner(LAUNCH), backend, self.inner(self.driver(backend)), **options)

    def launch(self, backend="cuda", **options):
        """Launch a kernel on an empty Triton cache."""
        shutil.rmtree(self.triton_cache, ignore_errors=True)
        return running.finish(self.start_launch(backend, **options))

    def compile_functions(self, *names, **options):
        """What cpu_functions.py reports, if each function equals eager."""
        done = self.run(self.inner(CPU_FUNCTIONS), *names, **options)
        assert done.returncode == 0 and "gpuforge:" not in done.stderr, done.stdout + done.stderr
        return json.loads(done.stdout.splitlines()[-1]) | {"stderr": done.stderr}

    def tool(self, action, *argv, env=None, **options):
        argv = [action, "--python-exe", self.python, *argv]
        return running.run(*argv, cwd=self.folder.parent, env=self.env | (env or {}), **options)

    def install(self, *argv, **options):
        done = self.tool("install", *argv, **options)
        assert done.returncode == 0, done.stderr
        return done

    def copy_of(self, other):
        """Become a copy of a machine in another folder. They share their files: replace one, and never edit it."""
        shutil.rmtree(self.folder)
        shutil.copytree(other.folder, self.folder, symlinks=True, copy_function=os.link)
        return self

    def add_hook(self, other):
        """Share the hook of another machine of this system, which is much quicker than to install it."""
        for path in other.site.glob("gpuforge_triton*"):
            copy = partial(shutil.copytree, copy_function=os.link) if path.is_dir() else os.link
            copy(path, self.site / path.name)
        return self

    def listing(self):
        """The names of its own files and folders, without the bytecode of its standard library."""
        paths = (Path(parent, name) for parent, folders, names in os.walk(self.folder) for name in folders + names)
        ours = (path for path in paths if "__pycache__" not in path.parts or path.is_relative_to(self.site))
        return sorted(path.relative_to(self.folder).as_posix() for path in ours)

    @property
    def hook(self):
        return self.site / "gpuforge_triton"


class Linux(Machine):
    system = "linux"
    inner = staticmethod(str)

    def __init__(self, folder, python, toolchain=None):
        super().__init__(folder, python, os.environ)
        prefix, library = toolchains.ensure(toolchain or f"python-{python}"), f"lib/python{python}"
        self.prefix = prefix
        link_all(prefix / library, self.folder / library, but=["site-packages"])
        link_all(prefix / "lib", self.folder / "lib")
        self.site.mkdir()
        self.python.parent.mkdir()
        shutil.copy(prefix / f"bin/python{python}", self.python)
        self.bare = {"PATH": str(folder / "nothing")}
        self.env |= {"LD_LIBRARY_PATH": str(self.driver("cuda").parent), "TRITON_CACHE_DIR": str(self.triton_cache)}
        self.env |= {"PYTHONNOUSERSITE": "1"}

    @property
    def python(self):
        return self.folder / "bin/python"

    @property
    def site(self):
        return self.folder / f"lib/python{self.version}/site-packages"

    def driver(self, backend):
        return linux_driver(backend)

    def add_rocm(self):
        # Up to 3.4, Triton links a kernel with ROCm's lld, and passes `-flavor gnu` first.
        linker = self.folder.with_name("ld.lld")
        zig = toolchains.ensure("zig") / "ziglang/zig"
        linker.write_text(f'#!/bin/sh\n[ "$1" != -flavor ] || shift 2\nexec "{zig}" ld.lld "$@"\n')
        linker.chmod(0o755)
        self.env |= {"TRITON_LIBHIP_PATH": str(self.driver("hip")), "TRITON_HIP_LLD_PATH": str(linker)}
        return self


class LinuxWithTorch(Linux):
    """It has conda-forge's PyTorch for the CPU, since PyPI's for Linux comes with 3 GB of CUDA."""

    def __init__(self, folder):
        super().__init__(folder, "3.12", "test-pytorch")
        link_all(self.prefix / "lib/python3.12/site-packages", self.site)
        link_all(self.prefix / "include", self.folder / "include", but=["python3.12"])
        # This PyTorch looks for its headers under the prefix that conda would have written into sysconfig.
        (self.site / "prefix.pth").write_text(
            "import sys, sysconfig; sysconfig.get_config_vars()['prefix'] = sys.prefix"
        )
        self.temporary = folder / "Zoë's files - copy"
        self.temporary.mkdir(parents=True)
        # Bytecode must stay out of the cache's sealed folders, and torch is slow to import without it.
        self.env |= {"TMPDIR": str(self.temporary), "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}


class Windows(Machine):
    """Laid out as the embeddable package is: a ._pth file, all DLLs in one folder, and neither venv nor pip."""

    system = "windows"
    inner = staticmethod(wine.windows_path)

    def __init__(self, folder, python, environment):
        super().__init__(folder, python, environment)
        prefix = toolchains.ensure(f"windows-python-{python}")
        link_all(prefix / "Lib", self.folder / "stdlib", but=["site-packages", "venv", "ensurepip"])
        self.site.mkdir(parents=True)
        for pattern in ("*.dll", "DLLs/*.pyd", "Library/bin/*.dll"):
            for path in prefix.glob(pattern):
                if not (self.folder / path.name).exists():
                    (self.folder / path.name).symlink_to(path)
        shutil.copy(prefix / "python.exe", self.python)
        self.pth.write_bytes(b"stdlib\r\n.\r\nimport site\r\n")
        self.launcher, self.bare = wine.launcher(), {}
        self.env |= {"TRITON_CACHE_DIR": self.inner(self.triton_cache)}

    @property
    def python(self):
        return self.folder / "python.exe"

    @property
    def site(self):
        return self.folder / "Lib/site-packages"

    @property
    def pth(self):
        return self.folder / f"python{self.version.replace('.', '')}._pth"

    def driver(self, backend):
        [wanted] = request.resolve(cli.parser().parse_args(["--backend", backend]))
        return load_test.standin(wanted)

    def with_driver(self):
        """The variables under which a program finds the stand-in for NVIDIA's driver by its name."""
        return {"WINEPATH": self.inner(self.driver("cuda").parent)}

    def add_torch(self):
        for wheel in [*TEST_PINS["torch_windows"], TEST_PINS["setuptools"]]:
            link_all(unpacked(wheel, archives.EVERYTHING), self.site, but=["distutils-precedence.pth"])
        # Wine lacks the calls by which Intel's OpenMP reads the processor's layout.
        self.env |= {"KMP_AFFINITY": "disabled", "TORCHINDUCTOR_CACHE_DIR": self.inner(self.folder.parent / "inductor")}
        return self

    def add_rocm(self):
        self.env |= {"TRITON_LIBHIP_PATH": self.inner(self.driver("hip"))}
        return self


def linux_driver(backend):
    """The stand-in of the load test, built for Linux."""
    name = {"cuda": "libcuda.so.1", "hip": "libamdhip64.so"}[backend]
    example = Path(load_test.__file__).with_name("example")

    def make(folder):
        triton = wheels.sources(BACKENDS[backend], running.default_release(backend), None) / BACKENDS[backend].folder
        sources = ["-xc", example / f"standin_{backend}.c", "-xc", example / "standin_neighbour.c"]
        options = ["-shared", "-fPIC", f"-I{triton}/include", f"-Wl,-soname={name}", "-o", folder / name]
        subprocess.run(["g++", *sources, *options], check=True)

    return cache.entry("test-wheels", [name, digests.of_package(load_test.__file__)], make) / name


def assert_launched(done):
    assert done.stdout.strip().endswith(LAUNCHED), done.stdout + done.stderr
    assert "gpuforge" not in done.stderr
