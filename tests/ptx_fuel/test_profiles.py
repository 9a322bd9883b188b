"""What each profile charges."""

import re
import warnings

import pytest

import ptx_fuel
from gpuforge.base import locations
from ptx_fuel.analysis import prices
from ptx_fuel_support.emulator import Machine
from ptx_fuel_support.programs import HEAD, kernel

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def fuel(body, profile):
    """Of one thread, for whom %p is true."""

    def run(text):
        machine = Machine(ptx_fuel.meter(kernel(f"setp.eq.b32 %p, %i, 0;\n{text}"), profile=profile))
        machine.launch("k", 1, 1, machine.allocate(4), 0)
        return machine.totals().fuel

    return run(body) - run("ret;")


@pytest.mark.parametrize(
    ("body", "upstream"),
    [
        ("div.u32 %x, %y, 3;\nret;", 10),
        ("@%p div.u32 %x, %y, 3;\nret;", 0),
        ("add.u32 %x, %x, 1; div.u32 %x, %y, 3;\nret;", 1),
        ("@%p bra L;\ndiv.u32 %x, %y, 3;\nL:\nadd.u32 %x, %x, 1;\nret;", 11),
        ("@%p bra L;\ndiv.u32 %x, %y, 3;\nbra L;\nL:\nadd.u32 %x, %x, 1;\nret;", 1),
        ("@%p bra L;\n.reg .b32 %zebra;\ndiv.u32 %zebra, %y, 3;\nL:\nadd.u32 %x, %x, 1;\nret;", 1),
        ("add.u32 %x, %x, 1;\n@%p exit;\ndiv.u32 %x, %y, 3;\nret;", 1),
    ],
    ids=["a price", "predicated", "second on its line", "into a run", "past a run", "bra in a name", "exit"],
)
def test_tig_strict_follows_upstreams_rule(body, upstream):
    assert fuel(body, "tig-strict") == 2 * upstream


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (kernel("{\nadd.u32 %x, %x, 1;\n}\nret;"), "brace on line"),
        (kernel("@%p ret;\nret;"), "`@%p ret;`"),
        (kernel("exit;"), "`exit;`"),
        (kernel("@%p bra L;\nret;\nL:\nret;"), "second `ret`"),
        (kernel("ret;").replace(".visible ", ""), "neither"),
    ],
    ids=["brace", "predicated", "exit", "two", "hidden"],
)
def test_tig_warns_of_what_upstream_loses(text, reason):
    with pytest.warns(UserWarning, match=f"^TIG's .* k\\b.*{reason}"):
        ptx_fuel.meter(text, profile="tig")
    with pytest.warns(UserWarning, match=f"^k is metered here.*{reason}"):
        ptx_fuel.meter(text, profile="tig-strict")


def test_tig_is_quiet_otherwise():
    with warnings.catch_warnings(action="error"):
        assert "profile tig" in ptx_fuel.meter(kernel("{ // callseq 0\n} // callseq 0\nret;"), profile="tig")


def test_weighted_charges_for_what_a_thread_reaches():
    assert (
        fuel("@!%p div.u32 %x, %y, 3;\n@%p bra L;\nrem.u32 %x, %y, 3;\nL:\nst.u32 [%out], %x;\nret;", "weighted") == 26
    )


def test_the_manual_has_every_opcode_at_its_price():
    manual = (locations.PROJECT / "docs/ptx_fuel-method.md").read_text()
    rows = re.findall(r"^\| (\d+) \| ([^|]*`[^|]*) \|", manual, re.MULTILINE)
    listed = {name: int(price) for price, names in rows for name in re.findall(r"`([^`]+)`", names)}
    assert {name for name in listed if "." not in name} == {
        name for each in prices.GROUPS for name in each.opcodes.split()
    }
    assert listed == {name: prices.weighted(name) for name in listed}
    assert min(listed.values()) == 1


def test_the_manuals_metered_kernel_is_what_the_meter_makes():
    manual = (locations.PROJECT / "docs/ptx_fuel-method.md").read_text()
    before, after = re.findall(r"```ptx\n(.*?)```", manual, re.DOTALL)
    metered = ptx_fuel.meter(HEAD.replace("sm_75", "sm_80") + before).replace("__fuel_", "")
    made = (line.partition("//")[0].strip() for line in metered.split("\n"))
    shown = [line.partition("//")[0].strip() for line in after.splitlines()]
    assert [line for line in shown if line not in ("...", "}") and line not in made] == []
