"""The profile `tig`: the network's bill, its limit, and a signature that ignores what is free. Run on the CPU."""

import json
import warnings
from pathlib import Path

import pytest

import ptx_fuel
from ptx_fuel import metering
from ptx_fuel.analysis import upstream
from ptx_fuel.emit import limit as limit_tests
from ptx_fuel.ptx.module import parse
from ptx_fuel_support import naive, programs
from ptx_fuel_support.emulator import Machine

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PRICES = json.loads(Path(upstream.__file__).with_name("tig-costs.json").read_bytes())["prices"]
LOST = programs.ways_to_lose()
NO_LIMIT = 2**64 - 1


def machine(ptx, limit=NO_LIMIT, profile="tig", seed=0, **options):
    return Machine(ptx_fuel.with_limit(ptx_fuel.meter(ptx, profile=profile, **options), limit), seed)


def launch(machine, kernel="k", grid=2, block=5, n=9, **options):
    machine.launch(kernel, grid, block, machine.allocate(4 * grid * block + 8), n, **options)
    return machine


def network_bill(ptx, **shape):
    reference = launch(Machine(naive.network_count(ptx, PRICES)), **shape)
    return int.from_bytes(reference.read(reference.symbols[naive.COUNTER], 8), "little")


@pytest.mark.parametrize("way", LOST)
def test_the_bill_of_a_lost_function_is_the_networks(way):
    with pytest.warns(UserWarning, match=r"^TIG's network charges (nothing for|only part of) [kf]: "):
        bill = launch(machine(LOST[way])).totals()
    assert bill[::2] == (network_bill(LOST[way]), 0)
    assert launch(machine(LOST[way], profile="tig-strict")).totals().fuel > bill.fuel


@pytest.mark.parametrize("seed", programs.seeds(10, 40))
def test_random_graphs_have_the_networks_bill(seed):
    ptx = programs.random_graph(seed)
    ptx = ptx.replace("{ xor.b32 %x, %x, %i; }", "{\nxor.b32 %x, %x, %i;\n}") if seed % 4 == 0 else ptx
    assert launch(machine(ptx)).totals().fuel == network_bill(ptx)


@pytest.mark.parametrize("kernel", ["recursion", "pointers", "results", "inline_asm", "nested"])
def test_compiled_kernels_have_the_networks_bill(kernel):
    ptx = programs.compiled("awkward.cu")
    assert launch(machine(ptx), kernel).totals().fuel == network_bill(ptx, kernel=kernel)


def test_a_declaration_gives_its_name_to_the_next_function():
    """So the network meters a function that it would not see, or skips one that it should meter."""
    declared = LOST["a weak function"].replace(".weak .func", ".func g\n()\n;\n.weak .func")
    declared += ".func g()\n{\nret;\n}\n"
    assert launch(machine(declared)).totals().fuel == network_bill(declared) > network_bill(LOST["a weak function"])
    assert launch(machine(declared, skip=["g"])).totals().fuel == network_bill(LOST["a weak function"])


def test_after_a_declaration_the_network_charges_for_initialize_kernel():
    ptx = programs.compiled("workloads.cu")
    declared = ptx.replace(".address_size 64", ".address_size 64\n.func g\n()\n;") + ".func g()\n{\nret;\n}\n"
    for text, expected in ((ptx, 0), (declared, 2 * (PRICES["ld.param.u64"] + PRICES["mov.u64"]))):
        metered = machine(text)
        metered.launch("initialize_kernel", 1, 1, 0)
        assert metered.totals().fuel == expected


@pytest.mark.parametrize(
    "kernel", ["spin", "idle", "no_step", "around_barrier", "around_shuffle", "before_barrier", "deep", "wide"]
)
@pytest.mark.parametrize("header", [".visible .entry", ".entry"], ids=["charged", "lost"])
def test_runaways_stop(kernel, header, monkeypatch):
    """The margin is made small enough for the CPU. The tests on a GPU have the real one."""
    monkeypatch.setattr(limit_tests, "TIG_BATCH", 16)
    monkeypatch.setattr(limit_tests, "TIG_MARGIN", 64)
    metered = machine(programs.compiled("endless.cu").replace(".visible .entry", header), 100, stack=4096)
    totals = launch(metered, kernel, 1, 7, 0, patience=100_000).totals()
    assert totals.error
    assert totals.fuel < 2 * 100 + 7 * 600


def test_a_lost_function_may_work_far_past_the_limit():
    ptx = LOST["exit"].replace("and.b32 %z, %i, 7", "mov.u32 %z, %n")
    assert launch(machine(ptx, limit=0), grid=1, block=1, n=5000).totals()[::2] == (0, 0)


def test_a_launch_fails_at_twice_the_limit_or_if_it_begins_at_the_limit():
    ptx = programs.compiled("awkward.cu")
    bill = launch(machine(ptx), "long_run").totals().fuel
    assert not launch(machine(ptx, bill // 2), "long_run").totals().error
    assert launch(machine(ptx, bill // 2 - 1), "long_run").totals().error
    for limit, second in ((bill, 1), (bill + 1, 0)):
        metered = machine(ptx, limit)
        assert [launch(metered, "long_run").totals().error, metered.totals().error] == [0, 0]
        assert launch(metered, "long_run").totals().error == second
    assert launch(machine(ptx, bill - 1, "tig-strict"), "long_run").totals().error


@pytest.mark.parametrize(("profile", "error"), [("tig", 0), ("tig-strict", 1)])
def test_the_hosts_fuel_trips_only_the_next_launch(profile, error):
    metered = machine(programs.compiled("awkward.cu"), 10**6, profile)
    words = launch(metered, "long_run").allocate(24)
    metered.memory[words + 4] = 1
    metered.launch("finalize_kernel", 1, 1, words, words + 8, words + 16)
    assert metered.totals().error == error
    assert launch(metered, "long_run").totals().error


@pytest.mark.parametrize(
    "loop",
    [
        "L:\nsub.s32 %n, %n, 1;\nsetp.gt.s32 %p, %n, 0;\n@%p bra L;",
        "setp.eq.s32 %p, %n, 0;\n@%p bra E;\nL:\nsub.s32 %n, %n, 1;\nsetp.gt.s32 %p, %n, 0;\n@%p bra L;\nE:",
        "L:\nsetp.eq.s32 %p, %n, 2;\n@%p bra M;\nneg.s32 %x, %x;\n"
        "M:\nsub.s32 %n, %n, 1;\nsetp.gt.s32 %p, %n, 0;\n@%p bra L;",
    ],
    ids=["one block", "perhaps no trip", "with a branch"],
)
def test_the_trips_of_a_free_loop_stay_out_of_the_signature(loop):
    ptx = programs.kernel(f"bra FREE;\nFREE:\n{loop}\nret;")
    assert len({launch(machine(ptx), n=n).totals() for n in range(5)}) == 1
    assert len({launch(machine(ptx, profile="count"), n=n).totals().signature for n in range(1, 5)}) == 4


def test_the_paid_trips_of_a_loop_that_may_be_free_stay_in_the_signature():
    """Each of two trips pays for one of two like arms, as the bits of n say."""
    body = """
bra L;
L:
setp.eq.s32 %p, %n, 1000;
@%p bra L;
setp.lt.s32 %p, %n, 4;
@%p bra E;
and.b32 %y, %n, 1;
shr.s32 %n, %n, 1;
setp.eq.s32 %p, %y, 0;
@%p bra R;
add.u32 %x, %x, 1;
bra L;
R:
add.u32 %x, %x, 1;
bra L;
E:
ret;"""
    seen = [launch(machine(programs.kernel(body)), n=n).totals() for n in range(12, 16)]
    assert (len({each.fuel for each in seen}), len({each.signature for each in seen})) == (1, 4)


@pytest.mark.parametrize("profile", ["tig", "weighted"])
def test_loops_that_wait_are_named(profile):
    ptx = programs.compiled("waiting.cu")
    found = metering.findings(parse(ptx), profile)
    waiting = {name for name in found if name.startswith("waits")}
    assert {name for name, each in found.items() if each.waiting_loops} == waiting
    assert {name for name, each in found.items() if each.varies} == waiting | {"calls_one_that_waits"}
    assert ["bra" in ptx.split("\n")[line - 1] for line in found["waits_for_flag"].waiting_loops] == [True]
    with warnings.catch_warnings(record=True, action="always") as caught:
        ptx_fuel.meter(ptx, profile=profile)
    assert {str(each.message).split()[0] for each in caught if "can vary" in str(each.message)} == waiting


def test_a_loop_does_not_wait_just_because_an_atomic_decides_whether_its_inner_loop_runs():
    inner = "IN: add.s32 %y, %y, 1;\nsetp.lt.s32 %q, %y, %n;\n@%q bra IN;"
    choice = f"atom.add.u32 %x, [%out], 1;\nsetp.eq.u32 %skip, %x, 0;\n@%skip bra ON;\n{inner}"
    ptx = programs.kernel(f"L: {choice}\nON: add.s32 %i, %i, 1;\nsetp.lt.s32 %p, %i, %n;\n@%p bra L;")
    assert not metering.findings(parse(ptx), "weighted")["k"].varies


def test_loops_that_wait_are_named_without_optimization():
    found = metering.findings(parse(programs.compiled("waiting.cu", "-G")), "weighted")
    assert all(each.waiting_loops for name, each in found.items() if name.startswith("waits") and "block" not in name)
    assert not found["follows_a_list"].varies
