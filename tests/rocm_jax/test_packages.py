"""`audit` on libraries, folders and installed packages, split or whole, and for this machine's GPUs."""

import os
import subprocess
import sys
import zipfile

import pytest

from gpuforge.audit import targets, wheels
from gpuforge.audit.gpus import topology
from rocm_jax.inputs import rocm
from rocm_jax_support import made_wheels
from rocm_jax_support.audits import audit, report
from rocm_jax_support.made_wheels import bundle, kpack_archive

SRAM_ECC, SECOND_REVISION = 1 << 26, 1 << 22


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    return {
        "both": made_wheels.library(folder, bundle("gfx942", "gfx1100")),
        "one": made_wheels.library(folder, bundle("gfx942")),
        "plain": made_wheels.library(folder),
        "split": made_wheels.split_library(folder, "lib/libk.so", "../.kpack/k_@GFXARCH@.kpack"),
    }


@pytest.fixture
def split_wheels(tmp_path, libraries):
    """A host wheel, and a wheel for each of three GPUs. That for gfx1201 lacks the library's second bundle."""
    keys = ["lib/libk.so#0", "lib/libk.so#1", "lib/other.so#0"]
    made = {"host": made_wheels.wheel(tmp_path, {"k/lib/libk.so": libraries["split"]}, "k")}
    for target, its_keys in (("gfx942", keys), ("gfx1100", keys), ("gfx1201", keys[::2])):
        archive = {f"k/.kpack/k_{target}.kpack": kpack_archive(target, *its_keys)}
        made[target] = made_wheels.wheel(tmp_path, archive, f"k_device_{target}")
    return made


@pytest.fixture
def venv(tmp_path):
    subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", tmp_path / "a venv"])
    return tmp_path / "a venv"


def install(venv, *wheels):
    (site_packages,) = venv.glob("lib/*/site-packages")
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site_packages)
    return site_packages


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes a topology as the driver does: a CPU, then a node for each (version, capability)."""
    monkeypatch.setattr(topology, "NODES", str(tmp_path / "nodes"))
    for name in [name for name in os.environ if name.startswith(("HSA_", "ROCR_", "HIP_", "CUDA_"))]:
        monkeypatch.delenv(name)

    def with_gpus(*gpus):
        nodes = {"0/properties": b"cpu_cores_count 16\nsimd_count 0\ngfx_target_version 0\n"}
        for number, (version, capability) in enumerate(gpus, 9):
            text = f"simd_count 96\ngfx_target_version {version}\ncapability {capability}\nunique_id {number}\n"
            nodes[f"{number}/properties"] = text.encode()
        write(tmp_path / "nodes", nodes)

    return with_gpus


def test_a_library_under_any_name(tmp_path, libraries):
    path = write(tmp_path, {"kernels.bin": libraries["one"]}) / "kernels.bin"
    assert report(path)["gpu_targets"] == ["gfx942"]
    audit(path, "--gpu-targets=gfx1100").refused(3, "no code for gfx1100 in kernels.bin")


def test_a_folder_gives_its_wheels_and_its_other_binaries(tmp_path, libraries):
    files = {"lib/liba.so.1.0": libraries["one"], "lib/libb.so": libraries["both"], "MZ.txt": b"MZ is text"}
    folder = write(tmp_path / os.fsdecode("un été".encode()), files)
    for name, target in (("lib/liba.so", "liba.so.1.0"), ("lib64", "lib"), ("lib/up", "../.."), ("gone", "nowhere")):
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    wheel = made_wheels.wheel(folder / "dist", [libraries["both"]])
    made_wheels.wheel(tmp_path, [libraries["one"]], "outside")

    inside, rest = audit(folder, "--gpu-targets=gfx942,gfx1100", "--json").refused(3).json["wheels"]
    assert (inside["path"].endswith(wheel.name), inside["lacking"]) == (True, {})
    assert rest["lacking"] == {"gfx1100": ["lib/liba.so.1.0"]}
    audit(folder / "pipe").refused(2, "is not a wheel, a library or a file of GPU code")
    audit().refused(2, "nothing to audit")


def test_installed_packages_are_named_and_never_imported(tmp_path, venv, libraries, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    assert audit("--installed", venv, "--json").ok().json["wheels"] == []
    audit("--installed", venv, "--gpu-targets=gfx942").refused(3, "nor for any GPU")
    trap = {"good/__init__.py": b"raise SystemExit(9)", "good/k.so": libraries["both"]}
    wheels = [made_wheels.wheel(tmp_path, trap, "good"), made_wheels.wheel(tmp_path, [libraries["plain"]], "cpu")]
    site_packages = install(venv, *wheels, made_wheels.wheel(tmp_path, [libraries["one"]], "narrow", version="2.1"))
    write(site_packages, {"unrecorded/k.so": libraries["both"]})

    found = audit("--installed", venv / "bin/python", "--gpu-targets=gfx942", "--json").ok().json["wheels"]
    assert [each["package"] for each in found] == ["good", "narrow", None]
    outcome = audit("--installed", venv, "--gpu-targets=gfx1100")
    outcome.refused(3, "error: narrow 2.1 has no code for gfx1100 in narrow/_0.so", "install a build for gfx1100")
    assert outcome.err.count("error:") == 1

    with zipfile.ZipFile(made_wheels.wheel(tmp_path, [libraries["both"]], "narrow", version="3")) as archive:
        archive.extractall(tmp_path / "first")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "first"))
    audit("--installed", venv, "--gpu-targets=gfx1100").ok()


def test_what_is_not_a_python():
    audit("--installed", "nowhere").refused(4, "is not a program")
    audit("--installed", "true").refused(4, "is not a Python")


def test_a_split_library_in_wheels(split_wheels):
    host = split_wheels["host"]
    alone = audit(host).ok().out
    assert "gfx targets      unknown" in alone
    assert "GPU code is in   k/.kpack/k_@GFXARCH@.kpack" in alone
    audit(host, "--gpu-targets=gfx942").refused(2, "which none of these wheels has", "name the wheel with that archive")
    audit(*split_wheels.values(), "--gpu-targets=gfx942,gfx1100").ok()
    audit(*split_wheels.values(), "--gpu-targets=gfx1201").refused(3, "no code for gfx1201 in k/lib/libk.so")
    assert report(split_wheels["gfx942"])["gpu_targets"] == ["gfx942"]


@pytest.mark.slow
def test_a_split_library_on_disk(venv, split_wheels):
    wanted = ["--installed", venv, "--gpu-targets=gfx1100"]
    site_packages = install(venv, split_wheels["host"])
    audit(*wanted).refused(3, "k 1.0 has no code", "install the device package that has k/.kpack/k_gfx1100.kpack")
    install(venv, split_wheels["gfx942"], split_wheels["gfx1100"])
    audit(*wanted).ok()
    assert report(site_packages / "k/lib/libk.so")["gpu_targets"] == ["gfx942", "gfx1100"]
    archive = site_packages / "k/.kpack/k_gfx1100.kpack"
    archive.write_bytes(archive.read_bytes()[:-5])
    audit(*wanted).refused(2, "cannot be read as a kpack archive")


@pytest.mark.parametrize("section", [".llvm.offloading", "__CLANG_OFFLOAD_BUNDLE__sycl-spir64"])
def test_another_vendors_offloading_section_is_not_ours(tmp_path, section):
    source = f'__attribute__((used, section("{section}"))) static const char code[] = "spir64-unknown-unknown";'
    wheel = made_wheels.wheel(tmp_path, [made_wheels.library(tmp_path, source=source)], "a")
    assert report(wheel)["unknown"] == {}


@pytest.mark.parametrize(
    "gpus, variables, expected",
    [
        ([(90010, SRAM_ECC), (110001, 0), (110001, 0)], {}, "gfx90a:sramecc+:xnack- gfx1101"),
        ([(90402, 0)], {"HSA_XNACK": "1"}, "gfx942:sramecc-:xnack+"),
        ([(100301, 0)], {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}, "gfx1030"),
        ([(110000, 0), (100306, 0)], {"HIP_VISIBLE_DEVICES": "0"}, "gfx1100"),
        ([(110000, 0), (100306, 0)], {"ROCR_VISIBLE_DEVICES": "1,0", "HIP_VISIBLE_DEVICES": "0"}, "gfx1036"),
        ([(110000, 0), (100306, 0)], {"ROCR_VISIBLE_DEVICES": "GPU-000000000000000a"}, "gfx1036"),
        ([(110000, 0)], {"ROCR_VISIBLE_DEVICES": "gpu-0000"}, "gfx1100"),
        ([(110000, 0), (100306, 0)], {"CUDA_VISIBLE_DEVICES": "1"}, "gfx1036"),
        ([(110000, 0), (100306, 0)], {"CUDA_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "0,7,1"}, "gfx1100"),
        ([(110000, 0), (100306, 0)], {"HSA_OVERRIDE_GFX_VERSION_2": "10.3.0"}, "gfx1030 gfx1100"),
        ([(90010, SRAM_ECC)], {"HSA_ENABLE_SRAMECC": "0"}, "gfx90a:sramecc-:xnack-"),
        ([(120500, 0)], {"HSA_DISABLE_GFX12_STRICT": "0"}, "gfx1250-strict:sramecc-"),
        ([(120500, SECOND_REVISION)], {"HSA_DISABLE_GFX12_STRICT": "0"}, "gfx1250:sramecc-"),
    ],
)
def test_local_gpus(machine, monkeypatch, gpus, variables, expected):
    machine(*gpus)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert targets.parse(["local"]) == expected.split()
    assert rocm.named_targets(["local"]) == [each.partition(":")[0] for each in expected.split()]


def test_will_it_run_on_this_machine(tmp_path, machine, libraries, monkeypatch):
    wanted = [made_wheels.wheel(tmp_path, [libraries["both"]], "a"), "--gpu-targets=local"]
    audit(*wanted).refused(4, "no AMD GPU", "--device /dev/kfd")
    machine((0, 0))
    audit(*wanted).refused(4, "does not say which GPU")
    machine((110000, 0))
    assert audit(*wanted, "--json").ok().json["wanted_targets"] == ["gfx1100"]
    machine((110002, 0))
    audit(*wanted).refused(3, "no code for gfx1102 in a/_0.so", "HSA_OVERRIDE_GFX_VERSION=11.0.0")
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "11.0.0")
    audit(*wanted).ok()
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "-1")
    audit(*wanted).refused(4, "hides every GPU")


def test_a_folder_of_code_objects_that_lacks_the_target_is_named(tmp_path):
    places = {"blas/a.co": "gfx942", "blas/b.co": "gfx1030", "lt/gfx942/a.co": "gfx942", "lt/gfx950/a.co": "gfx950"}
    wheel = made_wheels.wheel(tmp_path, {f"k/{name}": bundle(target) for name, target in places.items()}, "k")
    audit(wheel, "--gpu-targets=gfx942").ok()
    outcome = audit(wheel, "--gpu-targets=gfx1030", "--json").refused(3, "no code for gfx1030 in the folder k/lt\n")
    assert outcome.json["wheels"][0]["folders_lacking"] == {"gfx1030": ["k/lt"]}


def test_tensile_needs_kernels_and_an_index_for_the_gpu(tmp_path, libraries):
    rocm = write(tmp_path, {"librocblas.so.5": libraries["both"], "libother.so": libraries["both"]})
    audit(rocm, "--gpu-targets=gfx942").refused(3, "in the folder rocblas/library")
    write(rocm / "rocblas/library", {f"Kernels.so-000-{each}.hsaco": bundle(each) for each in ("gfx942", "gfx1100")})
    write(rocm / "rocblas/library", {"TensileLibrary_lazy_gfx942.dat": b"", "TensileLibrary_Type_HH_gfx1100.dat": b""})
    audit(rocm, "--gpu-targets=gfx942").ok()
    audit(rocm, "--gpu-targets=gfx1100").refused(3, "in Tensile's index in the folder rocblas/library")
    write(rocm / "rocblas/library", {"TensileLibrary.dat": b""})
    audit(rocm, "--gpu-targets=gfx1100").ok()


def test_aotritons_images_count_by_their_folders(tmp_path, libraries):
    images = {f"k/aotriton.images/amd-{each}/flash/fwd/a.aks2": b"AKS2...." for each in ("gfx942", "gfx120x")}
    library = made_wheels.library(tmp_path, bundle("gfx942", "gfx1100", "gfx1201"))
    wheel = made_wheels.wheel(tmp_path, {"k/libk.so": library, **images}, "k")
    assert "not judged" not in audit(wheel, "--gpu-targets=gfx942,gfx1201").ok().out
    audit(wheel, "--gpu-targets=gfx1100").refused(3, "in the folder k/aotriton.images")


@pytest.mark.parametrize("keys, wrappers", [(["a#1"], 0), (["a#0"], 2), (["other#0"], 0)])
def test_a_bundle_of_a_split_library_that_no_archive_has(tmp_path, keys, wrappers):
    write(tmp_path, {"a.so": made_wheels.split_library(tmp_path, "a", "@GFXARCH@.kpack", wrappers)})
    write(tmp_path, {"gfx942.kpack": kpack_archive("gfx942", *keys)})
    audit(tmp_path / "a.so", "--gpu-targets=gfx942").refused(3, "no code for gfx942 in a.so")
    write(tmp_path, {"gfx942.kpack": kpack_archive("gfx942", "a#0", "a#1")})
    audit(tmp_path / "a.so", "--gpu-targets=gfx942").ok()


def test_a_bundle_among_a_librarys_data(tmp_path):
    source = f'const char name[] = "CCOB"; const unsigned char code[] = {{{",".join(map(str, bundle("gfx942")))}}};'
    path = write(tmp_path, {"a.so": made_wheels.library(tmp_path, source=source)}) / "a.so"
    audit(path, "--gpu-targets=gfx942").ok()
    audit(path, "--gpu-targets=gfx1100").refused(3, "no code for gfx1100 in a.so")
    path.write_bytes(made_wheels.library(tmp_path, bundle("gfx942", "gfx1100"), source))
    audit(path, "--gpu-targets=gfx1100").refused(3, "no code for gfx1100 in a.so")


def test_a_repeated_option_keeps_both_values(tmp_path, libraries):
    path = write(tmp_path, {"a.so": libraries["one"]}) / "a.so"
    audit(path, "--gpu-targets=gfx1100", "--gpu-targets=gfx942").refused(3, "no code for gfx1100")


def test_the_verdict_on_the_gpu_is_printed_when_a_tag_fails(tmp_path):
    library = made_wheels.library_needing(tmp_path, "GLIBC_2.38", "libm.so.6", bundle("gfx1100"))
    wheel = made_wheels.wheel(tmp_path, [library], "a", "manylinux_2_28_x86_64")
    assert "verdict          runs on gfx1100" in audit(wheel, "--gpu-targets=gfx1100").refused(3, "is not true").out


def test_an_extension_for_another_major_version_of_rocm(tmp_path, venv):
    def package(name, major):
        library = made_wheels.library_needing(tmp_path, "hip_4.2", f"libamdhip64.so.{major}", bundle("gfx942"))
        return made_wheels.wheel(tmp_path, [library], name)

    (tmp_path / "versions").write_text("hip_4.2 { provided; };")
    options = [f"-Wl,--version-script={tmp_path}/versions", "-Wl,-soname,libamdhip64.so.7"]
    runtime = made_wheels.library(tmp_path, source="void provided(void) {}", options=options)
    install(venv, made_wheels.wheel(tmp_path, {"core/libamdhip64.so": runtime}, "core"), package("new", 7))
    audit("--installed", venv, "--gpu-targets=gfx942").ok()
    install(venv, package("old", 6))
    outcome = audit("--installed", venv, "--gpu-targets=gfx942")
    outcome.refused(3, "old 1.0: old/_0.so needs libamdhip64.so.6, but what is installed is libamdhip64.so.7 of core")


def test_a_render_node_that_cannot_be_opened(tmp_path, machine, monkeypatch):
    machine((110000, 0), (100306, 0))
    monkeypatch.setattr(topology, "RENDER_NODES", str(tmp_path))
    for node, minor in ((9, 128), (10, 129)):
        with open(str(tmp_path / f"nodes/{node}/properties"), "a") as stream:
            stream.write(f"drm_render_minor {minor}\n")
    (tmp_path / "renderD129").touch()
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION_1", "10.3.0")  # The nodes that are passed over have no number.
    assert targets.parse(["local"]) == ["gfx1030"]
    (tmp_path / "renderD128").mkdir()
    audit(tmp_path, "--gpu-targets=local").refused(4, "renderD128 cannot be opened")


@pytest.mark.parametrize(
    "variable, value",
    [("ROCR_VISIBLE_DEVICES", ""), ("HIP_VISIBLE_DEVICES", "-1,0"), ("ROCR_VISIBLE_DEVICES", "GPU-0")],
)
def test_a_list_that_hides_every_gpu(tmp_path, machine, monkeypatch, variable, value):
    machine((110000, 0), (100306, 0))
    monkeypatch.setenv(variable, value)
    audit(tmp_path, "--gpu-targets=local").refused(4, "hides every GPU")


def test_a_copy_of_a_library_for_each_gpu(tmp_path):
    files = {f"k/_ops_{each}.so": made_wheels.library(tmp_path, bundle(each)) for each in ("gfx942", "gfx1100")}
    wheel = made_wheels.wheel(tmp_path, files, "k")
    audit(wheel, "--gpu-targets=gfx942,gfx1100").ok()
    audit(wheel, "--gpu-targets=gfx1201").refused(3, "no code for gfx1201 in k/_ops_*.so")
    files["k/_ops_gfx942.so"] = made_wheels.library(tmp_path, bundle("gfx942") + bundle("gfx90a"))
    audit(made_wheels.wheel(tmp_path, files, "k"), "--gpu-targets=gfx942").refused(3, "no code for gfx942")


def test_another_package_adds_to_a_folder_and_another_release_does_not(tmp_path):
    first = made_wheels.wheel(tmp_path, {"k/kernels/a.co": bundle("gfx942")}, "k")
    for name, code in (("k_more", 0), ("k", 3)):
        second = made_wheels.wheel(tmp_path, {"k/kernels/b.co": bundle("gfx1100")}, name, version="2")
        assert audit(first, second, "--gpu-targets=gfx942,gfx1100").code == code


def test_a_wheel_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(wheels, "_LARGEST_UNPACKED", 5000)
    audit(made_wheels.wheel(tmp_path, {"k/a.txt": bytes(5000)}, "k")).refused(2, "unpacks to more than")
