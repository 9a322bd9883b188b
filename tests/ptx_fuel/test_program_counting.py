"""A module of a whole program, run on the CPU: a total for each kernel, a limit set at run time, and line counts."""

import itertools
import json
import re
import zlib

import pytest

from gpuforge.errors import UsageError
from ptx_fuel.instrument import instrument, read_counters, read_map
from ptx_fuel_support import naive, programs
from ptx_fuel_support.emulator import Machine
from ptx_fuel_support.programs import meter_program


class Program:
    def __init__(self, ptx, profile="count", **options):
        text, layout = meter_program(ptx, tag="t", profile=profile, **options)
        self.machine, self.layout = Machine(text), json.loads(json.dumps(layout))

    def set_limit(self, limit):
        self.machine.memory.update(enumerate(limit.to_bytes(8, "little"), self.machine.symbols["__fuel_limit_t"]))

    def set_alarm(self, ringing):
        """The address of the alarm's two words."""
        words = self.machine.allocate(16)
        self.machine.memory.update(enumerate(words.to_bytes(8, "little"), self.machine.symbols["__fuel_alarm_t"]))
        self.machine.memory[words] = ringing
        return words

    def counts(self):
        data = self.machine.read(self.machine.symbols["__fuel_counters_t"], self.layout["size"])
        return read_counters(self.layout, data)


def launch(machine, kernel, grid=2, block=33, n=60):
    out = machine.allocate(4 * grid * block)
    machine.launch(kernel, grid, block, out, n)
    return machine.read(out, 4 * grid * block)


def with_a_line_each(ptx):
    numbers = itertools.count(1)
    pieces = (f"\n.loc 1 {next(numbers) // 2} 0\n{p}" if kind == "instruction" else p for kind, p in naive.pieces(ptx))
    return "".join(pieces) + '.file 1 "k.cu"\n'


@pytest.mark.parametrize("target", ["sm_60", "sm_75", "sm_90"])
def test_each_kernel_has_its_own_total_with_its_callees(target):
    ptx = programs.compiled("awkward.ptx").replace("sm_75", target)
    program, expected = Program(ptx), {}
    for kernel in programs.kernel_names(ptx):
        plain = Machine(ptx)
        assert launch(program.machine, kernel) == launch(plain, kernel)
        expected[kernel] = plain.executed, False
    assert program.counts() == (expected, {}, {})


@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
@pytest.mark.parametrize("source", ["awkward.cu", *programs.seeds(6, 60)])
def test_lines_equal_a_count_before_every_instruction(source, target):
    ptx = programs.compiled(source, "-lineinfo") if source == "awkward.cu" else programs.random_graph(source)
    if source != "awkward.cu" and source % 3:  # Only a kernel without calls counts in registers.
        ptx = ptx.replace("@%p call leaf, (%y);", "")
    ptx = (ptx if ".loc" in ptx else with_a_line_each(ptx)).replace("sm_75", target)
    program, (counting, places) = Program(ptx, lines=True), naive.counting_lines(ptx)
    reference = Machine(counting)
    for kernel in programs.kernel_names(ptx):
        assert launch(program.machine, kernel, 2, 5, 7) == launch(reference, kernel, 2, 5, 7)
    expected = naive.by_line(places, reference.read(reference.symbols[naive.LINES], 8 * len(places)))
    counts = program.counts()
    own = {place: sums for place, sums in counts.lines.items() if place in expected}
    assert {place: sums[1:] for place, sums in own.items()} == {
        place: (total, total) for place, (_, total) in expected.items()
    }
    # A line that calls inlined code has the hits of that code too.
    assert all(own[place][0] >= most for place, (most, _) in expected.items())
    assert source == "awkward.cu" or counts.lines == {
        place: (most, total, total) for place, (most, total) in expected.items()
    }
    assert sum(fuel for fuel, _ in counts.kernels.values()) == sum(total for _, total in expected.values())


@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
@pytest.mark.parametrize("seed", programs.seeds(4, 40))
def test_lines_stay_true_when_threads_pay_and_are_stopped(seed, target):
    """Each block of the graph gets a line of its own, which counts the threads that run it."""
    ptx = programs.random_graph(seed).replace("sm_75", target).replace("size 64", "size 64\n.global .u64 seen[16];")
    ptx = ptx.replace("@%p call leaf, (%y);", "") if seed % 3 else ptx
    for line in range(1, 16):
        ptx = ptx.replace(
            "st.u32 [%out], %x;", f".loc 1 {line} 0\nred.global.add.u64 [seen+{8 * line}], 1;\n.loc 1 0 0", 1
        )
    program = Program(ptx + '.file 1 "k.cu"\n', "weighted", lines=True)
    program.set_limit(2000)
    launch(program.machine, "k", 2, 33, 7)
    seen = memoryview(program.machine.read(program.machine.symbols["seen"], 128)).cast("Q")
    counts = program.counts()
    surplus = [hits - seen[line] for (_, line), (hits, _, _) in counts.lines.items() if line]
    # A thread that is stopped at the top of a block counts as having reached it.
    assert min(surplus) >= 0
    assert sum(surplus) <= (66 if counts.kernels["k"][1] else 0)


@pytest.mark.parametrize(("divisors", "tallies"), [(range(2, 9), 2), ([3], 2), ([], 1)], ids=["many", "one", "none"])
@pytest.mark.parametrize("n", [30, 700])
def test_lines_in_a_grid_stride_loop_with_branches(n, divisors, tallies):
    branches = "".join(
        f"rem.u32 %x, %i, {k};\nsetp.eq.u32 %p, %x, 0;\n@%p bra S{k};\nst.u32 [%out], %x;\nS{k}:\n" for k in divisors
    )
    body = f"L:\n{branches}add.s32 %i, %i, %y;\nsetp.lt.s32 %on, %i, %n;\n@%on bra L;\nret;"
    ptx = with_a_line_each(programs.kernel(body).replace(".pred %p", ".pred %on, %p").replace("sm_75", "sm_90"))
    program, (counting, places) = Program(ptx, lines=True), naive.counting_lines(ptx)
    reference = Machine(counting)
    assert launch(program.machine, "k", 2, 35, n) == launch(reference, "k", 2, 35, n)
    expected = naive.by_line(places, reference.read(reference.symbols[naive.LINES], 8 * len(places)))
    assert {place: sums[:2] for place, sums in program.counts().lines.items()} == expected
    assert program.counts().kernels["k"][0] == sum(total for _, total in expected.values())
    assert meter_program(ptx, tag="t", lines=True)[0].count(".reg .b32 %__fuel_tally") == tallies


def test_a_loops_tally_is_emptied_when_its_thread_pays():
    """Each tally begins as if after 2^30 trips, so the sum over a warp at the end would overflow."""
    body = "mov.u32 %x, 0;\n.loc 1 1 0\nL: add.u32 %x, %x, 1;\n.loc 1 0 0\nsetp.lt.u32 %p, %x, %n;\n@%p bra L;\nret;"
    ptx = programs.kernel(body, before='.file 1 "k.cu"').replace("sm_75", "sm_90")
    program, (text, _) = Program(ptx, lines=True), meter_program(ptx, "count", tag="t", lines=True)
    program.machine = Machine(text.replace("%__fuel_tally0, 0;", f"%__fuel_tally0, {2**30};", 1))
    program.set_limit(10_000)
    launch(program.machine, "k", 1, 8, 200)
    assert program.counts().lines["k.cu", 1][0] == 8 * (2**30 + 200)


def test_lines_after_a_loop_that_was_stopped_are_not_reached():
    body = ".loc 1 1 0\nL: add.u32 %x, %x, 1;\nsetp.eq.u32 %p, %n, 0;\n@%p bra L;\n.loc 1 2 0\nst.u32 [%out], %x;\nret;"
    program = Program(programs.kernel(body, before='.file 1 "k.cu"').replace("sm_75", "sm_90"), lines=True)
    program.set_limit(3000)
    launch(program.machine, "k", 3, 4, 0)
    lines = program.counts().lines
    assert (lines["k.cu", 1][0] > 1000, lines["k.cu", 2]) == (True, (0, 0, 0))


def test_the_line_counters_of_an_earlier_release_are_still_read():
    layout = {"format": 1, "tag": "t", "kernels": {}, "files": {"1": "k.cu"}, "lines": [[[1, 7, 2, 5]]]}
    described = read_map(zlib.compress(json.dumps({"format": 1, "layout": layout}).encode()))
    data = (bytes(1024) + b"\x03").ljust(65 * 1024, b"\0")
    assert read_counters(described["layout"], data).lines == {("k.cu", 7): (3, 6, 15)}


def test_the_fuel_of_the_lines_is_that_of_the_kernel_and_unreached_lines_are_listed():
    program = Program(with_a_line_each(programs.compiled("awkward.ptx")), "weighted", lines=True)
    launch(program.machine, "straight", 3, 40, 100)
    counts = program.counts()
    assert sum(fuel for _, _, fuel in counts.lines.values()) == counts.kernels["straight"][0] > 0
    assert (0, 0, 0) in counts.lines.values()


@pytest.mark.parametrize("kernel", ["spin", "no_step", "around_barrier", "wide"])
def test_a_limit_stops_one_kernel_and_the_next_one_works(kernel):
    program = Program(programs.compiled("endless.cu"))
    program.set_limit(3000)
    launch(program.machine, kernel, 3, 4, 0)
    assert launch(program.machine, "deep", 1, 1, 3) != bytes(4)
    counts = program.counts().kernels
    assert {name for name, (_, stopped) in counts.items() if stopped} == {kernel}
    assert 3000 < counts[kernel][0] < 3000 + 4 * 600


@pytest.mark.parametrize(
    "loop",
    [
        "L: atom.global.add.u32 %x, [%out], 0;\nnanosleep.u32 1000;\nbra L;",
        "mov.u32 %x, 0;\nL: nanosleep.u32 1000;\nadd.s32 %x, %x, 1;\nsetp.lt.s32 %p, %x, 5000;\n@%p bra L;",
    ],
)
def test_an_alarm_stops_a_loop_that_sleeps_within_a_few_hundred_trips_and_the_host_learns_which(loop):
    program = Program(programs.kernel(f"{loop}\nret;"), "weighted")
    words = program.set_alarm(ringing=1)
    launch(program.machine, "k", 1, 1)
    fuel, is_stopped = program.counts().kernels["k"]
    assert (is_stopped, fuel < 4400) == (True, True)
    flag = int.from_bytes(program.machine.read(words + 8, 8), "little")
    assert flag == program.machine.symbols["__fuel_counters_t"] + 8


def test_a_silent_alarm_changes_nothing():
    ptx = programs.kernel(
        "mov.u32 %x, 0;\nL: nanosleep.u32 9;\nadd.s32 %x, %x, 1;\nsetp.lt.s32 %p, %x, 2000;\n@%p bra L;"
    )
    program, plain = Program(ptx), Machine(ptx)
    words = program.set_alarm(ringing=0)
    assert launch(program.machine, "k", 1, 2) == launch(plain, "k", 1, 2)
    assert (program.counts().kernels, program.machine.read(words, 16)) == ({"k": (plain.executed, False)}, bytes(16))


@pytest.mark.parametrize(
    "location",
    [
        ".loc 1 12 5\n.loc 2 30 1, function_name f, inlined_at 1 12 5\n.loc 2 40 1, function_name g, inlined_at 2 30 1",
        ".loc 2 40 1 // standard.py:40:1 @[ standard.py:30:1 @[ k.py:12:5 ] ]",
    ],
    ids=["nvcc", "Triton"],
)
def test_a_line_that_calls_inlined_code_is_reached_and_costs_nothing(location):
    files = '.file 1 "/a/k.py"\n.file 2 "/b/standard.py"'
    program = Program(programs.kernel(f".loc 1 9 0\nmov.u32 %x, 1;\n{location}\nret;", before=files), lines=True)
    launch(program.machine, "k", 1, 3)
    lines = program.counts().lines
    assert [lines[place] for place in [("/a/k.py", 12), ("/b/standard.py", 30), ("/b/standard.py", 40)]] == [
        (3, 0, 0),
        (3, 0, 0),
        (3, 3, 3),
    ]
    assert program.layout["kernels"]["k"]["place"] == [1, 9]


def test_a_relocatable_module_names_the_kernels_and_functions_that_it_needs_from_others():
    ptx = programs.kernel("ret;", before=".extern .entry child(.param .u64 x);\n.extern .func (.param .b32 r) far();")
    words = re.search(r"__fuel_calls_\w+\[\d+\] = \{(.*)\}", instrument(ptx, relocatable=True))[1].split(",")
    assert b"".join(int(word).to_bytes(8, "little") for word in words).startswith(b"child\0far\0")


def test_a_relocatable_module_keeps_what_other_modules_can_call():
    ptx = programs.compiled("awkward.ptx").replace(".func nothing", ".extern .func far();\n.func nothing")
    program, plain = Program(ptx, relocatable=True), Machine(ptx)
    assert launch(program.machine, "rotated") == launch(plain, "rotated")
    assert program.machine.functions["put"].parameters == plain.functions["put"].parameters
    counts = program.counts().kernels
    assert counts["put"][0] == 66 * 5
    assert counts["put"][0] + counts["rotated"][0] == plain.executed
    assert not program.layout["kernels"]["put"]["kernel"]


def test_the_layout_says_which_kernels_trap():
    kernels = Program(programs.compiled("endless.cu")).layout["kernels"]
    assert [name for name, each in kernels.items() if each["traps"]] == ["around_counted_barrier"]


def test_the_layout_says_which_kernels_may_retry_a_barrier():
    wait = ".func wait() { .reg .pred %p; L: mbarrier.try_wait.parity.shared.b64 %p, [0], 0; @!%p bra L; }"
    ptx = programs.kernel("call wait;", before=wait + programs.kernel("ret;", "other")[len(programs.HEAD) :])
    kernels = meter_program(ptx, tag="t")[1]["kernels"]
    assert {name: (each["retries"], each["varies"]) for name, each in kernels.items()} == {
        "other": (False, False),
        "k": (True, False),
    }


def test_refusals():
    text, layout = meter_program(programs.kernel("ret;"), tag="t")
    for act, message in [
        (lambda: meter_program(text, tag="u"), "already metered"),
        (lambda: meter_program(programs.kernel("ret;"), tag="a b"), "cannot be part of a symbol"),
        (lambda: meter_program(programs.kernel("ret;"), tag="t", profile="tig"), "cannot be metered under 'tig'"),
        (lambda: read_counters(layout, bytes(8)), "the counters have 8 bytes"),
        (lambda: read_counters(layout | {"format": 3}, bytes(layout["size"])), "another version"),
    ]:
        with pytest.raises(UsageError, match=re.escape(message)):
            act()
