"""The commands, with the real nvcc and ptxas."""

import html.parser
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import ptx_fuel
from gpuforge.base import receipts
from gpuforge.provision import toolchains
from ptx_fuel_support import KERNELS, programs
from ptx_fuel_support.commands import ALGORITHM, BUILD, CHALLENGE, EXAMPLE, assert_rebuilds, script, write
from ptx_fuel_support.emulator import Machine

SAMPLES = Path(__file__).parent / "samples"


def test_the_example_builds_with_the_pinned_compiler_and_prints_its_path(command, tmp_path):
    path = tmp_path / "build/ptx_fuel/tig-algorithms/lib/closest_point/ptx/linear_scan.ptx"
    assert command("example", pinned=True).stdout == f"{path}\n"
    again = json.loads(command("example", "--json", pinned=True).stdout)
    assert (again["up_to_date"], again["metered"], again["profile"]) == (True, ["find_closest"], "tig")
    assert toolchains.inputs("nvcc-tig").items() <= receipts.read(receipts.beside(path)).inputs.items()


def test_an_unchanged_rerun_loads_nothing_heavy(command):
    command("example", pinned=True)
    loaded = re.findall(
        r"\| +(\S+)$", command("example", pinned=True, PYTHONPROFILEIMPORTTIME="1").stderr, re.MULTILINE
    )
    assert "ptx_fuel.compiling.outputs" in loaded
    assert {"rattler", "requests", "subprocess", "ptx_fuel.metering"}.isdisjoint(loaded)


@pytest.mark.slow
def test_ptx_that_is_newer_than_the_pinned_nvcc_is_checked_by_a_newer_ptxas(command, tmp_path):
    body = "L:\n.loc 1 2 5\n.loc_intermediate 2 1 1\nclmad.lo.u64 %out, %out, %out, %out;\nbra L;"
    module = programs.kernel(body, before='.file 1 "k.cu"\n.file 2 "0123456789abcdef0123456789abcdef"')
    write(tmp_path / "new.ptx", module.replace("7.0", "9.4").replace("sm_75", "sm_100"))
    assert json.loads(command("meter", "new.ptx", "-o", "o.ptx", "--json", pinned=True).stdout)["metered"] == ["k"]
    assert toolchains.inputs("ptxas").items() <= receipts.read(receipts.beside(tmp_path / "o.ptx")).inputs.items()
    assert "fix: name a newer one with --ptxas" in command("meter", "new.ptx", "-o", "o.ptx", code=2).stderr


@pytest.mark.slow
def test_build_meters_what_the_algorithm_and_the_extra_files_define(command, tmp_path):
    root = Path(shutil.copytree(EXAMPLE, tmp_path / "tree"))
    write(
        root / CHALLENGE / "inner/helpers.cu",
        """#include <curand_kernel.h>
template <class T> __device__ __noinline__ T *after(T *at) { return at + at[0]; }
static __device__ __noinline__ int hidden(int x) { return x * x; }
__device__ __noinline__ int offered(int x) { return x * 7; }
__global__ void mangled(int *out) { *after(out) = hidden(*out); }
""",
    )
    write(
        root / ALGORITHM / "more.cu",
        f"""#line 1 "{CHALLENGE}/kernels.cu"
__device__ __noinline__ float offered(float x) {{ return x * 3; }}
extern "C" __global__ void second(int *x) {{ *after(x) = offered(x[1]) + offered(0.5f * x[2]) + hidden(x[3]); }}
""",
    )
    write(root / ALGORITHM / "._more.cu", "not code")
    write(tmp_path / "extra file.cu", 'extern "C" __global__ void third(int *out) { *out = 3; }')
    argv = [
        "build",
        "linear_scan",
        "--root",
        "tree",
        "--extra-cu-files",
        "extra file.cu",
        "--profile=count",
        "--json",
    ]
    made = json.loads(command(*argv, CHALLENGE="closest_point").stdout)
    assert made["path"] == str(root / "tig-algorithms/lib/closest_point/ptx/linear_scan.ptx")
    assert sorted(made["metered"]) == ["_Z7offeredf", "find_closest", "second", "third"]
    assert_rebuilds(command, Path(made["path"]), tmp_path / "again")


@pytest.mark.slow
def test_under_tig_an_algorithm_is_read_as_tigs_script_reads_it(command, tmp_path):
    root = Path(shutil.copytree(EXAMPLE, tmp_path / "tree"))
    helpers = "__device__ __noinline__ int mangled(int x) { return x * x; }\n// __device__ int only_named(int);"
    write(root / CHALLENGE / "helpers.cu", helpers)
    code = """extern "C" __global__ void only_named(int *x) { *x = 1; }
extern "C" __global__ void lost(int *x) { asm volatile("{\\n}\\n"); *x = mangled(*x); }
extern "C" __global__ void waits(volatile int *x) {
    while (!*x);
}"""
    write(root / ALGORITHM / "more.cu", code)
    done = command(
        "linear_scan", "--extra-cu-files", module="ptx_fuel.build_ptx", cwd=root, pinned=True, CHALLENGE="closest_point"
    )
    assert done.stdout == f"{root}/tig-algorithms/lib/closest_point/ptx/linear_scan.ptx\n"
    assert re.search(r"V12\.6\.85.*\.target sm_70", Path(done.stdout.strip()).read_text(), re.DOTALL)
    for warning in ("only_named is skipped", "lost", "waits has a loop that waits on another thread"):
        assert re.search(f"warning: .*{warning}", done.stderr)
    report = json.loads(command("report", *BUILD[1:], "--root=tree", "--json", pinned=True).stdout)
    functions = {function["name"]: function for function in report["functions"]}
    assert (report["profile"], sorted(functions)) == ("tig", ["_Z7mangledi", "find_closest", "lost", "waits"])
    assert [name for name, function in functions.items() if function["lost"]] == ["lost"]
    assert [name for name, function in functions.items() if function["waits"]] == ["waits"]
    assert functions["waits"]["waits"] == [{"file": f"{ALGORITHM}/more.cu", "line": 4}]
    for form in ([], ["--html"]):
        printed = command("report", *BUILD[1:], "--root=tree", *form, pinned=True).stdout
        assert re.search(r"only_named is skipped.*would not charge.*another thread at \S+more.cu:4", printed, re.DOTALL)


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ('extern "C" __global__ void _Z6helperi(int *x) { *x = 1; }', 1),
        ('__global__ void k() { asm volatile("ret; } .visible .entry _Z6helperi() {"); }', 2),
    ],
    ids=["in C", "in PTX"],
)
@pytest.mark.slow
def test_an_algorithm_cannot_take_the_symbol_of_a_challenges_function(command, tmp_path, code, status):
    root = Path(shutil.copytree(EXAMPLE, tmp_path / "tree"))
    write(root / CHALLENGE / "helper.cu", "__device__ int helper(int x) { return x + 1; }")
    write(root / ALGORITHM / "more.cu", code)
    assert re.search(
        "previous definition|_Z6helperi is defined twice", command(*BUILD, "--root", root, code=status).stderr
    )


@pytest.mark.slow
def test_the_same_bytes_in_any_folder_under_any_hash_seed_however_the_files_are_saved(command, tmp_path):
    sources = {
        "a.cu": "#include <assert.h>\nnamespace { __device__ __noinline__ int f(int x) {\n assert(x); return x; } }\n",
        "b.cu": "static __device__ __noinline__ int g(int x) { return f(x) + 1; }\n",
        "c.cu": 'extern "C" __global__ void k(int *out) { *out = g(*out); }\n',
    }
    outputs = []
    for seed, folder in enumerate(["plain", "é $HOME `x`/deeper"]):
        root = Path(shutil.copytree(EXAMPLE, tmp_path / folder))
        for name, code in sorted(sources.items(), reverse=bool(seed)):
            write(root / ALGORITHM / name, "\ufeff" + code.replace("\n", "\r\n") if seed else code)
        done = command(*BUILD, "--root", root, PYTHONHASHSEED=str(seed), GPUFORGE_REBUILD="1")
        outputs.append(Path(done.stdout.strip()).read_bytes())
    assert outputs[0] == outputs[1]


@pytest.mark.slow
def test_results_are_cached_on_content_with_headers(command, tmp_path):
    code = '#include "near.h"\n#include <far.h>\nextern "C" __global__ void k(int *out) { *out = NEAR + FAR + GIVEN; }'
    write(tmp_path / "src/k $x.cu", code)
    near, far = write(tmp_path / "src/near.h", "#define NEAR 1000"), write(tmp_path / "a b/far.h", "#define FAR 200")

    def meter(output="k.ptx"):
        done = command("meter", "src/k $x.cu", "-I", "a b", "-DGIVEN=30", "-o", output)
        return re.search(r", (\d{4});", (tmp_path / output).read_text())[1], "compiling" in done.stderr

    assert [meter(), meter(), meter("other/k.ptx")] == [("1230", True), ("1230", False), ("1230", False)]
    far.write_text("#define FAR 400")
    assert meter() == ("1430", True)
    near.write_text('#include "new.h"')
    new = write(tmp_path / "src/new.h", "#define NEAR 2000")
    assert meter() == ("2430", True)
    new.write_text("#define NEAR 3000")
    assert meter() == ("3430", True)
    new.write_text("#define NEAR 2000")
    (tmp_path / "k.ptx").write_text("damaged")
    assert meter() == ("2430", False)
    assert_rebuilds(command, tmp_path / "k.ptx", tmp_path / "again")


@pytest.mark.slow
def test_errors_name_the_users_file_and_line(command, tmp_path):
    root = Path(shutil.copytree(EXAMPLE, tmp_path / "tree"))
    write(root / ALGORITHM / "wrong.cu", "\n\n__global__ void k() { missing(); }")
    assert f"\ntree/{ALGORITHM}/wrong.cu(3): error" in command(*BUILD, "--root", "tree", code=1).stderr
    write(tmp_path / "k.cu", '\n#include "absent.h"')
    assert "\nk.cu:2:" in command("meter", "k.cu", "-o", "out.ptx", code=1).stderr
    write(tmp_path / "k.ptx", programs.kernel("bra NOWHERE;"))
    assert "k.ptx:17: k jumps to NOWHERE" in command("meter", "k.ptx", "-o", "out.ptx", code=2).stderr
    write(tmp_path / "k.ptx", programs.kernel("add.u32 %x, %undeclared, 1;"))
    assert "k.ptx, line 17" in command("meter", "k.ptx", "-o", "out.ptx", code=2).stderr
    assert not (tmp_path / "out.ptx").exists()


@pytest.mark.parametrize(
    ("argv", "code", "message"),
    [
        (["build", "x"], 2, "set CHALLENGE"),
        (BUILD, 2, "top of tig-monorepo"),
        (["build", "x", "--challenge", "y", "--root", EXAMPLE], 2, "choose from: closest_point"),
        (["build", "..", *BUILD[2:], "--root", EXAMPLE], 2, "choose from: linear_scan"),
        (["meter", "absent.cu", "-o", "k.ptx"], 2, "there is no file absent.cu"),
        (["meter", "notes.txt", "-o", "k.ptx"], 2, "neither CUDA nor PTX"),
        (["meter", "in.ptx", "-o", "in.ptx"], 2, "is an input"),
        (["meter", "in.ptx", "-o", "notes.txt"], 2, "did not make it"),
        (["meter", "in.ptx", "-o", "."], 2, "is not a file"),
        (["meter", "in.ptx", "-o", "k.ptx", "--arch", "sm_5"], 2, "sm_5"),
        (["meter", "in.ptx", "-o", "k.ptx", "--nvcc", "no-such-nvcc"], 4, "no program no-such-nvcc"),
        (["report", "in.ptx", "--html", "notes.txt"], 2, "did not make it"),
        (["run", "in.ptx", "k", "--grid", "0"], 2, "sizes"),
        (["run", "in.ptx", "k"], 4, "GPU|cuda-bindings"),
        (["bench"], 4, "GPU|cuda-bindings"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_lose_nothing(command, tmp_path, argv, code, message):
    files = {write(tmp_path / "in.ptx", programs.kernel("ret;")), write(tmp_path / "notes.txt", "mine")}
    before = {path: path.read_text() for path in files}
    done = command(*argv, code=code, CUDA_VISIBLE_DEVICES="")
    assert re.search(message, done.stderr)
    assert not done.stdout
    assert {path: path.read_text() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "source",
    [("awkward.ptx",), ("triton.ptx",), ("nvrtc.ptx",), ("awkward.cu", "-G"), ("endless.cu", "-lineinfo")],
    ids=" ".join,
)
@pytest.mark.parametrize("profile", ["tig", "weighted"])
@pytest.mark.slow
def test_ptxas_accepts_what_we_make_of(command, tmp_path, source, profile):
    text = programs.compiled(*source)
    write(tmp_path / "in.ptx", text)
    made = json.loads(command("meter", "in.ptx", "-o", "k.ptx", "--profile", profile, "--stack=999", "--json").stdout)
    assert set(programs.kernel_names(text)) <= set(made["metered"])


def test_asynchronous_matrix_products_stay_asynchronous(command, tmp_path):
    product = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, %out, %out, 1, 1, 1, 0, 0;"
    body = f""".reg .f32 %f<4>;
    ld.v4.f32 {{%f0, %f1, %f2, %f3}}, [%out];
    cvt.u64.u32 %out, %n;
L:  wgmma.fence.sync.aligned;
    {product}
    wgmma.commit_group.sync.aligned;
    wgmma.wait_group.sync.aligned 1;
    add.s32 %n, %n, -1;
    setp.ne.s32 %p, %n, 0;
    @%p bra L;
    wgmma.wait_group.sync.aligned 0;
    st.v4.f32 [%out], {{%f0, %f1, %f2, %f3}};
    ret;"""
    write(tmp_path / "in.ptx", programs.kernel(body).replace("7.0", "8.0").replace("sm_75", "sm_90a"))
    assert "stops it with a trap" in command("meter", "in.ptx", "-o", "k.ptx").stderr
    argv = [programs.toolchain().ptxas(), "-v", "-arch=sm_90a", tmp_path / "k.ptx", "-o", os.devnull]
    assert "serialized" not in subprocess.run(argv, capture_output=True, text=True, check=True).stderr


@pytest.mark.parametrize("head", [".version 6.0\n.target sm_70\n.address_size 64\n", ".version 2.3\n.target sm_20\n"])
def test_old_ptx_that_ptxas_takes_is_metered(command, tmp_path, head):
    write(tmp_path / "in.ptx", programs.kernel("ret;").replace(programs.HEAD, head).replace(".visible ", ""))
    assert json.loads(command("meter", "in.ptx", "-o", "k.ptx", "--json").stdout)["metered"] == ["k"]


def test_a_function_in_another_module_can_be_skipped(command, tmp_path):
    write(tmp_path / "in.ptx", programs.kernel("call far;\nret;", before=".extern .func far();"))
    assert "--skip far" in command("meter", "in.ptx", "-o", "k.ptx", code=2).stderr
    command("meter", "in.ptx", "-o", "k.ptx", "--skip", "far")
    assert "call far;" in (tmp_path / "k.ptx").read_text()


def test_a_kernel_that_could_have_1024_threads_still_can(command, tmp_path):
    def crowded(count):
        loads = "".join(f"ld.volatile.u32 %v{n}, [%out+{4 * n}];\n" for n in range(count))
        stores = "".join(f"st.volatile.u32 [%out+{4 * n}], %v{n};\n" for n in range(count))
        loop = "L: ld.volatile.u32 %x, [%out];\nsetp.eq.u32 %p, %x, 0;\n@%p bra L;\n"
        return programs.kernel(f".reg .b32 %v<{count}>;\n{loads}{loop}{stores}ret;")

    def registers(name):
        argv = [programs.toolchain().ptxas(), "-v", "-arch=sm_90", tmp_path / name, "-o", os.devnull]
        return int(
            re.search(r"function 'k'.*?Used (\d+)", subprocess.getoutput(subprocess.list2cmdline(argv)), re.DOTALL)[1]
        )

    write(tmp_path / "in.ptx", crowded(56))
    write(tmp_path / "uncapped.ptx", ptx_fuel.meter(crowded(56)))
    command("meter", "in.ptx", "-o", "k.ptx", "--arch", "90")
    assert max(registers("in.ptx"), registers("k.ptx")) <= 64 < registers("uncapped.ptx")
    write(tmp_path / "in.ptx", crowded(56).replace("n)\n{", "n) .maxntid 128\n{"))
    command("meter", "in.ptx", "-o", "k.ptx", "--arch", "90")
    assert ".maxnreg" not in (tmp_path / "k.ptx").read_text()


@pytest.mark.slow
def test_a_machine_without_a_cxx_compiler_gets_the_pinned_one(command, tmp_path):
    toolchains.ensure("gxx")
    command("meter", KERNELS / "endless.cu", "-DONLY_THIS_TEST_COMPILES_IT", "-o", "k.ptx", pinned=True, PATH="")
    assert (tmp_path / "k.ptx").read_text().count(".entry") == 11


@pytest.mark.slow
def test_a_cxx_compiler_that_is_too_new_for_tigs_nvcc_gives_way_to_the_pinned_one(command, tmp_path):
    for name in ("gcc", "g++"):
        script(tmp_path / "bin" / name, '[ "$1" = -dumpversion ] && echo 14')
    assert json.loads(command("example", "--json", pinned=True, PATH=str(tmp_path / "bin")).stdout)["metered"]


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_report(command, tmp_path):
    code = """extern "C" __global__ void k(float *x, int n) {
#pragma unroll 1
    for (int i = 0; i < n; i++)
#pragma unroll 1
        for (int j = 0; j < n; j++)
            x[j] = fmaxf(x[i], 2) / x[j];  // <script>alert(1)</script>
}"""
    write(tmp_path / "é dir/k.cu", code)
    [function] = json.loads(command("report", "é dir/k.cu", "--json").stdout)["functions"]
    assert [(loop["line"], loop["depth"]) for loop in function["loops"]] == [(3, 1), (5, 2)]
    assert sum(line["cost"] for line in function["lines"]) == function["cost"] > function["loops"][0]["cost"]
    assert max(function["lines"], key=lambda line: line["cost"])["line"] == 6
    assert ({line["file"] for line in function["lines"]}, function["unpriced"]) == ({"k.cu"}, {})
    assert re.search(
        r"without a price: .*ld.global.f32 \(2\)", command("report", "é dir/k.cu", "--profile", "tig").stdout
    )
    assert command("report", "é dir/k.cu", "--html", "k.html").stdout == f"{tmp_path / 'k.html'}\n"
    assert command("report", "é dir/k.cu", "--html").stdout == (tmp_path / "k.html").read_text()
    page = Page((tmp_path / "k.html").read_text())
    assert "<script>alert(1)</script>" in page.text
    assert (page.tags & {"script", "link", "img"}, page.links) == (set(), ["#f0"])


def test_report_shows_no_file_that_ptx_merely_names(command, tmp_path):
    write(tmp_path / "private.txt", "not for the page")
    write(tmp_path / "k.ptx", programs.kernel(".loc 1 1 0\nret;") + '.file 1 "private.txt"')
    page = command("report", "k.ptx", "--html").stdout
    assert "private.txt:1" in page
    assert "not for the page" not in page


def test_a_module_of_format_1_keeps_the_contract():
    machine = Machine(ptx_fuel.with_limit((SAMPLES / "format-1.ptx").read_text(), 100))
    machine.launch("k", 1, 4, machine.allocate(16), 0)
    assert machine.totals()[::2] == (4 * 9, 0)


def test_a_receipt_of_format_1_opens_and_a_newer_one_is_refused(command, tmp_path):
    assert receipts.changed(receipts.read(receipts.beside(SAMPLES / "format-1.ptx")), SAMPLES) == []
    newer = receipts.beside(SAMPLES / "format-1.ptx").read_text().replace('"format": 1', '"format": 2')
    write(receipts.beside(tmp_path / "k.ptx"), newer)
    assert "upgrade gpuforge" in command("meter", KERNELS / "awkward.ptx", "-o", "k.ptx", code=2).stderr
