"""Would it load? Each verdict is compared with what the real loader does."""

import os
import random
import shutil
import struct
import subprocess

import pytest

from gpuforge.audit.loading import search
from gpuforge_support.audited import Environment, audit, fatbin, library
from rocm_jax_support import hip, made_wheels

CODE = fatbin("sm_90")
USE = "void provided(void); void use(void) { provided(); }"
PROVIDE = "void provided(void) {}"
RPATH, RUNPATH = "-Wl,--disable-new-dtags,-rpath,", "-Wl,--enable-new-dtags,-rpath,"


@pytest.fixture
def env(tmp_path, monkeypatch):
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    made = Environment(tmp_path / "un été")
    monkeypatch.setenv("VIRTUAL_ENV", str(made.folder))
    made.write("pkg/__init__.py", "from . import _C\n")
    return made


def agree(env, loads, cause=""):
    env.register("pkg")
    found = env.audit()
    assert env.imports("pkg") == loads
    assert (found.code, found.verdict) == ((0, "runs") if loads else (3, "no")), found.summary
    assert cause in found.summary


def torch(env, symbol, version="2.8.0"):
    core = library(env.site / "torch/lib/libc10.so", f'void f(void) __asm__("{symbol}"); void f(void) {{}}')
    env.extension("torch/_C.so", "", core, RPATH + "$ORIGIN/lib", code=CODE)
    env.write("torch/__init__.py", "from . import _C\n")
    env.write("torch/version.py", "cuda: Optional[str] = '12.8'\nhip = None\n")
    env.register("torch", version)
    return core


@pytest.mark.parametrize("kind, loads", [(RPATH, True), (RUNPATH, False)])
def test_only_an_rpath_serves_the_libraries_that_are_loaded_in_turn(env, kind, loads):
    inner = library(env.site / "pkg/lib/libinner.so", PROVIDE)
    outer = library(env.site / "pkg/lib/libouter.so", USE, inner)
    env.extension("pkg/_C.so", "", outer, kind + "$ORIGIN/lib", code=CODE)
    agree(env, loads, "" if loads else "loads libouter.so of pkg 1.0, which needs libinner.so, and the loader does not")


@pytest.mark.parametrize("kind, loads", [(RPATH, True), (RUNPATH, False)])
@pytest.mark.slow
def test_ld_library_path_comes_between_rpath_and_runpath(env, tmp_path, monkeypatch, kind, loads):
    env.extension("pkg/_C.so", USE, library(env.site / "pkg/libdep.so", PROVIDE), kind + "${ORIGIN}", code=CODE)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library(tmp_path / "old/libdep.so").parent))
    agree(env, loads, "" if loads else "needs the symbol provided")


@pytest.mark.slow
def test_a_library_for_another_processor_is_passed_over_and_a_damaged_one_is_not(env, tmp_path):
    good = library(tmp_path / "good/libdep.so", PROVIDE)
    env.extension("pkg/_C.so", USE, good, f"{RPATH}{tmp_path}/first:{good.parent}", code=CODE)
    first = library(tmp_path / "first/libdep.so")
    first.write_bytes(first.read_bytes()[:18] + struct.pack("<H", 21) + first.read_bytes()[20:])
    agree(env, True)
    first.write_bytes(good.read_bytes()[:100])
    agree(env, False, "libdep.so, which cannot be read")


def test_a_glibc_that_is_too_old(env, tmp_path):
    (tmp_path / "versions").write_text("GLIBC_2.99 { provided; };")
    newer = library(tmp_path / "libm.so.6", PROVIDE, f"-Wl,--version-script={tmp_path}/versions")
    env.extension("pkg/_C.so", USE, newer, code=CODE)
    agree(env, False, "needs glibc 2.99, and this system has 2.")


@pytest.mark.parametrize(
    "source, options, cause",
    [
        ("void provided(void) __attribute__((weak)); void use(void) { provided(); }", [], ""),
        ("__thread char big[99999]; char *use(void) { return big; }", [], ""),
        ("__thread char big[99999]; char *use(void) { return big; }", ["-ftls-model=initial-exec"], "static TLS"),
        ("", ["-Wl,-z,nodlopen"], "cannot be loaded at run time"),
        ("void PyOfAnotherVersion(void); void use(void) { PyOfAnotherVersion(); }", [], "this Python does not have"),
    ],
    ids=["weak", "tls", "static-tls", "nodlopen", "python"],
)
@pytest.mark.slow
def test_what_else_makes_dlopen_refuse(env, source, options, cause):
    env.extension("pkg/_C.so", source, *options, code=CODE)
    agree(env, not cause, cause)


@pytest.mark.slow
def test_a_module_for_another_python_counts_only_if_there_is_no_other(env):
    env.extension("pkg/_C.cpython-39-x86_64-linux-gnu.so", USE, code=CODE)
    agree(env, False, "is for Python 3.9")
    env.extension("pkg/_C.abi3.so", code=CODE)
    agree(env, True)


def test_an_extension_for_the_right_and_the_wrong_torch(env, tmp_path):
    use = 'void f(void) __asm__("_ZN3c104cuda9SetDeviceEa"); void use(void) { f(); }'
    path = env.extension("pkg/_C.so", use, torch(env, "_ZN3c104cuda9SetDeviceEa"), code=CODE)
    env.write("pkg/__init__.py", "import torch\nfrom . import _C\n")
    agree(env, True)
    torch(env, "_ZN3c104cuda9SetDeviceEab")
    agree(env, False, "c10::cuda::SetDevice (_ZN3c104cuda9SetDeviceEa), which torch 2.8.0 does not have")

    wheel = made_wheels.wheel(tmp_path, {"pkg/_C.so": path.read_bytes()}, "pkg")
    shutil.rmtree(env.site / "pkg")
    assert "was built for another PyTorch" in env.audit(wheel).summary
    alone = audit(wheel)
    assert (alone.code, alone.packages[0]["conditions"]) == (0, ["what it links to is installed"])


@pytest.mark.slow
def test_a_loose_extension_is_tried_with_the_active_environments_torch(env, tmp_path):
    path = library(tmp_path / "ext.so", USE, torch(env, "other"), code=CODE)
    assert "needs the symbol provided" in audit(path).summary


def test_another_major_version_of_cuda(env, tmp_path):
    env.extension("pkg/_C.so", "", library(tmp_path / "libcudart.so.91"), code=CODE)
    library(env.site / "runtime/libcudart.so.92")
    env.register("runtime")
    agree(env, False, "needs libcudart.so.91, but what is installed is libcudart.so.92 of runtime 1.0")


@pytest.mark.slow
def test_a_library_that_the_package_loads_first(env):
    env.extension("pkg/_C.so", USE, library(env.site / "pkg/lib/libhelper.so", PROVIDE), code=CODE)
    agree(env, False, "the loader does not look in")
    env.write("pkg/__init__.py", 'import ctypes\nctypes.CDLL(__path__[0] + "/lib/libhelper.so")\nfrom . import _C\n')
    agree(env, True)


@pytest.mark.slow
def test_an_optional_library_is_no_reason_to_say_no(env, tmp_path):
    absent = library(tmp_path / "libnvinfer.so.99")
    env.extension("pkg/_C.so", code=CODE)
    env.extension("pkg/_tensorrt.so", "", absent, code=CODE)
    library(env.site / "pkg/libplugin.so", USE)
    env.write(
        "pkg/__init__.py", "from . import _C, ops\ntry:\n    from . import _tensorrt\nexcept ImportError:\n    pass\n"
    )
    env.write("pkg/ops.py")
    agree(env, True)
    assert "an optional part would not load" in env.audit().packages[0]["remarks"][0]
    env.write("pkg/ops.py", "from pkg import _tensorrt as backend\n")
    agree(env, False, "pkg/_tensorrt.so needs libnvinfer.so.99, which is not installed")


def test_the_only_library_with_gpu_code_is_never_optional(env, tmp_path):
    env.extension("pkg/_C.so")
    library(env.site / "pkg/libprovider.so", "", library(tmp_path / "libcudnn.so.99"), code=CODE)
    env.register("pkg")
    assert env.audit().verdict == "no"


def test_a_bundled_library_that_loads_is_not_some_of_the_package(tmp_path):
    bundled = library(tmp_path / "libnvjpeg.so.13", code=CODE)
    library(tmp_path / "_C.so", USE, bundled, RPATH + "$ORIGIN", code=CODE)
    assert audit(tmp_path).verdict == "no"


def test_the_code_of_a_library_from_outside_counts(tmp_path):
    kernels = library(tmp_path / "system/libkernels.so", code=fatbin("sm_80"))
    found = audit(library(tmp_path / "ext.so", "", kernels, f"{RPATH}{kernels.parent}", code=CODE))
    assert (found.code, found.verdict) == (3, "partial")
    assert "libkernels.so has code only for sm_80" in found.summary
    verdicts = [each["verdict"] for each in audit(tmp_path / "system", tmp_path / "ext.so").packages]
    assert verdicts == ["no", "runs"]
    library(kernels, code=fatbin("compute_80:8.0"))
    assert audit(tmp_path / "ext.so").verdict == "runs"


@pytest.mark.parametrize("version, code", [("0.49.2", 3), ("0.50.0", 0)])
@pytest.mark.slow
def test_bitsandbytes_takes_the_library_that_matches_torch(env, tmp_path, monkeypatch, version, code):
    torch(env, "f")
    library(env.site / "bitsandbytes/libbitsandbytes_cuda118.so", code=fatbin("sm_80"))
    library(env.site / "bitsandbytes/libbitsandbytes_cuda120.so", code=fatbin("sm_80"))
    library(env.site / "bitsandbytes/libbitsandbytes_cuda126.so", code=CODE)
    library(env.site / "bitsandbytes/libbitsandbytes_cuda130.so", "", library(tmp_path / "libcublas.so.99"), code=CODE)
    env.register("bitsandbytes", version)
    assert env.audit().code == code
    library(env.site / "bitsandbytes/libbitsandbytes_cuda128.so", code=CODE)
    env.register("bitsandbytes", version)
    assert env.audit().code == 0
    assert "if it is used with CUDA 12.6, 12.8 or 13.0" in audit(env.site / "bitsandbytes").summary
    monkeypatch.setenv("BNB_CUDA_VERSION", "118")
    assert "libbitsandbytes_cuda118.so has code only for sm_80" in env.audit().summary


def test_a_torch_for_the_cpu(env):
    env.extension("torch/_C.so", "", library(env.site / "torch/libtorch_cpu.so"), RPATH + "$ORIGIN")
    env.register("torch")
    assert "does not run on sm_90: it is a build for the CPU only" in env.audit().summary


@pytest.mark.parametrize("style", ["path", "finder"])
@pytest.mark.slow
def test_an_editable_install_is_seen_and_none_of_its_code_is_run(env, tmp_path, style):
    project, trap = tmp_path / "project", tmp_path / "ran"
    library(project / "mine/_C.so", code=fatbin("sm_80"))
    library(project / "build/lib/mine/_C.so", code=fatbin("sm_70"))
    env.write("mine.pth", f"import os; os.mkdir({str(trap)!r})\n" + (f"{project}\n" if style == "path" else ""))
    env.write("sitecustomize.py", f"import os; os.mkdir({str(trap)!r})")
    env.write("__editable___mine_finder.py", f"MAPPING = {{'mine': '{project}/mine'}}" if style == "finder" else "")
    env.register("mine", files=["mine.pth", "__editable___mine_finder.py"])
    (found,) = env.audit().packages
    assert (found["package"], found["verdict"], found["code_for"]) == ("mine", "no", ["sm_80"])
    assert not trap.exists()


@pytest.mark.slow
def test_a_torch_whose_libraries_are_in_the_environments_own_folder(env):
    """conda installs it so."""
    kernels = library(env.folder / "lib/libtorch_cuda.so", code=CODE)
    python = library(env.site / "torch/lib/libtorch_python.so", "", kernels, f"{RPATH}{kernels.parent}")
    env.extension("torch/_C.so", "", python, RPATH + "$ORIGIN/lib")
    env.register("torch")
    assert (env.audit().verdict, env.audit(gpus="sm_80").verdict) == ("runs", "no")


@pytest.mark.slow
def test_an_environment_or_its_packages_as_a_path(env):
    env.extension("pkg/_C.so", code=CODE)
    env.extension("cpu/_C.so")
    for name in ("pkg", "cpu"):
        env.register(name)
    for path in (env.folder, env.site):
        assert [each["package"] for each in audit(path).packages] == ["pkg"]
    (env.site / "pkg/_C.so").write_bytes((env.site / "pkg/_C.so").read_bytes()[:999])
    assert env.audit().verdict == "unknown"


def test_a_loose_library_may_leave_the_c_library_and_the_runtime_to_its_program(tmp_path):
    source = "double erfc(double); int cudaFree(void *); double use(double x) { return erfc(x) + cudaFree(0); }"
    (found,) = audit(library(tmp_path / "k.so", source, code=CODE)).packages
    assert (found["verdict"], found["conditions"]) == ("runs", ["what it links to is installed"])


@pytest.mark.slow
def test_a_dll_for_the_wrong_torch_in_an_environment_of_windows(tmp_path):
    site = tmp_path / "env/Lib/site-packages"

    def dll(name, source, *libraries):
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        hip.run(
            "clang",
            "--target=x86_64-pc-windows-msvc",
            "-c",
            "-xc",
            "-",
            "-o",
            tmp_path / "a.obj",
            input=source.encode(),
        )
        options = ["-dll", "-noentry", "-nodefaultlib", f"-out:{site / name}", f"-implib:{tmp_path}/last.lib"]
        hip.run("lld", "-flavor", "link", *options, tmp_path / "a.obj", *libraries)

    dll("torch/lib/c10.dll", "__declspec(dllexport) void provided(void) {}")
    code = f'__attribute__((section(".nv_fatb"))) const char code[] = {{{",".join(map(str, CODE))}}};'
    dll("pkg/_C.pyd", USE + code, tmp_path / "last.lib")
    assert audit("--installed", tmp_path / "env").verdict == "runs"
    assert audit("--installed", tmp_path / "env", gpus="sm_80").verdict == "no"
    dll("torch/lib/c10.dll", "__declspec(dllexport) void other(void) {}")
    assert "_C.pyd needs the symbol provided" in audit("--installed", tmp_path / "env").summary


@pytest.mark.slow
def test_damage_anywhere_in_a_library_gives_a_verdict(tmp_path, env):
    path = library(
        tmp_path / "k.so", USE, library(tmp_path / "libdep.so", PROVIDE), RPATH + "$ORIGIN", code=fatbin("sm_80")
    )
    sound, rng, verdicts = path.read_bytes(), random.Random(1), set()
    places = [at for at, byte in enumerate(sound) if byte]
    for _ in range(int(os.environ.get("GPUFORGE_FUZZ_ROUNDS", 500))):
        data = bytearray(sound)
        for at in rng.sample(places, 3):
            data[at] = rng.choice([0, 0xFF, rng.randrange(256)])
        path.write_bytes(data)
        verdicts.add(audit(path).verdict)
    assert verdicts == {"no", "unknown"}


@pytest.mark.slow
def test_the_backend_for_the_other_vendor_need_not_load(tmp_path):
    library(tmp_path / "pkg/libk_cuda.so", code=CODE)
    hip_code, runtime = made_wheels.bundle("gfx942"), library(tmp_path / "libamdhip64.so.91")
    library(tmp_path / "pkg/libk_hip.so", "", runtime, code=hip_code, section=".hip_fatbin")
    library(tmp_path / "pkg/libamdhip64.so.92")
    assert [audit(tmp_path / "pkg", gpus=gpu).verdict for gpu in ("sm_90", "gfx942")] == ["runs", "no"]


def versioned(path, version):
    (path.parent / "versions").write_text(f"{version} {{ provided; }};")
    return library(path, PROVIDE, f"-Wl,--version-script={path.parent}/versions")


@pytest.mark.slow
def test_a_library_that_lacks_a_symbol_version(env):
    env.extension("pkg/_C.so", USE, versioned(env.site / "pkg/libdep.so", "DEP_2"), RPATH + "$ORIGIN", code=CODE)
    agree(env, True)
    versioned(env.site / "pkg/libdep.so", "DEP_1")
    agree(env, False, "needs version DEP_2 of libdep.so, which libdep.so of pkg 1.0 does not have")


@pytest.mark.slow
def test_a_library_of_another_package_counts_as_loaded_if_that_is_required(env):
    env.extension("pkg/_C.so", USE, library(env.site / "dep/libdep.so", PROVIDE), code=CODE)
    env.register("dep")
    env.register("between", requires=["Dep>=1"])
    for requires, verdict in [([], "no"), (["between"], "runs")]:
        env.register("pkg", requires=requires)
        assert env.audit().verdict == verdict
    env.write("pkg/__init__.py", "import dep\nfrom . import _C\n")
    env.register("pkg")
    assert env.audit().verdict == "runs"


@pytest.mark.slow
def test_a_wheel_whose_requirements_are_not_installed_yet_is_unknown(env, tmp_path):
    path = library(tmp_path / "_C.so", USE, library(tmp_path / "libdep.so", PROVIDE), code=CODE)
    for requirement, verdict in [("dep", "unknown"), ("dep; extra == 'all'", "no")]:
        files = {"k/_C.so": path.read_bytes(), "k-1.0.dist-info/METADATA": f"Requires-Dist: {requirement}\n".encode()}
        wheel = made_wheels.rewrite(made_wheels.wheel(tmp_path, {"k/_C.so": files["k/_C.so"]}, "k"), files)
        assert env.audit(wheel).verdict == verdict


def test_a_library_that_native_code_opens_by_name(tmp_path):
    library(tmp_path / "k/libcuda_provider.so", USE, library(tmp_path / "k/shared/libshared.so", PROVIDE), code=CODE)
    assert audit(tmp_path / "k").verdict == "no"
    library(tmp_path / "k/libmain.so", 'const char opened[] = "libshared.so";')
    assert audit(tmp_path / "k").verdict == "runs"


@pytest.mark.slow
def test_an_imported_file_that_fails_takes_the_whole_package_with_it(env, tmp_path):
    env.extension("pkg/_C.so", code=CODE)
    env.extension("pkg/_more.so", "", library(tmp_path / "libcublas.so.99"), code=CODE)
    env.register("pkg")
    assert env.audit().verdict == "partial"
    env.write("pkg/__init__.py", "from . import _C, _more\n")
    agree(env, False, "needs libcublas.so.99")


def test_the_driver_of_another_machine_is_taken_to_be_there(env, tmp_path):
    driver = library(tmp_path / "libcuda.so.1", "void cuInit(void) {}")
    env.extension("pkg/_C.so", "void cuInit(void); void use(void) { cuInit(); }", driver, code=CODE)
    env.register("pkg")
    assert env.audit().verdict == "runs"
    env.extension("pkg/_C.so", USE, driver, code=CODE)
    assert "needs the symbol provided" in env.audit().summary


def test_two_major_versions_of_hip_in_one_process(tmp_path):
    old, new = (library(tmp_path / f"libamdhip64.so.{major}") for major in (6, 7))
    other = library(tmp_path / "libother.so", "", old, RPATH + "$ORIGIN")
    code = {"code": made_wheels.bundle("gfx942"), "section": ".hip_fatbin"}
    path = library(tmp_path / "libk.so", "", new, other, RPATH + "$ORIGIN", **code)
    assert "would load both libamdhip64.so.6 and libamdhip64.so.7" in audit(path, gpus="gfx942").summary


@pytest.mark.parametrize("version, verdict", [("GLIBC_2.40", "runs"), ("GLIBC_2.41", "no")])
def test_an_executable_stack_is_refused_from_glibc_2_41(tmp_path, monkeypatch, version, verdict):
    """The C library is a stand-in that only states its version."""
    (tmp_path / "versions").write_text(f"{version} {{ provided; }};")
    libc = library(tmp_path / "libc.so.6", PROVIDE, "-nostdlib", f"-Wl,--version-script={tmp_path}/versions")
    path = library(tmp_path / "k.so", USE, "-nostdlib", libc, RPATH + "$ORIGIN", "-Wl,-z,execstack", code=CODE)
    assert audit(path).verdict == verdict
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.rtld.execstack=2")
    assert audit(path).verdict == "runs"


def test_a_library_for_another_processor_or_system(env, tmp_path):
    sound = library(tmp_path / "k.so", code=CODE).read_bytes()
    (tmp_path / "k.so").write_bytes(sound[:18] + struct.pack("<H", 21) + sound[20:])
    assert "is for ppc64le processors" in env.audit(tmp_path / "k.so").summary
    (tmp_path / "windows/Lib/site-packages").mkdir(parents=True)
    assert "is for Linux" in audit(tmp_path / "k.so", "--installed", tmp_path / "windows").summary


def test_an_environment_with_nothing_for_a_gpu_is_no_yes(env):
    found = env.audit()
    assert (found.code, found.verdict) == (2, "unknown")
    assert "has no package with GPU code" in found.errors[0]


def test_a_wheel_replaces_the_installed_release(env, tmp_path):
    env.extension("pkg/_C.so", code=fatbin("sm_80"))
    env.register("pkg")
    newer = made_wheels.wheel(tmp_path, [library(tmp_path / "k.so", code=CODE).read_bytes()], "pkg", version="2")
    assert [(each["version"], each["verdict"]) for each in env.audit(newer).packages] == [("2", "runs")]


@pytest.mark.slow
def test_a_runpath_switches_off_the_rpath_of_what_loaded_it(env):
    inner = library(env.site / "pkg/lib/libinner.so", PROVIDE)
    outer = library(env.site / "pkg/lib/libouter.so", USE, inner, RUNPATH + "/nowhere")
    env.extension("pkg/_C.so", "", outer, RPATH + "$ORIGIN/lib", code=CODE)
    agree(env, False, "needs libinner.so")


def test_the_loaders_cache_reads_as_ldconfig_lists_it():
    listed = [line.split() for line in subprocess.check_output(["/sbin/ldconfig", "-p"], text=True).splitlines()]
    pairs = [(words[0], words[-1]) for words in listed if "=>" in words]
    assert sorted(pairs) == sorted((name, path) for name, paths in search.cached().items() for path in paths)
    assert all(path in search.system_paths(name)[: len(search.cached()[name])] for name, path in pairs)


@pytest.mark.slow
def test_a_symbol_from_a_library_that_the_package_loads_globally(env):
    library(env.site / "pkg/libhelper.so", PROVIDE)
    env.extension("pkg/_C.so", USE, code=CODE)
    agree(env, False, "needs the symbol provided")
    load = 'ctypes.CDLL(__path__[0] + "/libhelper.so", ctypes.RTLD_GLOBAL)'
    env.write("pkg/__init__.py", f"import ctypes\n{load}\nfrom . import _C\n")
    agree(env, True)


@pytest.mark.slow
def test_a_program_is_optional_and_a_library_that_the_import_opens_is_not(env, tmp_path):
    env.extension("pkg/_C.so", code=CODE)
    runtime, tool = library(tmp_path / "libcudart.so.99"), env.site / "pkg/tool"
    link = ["gcc", "-x", "c", "-", "-x", "none", "-Wl,--no-as-needed", runtime, "-o", tool]
    subprocess.run(link, input=b"int main(void) {}", check=True)
    library(env.site / "pkg/libplugin.so", USE)
    agree(env, True)
    env.write("pkg/__init__.py", 'import ctypes, os\nctypes.CDLL(os.path.join(__path__[0], "libplugin.so"))\n')
    agree(env, False, "libplugin.so needs the symbol provided")


def test_a_stub_is_not_the_library(tmp_path):
    library(tmp_path / "k.so", "", library(tmp_path / "stubs/libcublas.so.99"), code=CODE)
    library(tmp_path / "libcublas.so.98")
    assert "needs libcublas.so.99" in audit(tmp_path).summary


def test_static_tls_is_no_obstacle_if_it_is_preloaded_or_another_librarys(tmp_path, monkeypatch):
    big = "__thread char big[99999]; char *use(void) { return big; }"
    reach = 'extern __thread int small __attribute__((tls_model("initial-exec"))); int get(void) { return small; }'
    other = library(tmp_path / "libother.so", "__thread int small;")
    assert audit(library(tmp_path / "a.so", big + reach, other, RPATH + "$ORIGIN", code=CODE)).verdict == "runs"
    path = library(tmp_path / "b.so", big, "-ftls-model=initial-exec", code=CODE)
    monkeypatch.setenv("LD_PRELOAD", str(path))
    assert audit(path).verdict == "runs"


@pytest.mark.slow
def test_a_weak_symbol_version_is_not_needed(env):
    path = env.extension("pkg/_C.so", USE, versioned(env.site / "pkg/libdep.so", "DEP_2"), RPATH + "$ORIGIN", code=CODE)
    versioned(env.site / "pkg/libdep.so", "DEP_1")
    entry = struct.pack("<I", 0x48A622)  # This is ELF's hash of DEP_2, which the flags follow.
    path.write_bytes(path.read_bytes().replace(entry + b"\0\0", entry + b"\2\0"))
    env.register("pkg")
    assert "needs version" not in env.audit().summary


def test_which_files_of_an_installed_package_count(env):
    library(env.folder / "lib/libk.so", code=fatbin("sm_80"))
    env.register("outside", files=["../../libk.so"])
    for name in ("parser/sample.bin", "cut/k.so"):
        env.write(name, "\x7fELF\x02\x01")
        env.register(name.partition("/")[0])
    assert {each["package"]: each["verdict"] for each in env.audit().packages} == {"outside": "no", "cut": "unknown"}
