"""`status` fails when a kernel does and names the cause. Each test then applies the printed fix, and launches one."""

import json
import os
import re
import shlex
import shutil
import sys

import pytest

from gpuforge.provision import toolchains
from gpuforge_support import disks
from hip_rebuild_support import machines, running

pytestmark = pytest.mark.slow


def status(machine, before=(), env=None):
    """What it reports. It must leave the cache as it was."""
    cache = machine.triton_cache.exists() and running.contents(machine.triton_cache), [*machine.triton_cache.rglob("*")]
    done = machine.tool("status", "--backend", "cuda", "--json", command=[*before, *running.COMMAND], env=env)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 4), done.stderr
    assert cache == (
        machine.triton_cache.exists() and running.contents(machine.triton_cache),
        [*machine.triton_cache.rglob("*")],
    )
    return report


def launch(machine, **options):
    """Launch a kernel on the cache as it is."""
    return running.finish(machine.start_launch(**options))


def assert_fails(machine, cause, **options):
    """Returns the fix."""
    assert launch(machine, **options).returncode != 0
    report = status(machine, **options)
    assert not report["ok"] and cause in report["causes"][0], report
    return report["cure"]


def assert_works(machine, **options):
    machines.assert_launched(launch(machine, **options))
    report = status(machine, **options)
    assert report["ok"], report


def apply_install(machine, fix):
    program, *argv = shlex.split(re.fullmatch("run `(.*)`", fix)[1])
    assert program == "hip-rebuild"
    done = running.run(*argv, cwd="/", env=machine.env | {"LD_LIBRARY_PATH": ""})
    assert done.returncode == 0, done.stderr


def with_gcc(machine, installed):
    """Give a machine that has no hook a compiler that works."""
    machine.bare = {}
    machine.env |= {"CC": "gcc", "CPATH": str(installed.hook / "python" / machine.version)}
    return machine


def mounted(options, folder):
    """What goes before a command to run it with an empty file system on that folder."""
    disks.require_namespaces()
    script = f'{shutil.which("mount")} -t tmpfs -o {options} none "$1" && shift && exec "$@"'
    return [shutil.which("unshare"), "--map-root-user", "--mount", "/bin/sh", "-c", script, "sh", str(folder)]


def test_no_compiler(linux):
    machine = linux().add_triton("3.6.0")
    fix = assert_fails(machine, "CC is stale: it names 'no-such-compiler'")
    del machine.env["CC"]
    causes = status(machine, env=machine.bare)["causes"]
    assert "no C headers" in causes[0] and causes[1] == "there is no C compiler on PATH"
    apply_install(machine, fix)
    assert_works(machine)


def test_each_backend_that_has_a_driver_is_tried(cured):
    done = cured.add_rocm().tool("status")
    steps = [f"{backend} {step}: works" for backend in ("cuda", "hip") for step in ("helper", "kernel", "launcher")]
    assert (done.returncode, done.stdout.splitlines()[1:]) == (0, ["hook: gpuforge's", *steps])
    assert not cured.triton_cache.exists()


def test_no_driver(cured):
    report = status(cured, env={"LD_LIBRARY_PATH": ""})
    assert "no cuda driver was found" in report["causes"][0] and "install the GPU's driver" in report["cure"]


def test_a_damaged_hook(cured):
    (cured.hook / "ziglang/zig").unlink()
    apply_install(cured, assert_fails(cured, "the hook is damaged"))
    machines.assert_launched(launch(cured))


@pytest.mark.own_gcc
def test_a_cache_with_a_bad_helper_or_one_of_another_python(linux, installed, tmp_path):
    """Triton 3.1 gives the modules of every CPython the same name, and loads whatever has that name."""
    machine = with_gcc(linux("3.10").add_triton("3.1.0"), installed)
    machine.env["LIBRARY_PATH"] = str(tmp_path)
    (tmp_path / "libcuda.so").symlink_to(machine.driver("cuda"))
    launch(machine, env={"CPATH": str(installed.hook / "python/3.13")})
    [helper] = machine.triton_cache.glob("*/cuda_utils.so")
    foreign = helper.read_bytes()

    # The loader crashes on the one that is cut short.
    for content in (foreign[:5000], foreign):
        helper.write_bytes(content)
        fix = assert_fails(machine, f"a module that is damaged, or is for another Python: {machine.triton_cache}")
    apply_install(machine, fix)
    assert_works(machine)
    assert helper.read_bytes() == foreign


@pytest.mark.own_gcc
def test_a_cache_entry_that_a_crash_left_empty(linux, installed):
    machine = with_gcc(linux().add_triton("3.6.0"), installed)
    assert_works(machine)
    # A sound helper from the cache is not blamed when the next step fails.
    [launcher] = machine.triton_cache.glob("*/__triton_launcher*.so")
    launcher.rename(aside := launcher.with_name("aside"))
    assert_fails(machine, "CC is stale", env={"CC": machines.STALE_CC})
    aside.rename(launcher)

    [group] = machine.triton_cache.glob("*/__grp__kernel.json")
    group.write_bytes(b"")
    apply_install(machine, assert_fails(machine, str(group.parent)))
    assert_works(machine)


def test_the_hook_builds_again_whatever_is_damaged_in_the_cache(cured):
    machines.assert_launched(launch(cured))
    for pattern, keep in (("*/*.so", 5000), ("*/kernel.cubin", 0), ("*/kernel.json", 10)):
        sound = {path: path.read_bytes() for path in cured.triton_cache.glob(pattern)}
        for path, content in sound.items():
            path.write_bytes(content[:keep])
        machines.assert_launched(launch(cured))
        assert sound and all(path.stat().st_size > keep for path in sound)


@pytest.mark.parametrize(("options", "cause"), [("noexec", "mounted noexec"), ("ro", "cannot be written to")])
def test_a_cache_on_a_mount_that_cannot_hold_modules(cured, tmp_path, options, cause):
    cured.triton_cache.mkdir()
    cured.env["HOME"] = str(tmp_path)
    before = mounted(options, cured.triton_cache)
    variable, folder = re.fullmatch('set (.*) to "(.*)"', assert_fails(cured, cause, before=before)).groups()
    machines.assert_launched(launch(cured, before=before, env={variable: folder}))


def test_a_read_only_cache_serves_what_the_users_compiler_left_in_it(cured):
    disks.require_namespaces()
    machines.assert_launched(launch(cured))
    for module in list(cured.triton_cache.glob("*/*.so")):
        module.rename(module.with_name(re.sub(r"\.gpuforge-glibc[\d.]+", ".", module.name)))
    assert not list(cured.triton_cache.glob("*/*gpuforge*"))
    script = f'PATH={os.defpath}; mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && PATH= exec "$@"'
    read_only = [shutil.which("unshare"), "--map-root-user", "--mount", "/bin/sh", "-c", script, cured.triton_cache]
    machines.assert_launched(launch(cured, before=read_only))


def test_a_temporary_folder_that_is_noexec_does_no_harm(cured, tmp_path):
    (tmp_path / "tmp").mkdir()
    assert_works(cured, before=mounted("noexec", tmp_path / "tmp"), env={"TMPDIR": str(tmp_path / "tmp")})


@pytest.mark.parametrize(("python", "triton"), [("3.10", "3.1.0"), ("3.12", "3.6.0")])
def test_no_ldconfig(linux, python, triton):
    machine, before = linux(python).add_triton(triton), mounted("rw", "/sbin/")
    apply_install(machine, assert_fails(machine, "/sbin/ldconfig", before=before))
    machines.assert_launched(launch(machine, before=before))


def test_a_ptxas_that_is_too_old_for_the_gpu(cured):
    """Triton 3.6 comes with the ptxas of CUDA 12.9, and sm_110 came with CUDA 13."""
    cured.env["STANDIN_CAPABILITY"] = "110"
    variable = re.match(r"set (\w+) to a newer ptxas", assert_fails(cured, "too old for this GPU"))[1]
    assert_works(cured, env={variable: str(next(toolchains.ensure("ptxas").rglob("ptxas")))})


def test_a_torch_that_requires_another_triton(linux, installed):
    machine = linux().copy_of(installed)
    (machine.site / "torch-2.5.1.dist-info").mkdir()
    requirement = 'triton==3.1.0; platform_system == "Linux"'
    (machine.site / "torch-2.5.1.dist-info/METADATA").write_text(f"Name: torch\nRequires-Dist: {requirement}\n")
    report = status(machine)
    assert report["causes"] == ["torch requires triton 3.1.0, but this Python has Triton 3.6.0"]
    python, wanted = re.fullmatch('run `"(.*)" -m pip install "triton==(.*)"`', report["cure"]).groups()
    assert python == str(machine.python) != sys.executable
    assert_works(machine.add_triton(wanted))


def test_a_triton_that_leaves_cudas_headers_to_the_machine(cured, tmp_path):
    """conda-forge packages it so. Each place is then tried alone, with the machine's own headers hidden."""
    disks.require_namespaces()
    toolkit = tmp_path / "toolkit"
    toolkit.mkdir()
    (cured.own_triton() / "backends/nvidia/include").rename(toolkit / "include")

    def after(command):
        shutil.rmtree(cured.triton_cache, ignore_errors=True)
        script = f'PATH={os.defpath}; mount -t tmpfs none /usr/include && {command} && PATH= exec "$@"'
        return [shutil.which("unshare"), "--map-root-user", "--mount", "/bin/sh", "-c", script, str(toolkit)]

    hide = "mount -t tmpfs none /usr/local"
    cured.env.pop("CUDA_HOME", None)
    if not os.path.exists("/usr/local/cuda"):
        assert "set CUDA_HOME" in assert_fails(cured, "'cuda.h' file not found", before=after("true"))
    machines.assert_launched(launch(cured, before=after(hide), env={"CUDA_HOME": str(toolkit)}))
    machines.assert_launched(launch(cured, before=after(f'{hide} && ln -s "$0" /usr/local/cuda')))
    machines.assert_launched(launch(cured, before=after(f'{hide} && ln -s "$0"/include/* /usr/include')))
    (cured.folder / "targets").mkdir()
    (cured.folder / "targets/x86_64-linux").symlink_to(toolkit)
    machines.assert_launched(launch(cured, before=after(hide)))
