"""Which statements count and which were reached, and the tracefile."""

import re
import subprocess
import textwrap
from dataclasses import replace

import pytest

from ptx_fuel.coverage import project
from ptx_fuel.data.runfile import Function, Kernel, Line, Run, SourceFile
from ptx_fuel_support import recorded
from ptx_fuel_support.commands import write
from ptx_fuel_support.recorded import RUN

HEAD = "@triton.jit\ndef k(p, n, FLAG: tl.constexpr):  # 8\n"
# A number in a comment is the line's hits, and a line without one has no code. Those not known to have run say "no".
KERNELS = {
    "folded statements and calls": """
        "A docstring is no statement."
        x = tl.load(
            p)  # 8
        m = tl.max(x)
        tl.store(p, m)  # 8
        y = m""",
    "a constant branch that was not compiled": """
        if FLAG:
            y = n
            tl.store(p, y)  # 8
        else:
            tl.store(p, 0)  # no""",
    "a constant branch that left no trace": """
        if FLAG:
            n = n  # no
        if p is None:
            tl.store(p, 0)  # no
        else:
            y = n""",
    "arithmetic that was moved out of its branch": """
        if n > 3:  # 8
            n = n * 2  # 8 no
        if n > 4:  # 8
            n = n * 3  # 2
        tl.store(p, n)  # 8""",
    "a pipelined loop with no trips": """
        for at in range(n):  # 8
            x = tl.load(p + at)  # 8 no
            n += x  # 0 no
        tl.store(p, n)  # 8""",
    "addresses and loads that were moved out of a loop with no trips": """
        for at in range(n):  # 8
            tl.store(p + 5, n)  # 8 no
        for at in range(n):  # 8
            n += tl.load(p + 5)  # 8 read no
        for at in range(n):  # 8
            n += tl.load(p + at)  # 8 no""",
    "two branches that share one store": """
        if n > 3:  # 8
            tl.store(p, 1)  # no
        else:
            tl.store(p, 2)  # 8 wrote no""",
    "two branches whose calls share one store": """
        if n > 3:  # 8
            put(p, 1)  # 8 wrote no
        else:
            put(p, 2)  # 8 no""",
    "loops with one trip": """
        for at in range(n):  # 8
            tl.store(p + 5, n)  # 8 wrote
        for at in range(n):  # 8
            place = p + at
            n += tl.load(place)  # 8 read""",
    "arithmetic that was moved into a branch": """
        for at in range(n):  # 8
            x = at * 2  # 0
            tl.store(p, 1)  # 8 wrote
            if at > 9:  # 8
                tl.store(p, x)  # 0 no""",
    "an early return that some take": """
        if n > 3:  # 8
            return
        tl.store(p, n)  # 2""",
    "an early return that none takes": """
        if n > 3:  # 8
            return  # 8 no
        tl.store(p, n)  # 8 wrote""",
    "an early return that all take": """
        if n > 3:  # 8
            return
        x = n + 1  # 8 no
        tl.store(p, x)  # 0 no""",
    "two early returns, of which the counts do not say which was taken": """
        if n > 3:  # 8
            return  # no
        if tl.load(p) < 0:  # 8 read
            return  # no
        tl.store(p, n)  # 4 wrote""",
    "a kernel that was stopped": """
        while n:  # 99
            tl.store(p, n)  # 99 wrote
        x = n  # no
        tl.store(p, x)  # 0 no""",
    "helpers": """
        n = folded(n)
        if n > 3:  # 8
            tl.store(p, moved(n))  # 0 no
    @triton.jit
    def folded(x):
        return x
    @triton.jit(noinline=False)
    def moved(x):
        return x + 1  # 8 no
    @triton.autotune([], [])
    @triton.jit
    def never(x):
        tl.store(x, 1)  # no
    @numba.jit
    def foreign(x): ...""",
}


@pytest.fixture
def tool(tmp_path, monkeypatch, capsys):
    return recorded.runner(tmp_path, monkeypatch, capsys)


def triton_run(body):
    text = HEAD + textwrap.dedent("    #" + body).partition("\n")[2]
    found = ((at, re.search(r"# (\d+)( read)?( wrote)?", line)) for at, line in enumerate(text.splitlines(), 1))
    lines = [Line(at, int(hits[1]), 1, 1, bool(hits[2]), bool(hits[3])) for at, hits in found if hits]
    return Run(["a"], root="/p", kernels=[Kernel("k", 1, 1)], files=[SourceFile("/p/k.py", text, lines)])


@pytest.mark.parametrize("body", KERNELS.values(), ids=KERNELS)
def test_statements_of_triton(body):
    [file] = project.of(triton_run(body))
    lines = dict(enumerate(file.source.text.splitlines(), 1))
    assert list(file.lines) == [at for at, line in lines.items() if re.match(r' +(?!else|p\)|")\S', line)]
    assert file.unreached == [at for at, line in lines.items() if line.endswith(" no")]


def test_sources_that_were_never_compiled_count(tmp_path):
    source = "from triton import jit\n@jit\ndef k():\n    pass\n"
    for name in ("lib/__init__.py", "lib/ops/__init__.py", "lib/ops/used.py", "lib/other/unused.py", "venv/theirs.py"):
        write(tmp_path / name, "" if "init" in name else source)
    used = SourceFile(str(tmp_path / "lib/ops/used.py"), source, [Line(3, 1, 1, 1)])
    covered = project.of(project.with_uncompiled(Run(["a"], root=str(tmp_path), files=[used])))
    assert [(file.name, file.unreached) for file in covered] == [("lib/ops/used.py", []), ("lib/other/unused.py", [4])]


def test_the_tracefile_has_only_the_projects_files_by_relative_path(tool):
    file = replace(RUN.files[0], functions=[Function("clamp", 1), Function("idle", 6)])
    foreign = [
        "/home/user/.venv/lib/python3.12/site-packages/triton/language/standard.py",
        "/usr/local/cuda-13.0/targets/x86_64-linux/include/cuda_fp16.hpp",
        "inductor/kernel.py",
        "/home/user/a\nSF:b",
    ]
    run = replace(RUN, root="/home/user", files=[file, *(replace(file, path=path) for path in foreign)])
    functions = "FN:1,clamp\nFN:6,idle\nFNDA:2,clamp\nFNDA:0,idle\nFNF:2\nFNH:1\n"
    counts = "".join(f"DA:{number},{hits}\n" for number, hits in enumerate([64, 64, 64, 64, 0, 64], 1))
    done = tool("report", run, "--lcov")
    assert done.out == f"TN:ptx_fuel\nSF:app/clamp.cu\n{functions}{counts}LF:6\nLH:5\nend_of_record\n"
    assert "is left out" in done.err


def test_functions_of_one_name_have_a_record_each(tool):
    printed = tool("report", triton_run("\n        pass\n    @triton.jit\n    def k(p):\n        pass"), "--lcov").out
    assert re.findall(r"FNDA:(.*)", printed) == ["1,k@2", "0,k@5"]


@pytest.mark.genhtml
def test_lcov_merges_the_tracefile_and_genhtml_shows_it(tool, tmp_path):
    run = triton_run(KERNELS["helpers"])
    write(tmp_path / "k.py", "# rewritten")
    assert "k.py has changed" in tool("report", run, "--lcov", "run.info").err
    write(tmp_path / "k.py", run.files[0].text)
    written = (tmp_path / "run.info").read_text()
    assert set(re.findall(r"FN:(\d+)", written)) < set(re.findall(r"\bDA:(\d+)", written))  # lcov 2 needs this.
    subprocess.run(["lcov", "-a", "run.info", "-a", "run.info", "-o", "both.info"], capture_output=True, check=True)
    printed = subprocess.run(["genhtml", "both.info", "-o", "site"], capture_output=True, check=True).stdout
    assert (b"(3 of 6 lines)" in printed, b"(2 of 4 functions)" in printed) == (True, True)
