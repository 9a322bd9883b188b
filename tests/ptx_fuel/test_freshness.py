"""`meter` gives what nvcc gives for the same files, options and environment, now."""

import json
import os
import random
import re
import shutil
import subprocess
import time

import pytest

from gpuforge.base import digests, receipts
from ptx_fuel import cli
from ptx_fuel.compiling import compiler, preprocessor, snapshots, sources
from ptx_fuel.data import names
from ptx_fuel_support import programs
from ptx_fuel_support.commands import assert_rebuilds, script, write

KERNEL = 'extern "C" __global__ void k(int *out) { *out = VALUE; }\n'
slow = pytest.mark.slow


def value(number):
    return f"#define VALUE {number}\n"


def settle():
    """A file that has only just been written is never trusted, and the tests are of what is."""
    time.sleep(0.03)


@pytest.fixture
def meter(command, tmp_path):
    """Meters k.cu, and gives the constant that it stores."""

    def run(*arguments, **variables):
        settle()
        command("meter", "k.cu", "-o", "out/k.ptx", *arguments, **variables)
        return int(re.search(r"mov\.\w+\s+%r\d, (\d{4});", (tmp_path / "out/k.ptx").read_text())[1])

    return run


def make(folder, files):
    for name, content in files.items():
        if content is None:
            (folder / name).unlink()
        else:
            write(folder / name, content)


def case(name, source, before, after, arguments=(), variables=None, marks=slow):
    return pytest.param(source, before, after, arguments, variables or {}, id=name, marks=marks)


OPTIONAL = '#if {}\n#include "opt.h"\n#else\n#define VALUE 1001\n#endif'
EDITS = [
    case(
        "a header shadows another",
        '#include "cfg.h"',
        {"b/cfg.h": value(1001)},
        {"a/cfg.h": value(1002)},
        ["-Ia", "-Ib"],
        marks=(),
    ),
    case(
        "in a new subfolder",
        "#include <x/y/cfg.h>",
        {"b/x/y/cfg.h": value(1001), "a/x/other.h": ""},
        {"a/x/y/cfg.h": value(1002)},
        ["-Ia", "-Ib"],
    ),
    case(
        "beside the includer",
        "#include <one.h>",
        {"b/one.h": '#include "cfg.h"', "a/cfg.h": value(1001)},
        {"b/cfg.h": value(1002)},
        ["-Ia", "-Ib"],
    ),
    case(
        "the shadowing one goes",
        "#include <cfg.h>",
        {"a/cfg.h": value(1001), "b/cfg.h": value(1002)},
        {"a/cfg.h": None},
        ["-Ia", "-Ib"],
    ),
    case(
        "it shadows the toolkit's",
        "#include <math_constants.h>\n#ifndef VALUE\n#define VALUE 1001\n#endif",
        {},
        {"my/math_constants.h": value(1002)},
        ["-Imy"],
    ),
    case(
        "behind a system header",
        '#include "one.h"',
        {"one.h": '#pragma GCC system_header\n#include "cfg.h"', "cfg.h": value(1001)},
        {"cfg.h": value(1002)},
    ),
    case(
        "a computed name",
        "#define NAME <cfg.h>\n#include NAME",
        {"b/cfg.h": value(1001)},
        {"a/cfg.h": value(1002)},
        ["-Ia", "-Ib"],
    ),
    case("__has_include", OPTIONAL.format('__has_include("opt.h")'), {}, {"opt.h": value(1002)}),
    case(
        "__has_include of a macro",
        '#define NAME "opt.h"\n' + OPTIONAL.format("__has_include(NAME)"),
        {},
        {"opt.h": value(1002)},
    ),
    case("CPATH", "#include <cfg.h>", {"b/cfg.h": value(1001)}, {"a/cfg.h": value(1002)}, variables={"CPATH": "a:b"}),
    case(
        "CPLUS_INCLUDE_PATH",
        "#include <cfg.h>",
        {"b/cfg.h": value(1001)},
        {"b/cfg.h": value(1002)},
        variables={"CPLUS_INCLUDE_PATH": "b"},
    ),
    case(
        "an options file",
        "",
        {"flags": "-DVALUE=1001"},
        {"flags": "-DVALUE=1002"},
        variables={"NVCC_APPEND_FLAGS": "-optf flags"},
    ),
]


@pytest.mark.parametrize(("source", "before", "after", "arguments", "variables"), EDITS)
def test_an_edit_is_seen(meter, results_cache, tmp_path, source, before, after, arguments, variables):
    make(tmp_path, {"k.cu": f"{source}\n{KERNEL}", **before})
    assert meter(*arguments, **variables) == 1001
    # The preprocessor works in a slot of the cache, whose time is that of its last use.
    slots = {slot: slot.stat().st_mtime_ns for slot in results_cache.glob("*/slots/nvcc/*/")}
    assert meter(*arguments, **variables) == 1001
    has_no_sound_key = "(NAME)" in source or "NVCC_APPEND_FLAGS" in variables
    assert any(slot.stat().st_mtime_ns != used for slot, used in slots.items()) == has_no_sound_key
    make(tmp_path, after)
    assert meter(*arguments, **variables) == 1002


@slow
def test_an_edit_that_keeps_the_size_and_the_time_is_seen_and_so_is_a_link_that_moves(meter, tmp_path):
    make(tmp_path, {"k.cu": f"#include <cfg.h>\n{KERNEL}", "v1/cfg.h": value(1001), "v2/cfg.h": value(1003)})
    (tmp_path / "now").symlink_to("v1")
    assert meter("-Inow") == 1001
    status = (tmp_path / "v1/cfg.h").stat()
    os.utime(write(tmp_path / "v1/cfg.h", value(1002)), ns=(status.st_atime_ns, status.st_mtime_ns))
    assert meter("-Inow") == 1002
    (tmp_path / "now").unlink()
    (tmp_path / "now").symlink_to("v2")
    assert meter("-Inow") == 1003


@pytest.mark.slow
def test_variables_reach_nvcc_and_the_receipt(meter, command, tmp_path):
    write(tmp_path / "k.cu", f"#ifndef VALUE\n{value(1001)}#endif\n{KERNEL}")
    assert [meter(), meter(NVCC_PREPEND_FLAGS="-DVALUE=1002")] == [1001, 1002]
    assert "$NVCC_PREPEND_FLAGS" in receipts.read(tmp_path / "out/k.ptx.receipt.json").inputs
    assert meter() == 1001


@slow
def test_a_relative_folder_in_a_variable_is_the_current_folders(command, tmp_path):
    make(tmp_path, {"src/k.cu": f"#include <cfg.h>\n{KERNEL}", "inc/cfg.h": value(1001), "src/inc/cfg.h": value(1002)})
    command("meter", tmp_path / "src/k.cu", "-o", "out/k.ptx", CPATH="inc")
    assert ", 1001;" in (tmp_path / "out/k.ptx").read_text()
    assert_rebuilds(command, tmp_path / "out/k.ptx", tmp_path / "again", CPATH="inc")


@slow
def test_another_host_compiler_is_seen(meter, tmp_path):
    write(tmp_path / "k.cu", f"#ifndef VALUE\n{value(1001)}#endif\n{KERNEL}")
    path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    assert meter(PATH=path) == 1001
    script(tmp_path / "bin/gcc", f'exec {shutil.which("gcc")} -DVALUE=$(cat "{tmp_path}/number") "$@"')
    for number in (1002, 1003):
        write(tmp_path / "number", str(number))
        assert meter(PATH=path) == number


@slow
def test_the_date_is_not_remembered(command, tmp_path):
    write(tmp_path / "k.cu", "__device__ char built[] = __TIME__;\n__global__ void k(char *x) { *x = built[*x]; }")
    made = []
    for _ in range(2):
        made.append(json.loads(command("meter", "k.cu", "-o", "k.ptx", "--json").stdout))
        time.sleep(1)
    assert made[0]["sha256"] != made[1]["sha256"]


@pytest.mark.parametrize("step", ["-E", pytest.param("--orig_src_file_name", marks=slow)], ids=["cpp", "cicc"])
def test_a_header_that_is_saved_during_the_compile(tmp_path, monkeypatch, step):
    make(tmp_path, {"k.cu": f'#include "cfg.h"\n{KERNEL}', "cfg.h": value(1001)})
    monkeypatch.chdir(tmp_path)
    argv = ["meter", "k.cu", "-o", "k.ptx", "--nvcc", str(programs.toolchain().nvcc())]
    monkeypatch.setenv("GPUFORGE_CACHE", str(tmp_path / "cache"))
    run, saved = compiler.jobs.run, []

    def run_and_save(job, step_argv):
        run(job, step_argv)
        if step in step_argv and not saved:
            saved.append(write(tmp_path / "cfg.h", value(1002)))

    monkeypatch.setattr(compiler.jobs, "run", run_and_save)
    settle()
    assert (cli.main(argv), len(saved)) == (0, 1)
    number = re.search(r", (100\d);", (tmp_path / "k.ptx").read_text())[1]
    assert receipts.read("k.ptx.receipt.json").inputs["cfg.h"] == digests.of_bytes(value(number).encode())
    assert cli.main(argv) == 0
    assert ", 1002;" in (tmp_path / "k.ptx").read_text()


@slow
def test_options_mean_what_they_mean_to_nvcc_and_no_shell_reads_them(meter, tmp_path):
    make(tmp_path, {"k.cu": f"#include <cfg.h>\n{KERNEL}", "a,`b` $c/cfg.h": "#define VALUE (A + F(B, sizeof S))"})
    assert meter("-I", "a,`b` $c", "-DA=1000,B=20", r"-DF(x\,y)=x+y", '-DS="$(pwd)"') == 1027


@pytest.mark.parametrize(
    ("code", "names"),
    [
        (b'#if __has_include(<a/b.h>) && __has_include_next( "c.h" )', [b"<a/b.h", b'"c.h']),
        (b"#ifdef __has_include\n#if defined(__has_include) // __has_include(x)\n", []),
        (b"#define MY_HAS_INCLUDE(x) __has_include(x)\n#if MY_HAS_INCLUDE(<a>)", [b"<a"]),
        (b"#if __has_\\\ninclude(<a>)", [b"<a"]),
        (b"#define HAVE(x) __has_include(x)", None),
        (b"#define HAVE __has_include\n", None),
        (b'#embed "data.bin"', None),
    ],
)
def test_which_tests_for_a_header_can_be_followed(code, names):
    assert preprocessor._tested_names([code]) == names


def test_a_snapshot_sees_a_dangling_link_gain_its_target(tmp_path):
    (tmp_path / "link").symlink_to("elsewhere/folder")
    (tmp_path / "elsewhere").mkdir()
    settle()
    snapshot = snapshots.take(str(tmp_path), ["link/a.h", "new/b.h"])
    write(tmp_path / "unrelated", "")
    assert snapshot.holds(str(tmp_path))
    write(tmp_path / "elsewhere/folder/a.h", "")
    assert not snapshot.holds(str(tmp_path))


def test_a_snapshot_of_a_file_that_was_written_during_the_compile_is_not_kept(tmp_path):
    before = time.time_ns() - 10**9
    write(tmp_path / "a.h", "")
    settle()
    snapshot = snapshots.take(str(tmp_path), ["a.h"])
    assert (snapshot.is_older_than(before), snapshot.is_older_than(time.time_ns())) == (False, True)


class Project:
    """A source whose constants tell which headers, options and variables reached it."""

    FOLDERS = ("src", "a", "b", "c")
    VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")

    def __init__(self, seed, folder):
        self.rng, self.folder, self.options, self.variables = random.Random(seed), folder, ["-Ia", "-Ib"], {}
        self.edit_source()
        make(folder, {"last/one.h": "#define ONE 1", "last/two.h": "#define TWO 2"})

    def edit(self):
        edits = [*[self.edit_header] * 5, self.remove_header, self.edit_source, self.edit_options, self.edit_variables]
        self.rng.choice(edits)()

    def edit_source(self):
        code = f"""#include <assert.h>
#include {self.rng.choice(['"one.h"', "<one.h>"])}
#include <two.h>
#if __has_include("three.h")
#include "three.h"
#else
#define THREE 3
#endif
#ifndef GIVEN
#define GIVEN 4
#endif
extern "C" __global__ void k(float *x) {{
  assert(x); x[0] = ONE; x[1] = TWO; x[2] = THREE; x[3] = GIVEN; x[4] /= {self.rng.randrange(3, 99)};
}}"""
        write(self.folder / "src/k.cu", code)

    def edit_header(self):
        name = self.rng.choice(["one", "two", "three"])
        start = self.rng.choice(["", "#pragma GCC system_header\n", "#include <two.h>\n" * (name != "two")])
        text = f"{start}#undef {name.upper()}\n#define {name.upper()} {self.rng.randrange(1000, 9999)}\n"
        write(self.folder / self.rng.choice(self.FOLDERS) / f"{name}.h", text)

    def remove_header(self):
        if found := sorted(path for name in self.FOLDERS for path in (self.folder / name).glob("*.h")):
            self.rng.choice(found).unlink()

    def edit_options(self):
        self.options = self.rng.sample(["-Ia", "-Ib", "-Ic", f"-DGIVEN={self.rng.randrange(9)}", "--fast-math"], 3)

    def edit_variables(self):
        name = self.rng.choice(self.VARIABLES)
        choices = ["c", "b:a"] if name.endswith("PATH") else ["-Ic", "-isystem b", "-UGIVEN", "--fmad=false"]
        self.variables = self.rng.choice([{name: self.rng.choice(choices)}] * 2 + [{}])


@slow
@pytest.mark.parametrize(("seed", "length"), [(0, 2), (1, 14), (2, 14)])
def test_after_any_edits_the_result_is_a_cold_caches_and_the_ptx_is_plain_nvccs(command, tmp_path, seed, length):
    project, nvcc = Project(seed, tmp_path), programs.toolchain().nvcc()
    arch, results = compiler.oldest_arch(programs.toolchain()), set()
    for step in range(length):
        for _ in range(project.rng.randint(1, 2)):
            project.edit()
        settle()
        options, variables = [*project.options, "-Ilast"], project.variables
        command("meter", "src/k.cu", *options, "-o", "warm.ptx", **variables)
        flags = ["--use_fast_math" if each == "--fast-math" else each for each in options]
        plain = [nvcc, "-ptx", f"-arch=sm_{arch}", *flags, "src/k.cu", "-o", "plain.ptx"]
        subprocess.run(plain, cwd=tmp_path, env=os.environ | variables, check=True, capture_output=True)
        # The meter copies what it is given, so equal results mean equal PTX before metering too.
        command("meter", "plain.ptx", "-o", "of-plain.ptx")
        warm = (tmp_path / "warm.ptx").read_text()
        assert warm == (tmp_path / "of-plain.ptx").read_text()
        if step % 4 == 1:
            cold = {"GPUFORGE_CACHE": str(tmp_path / f"cache{step}")}
            assert (
                "compiling"
                in command("meter", "src/k.cu", *options, "-o", f"cold{step}.ptx", **variables, **cold).stderr
            )
            assert warm == (tmp_path / f"cold{step}.ptx").read_text()
        results.add(warm)
    assert len(results) > length // 3


def test_static_names_lose_the_hash_of_their_folder():
    for file in ("k_cu", "long" * 18):
        local = f"_GLOBAL__N__8fe8dbb5_{len(file)}_{file}_01c79ee4_25067"
        assert names.without_hashes(f"_ZN2v1{len(local)}{local}1fEi") == "_ZN2v112_GLOBAL__N_11fEi"


def test_an_absolute_path_does_not_reach_the_output(tmp_path):
    found = sources.single(write(tmp_path / "src/k.cu", ""), [tmp_path / "include"])
    assert (found.base, found.files, found.includes) == (tmp_path / "src", ["k.cu"], ["../include"])


@slow
def test_a_variable_that_a_script_around_nvcc_exports_is_seen(meter, tmp_path):
    make(tmp_path, {"k.cu": f"#include <cfg.h>\n{KERNEL}", "a/cfg.h": value(1001), "b/cfg.h": value(1002)})
    nvcc = script(tmp_path / "nvcc", f'CPATH=b exec "{programs.toolchain().nvcc()}" "$@"')
    assert meter("--nvcc", nvcc, CPATH="a") == 1002


@slow
def test_a_rerun_waits_for_the_compiler_of_a_killed_run(command, tmp_path):
    """That one would write the PTX of the earlier source where the rerun looks for its own."""
    host = f"""cd '{tmp_path}'
[ ! -e orphan ] || touch overlapped
case "$*" in *.ii) if mkdir once 2>/dev/null; then touch orphan; kill -9 $PPID; sleep 2; rm orphan; exit; fi; esac
exec g++ "$@" """
    write(tmp_path / "k.cu", value(1001) + KERNEL)
    for code in (-9, 0):
        command("meter", "k.cu", "-o", "k.ptx", code=code, NVCC_CCBIN=str(script(tmp_path / f"{code}/g++", host)))
    assert not (tmp_path / "overlapped").exists()


@slow
def test_a_file_keeps_its_arithmetic_unless_fast_math_is_asked_for(command, tmp_path):
    write(tmp_path / "k.cu", "__global__ void k(float *x) { x[0] /= x[1]; }")
    command("meter", "k.cu", "-o", "k.ptx")
    assert "div.rn.f32" in (tmp_path / "k.ptx").read_text()
    command("meter", "k.cu", "-o", "k.ptx", "--fast-math")
    assert "div.approx.ftz.f32" in (tmp_path / "k.ptx").read_text()
    assert_rebuilds(command, tmp_path / "k.ptx", tmp_path / "again")
    costs = [command("report", "k.cu", "--json", *flags).stdout for flags in ([], ["--no-fast-math"], ["--fast-math"])]
    assert costs[0] == costs[1] != costs[2]
