"""NVIDIA's rules, on fat binaries that the tests write and on those of the real nvcc."""

import os
import random
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from gpuforge.audit.gpus import nvidia, topology
from gpuforge.binaries import cubins, fatbins, regions
from gpuforge_support.audited import Environment, audit, cubin, fatbin, library, run
from rocm_jax_support import made_wheels, pinned

EXIT_CODES = {"runs": 0, "jit": 0, "unknown": 2, "partial": 3, "no": 3}
DRIVER = """
int cuInit(void) { return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
int cuDeviceGet(int *device) { *device = 0; return 0; }
int cuDeviceGetAttribute(int *value, int which) { *value = which == 75 ? 8 : 9; return 0; }
"""


def loose(tmp_path, data):
    (tmp_path / "k.fatbin").write_bytes(data)
    return tmp_path / "k.fatbin"


@pytest.mark.parametrize(
    "code, gpu, verdict, driver",
    [
        ("sm_80", "sm_89", "runs", 525),
        ("sm_86", "sm_80", "no", None),
        ("sm_89", "sm_90", "no", None),
        ("sm_80", "sm_87", "no", None),
        ("sm_87", "sm_89", "no", None),
        ("sm_90a", "9.0", "runs", 525),
        ("sm_100a", "sm_103", "no", None),
        ("sm_100f", "sm_103", "runs", 575),
        ("sm_100f", "sm_120", "no", None),
        ("sm_80 compute_80:8.0", "sm_86", "runs", 525),
        ("compute_80:8.4", "sm_90", "jit", 550),
        ("compute_80:8.7", "sm_120", "jit", 570),
        ("compute_80:7.0", "sm_120", "jit", 570),
        ("compute_70:7.0 compute_80:8.7", "sm_90", "jit", 570),
        ("compute_90a:8.0", "sm_90", "jit", 525),
        ("compute_90a:8.0", "sm_100", "no", None),
        ("compute_100f:8.8", "sm_120", "no", None),
        ("compute_100:8.7", "sm_90", "no", None),
        ("compute_80:12.0", "sm_90", "unknown", None),
        ("lto_90", "sm_90", "unknown", None),
        ("sm_80 tile_80", "sm_90", "unknown", None),
        ("sm_90 tile_80", "sm_90", "runs", 525),
        ("sm_90 new_90", "sm_90", "unknown", None),
        ("sm_90 lto_999", "sm_90", "unknown", None),
        ("sm_90", "sm_90,sm_120", "no", 525),
        ("sm_90", "gfx1100", "no", None),
    ],
)
def test_which_code_runs_on_which_gpu(tmp_path, code, gpu, verdict, driver):
    found = audit(loose(tmp_path, fatbin(*code.split())), gpus=gpu)
    assert (found.verdict, found.code, found.packages[0]["min_driver"]) == (verdict, EXIT_CODES[verdict], driver)


@pytest.mark.parametrize(
    "code, driver, said",
    [
        ("sm_90", "525.60.13", "runs on sm_90, with driver 525 or later"),
        ("sm_90", "520", "is built with CUDA 12, which needs driver 525 or later"),
        ("compute_80:8.7", "12.8", "runs on sm_90 after a JIT compile, with driver 570 or later"),
        ("compute_80:8.7", "566.36", "only through PTX 8.7, which needs driver 570 or later"),
        ("compute_80:9.9", "620", "needs a driver for CUDA 13.9 or later"),
        ("compute_80:9.9", "700", "cannot tell"),
    ],
)
def test_the_driver(tmp_path, code, driver, said):
    assert said in audit(loose(tmp_path, fatbin(code)), "--driver", driver).summary


def test_a_driver_that_has_dropped_the_gpu(tmp_path):
    path = loose(tmp_path, fatbin("sm_60"))
    assert [audit(path, "--driver", each, gpus="sm_61").verdict for each in ("580", "590")] == ["runs", "no"]


@pytest.mark.parametrize(
    "name, parts, verdict",
    [
        ("libk.so", [fatbin("sm_90"), fatbin("sm_80")], "partial"),
        ("libk.so", [fatbin("sm_90"), fatbin("sm_75", kernel=b"")], "runs"),
        ("libk.so", [fatbin("sm_90"), fatbin("compute_80:8.0")], "jit"),
        ("libk.so", [fatbin("sm_90", "sm_100"), fatbin("sm_100a")], "runs"),
        ("libk.so", [fatbin("sm_100a")], "no"),
        ("libcublasLt.so.12", [fatbin("sm_90"), fatbin("sm_80")], "runs"),
        ("libcublasLt.so.12", [fatbin("sm_75"), fatbin("sm_80")], "no"),
        ("libstatic.so", [fatbin("sm_75"), fatbin("sm_80"), fatbin("sm_90")] * 40, "runs"),
        ("libk.so", [fatbin("sm_75"), fatbin("sm_80"), fatbin("sm_90")] * 2, "partial"),
        ("libk.so", [fatbin("sm_80"), fatbin("sm_90")] * 60, "partial"),
        ("libk.so", [fatbin("sm_90"), fatbin("sm_80", "sm_100a")], "partial"),
        ("libk.so", [bytes(64)], "unknown"),
    ],
)
def test_a_library_of_several_fat_binaries(tmp_path, name, parts, verdict):
    assert audit(library(tmp_path / name, code=b"".join(parts))).verdict == verdict


def test_what_a_program_loads_itself_is_a_choice(tmp_path):
    path = library(tmp_path / "libk.so", code=b"data" + fatbin("sm_80") + fatbin("sm_90"), section=".rodata")
    for number in (80, 90):
        (tmp_path / f"cubins/sm_{number}").mkdir(parents=True)
        (tmp_path / f"cubins/sm_{number}/k.cubin").write_bytes(cubin(number))
    for each in (path, tmp_path / "cubins"):
        assert audit(each, gpus="sm_86,sm_90").verdict == "runs"
        assert "has code only for sm_80, sm_90" in audit(each, gpus="sm_120").summary


def test_a_tag_is_only_a_remark_and_a_damaged_wheel_is_no_yes(tmp_path):
    (tmp_path / "versions").write_text("GLIBC_2.30 { provided; };")
    libm = library(tmp_path / "libm.so.6", "void provided(void) {}", f"-Wl,--version-script={tmp_path}/versions")
    path = library(tmp_path / "k.so", "void provided(void); void use(void) { provided(); }", libm, code=fatbin("sm_90"))
    wheel = made_wheels.wheel(tmp_path, [path.read_bytes()], "k", "manylinux2014_x86_64")
    code, out, _ = run(wheel, "--gpu-targets=sm_90")
    assert code == 0 and "note: it needs glibc 2.30, so its tag manylinux2014_x86_64 is not true" in out
    made_wheels.rewrite(wheel, {"k/_0.so": path.read_bytes() + b"more"})
    assert audit(wheel).verdict == "unknown"


def test_no_gpu_code_at_all_and_bad_input_are_not_a_yes(tmp_path):
    plain, good = library(tmp_path / "plain.so"), loose(tmp_path, fatbin("sm_90"))
    assert (audit(plain).code, audit(plain, good).code, audit(good, tmp_path / "absent").code) == (2, 0, 2)
    assert run(good, "--gpu-targets=sm_120", "--gpu-targets=sm_90")[0] == 3
    for option, message in (("--gpu-targets=rtx5090", "is not a GPU target"), ("--driver=new", "is not the version")):
        code, _, err = run(good, "--gpu-targets=sm_90", option)
        assert code == 2 and message in err


@pytest.mark.slow
def test_with_no_arguments_it_asks_about_the_active_environment_and_this_machine(tmp_path):
    env, driver = Environment(tmp_path / "env"), library(tmp_path / "driver/libcuda.so.1", DRIVER)
    env.extension("old/_C.so", code=fatbin("compute_80:8.4"))
    env.extension("new/_C.so", code=fatbin("compute_80:8.7"))
    variables = dict(os.environ, VIRTUAL_ENV=str(env.folder), LD_LIBRARY_PATH=str(driver.parent))
    variables["PYTHONPATH"] = os.path.dirname(os.path.dirname(os.path.dirname(fatbins.__file__)))

    def lines(**more):
        argv = [sys.executable, "-m", "gpuforge.commands", "audit"]
        done = subprocess.run(argv, env={**variables, **more}, capture_output=True, text=True)
        assert done.returncode == 3, done.stderr
        return done.stdout.splitlines()

    old, new = lines()
    assert old.endswith("old: runs on sm_89 after a JIT compile, with driver 550 or later")
    assert "this driver supports only CUDA 12.4" in new
    assert all("unset CUDA_DISABLE_PTX_JIT" in line for line in lines(CUDA_DISABLE_PTX_JIT="1"))


def damaged(sound, rounds):
    rng = random.Random(int(os.environ.get("GPUFORGE_FUZZ_SEED", 1)))
    for _ in range(int(os.environ.get("GPUFORGE_FUZZ_ROUNDS", rounds))):
        data = bytearray(sound)
        for at in rng.sample(range(len(sound)), rng.choice([1, 1, 2, 8])):
            new = rng.choice([b"\0", b"\xff" * 8, b"\x5a", bytes([rng.randrange(256)]), bytes([data[at] ^ 1])])
            data[at : at + len(new)] = new
        yield bytes(data[: len(sound)])


def test_damage_never_turns_a_no_into_a_yes(tmp_path):
    sound = fatbin("sm_80", "sm_100", "compute_100:8.7")
    verdicts = {audit(loose(tmp_path, data)).verdict for data in damaged(sound, 300)}
    assert verdicts == {"no", "unknown"}


def test_a_fat_binary_that_is_cut_or_whose_sizes_are_damaged_is_unknown(tmp_path):
    sound = fatbin("sm_90", "compute_90:8.0")
    sizes = [*range(16), *range(20, 32)]
    spoiled = [sound[:at] + bytes([sound[at] ^ 0x44]) + sound[at + 1 :] for at in sizes]
    for data in [*spoiled, *(sound[:size] for size in range(4, len(sound), 17))]:
        assert audit(loose(tmp_path, data)).verdict == "unknown"


@pytest.fixture
def nvcc(tmp_path):
    program = next(
        Path(pinned.ask("from gpuforge.provision import toolchains; print(toolchains.ensure('nvcc'))")).rglob(
            "bin/nvcc"
        )
    )
    (tmp_path / "k.cu").write_text('extern "C" __global__ void k(int *cells) { cells[threadIdx.x] += 1; }\n')

    def compile_to(name, options):
        libraries = f"-L{program.parents[1]}/lib"
        subprocess.check_call([program, libraries, *options.split(), "-o", name], cwd=tmp_path)
        return tmp_path / name

    return compile_to


@pytest.mark.slow
@pytest.mark.parametrize("mode, compression", [("none", 0), ("speed", fatbins.LZ4), ("size", fatbins.ZSTD)])
def test_what_nvcc_writes_is_read_and_survives_a_fuzz(nvcc, mode, compression):
    targets = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_100f,code=[sm_100f,compute_100f]"
    path = nvcc("k.fatbin", f"-fatbin k.cu {targets} --compress-mode={mode} -Xfatbin=-compress-all -maxrregcount=40")
    sound = path.read_bytes()
    entries = {(each.kind, each.target): each for each in fatbins.entries(regions.of_bytes(sound))}
    assert set(entries) == {(fatbins.CUBIN, "sm_80"), (fatbins.CUBIN, "sm_100f"), (fatbins.PTX, "sm_100f")}
    assert {each.compression for each in entries.values()} == {compression}
    ptx, machine_code = entries[fatbins.PTX, "sm_100f"], entries[fatbins.CUBIN, "sm_100f"]
    assert b".entry k(" in ptx.unpack() and "-maxrregcount=40" in ptx.options
    found = cubins.read(regions.of_bytes(machine_code.unpack()))
    assert (found.target, found.functions, found.toolkit[0]) == ("sm_100f", ["k"], 13)
    assert [audit(path, gpus=gpu).verdict for gpu in ("sm_86", "sm_90", "sm_103")] == ["runs", "no", "runs"]
    assert "is built with CUDA 13" in audit(path, "--driver=575", gpus="sm_86").summary
    verdicts = set()
    for data in damaged(sound, 300):
        path.write_bytes(data)
        verdicts.add(audit(path).verdict)
    assert verdicts == {"no", "unknown"}


@pytest.mark.slow
def test_a_library_that_nvcc_links(nvcc):
    nvcc("k.o", "-c k.cu -Xcompiler=-fPIC -gencode=arch=compute_90,code=sm_90")
    assert audit(nvcc("stub.so", "-shared k.o")).verdict == "runs"
    relocatable = nvcc("rdc.so", "-shared k.cu -Xcompiler=-fPIC -rdc=true -arch=sm_80")
    assert [audit(relocatable, gpus=gpu).verdict for gpu in ("sm_75", "sm_86", "sm_90")] == ["no", "runs", "jit"]


@pytest.mark.parametrize("names", [("sm80/ops.so", "sm90/ops.so"), ("cuda_v12/libk.so", "cuda_v13/libk.so")])
def test_a_package_with_a_copy_of_its_library_for_each_gpu_or_release(tmp_path, names):
    for name, target in zip(names, ("sm_80", "sm_90"), strict=True):
        library(tmp_path / name, code=fatbin(target))
    assert [audit(tmp_path, gpus=gpu).verdict for gpu in ("sm_80", "sm_90", "sm_120")] == ["runs", "runs", "no"]


def test_a_file_that_ordinary_use_never_loads_is_only_a_note(tmp_path):
    library(tmp_path / "libtorch_cuda.so", code=fatbin("sm_90"))
    library(tmp_path / "lib/libtorch_cuda_linalg.so", code=fatbin("sm_80"))
    (found,) = audit(tmp_path).packages
    assert found["verdict"] == "runs"
    assert found["remarks"][0].startswith("lib/libtorch_cuda_linalg.so lacks code for sm_90")


def test_the_runtime_that_a_library_links_to_needs_its_driver(tmp_path):
    path = library(
        tmp_path / "k.so", "", library(tmp_path / "libcudart.so.13"), "-Wl,-rpath,$ORIGIN", code=fatbin("sm_90")
    )
    assert audit(path).packages[0]["min_driver"] == 580
    assert "is built with CUDA 13, which needs driver 580" in audit(path, "--driver=575").summary


def test_the_release_of_cuda_is_read_from_a_large_cubin_too(tmp_path):
    path = loose(tmp_path, fatbin("sm_90", toolkit=130, kernel=b"k" * (70 << 10)))
    assert audit(path).packages[0]["min_driver"] == 580


def test_jetson_runs_the_code_of_its_generation_from_cuda_13_2(tmp_path):
    verdicts = [audit(loose(tmp_path, fatbin("sm_80", toolkit=each)), gpus="sm_87").verdict for each in (131, 132)]
    assert verdicts == ["no", "runs"]


@pytest.mark.parametrize("target", ["sm_80", "compute_100:8.7"])
def test_code_that_is_not_what_its_header_says_is_unknown(tmp_path, target):
    data = bytearray(fatbin(target))
    struct.pack_into("<I", data, 16 + 28, 90)
    assert "is not what its header says" in audit(loose(tmp_path, data)).summary


def test_a_library_needs_the_newest_driver_that_any_part_of_it_needs(tmp_path):
    frame = made_wheels.zstd_frame(cubin(90))
    entry = struct.pack("<HHIQ12xI8xQQQ", 2, 0x101, 64, len(frame), 90, fatbins.ZSTD, 0, len(cubin(90))) + frame
    with_zstd = fatbins.MAGIC + struct.pack("<Q", len(entry)) + entry
    for code, driver in [
        (with_zstd + fatbin("compute_80:8.0"), 550),
        (fatbin("sm_90", toolkit=118) + fatbin("sm_80", "sm_90", toolkit=130), 580),
    ]:
        assert audit(library(tmp_path / "k.so", code=code)).packages[0]["min_driver"] == driver


def test_in_a_folder_only_the_cubins_for_the_gpu_decide_the_driver(tmp_path):
    for name, content in {"a": cubin(80, 124), "b": cubin(90, 130), "c": cubin(80, 130)}.items():
        (tmp_path / f"{name}.cubin").write_bytes(content)
    assert [audit(tmp_path, gpus=gpu).packages[0]["min_driver"] for gpu in ("sm_80", "sm_90")] == [525, 580]


def test_kernels_for_one_gpu_are_a_note_unless_it_is_this_one(tmp_path):
    path = library(tmp_path / "k.so", code=fatbin("sm_90", "sm_100") + fatbin("compute_90a:8.7"))
    assert "only for other GPUs: compute_90a" in audit(path, gpus="sm_100").packages[0]["remarks"][0]
    assert audit(path, "--driver=550").verdict == "partial"


def test_this_machines_gpus_and_the_variables_of_its_driver(tmp_path, monkeypatch):
    """A package need suit only its own vendor's GPU, unless the other is named."""
    monkeypatch.setattr(topology, "gpus", lambda: ["gfx1036"])
    monkeypatch.setattr(nvidia, "local", lambda: (["sm_90"], nvidia.Driver((13, 0))))
    path = loose(tmp_path, fatbin("sm_90"))
    assert [audit(path, gpus=gpus).verdict for gpus in ("local", "sm_90,gfx1036")] == ["runs", "no"]
    monkeypatch.setattr(nvidia, "local", lambda: (["sm_90"], nvidia.Driver((13, 0), ignores_cubins=True)))
    assert "unset CUDA_FORCE_PTX_JIT" in audit(path, gpus="local").summary
    assert audit(loose(tmp_path, fatbin("sm_90", "compute_90:8.0")), gpus="local").verdict == "jit"


def test_a_machine_with_no_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(topology, "NODES", str(tmp_path / "absent"))
    monkeypatch.setattr(nvidia, "local", lambda: ([], None))
    code, _, err = run(loose(tmp_path, fatbin("sm_90")))
    assert code == 4 and "has no NVIDIA or AMD GPU" in err


@pytest.mark.parametrize(
    "bundles, verdict",
    [([["amdgcnspirv"]], "jit"), ([["gfx942"], ["gfx90a"]], "partial"), ([["gfx942"], ["gfx942", "gfx90a"]], "runs")],
)
def test_amds_verdicts(tmp_path, bundles, verdict):
    code = b"".join(made_wheels.bundle(*each) for each in bundles)
    assert audit(library(tmp_path / "k.so", code=code, section=".hip_fatbin"), gpus="gfx942").verdict == verdict


def test_a_pattern_is_found_across_the_steps_of_a_search():
    places = [5, (1 << 18) - 2, 1 << 19]
    data = bytearray(600_000)
    for place in places:
        data[place : place + 4] = b"CCOB"
    assert list(regions.of_bytes(bytes(data)).find(b"CCOB")) == places
