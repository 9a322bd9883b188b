"""A step runs again after any change to what it read, however it came to read it."""

import os
import py_compile
import shutil
import tempfile
from pathlib import Path

import pytest

from rr_native_support.sites import replace, steps

DEC0 = ("--stage", "dec0")


def header(site):
    return (site.model / "native-work/rr-native/dec0/dec0_m_w.h").read_text()


def first_weight_from(site, expression):
    replace(site.sources / "dec0_pack.py", "import sys\n", "import os\nimport sys\n")
    replace(site.sources / "dec0_pack.py", "FIRST_WEIGHT=0", f"FIRST_WEIGHT={expression}")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("../compile_rr.py", {"model translate"}),
        ("ptx2rr.py", {"model translate"}),
        ("../exposure_k.comp", {"model translate"}),
        ("../input_quant.glsl", {"model translate"}),
        ("../../kernels/tools/extract_dlss_ptx.py", {"model ptx"}),
        ("dll_weights.py", {"model weights"}),
        ("pickle.py", {"model weights"}),
        ("../subprocess.py", {"model translate"}),
        ("rr_gfx11.glsl", set()),
        ("phase_dump.py", set()),
    ],
)
def test_a_source_or_a_new_module_that_shadows_another_makes_its_steps_stale(dll_built, name, expected):
    dll_built.touch(name)
    assert dll_built.would_run() == expected


def test_another_dll_of_the_same_size_and_time(dll_built):
    before = dll_built.dll.stat()
    dll_built.dll.write_bytes(dll_built.dll.read_bytes()[:-16] + os.urandom(16))
    os.utime(dll_built.dll, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert dll_built.would_run() == {"model ptx", "model weights"}


def test_a_new_package_shadows_a_module_of_the_checkout(dll_built):
    (dll_built.sources / "enc1_pack").mkdir()
    dll_built.touch("enc1_pack/__init__.py")
    assert dll_built.would_run() == steps("pack")


@pytest.mark.slow
@pytest.mark.parametrize(
    "expression",
    [
        "open(os.path.dirname(__file__) + '/tables/dec' + str(0)).read()",
        "16 * os.path.exists(os.path.dirname(__file__) + '/tables/' + 'more')",
        "16 * len(os.listdir(os.path.dirname(__file__) + '/tables')) - 32",
        "__import__('importlib').import_module('tables.' + 'value').VALUE",
        "open(__file__.replace('d4r/engine/rr/dec0_pack.py', 'outside')).read()",
    ],
    ids=["a computed name", "a test for a file", "a listing", "a computed import", "outside the checkout"],
)
def test_a_file_that_no_search_of_the_script_would_find(site, expression):
    tables = site.sources / "tables"
    tables.mkdir()
    first_weight_from(site, expression)
    for value in (0, 16):
        for file in (tables / "dec0", site.root / "outside", *([tables / "more"] if value else [])):
            file.write_text(str(value))
        (tables / "value.py").write_text(f"VALUE = {value}")
        site.build(*DEC0)
        assert header(site) == f"#define FIRST_WEIGHT {value}\n"


@pytest.mark.slow
@pytest.mark.parametrize("reading", ["os.getenv('RR_' + 'START', 0)", "dict(os.environ).get('D4R_START', 0)"])
def test_any_variable_that_a_script_reads(site, reading):
    first_weight_from(site, reading)
    site.build(*DEC0)
    assert site.would_run(*DEC0, UNRELATED="1", LANG="fr_FR", COLUMNS="33") == set()
    assert "dec0 pack" in site.build(*DEC0, RR_START="32", D4R_START="32")
    assert header(site) == "#define FIRST_WEIGHT 32\n"
    assert site.build(*DEC0) == set() and header(site) == "#define FIRST_WEIGHT 0\n"


@pytest.mark.slow
def test_no_variable_reaches_the_compiler_and_none_replaces_numpy(site, reference, tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit('the wrong numpy')")
    site.touch("dec0_pack.py")
    site.touch("dec0_m.comp")
    variables = {"PYTHONPATH": str(tmp_path), "LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(tmp_path / "ld")}
    assert site.build(*DEC0, **variables) == {"dec0 pack", "dec0 compile"}
    loaded = "".join(log.read_text() for log in tmp_path.glob("ld.*"))
    assert "numpy" in loaded and "libglslang" not in loaded
    assert (site.model / "dec0_m.spv").read_bytes() == (reference.model / "dec0_m.spv").read_bytes()


@pytest.mark.slow
def test_the_translation_uses_the_pinned_compiler_and_not_the_users(dll_built, tmp_path):
    (tmp_path / "glslangValidator").write_text("#!/bin/sh\nexit 9")
    (tmp_path / "glslangValidator").chmod(0o755)
    dll_built.touch("../input_quant.glsl")
    assert dll_built.build(PATH=f"{tmp_path}:{os.environ['PATH']}") == {"model translate"}


@pytest.mark.slow
def test_bytecode_that_python_would_trust_is_not_used(site):
    module = site.sources / "start.py"
    module.write_text("VALUE = 16")
    first_weight_from(site, "__import__('start').VALUE")
    py_compile.compile(module, site.sources / "__pycache__/start.cpython-312.pyc")
    before = module.stat()
    module.write_text("VALUE = 32")
    os.utime(module, ns=(before.st_atime_ns, before.st_mtime_ns))
    site.build(*DEC0)
    assert header(site) == "#define FIRST_WEIGHT 32\n"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dec0_pack.py", "enc1_pack.py"])
def test_an_edit_that_is_undone_while_the_step_runs_is_not_cached(site, name):
    site.touch("enc1_pack.py")
    file, saved = site.sources / name, site.root / "saved"
    saved.write_bytes(file.read_bytes())
    probe = f"""if script == 'dec0_pack.py':
        import atexit, subprocess
        subprocess.run(['sh', '-c', 'echo "# edited" >> "$0"', {str(file)!r}])
        atexit.register(subprocess.run, ['cp', {str(saved)!r}, {str(file)!r}])"""
    done = site.run(*DEC0, PROBE=probe)
    assert done.returncode == 1 and f"{file} changed during the build" in done.stderr
    assert file.read_bytes() == saved.read_bytes() and site.would_run(*DEC0) == {"dec0 pack"}


@pytest.mark.slow
def test_a_checkout_in_shared_memory_is_traced_like_any_other(site):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        moved = site.copy(Path(folder, "site"))
        for _ in range(2):
            moved.touch("enc1_pack.py")
            assert moved.build(*DEC0) == {"dec0 pack"}


@pytest.mark.slow
def test_a_new_include_that_shadows_another(site):
    (site.sources / "parts").mkdir()
    (site.sources / "parts/tail.inl").write_text('#include "gain.glsl"\n')
    (site.sources / "gain.glsl").write_text("tokens[0] = 1.0;\n")
    replace(site.sources / "dec0_m.comp", "    imageStore", '#include "parts/tail.inl"\n    imageStore')
    assert site.build(*DEC0) == {"dec0 compile"}
    first = (site.model / "dec0_m.spv").read_bytes()
    (site.sources / "parts/gain.glsl").write_text("tokens[0] = 2.0;\n")
    assert site.build(*DEC0) == {"dec0 compile"} and (site.model / "dec0_m.spv").read_bytes() != first
    (site.sources / "parts/gain.glsl").unlink()
    assert site.build(*DEC0) == set() and (site.model / "dec0_m.spv").read_bytes() == first


@pytest.mark.slow
def test_a_launch_that_is_added_before_the_frame_is_noticed(built):
    first = built.launch("dec0", frame=1)
    shutil.copytree(first, first.with_name(first.name.replace("-000011-", "-000000-")))
    (first / "args.bin").write_bytes(os.urandom(144))
    assert built.would_run() == {"dec0 dump"}
