"""Reading PTX: nothing is lost, and what is broken or cannot be metered is refused by name and line."""

import random
import re

import pytest

import ptx_fuel
from gpuforge.errors import UsageError
from ptx_fuel.analysis.admission import source_name
from ptx_fuel.ptx import induction, loops, statements
from ptx_fuel.ptx.flow import Graph, reachable
from ptx_fuel.ptx.module import parse
from ptx_fuel_support import mutations, naive, programs
from ptx_fuel_support.programs import HEAD, kernel

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

REAL = [
    ("awkward.ptx",),
    ("triton.ptx",),
    ("nvrtc.ptx",),
    ("awkward.cu",),
    ("awkward.cu", "-G"),
    ("endless.cu", "-lineinfo"),
]
SPACES = [" ", "\t", "\n", "\n\n", " // ret; }\n", "/* bra L; {\n */", ' /* " */ ', " //*\n"]


def tokens(text):
    return [(each.guard, *each.tokens) for each in statements.split(text)]


@pytest.mark.parametrize("source", REAL, ids=" ".join)
def test_real_modules_print_as_they_were_read(source):
    text = programs.compiled(*source)
    module = parse(text)
    assert module.source == text
    found = sum(1 for function in module.definitions().values() for _ in function.instructions())
    assert found == sum(kind == "instruction" for kind, _ in naive.pieces(text))


@pytest.mark.parametrize("seed", programs.seeds(10, 40))
def test_layout_and_comments_are_kept_and_mean_nothing(seed):
    rng = random.Random(seed)
    plain = programs.random_graph(seed)
    scattered = re.sub(r"\s+|(?<=[,;{}])", lambda _: rng.choice(SPACES), plain)
    assert parse(scattered).source == scattered
    assert tokens(scattered) == tokens(plain)
    assert tokens(ptx_fuel.meter(scattered)) == tokens(ptx_fuel.meter(plain))


@pytest.mark.parametrize("seed", programs.seeds(80, 300))
def test_damaged_ptx_is_metered_or_refused_but_never_a_crash(seed):
    text = mutations.tokens_changed(seed)
    try:
        assert parse(text).source == text
        ptx_fuel.meter(text, profile=("tig", "weighted")[seed % 2])
    except UsageError as error:
        assert 1 <= int(re.match(r"line (\d+): ", error.cause)[1]) <= text.count("\n") + 1


@pytest.mark.parametrize("profile", ["tig", "weighted"])
def test_line_endings_and_a_bom_change_nothing(profile):
    text = programs.compiled("awkward.ptx")
    variants = [text, "\ufeff" + text.replace("\n", "\r\n"), text.replace("\n", "\r"), text + "\0"]
    assert len({ptx_fuel.meter(each, profile=profile) for each in variants}) == 1


@pytest.mark.parametrize(
    ("culprit", "before", "message"),
    [
        ("add.u32 %x, %x, 1\nNEXT: ret;", "", "begins with add.u32 has no semicolon"),
        ("frobnicate.u32 %x;", "", "k has the unknown instruction frobnicate.u32"),
        ("bra NOWHERE;", "", "k jumps to NOWHERE"),
        ("{ INNER: ret; } bra INNER;", "", "k jumps to INNER"),
        ("L: L: ret;", "", "k has the label L twice"),
        ("L: { { bra L; } L: ret; }", "", "k has two labels that L could mean"),
        ("L: brx.idx %x, L;", "", "names no .branchtargets list"),
        ("/* never closed", "", "a comment is not closed"),
        ('.pragma "a\\"; ret; //";', "", "escaped quote"),
        ("#define X 1", "", "unexpected character '#'"),
        ("st.global.u64 [gbl_FUELUSAGE], 0;", "", "k names gbl_FUELUSAGE"),
        ("mov.u64 %out, finalize_kernel;", "", "k names finalize_kernel"),
        ("mov.u32 %__fuel_gauge, 0;", "", "k names %__fuel_gauge"),
        (".loc 1 2 3 st.global.u64 [gbl_ERRORSTAT], 0;", "", "k names gbl_ERRORSTAT"),
        ("mov.u64 %out, 0xdeadbeefdeadbeef;", "", "which the host replaces"),
        ("call elsewhere;", ".extern .func elsewhere;", "k calls elsewhere, whose code is not in the module"),
        (f"L: T: .branchtargets L{', L' * 400};" + "brx.idx %x, T;" * 400, "", "limit of 100,000 cases"),
        ("".join(f"L{n}: T{n}: .branchtargets L<400>;" for n in range(400)), "", "limit of 100,000 cases"),
        ("{" * 300 + "}" * 300, "", "limit of 256"),
        (
            "{ .param .b32 r; call (r), f; add.u32 %x, %x, 1; ld.param.b32 %y, [r]; }",
            ".func (.param .b32 out) f() { L: bra L; }",
            "not straight after the call",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_refusals_in_a_function(culprit, before, message):
    text = kernel(culprit, before=before)
    line = text[: text.index(culprit)].count("\n") + 1
    with pytest.raises(UsageError, match=f"^line {line}: .*{re.escape(message)}"):
        ptx_fuel.meter(text)


def test_the_tokens_avoid_what_early_releases_of_cpython_3_11_get_wrong():
    assert not re.search(r"\)[*+?]\+", statements._TOKEN.pattern)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no .version"),
        ("int main() { return 0; }", "stands outside any function"),
        (HEAD.replace("sm_75", "sm_13"), "sm_20 or newer"),
        (HEAD.replace("64", "32"), "64-bit"),
        (HEAD + ".entry k() { ret;", "the body of k is not closed"),
        (HEAD + ".func f() { ret; }\n.func f() { ret; }", "f is defined twice"),
        (HEAD + ".func f() { ret; }\n.func g();\n.alias g, f;", "the alias g"),
        (HEAD + ".global .u64 gbl_FUELUSAGE;\n.global .u64 p = generic(gbl_FUELUSAGE);", "initializer names gbl_FUEL"),
        (HEAD + ".global .u32 gbl_FUELUSAGE;", "not a 64-bit global"),
        (HEAD + ".entry finalize_kernel() { ret; }", "finalize_kernel is not the host's"),
        (HEAD + ".func (.reg .b32 a, .reg .b32 b) f() { L: bra L; }\n.entry k() { call f; }", "cannot be metered"),
        (HEAD + "\n" * 1_000_000, "limit of 1,000,000 lines"),
        pytest.param(
            kernel("wgmma.fence.sync.aligned;" * 140_000), "static cost passes the limit", marks=pytest.mark.slow
        ),
    ],
    ids=lambda value: value[-24:].strip(),
)
def test_refusals_of_a_module(text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        ptx_fuel.meter(text)


def test_metering_twice_is_refused_with_or_without_a_limit():
    once = ptx_fuel.meter(kernel("ret;"))
    for text in (once, ptx_fuel.with_limit(once, 5)):
        with pytest.raises(UsageError, match="already metered"):
            ptx_fuel.meter(text)


def test_a_skipped_function_is_left_as_written_and_may_read_the_totals():
    text = kernel("ld.global.u64 %out, [gbl_FUELUSAGE];\nret;", before=".global .u64 gbl_FUELUSAGE;")
    assert text[text.index(".visible .entry") :].strip() in ptx_fuel.meter(text, skip=["k"])
    with pytest.raises(UsageError, match="no function kk to skip"):
        ptx_fuel.meter(text, skip=["kk"])


@pytest.mark.parametrize(
    ("symbol", "name"),
    [("plain", "plain"), ("_Z4plusILj77EEjj", "plus"), ("_Z3sum3Row", "sum"), ("_ZN2ns3Box4openEv", "open")],
)
def test_source_names(symbol, name):
    assert source_name(symbol) == name


@pytest.mark.parametrize("seed", programs.seeds(30, 100))
def test_every_cycle_passes_through_a_header(seed):
    graph = Graph(parse(programs.random_graph(seed)).definitions()["k"])
    headers = {loop.header for loop in loops.find(graph)}

    def onward(block):
        return [target for target in graph.successors[block] if target not in headers]

    for block in reachable([0], graph.successors.__getitem__):
        assert block not in reachable(onward(block), onward)


@pytest.mark.parametrize(
    ("trip", "is_counted"),
    [
        ("add.s32 %x, %x, %y; setp.lt.s32 %p, %x, %n;", True),
        ("add.s32 %z, %x, 4; setp.ne.s32 %p, %z, 64; mov.u32 %x, %z;", True),
        ("add.s32 %x, %x, 1; setp.lt.u32 %p, %x, %clock;", False),
        ("@%p add.s32 %x, %x, 1; setp.lt.s32 %p, %x, %n;", False),
        ("add.s32 %x, %x, 1; mov.b64 {%z, %n}, %out; setp.lt.s32 %p, %x, %n;", False),
        ("{ .reg .b32 %x; add.s32 %x, %x, 1; } setp.lt.s32 %p, %x, %n;", False),
        ("add.s32 %x, %x, 010; setp.ne.s32 %p, %x, 20;", False),
        ("add.s32 %r1, %r1, 1; setp.lt.s32 %p, %r1, %n;", True),
        ("add.s32 %r1, %r1, 1; mov.u32 %r01, 0; setp.lt.s32 %p, %r1, %n;", False),
        ("add.sat.s32 %x, %x, 1; setp.le.s32 %p, %x, %n;", False),
    ],
)
def test_only_a_loop_beyond_doubt_is_counted(trip, is_counted):
    graph = Graph(parse(kernel(f"L: {trip} @%p bra L;").replace("%i, %n,", "%r<2>, %i, %n,")).definitions()["k"])
    [loop] = loops.find(graph)
    assert bool(induction.counted(induction.Trip(graph, loop, induction.Registers(graph)))) == is_counted


@pytest.mark.parametrize(
    ("start", "trip", "trips"),
    [
        ("mov.u32 %x, 0;", "add.s32 %x, %x, 4; setp.lt.s32 %p, %x, 10;", 3),
        ("mov.u32 %y, 8; mov.u32 %x, %y;", "setp.ne.s32 %p, %x, 0; add.s32 %x, %x, -2;", 5),
        ("mov.u32 %x, 1;", "add.s32 %x, %x, 2; setp.ne.s32 %p, %x, 10;", None),
        ("@%p mov.u32 %x, 0;", "add.s32 %x, %x, 4; setp.lt.s32 %p, %x, 10;", None),
        ("{ .reg .b32 %x; mov.u32 %x, 0; }", "add.s32 %x, %x, 4; setp.lt.s32 %p, %x, 10;", None),
        ("", "shr.u32 %x, %x, 1; setp.ne.s32 %p, %x, 0;", 34),
        ("", "shr.s32 %x, %x, 1; setp.ne.s32 %p, %x, 0;", None),
        ("shr.u32 %x, %n, 1;", "shr.s32 %x, %x, 1; setp.ne.s32 %p, %x, 0;", 34),
    ],
)
def test_a_loop_has_a_most_trips_only_if_its_text_settles_that(start, trip, trips):
    graph = Graph(parse(kernel(f"{start} L: {trip} @%p bra L;")).definitions()["k"])
    [loop] = loops.find(graph)
    assert induction.most_trips(induction.Trip(graph, loop, induction.Registers(graph))) == trips
