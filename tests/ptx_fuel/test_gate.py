"""`diff` and `combine`."""

import json
from dataclasses import replace

import pytest

from ptx_fuel.data import baselines, merging, runfile
from ptx_fuel.data.runfile import Context, Kernel, Run, SassCount, SourceFile, Unmetered
from ptx_fuel_support import recorded
from ptx_fuel_support.recorded import RUN

CLAMP, LOCK = RUN.kernels
BIG = Kernel("big", 1, 10**6)
WIDE = Kernel("big", 1, 10**9, threads=10**6)
POLLING = replace(BIG, varies=runfile.RETRIES)
COPY = Unmetered("copy", 10, "no meter", threads=1000)
TOTAL, REPLACED = "the total", "the kernels that replaced others"


@pytest.fixture
def tool(tmp_path, monkeypatch, capsys):
    return recorded.runner(tmp_path, monkeypatch, capsys)


def of(*records, **fields):
    kinds = {"kernels": Kernel, "unmetered": Unmetered, "sass": SassCount, "contexts": Context}
    return Run(
        ["a"], **{key: [each for each in records if type(each) is kind] for key, kind in kinds.items()}, **fields
    )


def suite(**tests):
    contexts = [Context(name, [Kernel("k", 1, fuel)]) for name, fuel in tests.items()]
    return of(Kernel("k", len(tests), sum(tests.values())), *contexts)


def static(folder, fuel):
    return Kernel(f"__nv_static_20__{folder}_4_a_cu_big__Z4partPii", 1, fuel)


def anonymous(folder, fuel):
    return Kernel(f"_ZN36_GLOBAL__N__{folder}_4_k_cu_01c79ee41kEPi", 1, fuel)


def machine_code(instructions=1000, sectors=1000, name="copy"):
    return of(replace(COPY, name=name), SassCount(name, instructions, sectors, 1))


THRESHOLDS = {
    "same": (RUN, RUN, "0", []),
    "one more": (of(CLAMP), of(replace(CLAMP, fuel=1601)), "0", ["clamp", TOTAL]),
    "at it": (of(CLAMP), of(replace(CLAMP, fuel=1680)), "5%", []),
    "past it": (of(CLAMP), of(replace(CLAMP, fuel=1681)), "5", ["clamp", TOTAL]),
    "cheaper": (of(CLAMP), of(replace(CLAMP, fuel=1)), "0", []),
    "varies a little": (of(LOCK), of(replace(LOCK, fuel=330)), "0", []),
    "varies, and grew": (of(LOCK), of(replace(LOCK, fuel=331)), "0", ["take_lock", TOTAL]),
    "renamed": (of(CLAMP), of(replace(CLAMP, name="clip")), "0", []),
    "renamed, and grew": (of(CLAMP, BIG), of(Kernel("clip", 2, 3200), BIG), "5", [REPLACED]),
    "added": (of(CLAMP), of(CLAMP, Kernel("added", 1, 81)), "5", [TOTAL]),
    "beside a big one": (of(CLAMP, BIG), of(replace(CLAMP, fuel=3200), BIG), "5", ["clamp"]),
    "static, in two checkouts": (
        of(BIG, static("bec9fc3e", 87)),
        of(BIG, static("e260da8a", 701)),
        "5",
        ["_Z4partPii"],
    ),
    "anonymous": (
        of(BIG, anonymous("8fe8dbb5", 5)),
        of(BIG, anonymous("27ab8040", 9)),
        "5",
        ["_ZN12_GLOBAL__N_11kEPi"],
    ),
    "moved to a library": (of(CLAMP, BIG), of(CLAMP, COPY), "5", [TOTAL]),
    "more launches": (of(BIG, COPY), of(BIG, replace(COPY, launches=11)), "5", ["copy", TOTAL]),
    "larger grids": (of(BIG, COPY), of(BIG, replace(COPY, threads=1051)), "5", ["copy", TOTAL]),
    "fewer launches": (of(BIG, COPY), of(BIG), "0", []),
    "another driver": (of(BIG, machine={"driver": "1"}), of(BIG, machine={"driver": "2"}), "0", []),
    "noise in machine code": (machine_code(), machine_code(1010, 1010), "0", []),
    "more instructions": (machine_code(), machine_code(instructions=2000), "5", ["copy", TOTAL]),
    "more sectors": (machine_code(), machine_code(sectors=2000), "5", ["copy", TOTAL]),
    "a cheaper library kernel": (machine_code(), machine_code(500, 500, "other"), "0", []),
    "fused, as machine code shows": (
        machine_code(),
        of(CLAMP, SassCount("clamp", 500, 500, 1)),
        "0",
        [],
    ),
    "more fuel beside machine code": (
        of(CLAMP, SassCount("clamp", 1)),
        of(replace(CLAMP, fuel=1700), SassCount("clamp", 1)),
        "5",
        ["clamp"],
    ),
    "the same work in many launches": (of(BIG), of(replace(BIG, launches=64)), "5", [TOTAL]),
    "the same work on a few threads": (of(WIDE), of(replace(WIDE, threads=512)), "5", ["big"]),
    "on fewer threads that fill the GPU": (of(WIDE), of(replace(WIDE, threads=132 * 128)), "5", []),
    "a little work on fewer threads": (of(replace(BIG, threads=4096)), of(replace(BIG, threads=128)), "5", []),
    "a clone": (of(BIG), of(BIG, copied=1 << 26), "5", [TOTAL]),
    "a library's workspace": (of(BIG), of(BIG, copied=4096), "0", []),
    "a few more bytes": (of(BIG, copied=1 << 30), of(BIG, copied=33 << 25), "5", []),
    "a barrier's second try": (of(POLLING), of(replace(POLLING, fuel=10**6 + 9)), "0", []),
    "polls, and grew": (of(POLLING), of(replace(POLLING, fuel=1_030_000)), "2", ["big", TOTAL]),
    "tests come and go": (suite(a=5, b=5), suite(a=5, c=500), "0", []),
    "one test of many": (suite(a=5, b=5000), suite(a=6, b=4000), "5", ["a"]),
}


@pytest.mark.parametrize(("old", "new", "percent", "over"), THRESHOLDS.values(), ids=THRESHOLDS)
def test_the_threshold(tool, old, new, percent, over):
    data = json.loads(tool("diff", old, new, "--fail-over", percent, "--json", code=3 if over else 0).out)
    assert (data["over"], data["verdict"]) == (over, "fail" if over else "pass")
    assert tool("diff", old, new).out.startswith("fuel")


USUAL = of(CLAMP, COPY, machine={"gpu": "H100", "compiler": "13.0", "triton": "3.6"})
ODD = {
    "killed": {"signal": "SIGKILL"},
    "failed": {"exit_code": 1},
    "stopped": {"limit": 5},
    "nothing ran": {"kernels": []},
    "a kernel was stopped": {"kernels": [replace(CLAMP, stopped=True)]},
    "unread": {"kernels": [replace(CLAMP, complete=False)]},
    "another profile": {"kernels": [replace(CLAMP, profile="count")]},
    "built without the meter": {"kernels": [LOCK], "unmetered": [COPY, Unmetered("clamp", 2, "it has no meter")]},
    "another library kernel": {"unmetered": [replace(COPY, name="other")]},
    "another GPU": {"machine": USUAL.machine | {"gpu": "A100"}},
    "a GPU that was not recorded": {"machine": {}},
    "another compiler": {"machine": USUAL.machine | {"compiler": "12.8"}},
    "another Triton": {"machine": USUAL.machine | {"triton": "3.7"}},
    "machine code on one side": {"sass": [SassCount("clamp", 1), SassCount("copy", 1)]},
}


@pytest.mark.parametrize("change", ODD.values(), ids=ODD)
def test_runs_that_cannot_be_compared_do_not_pass(tool, change):
    odd = replace(USUAL, **change)
    assert "unknown: " in tool("diff", USUAL, odd).out
    for pair in ((USUAL, odd), (odd, USUAL)):
        assert "is unknown" in tool("diff", *pair, "--fail-over=50", code=2).err


def test_what_was_not_counted_or_not_tested_does_not_pass(tool):
    lost = replace(machine_code(), kernels=[CLAMP])
    assert "machine code was not counted in clamp" in tool("diff", lost, lost, "--fail-over=5", code=2).err
    old, new = (replace(run, contexts=[*run.contexts, Context("on the host")]) for run in (suite(a=1), suite(b=1)))
    assert "no test in common" in tool("diff", old, new, "--fail-over=5", code=2).err


def test_a_test_that_launches_nothing_any_more_does_not_pass(tool):
    idle = replace(suite(a=1, b=1), contexts=[Context("a"), *suite(b=1).contexts])
    assert "a: the new run launched no kernel" in tool("diff", suite(a=1, b=1), idle, "--fail-over=5", code=2).err


def test_machine_code_with_line_counters_is_not_held_against_that_without(tool):
    with_lines = replace(machine_code(), files=RUN.files)
    assert "line counting was on" in tool("diff", with_lines, machine_code(), "--fail-over=5", code=2).err


def test_long_instances_of_a_template_stay_apart(tool):
    def run(*fuel):
        return of(*(Kernel(f"_Z90{'k' * 90}ILi{size}EEvv", 1, each) for size, each in enumerate(fuel)))

    tool("diff", run(10, 20), run(20, 10), "--fail-over=5", code=3)


def test_an_update_keeps_the_counts_of_tests_that_failed_and_drops_those_whose_file_is_gone(tmp_path):
    (tmp_path / "here.py").touch()
    old = suite(**{"here.py::fails": 1, "here.py::passes": 2, "gone.py::test": 3})
    fails, passes = suite(**{"here.py::fails": 10, "here.py::passes": 20}).contexts
    new = baselines.updated(old, of(BIG, replace(fails, problems=["it failed"]), passes), tmp_path)
    assert {test.name: test.fuel for test in new.contexts} == {"here.py::fails": 1, "here.py::passes": 20}


def test_sums_keep_what_any_part_says():
    assert merging.kernels([BIG, replace(BIG, complete=False, stopped=True, profile="count")]) == [
        Kernel("big", 2, 2 * BIG.fuel, "mixed", stopped=True, complete=False)
    ]
    parts = [SourceFile("/k.py", text, [], selected=[at]) for at, text in enumerate(["old", "old", "edited"])]
    assert {file.text: file.selected for file in merging.files(parts)} == {"old": [0, 1], "edited": [2]}


def test_diff_follows_a_line_that_moved_and_a_checkout_in_another_folder(tool):
    file = RUN.files[0]
    moved = [replace(line, number=line.number + 1, fuel=line.fuel + 160 * (line.number == 4)) for line in file.lines]
    edited = SourceFile("/ci/head/clamp.cu", "// new\n" + file.text.replace("x[i] < 0", "x[i] * n < 0"), moved)
    new = of(replace(CLAMP, fuel=1760), replace(LOCK, fuel=150), files=[edited])
    assert (
        tool("diff", RUN, new, "--fail-over=2", code=3).out
        == """fail: fuel 1,900 -> 1,910 (+0.53%)

  old    new   change  over the threshold  kernel
1,600  1,760  +10.00%  fuel                clamp

  old    new   change  kernel
1,600  1,760  +10.00%  clamp
  300    150  -50.00%  take_lock  can vary: it has a loop that waits on another thread

  old    new   change  line        source
1,088  1,248  +14.71%  clamp.cu:5  if (x[i] * n < 0)

old  new  launches that were not metered
  3    0  ampere_sgemm_128x64_nn
"""
    )


def test_markdown_keeps_a_name_in_its_cell_and_is_written_when_the_gate_fails(tool, tmp_path):
    name = "t[a|b`@all\n<b>]"
    tool("diff", suite(**{name: 5}), suite(**{name: 10}), "--fail-over=2", "--markdown=pr.md", code=3)
    lines = (tmp_path / "pr.md").read_text().splitlines()
    assert lines[:3] == ["### GPU work: fail", "", "fuel 5 -> 10 (+100.00%) in 1 test; 0 new, 0 removed"]
    assert r"| 5 | 10 | +100.00% | `` t[a\|b`@all <b>] `` |" in lines


def shard(root, text="a\n", **tests):
    return replace(suite(**tests), root=root, files=[replace(RUN.files[0], path=f"{root}/k.cu", text=text)])


def test_combine_sums_shards_from_different_folders(tool, tmp_path):
    tool("combine", shard("/one", a=1, b=2), shard("/two", c=4), Run(["idle"], exit_code=5), "-o", "all.json")
    run = runfile.read(tmp_path / "all.json")
    assert (run.fuel, [each.name for each in run.contexts], run.exit_code) == (7, ["a", "b", "c"], 5)
    assert [(file.path, file.lines[0].hits) for file in run.files] == [("/one/k.cu", 128)]


def test_combine_takes_shards_of_different_compilers_and_keeps_a_failure(tool, tmp_path):
    first, second = (replace(shard("/one", a=1), machine={"compiler": name}) for name in ("12.8", "13.0"))
    tool("combine", first, replace(second, contexts=[Context("a", problems=["it failed"])]), "-o", "all.json")
    run = runfile.read(tmp_path / "all.json")
    assert (run.machine, run.contexts[0].problems) == ({"compiler": "12.8, 13.0"}, ["it failed"])


@pytest.mark.parametrize(
    ("second", "output", "message"),
    [
        (replace(shard("/two", c=4), machine={"gpu": "A100"}), "all.json", "the gpu was not recorded, and is A100"),
        (replace(shard("/two", c=4), profile="count"), "all.json", "the profile was weighted"),
        (shard("/two", "edited\n", c=4), "all.json", "k.cu is not the same"),
        ("./1.json", "all.json", "named twice"),
        (shard("/two", c=4), "config.json", "is not the record of a run"),
    ],
    ids=["GPU", "profile", "commit", "twice", "a user's file"],
)
def test_combine_refuses(tool, tmp_path, second, output, message):
    (tmp_path / "config.json").write_text("{}")
    assert message in tool("combine", shard("/one", a=1), second, "-o", output, code=2).err
    assert ((tmp_path / "config.json").read_text(), (tmp_path / "all.json").exists()) == ("{}", False)
