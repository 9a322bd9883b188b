"""The metered PTX itself, run on the CPU, against a count of the instructions that the unmetered PTX reaches."""

import random
import re
import warnings

import pytest

import ptx_fuel
from ptx_fuel.analysis import charges
from ptx_fuel.emit import host_totals
from ptx_fuel_support import programs
from ptx_fuel_support.emulator import Machine, Trap

NO_LIMIT = 2**64 - 1
AWKWARD = {
    "awkward.ptx": ["irreducible", "jump_table", "scopes", "endings", "straight", "rotated"],
    "awkward.cu": [
        "recursion",
        "pointers",
        "results",
        "inline_asm",
        "return_before_barrier",
        "return_before_shuffle",
        "return_before_one_shuffle",
        "nested",
    ],
}


def metered(ptx, limit=NO_LIMIT, profile="count", **options):
    with warnings.catch_warnings(action="ignore"):
        return ptx_fuel.with_limit(ptx_fuel.meter(ptx, profile=profile, **options), limit)


def launch(ptx, kernel="k", grid=2, block=40, n=75, seed=0, **options):
    machine = Machine(ptx, seed)
    out = machine.allocate(4 * grid * block)
    machine.launch(kernel, grid, block, out, n, **options)
    return machine, machine.read(out, 4 * grid * block)


def assert_exact(ptx, **shape):
    """With no limit, and with the least that suffices, which makes threads pay as they go."""
    plain, expected = launch(ptx, **shape)
    seen = set()
    for seed, limit in enumerate([NO_LIMIT, plain.executed]):
        machine, output = launch(metered(ptx, limit), seed=seed, **shape)
        assert output == expected
        seen.add(machine.totals())
    assert [(totals.fuel, totals.error) for totals in seen] == [(plain.executed, 0)]
    assert launch(metered(ptx, plain.executed - 1), **shape)[0].totals().status == "out of fuel"


@pytest.mark.parametrize(("source", "kernel"), [(source, name) for source, names in AWKWARD.items() for name in names])
def test_awkward_kernels(source, kernel):
    assert_exact(programs.compiled(source), kernel=kernel)


def test_threads_that_return_before_a_barrier_have_a_flush_of_their_own():
    """At a shared flush, a GPU may hold them for the lanes that wait for them at the barrier. The emulator does not."""
    body = "setp.ge.u32 %p, %i, %n;\n@%p bra END;\n{}st.u32 [%out], %i;\nEND:\nret;"
    flushes = [metered(programs.kernel(body.format(wait))).count("$__fuel_flushed:") for wait in ("", "bar.sync 0;\n")]
    assert flushes == [1, 2]


def test_a_stopped_thread_is_not_also_charged_the_expected_path():
    body = "L:\nst.u32 [%out], %i;\nadd.s32 %i, %i, %z;\nsetp.lt.s32 %p, %i, %n;\n@%p bra L;\n"
    ptx = programs.kernel(body + "add.u32 %x, %x, 1;\n" * 40 + "ret;")
    # Thread 0 steps by 0, so it is stopped, and thread 1 finishes after one trip. Only thread 0 pays before it ends.
    machine, _ = launch(metered(ptx, 1000), grid=1, block=2, n=2)
    paid = int.from_bytes(machine.read(machine.symbols["gbl_FUELUSAGE"], 8), "little")
    assert machine.totals().fuel - paid == 7 + 4 + 41


@pytest.mark.slow
def test_a_long_run():
    assert_exact(programs.compiled("awkward.cu"), kernel="long_run")


def test_the_expected_path_kept_and_missed_in_whole_warps():
    assert_exact(programs.compiled("awkward.ptx"), kernel="straight", grid=5, block=64, n=290)


@pytest.mark.parametrize("target", ["sm_75", "sm_80"])
@pytest.mark.parametrize("n", [50, 72, 100, 3000], ids=["at most one trip", "one", "one or two", "many"])
@pytest.mark.parametrize("kernel", ["strided", "strided_barrier"])
def test_grid_stride_loops(kernel, n, target):
    assert_exact(programs.compiled("awkward.cu").replace("sm_75", target), kernel=kernel, block=36, n=n)


@pytest.mark.parametrize(
    "choice", ["", "setp.lt.u32 %q, %n, %x;\n@%q bra S;\nst.u32 [%out], %i;\nS:"], ids=["no", "if"]
)
def test_a_thread_of_one_trip_exits_at_the_latch_and_changes_no_total(choice):
    body = f"mul.lo.u32 %y, %y, 2;\nL:\n{choice}\nadd.s32 %i, %i, %y;\nsetp.lt.s32 %p, %i, %n;\n@%p bra L;\nret;"
    ptx = programs.kernel(body).replace(".pred %p", ".pred %p, %q")
    early = metered(ptx)
    late = re.sub(r"(\$__fuel_copy0_\d+:.*?)@%__fuel_p0 exit;", r"\1", early, count=1, flags=re.DOTALL)
    (first, _), (second, _) = (launch(text, block=1, n=2) for text in (early, late))
    assert first.executed < second.executed
    assert first.totals() == second.totals()
    assert_exact(ptx, block=5, n=17)


def test_a_thread_that_starts_after_a_stop_leaves_a_grid_stride_loop_after_one_trip():
    """It has looked at the stop flag and paid nothing. Without that look it would spend a whole slice first."""
    machine = Machine(metered(programs.compiled("endless.cu"), 10**9))
    machine.memory[machine.symbols["gbl_ERRORSTAT"]] = 1
    machine.launch("no_step", 1, 1, machine.allocate(4), 0, patience=200)
    assert machine.totals()[::2] == (0, 1)


@pytest.mark.parametrize("seed", programs.seeds(14, 120))
def test_random_graphs(seed):
    assert_exact(programs.random_graph(seed), grid=2, block=32 if seed % 10 == 0 else 3)


@pytest.mark.parametrize("seed", programs.seeds(60, 400))
def test_a_loop_that_looks_counted_is_exact_or_is_stopped(seed):
    ptx, limit = programs.random_counted_loop(seed), 600
    totals = launch(metered(ptx, limit), grid=1, block=1, patience=4000)[0].totals()
    if totals.error:
        assert limit < totals.fuel < 2 * limit
        with pytest.raises(AssertionError, match="does not stop"):
            launch(ptx, grid=1, block=1, patience=limit)
    else:
        assert totals.fuel == launch(ptx, grid=1, block=1)[0].executed


@pytest.mark.parametrize(
    ("start", "test"),
    [("%n", "ne.s32 %p, %x, %n"), ("0", "lt.s32 %p, %x, 100000"), ("%n", "le.u32 %p, %x, 4294967295")],
    ids=["begins at its bound", "many fixed trips", "wraps past its bound"],
)
def test_a_long_counted_loop_is_stopped(start, test):
    ptx = programs.kernel(f"mov.u32 %x, {start};\nL: add.s32 %x, %x, 1;\nsetp.{test};\n@%p bra L;\nret;")
    assert launch(metered(ptx, 600), grid=1, block=1, n=2**32 - 5, patience=4000)[0].totals().status == "out of fuel"


@pytest.mark.parametrize("block", [20, 32], ids=["part of a warp", "a whole warp"])
@pytest.mark.parametrize("trips", ["%n", "%i"], ids=["alike", "unlike"])
def test_every_way_to_sum_a_warp_gives_the_same_totals(trips, block):
    ptx = programs.kernel(f"mov.u32 %x, 0;\nL: add.s32 %x, %x, 1;\nsetp.lt.s32 %p, %x, {trips};\n@%p bra L;\nret;")
    shape = {"grid": 3, "block": block, "n": 4}
    seen = {launch(metered(ptx.replace("sm_75", sm)), **shape)[0].totals() for sm in ("sm_60", "sm_75", "sm_80")}
    assert [totals.fuel for totals in seen] == [launch(ptx, **shape)[0].executed]


@pytest.mark.parametrize("seed", programs.seeds(50, 200))
def test_charges_sum_to_the_cost_of_any_path_and_never_run_ahead_of_it(seed):
    rng = random.Random(seed)
    size = rng.randint(1, 30)
    successors = [rng.sample(range(size), rng.randint(1, min(3, size))) for _ in range(size)]
    costs = [rng.choice([0, 1, 7, 300]) for _ in range(size)]
    exits = {block: rng.randint(0, costs[block]) for block in range(size) if rng.random() < 0.3}
    placed = charges.place(successors, costs, exits)
    assert all(charge >= 0 for charge in placed.edges.values())
    block, spent, paid = 0, 0, placed.entry
    for _ in range(200):
        if block in exits:
            assert paid == spent + exits[block]
        following = rng.choice(successors[block])
        spent, paid, block = spent + costs[block], paid + placed.edges.get((block, following), 0), following


@pytest.mark.parametrize(
    ("n", "tig", "count"),
    [(1, 32, 16), (2, 82, 44), pytest.param(256, 215462, 108496, marks=pytest.mark.slow)],
    ids=["one", "two", "a block"],
)
def test_collatz_has_the_figures_measured_with_tigs_script(n, tig, count):
    ptx = programs.compiled("workloads.cu")
    for profile, expected in (("tig", tig), ("count", count)):
        assert launch(metered(ptx, profile=profile), "collatz", 1, n, n)[0].totals().fuel == expected


@pytest.mark.parametrize("profile", [pytest.param("count", marks=pytest.mark.slow), "weighted", "tig-strict"])
@pytest.mark.parametrize(
    "kernel", ["spin", "idle", "no_step", "around_barrier", "around_shuffle", "before_barrier", "deep", "wide"]
)
def test_runaways_stop(kernel, profile):
    ptx = metered(programs.compiled("endless.cu"), 3000, profile, stack=4096)
    totals = launch(ptx, kernel, grid=1, block=34, n=0, patience=400_000)[0].totals()
    assert totals.error
    assert totals.fuel < 3000 + 34 * 600


@pytest.mark.parametrize(
    ("grid", "block", "limit"), [(1, 1, 2**24), (2**10, 2**8, 2**30), (1000, 100, 10**8), (2**24, 2**10, 2**32)]
)
def test_the_first_slice_is_about_a_threads_share_of_the_limit(grid, block, limit):
    """One thread of a large launch is run, and it is told that the limit has been reached."""
    ptx = metered(programs.kernel("L: bra L;"), limit)
    machine = Machine(ptx.replace("%nctaid.x", str(grid)).replace("%ntid.x", str(block)))
    machine.memory.update(enumerate(limit.to_bytes(8, "little"), machine.symbols["gbl_FUELUSAGE"]))
    machine.launch("k", 1, 1, 0, 0)
    share = min(1.5 * limit // min(max(grid * block, 2**13), 2**19), 2**22)
    assert share - 2 <= machine.totals().fuel - limit <= share * 9 / 8 + 8


def test_recursion_stops_before_it_overflows_a_stated_stack():
    ptx = metered(programs.compiled("endless.cu"), stack=1024)
    assert launch(ptx, "deep", grid=1, block=1, n=0)[0].totals().status == "out of stack"


def test_a_barrier_that_counts_threads_is_stopped_by_a_trap():
    with pytest.warns(UserWarning, match="around_counted_barrier .* trap"):
        ptx = ptx_fuel.with_limit(ptx_fuel.meter(programs.compiled("endless.cu")), 1000)
    with pytest.raises(Trap):
        launch(ptx, "around_counted_barrier", grid=1, block=64, n=0)


@pytest.mark.parametrize(("source", "kernel"), [("awkward.ptx", "endings"), ("awkward.cu", "pointers")])
def test_what_is_skipped_and_what_is_not_add_up(source, kernel):
    """Metered code calls unmetered code, which may exit, and the other way round."""
    ptx = programs.compiled(source)
    names = set(Machine(ptx).functions)
    rng = random.Random(1)
    plain, expected = launch(ptx, kernel, block=9)
    for half in ({kernel}, *(set(rng.sample(sorted(names), len(names) // 2)) for _ in range(3))):
        runs = [launch(metered(ptx, skip=skip), kernel, block=9) for skip in (half, names - half)]
        assert [output for _, output in runs] == [expected, expected]
        assert sum(machine.totals().fuel for machine, _ in runs) == plain.executed


@pytest.mark.parametrize("host", ["", host_totals.plain_contract()], ids=["our two kernels", "the module's"])
def test_totals_run_on_across_launches_and_take_the_hosts_share(host):
    machine = Machine(metered(programs.compiled("awkward.ptx") + host))
    out, words = machine.allocate(400), machine.allocate(24)
    seen = []
    for _ in range(2):
        machine.launch("initialize_kernel", 1, 1, 77)
        seen.append(machine.totals())
        for _ in range(2):
            machine.launch("straight", 1, 8, out, 8)
            seen.append(machine.totals())
    start, once, twice = seen[:3]
    assert seen[3:] == seen[:3]
    assert start == (0, 77, 0)
    assert twice.fuel == 2 * once.fuel
    assert len({start.signature, once.signature, twice.signature}) == 3
    machine.memory[words], machine.memory[words + 8] = 5, 3
    machine.launch("finalize_kernel", 1, 1, words, words + 8, words + 16)
    assert machine.totals() == (twice.fuel + 5, twice.signature ^ 3, 0)


def test_the_signature_tells_paths_of_one_cost_apart():
    """Six trips, each through one of two like arms, as the bits of n say."""
    body = """
    mov.u32 %z, 0;
TRIP:
    shr.u32 %y, %n, %z;
    and.b32 %y, %y, 1;
    setp.eq.u32 %p, %y, 0;
    @%p bra RIGHT;
    bra JOIN;
RIGHT:
    bra JOIN;
JOIN:
    add.u32 %z, %z, 1;
    setp.lt.u32 %p, %z, 6;
    @%p bra TRIP;
    ret;"""
    ptx = metered(programs.kernel(body))
    seen = [launch(ptx, grid=1, block=2, n=n)[0].totals() for n in range(64)]
    assert len({totals.fuel for totals in seen}) == 1
    assert len({totals.signature for totals in seen} - {0}) == 64


def test_the_signature_tells_in_which_trips_a_short_loop_took_its_detour():
    body = """
    mov.u32 %z, 0;
TRIP:
    shr.u32 %y, %n, %z;
    and.b32 %y, %y, 1;
    setp.eq.u32 %skips, %y, 0;
    @%skips bra JOIN;
    add.u32 %x, %x, 1;
JOIN:
    add.u32 %z, %z, 1;
    setp.lt.u32 %p, %z, 5;
    @%p bra TRIP;
    ret;"""
    ptx = metered(programs.kernel(body).replace(".pred %p", ".pred %skips, %p"))
    assert "xor.b32 %__fuel_path" not in ptx
    assert len({launch(ptx, grid=1, block=1, n=n)[0].totals().signature for n in range(32)}) == 32


@pytest.mark.slow
def test_the_signature_counts_trips_and_threads():
    ptx = metered(programs.compiled("awkward.cu"))
    signatures = {
        launch(ptx, "long_run", 1, block, n)[0].totals().signature for block in (1, 2, 32, 64) for n in range(6)
    }
    assert len(signatures - {0}) == 24


@pytest.mark.parametrize("loop", [programs.ONE_LANE_STUCK, programs.UNEVEN_TRIPS], ids=["one lane", "uneven"])
@pytest.mark.parametrize(("instruction", "block"), [("mma", 32), ("wgmma", 128)])
def test_no_matrix_instruction_runs_without_a_stopped_thread(instruction, block, loop):
    """The emulator asserts that all its threads are there."""
    ptx = programs.matrix_kernel(instruction, loop)
    assert launch(metered(ptx, 5000), grid=1, block=block, n=0)[0].totals().status == "out of fuel"
    assert launch(metered(ptx), grid=1, block=block, n=1)[0].totals()[::2] == (
        launch(ptx, grid=1, block=block, n=1)[0].executed,
        0,
    )


def test_a_wgmma_that_no_barrier_precedes_is_stopped_by_a_trap():
    ptx = programs.matrix_kernel("wgmma", programs.UNEVEN_TRIPS.replace("bar.sync 0;", ""))
    with pytest.raises(Trap):
        launch(metered(ptx, 5000), grid=1, block=128, n=0)


def test_stopped_threads_are_not_charged_the_expected_path():
    """The first block to run is stopped, and the others leave at once."""
    ptx = programs.kernel("L:\nadd.s32 %x, %x, %n;\nsetp.lt.s32 %p, %x, 100;\n@%p bra L;\n" + "not.b32 %x, %x;" * 200)
    assert 300 < launch(metered(ptx, 300), grid=30, block=2, n=0)[0].totals().fuel < 300 + 2 * 500


@pytest.mark.parametrize("place", ["loop", "function", "module", "nowhere"])
def test_nounroll_keeps_a_loop_from_being_copied(place):
    pragma = {each: '.pragma "nounroll";' if each == place else "" for each in ("loop", "function", "module")}
    body = f"L:\n{pragma['loop']}\npopc.b32 %y, %x;\nadd.s32 %x, %x, 1;\nsetp.lt.s32 %p, %x, %n;\n@%p bra L;\nret;"
    ptx = programs.kernel(body, before=pragma["module"]).replace(")\n{", f")\n{pragma['function']}\n{{")
    assert metered(ptx).count("popc.b32 %y") == (2 if place == "nowhere" else 1)
    if place == "loop":
        assert re.search(r'(\S+):\s*\.pragma "nounroll";(?s:.*)bra \1;', metered(ptx))
        assert_exact(ptx, block=3)


@pytest.mark.parametrize("seed", programs.seeds(30, 100))
def test_a_loop_that_shifts_is_exact_or_is_stopped(seed):
    rng = random.Random(seed)
    start = rng.choice(["mov.u32 %x, -9", "mov.u32 %x, 77", "shr.u32 %x, %n, 1", "mov.u32 %x, %n", "shr.s32 %x, %n, 1"])
    shift = f"shr.{rng.choice('su')}32 %x, %x, {rng.choice([0, 1, 1, 3])}"
    test = f"setp.{rng.choice(['ne', 'gt', 'ge', 'lt'])}.{rng.choice('su')}32 %p, %x, {rng.choice([0, 0, 1, -1])}"
    ptx = programs.kernel(f"{start};\nL:\n{shift};\n{test};\n@%p bra L;\nret;")
    shape = {"grid": 1, "block": 1, "n": 2**32 - 5}
    totals = launch(metered(ptx, 200), **shape, patience=2000)[0].totals()
    assert totals.error or totals.fuel == launch(ptx, **shape)[0].executed


@pytest.mark.parametrize("loaded", ["%x", "%y"])
def test_a_load_of_a_parameter_just_after_a_call_is_not_taken_for_its_result(loaded):
    callee = (
        ".func (.reg .b32 %r) f(.reg .b32 %a) { .reg .pred %p; mov.u32 %r, 9; setp.eq.u32 %p, %a, 2; @%p ret; ret; }"
    )
    call = f"setp.lt.u32 %p, %i, 4;\n@%p call (%x), f, (%i);\nld.param.u32 {loaded}, [n];"
    assert_exact(programs.kernel(f"{call}\nadd.u32 %x, %x, %y;\nst.u32 [%out], %x;\nret;", before=callee), block=5)
