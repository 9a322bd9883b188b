"""The hook on Linux, in a real Triton: what it builds, what it survives, and when it steps aside."""

import json
import os
import shutil
from pathlib import Path

import pytest

from gpuforge.commands import verify
from gpuforge_support import disks
from hip_rebuild_support import machines, running

MODULE = """
#include <Python.h>
{prelude}
static PyObject *answer(PyObject *self, PyObject *unused) {{ return PyLong_FromLong({value}); }}
static PyMethodDef methods[] = {{{{"answer", answer, METH_NOARGS}}, {{NULL}}}};
static struct PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "sample", NULL, -1, methods}};
PyMODINIT_FUNC PyInit_sample(void) {{ return PyModule_Create(&definition); }}
"""
BUILD = """
import json, sys
from triton.runtime.build import compile_module_from_src
print(compile_module_from_src(sys.argv[1], "sample", **json.loads(sys.argv[2])).answer())
"""


def build_module(machine, value, prelude="", env=None, **options):
    return machine.run("-c", BUILD, MODULE.format(value=value, prelude=prelude), json.dumps(options), env=env)


def our_lines(done):
    return [line for line in done.stderr.splitlines() if line.startswith("gpuforge:")]


def with_gcc(machine):
    """The variables for a machine whose own compiler works. It borrows the hook's copy of Python's headers."""
    return {"CC": "gcc", "PATH": os.environ["PATH"], "CPATH": str(machine.hook / "python" / machine.version)}


def test_a_kernel_launches_only_with_the_hook(linux, installed):
    machine = linux().add_triton("3.6.0")
    assert f"No such file or directory: '{machines.STALE_CC}'" in machine.launch().stderr
    machines.assert_launched(machine.copy_of(installed).launch())


def test_what_install_prints(installed):
    result = json.loads(installed.printed.stdout)
    made = {name for name in installed.listing() if name not in installed.before}
    paths = [Path(path) for path in result["hook"]["paths"]]
    assert {installed.folder / name for name in made if (installed.folder / name).parent == installed.site} == {*paths}
    assert result["hook"]["bytes"] < 300e6 and "no GPU was found" in installed.printed.stderr
    assert verify.main([str(installed.hook)]) == 0
    assert sorted(installed.bytecode) == sorted(path.stem for path in installed.hook.glob("*.py"))


def test_its_settings_have_the_stored_format(installed):
    sample = json.loads((Path(__file__).with_name("samples") / "hook-2.json").read_text())
    written = json.loads((installed.hook / "hook.json").read_text())
    assert written["format"] == sample["format"]
    assert {name: type(value) for name, value in written.items()} == {name: type(sample[name]) for name in sample}


def test_a_python_that_never_imports_triton_loads_one_small_module(linux, installed):
    listing = ["-c", "import sys; print(*sys.modules)"]
    stock, hooked = (set(machine.run(*listing).stdout.split()) for machine in (linux(), installed))
    assert hooked - stock - {"encodings.utf_8_sig"} == {"gpuforge_triton"}


@pytest.mark.slow
def test_a_module_has_the_same_bytes_wherever_it_is_built(cured, installed, tmp_path):
    start = "from triton.backends.nvidia.driver import CudaUtils; CudaUtils()"
    for name, machine in (("first", installed), ("second", cured)):
        assert machine.run("-B", "-c", start, env={"TRITON_CACHE_DIR": str(tmp_path / name)}).stderr == ""
    first, second = (next(tmp_path.glob(f"{name}/*/cuda_utils*.so")).read_bytes() for name in ("first", "second"))
    assert first == second


@pytest.mark.slow
def test_it_needs_no_network_no_cache_no_system_headers_and_no_right_to_write(cured):
    disks.require_namespaces()
    script = """
        for each in /usr/include /usr/lib/gcc "$2"; do [ ! -d "$each" ] || mount -t tmpfs tmpfs "$each" || exit; done
        mount --bind "$1" "$1" && mount -o remount,bind,ro "$1" && shift 2 && PATH= exec "$@"
    """
    zig = machines.toolchains.ensure("zig")
    confined = ["unshare", "--map-root-user", "--mount", "--net", "sh", "-c", script, "sh", cured.folder, zig]
    machines.assert_launched(cured.launch(before=confined, env={"PATH": os.environ["PATH"]}))
    assert not [path for path in cured.hook.rglob("*") if path.is_symlink()]
    assert "/tmp" not in (cured.hook / "hook.json").read_text()


@pytest.mark.slow
def test_eight_processes_share_an_empty_cache(cured):
    for process in [cured.start_launch() for _ in range(8)]:
        machines.assert_launched(running.finish(process))


@pytest.mark.slow
def test_one_hook_serves_another_python_and_builds_cpp_for_a_newer_triton(linux, installed):
    machine = linux("3.14").add_hook(installed)
    machines.assert_launched(machine.add_triton("3.9.0").launch())

    prelude = '#include <iostream>\n#include <map>\nstatic std::map<std::string, long> known{{"answer", 42}};'
    assert build_module(machine, 'known.at("answer")', prelude, language="c++").stdout == "42\n"
    # Triton's own way must still be told the language, which it does not pass to a hook.
    done = build_module(machine, "1", "#include <no_such_header>", {"CXX": "no-such-cxx"}, language="c++")
    assert len(our_lines(done)) == 1 and "no-such-cxx" in done.stderr


@pytest.mark.slow
def test_cpp_runs_on_a_library_that_is_older_than_its_headers(linux, installed):
    """GCC 8's has neither std::filesystem nor the function that throws this exception."""
    machine = linux("3.14").add_triton("3.9.0").add_hook(installed)
    old = {"LD_PRELOAD": str(machines.toolchains.ensure("test-old-libstdcxx") / "lib/libstdc++.so.6")}
    prelude = """
        #include <filesystem>
        static long find() {
          try { std::allocator<long>().allocate(-1); }
          catch (const std::bad_alloc &) { return std::stol(std::filesystem::path("/a/42.txt").stem()); }
          return 0;
        }
    """
    done = build_module(machine, "find()", prelude, old, language="c++")
    assert (done.stdout, done.stderr) == ("42\n", "")
    assert b"GLIBCXX_3.4.29" not in next(machine.triton_cache.glob("*/sample*.so")).read_bytes()


@pytest.mark.slow
def test_options_that_triton_keeps_from_a_hook_still_apply(cured):
    # The variable is meant for the user's own clang.
    done = build_module(cured, "ANSWER", ccflags=["-DANSWER=42"], env={"CCC_OVERRIDE_OPTIONS": "+-DANSWER=7"})
    assert (done.stdout, done.stderr) == ("42\n", "")


@pytest.mark.slow
@pytest.mark.own_gcc
@pytest.mark.parametrize(
    ("prelude", "value", "options", "reason"),
    [
        ("", "42", {"ccflags": ["-Wl,-z,now"]}, "-Wl,-z,now is meant for your own compiler"),
        ("#include <quadmath.h>", "ANSWER", {"ccflags": ["-DANSWER=42"]}, "'quadmath.h' file not found"),
        ("static void leave(void) { fflush(stdout); }", "atexit(leave) + 42", {}, "no library has atexit"),
    ],
)
def test_what_it_cannot_build_is_left_to_triton(cured, prelude, value, options, reason):
    done = build_module(cured, value, prelude, with_gcc(cured), **options)
    [line] = done.stderr.splitlines()
    assert done.stdout == "42\n" and reason in line


@pytest.mark.slow
@pytest.mark.own_gcc
@pytest.mark.parametrize("lost", ["ziglang/zig", "hook.json", "toolchain.py"])
def test_a_broken_hook_says_so_and_steps_aside(cured, lost):
    (cured.hook / lost).unlink()
    done = cured.launch(env=with_gcc(cured))
    assert done.stdout.strip() == machines.LAUNCHED
    assert our_lines(done) == done.stderr.splitlines() and len(our_lines(done)) in (1, 2)


@pytest.mark.slow
def test_before_the_setting_existed_it_steps_aside_too(linux, installed):
    machine = linux("3.10").add_triton("3.1.0").add_hook(installed)
    shutil.rmtree(machine.hook / "python")
    done = machine.launch()
    assert "'Python.h' file not found" in our_lines(done)[0] and f"'{machines.STALE_CC}'" in done.stderr


OWN_HOOK = """
import importlib.machinery, sys
def mine(*arguments):
    sys.exit("my own hook")
class Early(importlib.machinery.SourceFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        module.build.impl = mine
class Finder:
    def find_spec(self, name, path, target=None):
        if name == "triton.knobs" and sys.argv[1] == "before":
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            spec.loader = Early(name, spec.origin)
            return spec
sys.meta_path.insert(0, Finder())
import triton
if sys.argv[1] == "after":
    triton.knobs.build.impl = mine
triton.backends.nvidia.driver.CudaUtils()
"""


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_hook_of_the_users_own_wins(cured, when):
    assert cured.run("-c", OWN_HOOK, when).stderr == "my own hook\n"
