"""`report` on recorded runs."""

import cProfile
import html
import json
import pstats
import random
import re
import subprocess
from dataclasses import replace

import pytest

from ptx_fuel.coverage import statements
from ptx_fuel.data.runfile import Context, Function, Kernel, Line, Run, SassCount, SourceFile, Unmetered
from ptx_fuel_support import recorded
from ptx_fuel_support.commands import write
from ptx_fuel_support.recorded import RUN, SAMPLE

MARKUP = '</code></table><script>document.title="ran"</script><img src=x onerror="document.title=1">&amp;\x1b[2J'
HOSTILE = Run(
    [MARKUP],
    problems=[MARKUP],
    kernels=[Kernel(MARKUP, 1, 1000, varies=MARKUP), Kernel("_Z4coolPi", 30, 9), Kernel("tepid", 4, 200)],
    unmetered=[Unmetered(MARKUP, 1, MARKUP)],
    files=[
        SourceFile(
            f'/a/"{MARKUP}',
            f"hot {MARKUP}\nreturn cool\f\nnever\nnone\n",
            [Line(1, 4, 4, 80), Line(2, 1, 1, 1), Line(3, 0, 0, 0)],
            functions=[Function("_Z4coolPi", 2)],
        )
    ],
    root="/a",
    machine={MARKUP: MARKUP},
    contexts=[Context(MARKUP)],
    sass=[SassCount(MARKUP, 1, 8, 1, "/b/" + MARKUP, 1)],
)


@pytest.fixture
def tool(tmp_path, monkeypatch, capsys):
    return recorded.runner(tmp_path, monkeypatch, capsys)


def test_report_prints_the_costliest_kernels_and_lines_and_what_was_not_metered(tool):
    assert (
        tool("report", SAMPLE, "--top=2").out
        == """app: 1,900 fuel in 3 launches of 2 metered kernels, profile weighted; 3 launches had no meter
coverage: 5 of 6 lines reached

 fuel  share  launches  kernel
1,600  84.2%         2  clamp
  300  15.8%         1  take_lock  can vary: it has a loop that waits on another thread

reached  lines  file      never reached
    83%      6  clamp.cu  5

 fuel  share  hits  line        source
1,088  57.3%    64  clamp.cu:4  if (x[i] < 0)
  192  10.1%    64  clamp.cu:3  if (i >= n) return;

launches  kernels  not metered: it was loaded as a binary that has no meter
       3        1  ampere_sgemm_128x64_nn
"""
    )
    data = json.loads(tool("report", SAMPLE, "--json").out)
    assert (data["fuel"], data["lines"][0]["line"], data["files"][0]["unreached"]) == (1900, 4, [5])


def test_the_arguments_in_a_run_of_format_1_are_never_shown(tool, tmp_path):
    command = ["env", "HF_TOKEN=hunter2", "python", "app.py", "--key=hunter2"]
    old = write(tmp_path / "old.json", json.dumps(json.loads(SAMPLE.read_text()) | {"command": command}))
    tool("combine", old, "-o", "new.json")
    shown = [tool("report", old, *form).out for form in ([], ["--html"], ["--json"], ["--lcov"])]
    assert "hunter2" not in "".join([*shown, (tmp_path / "new.json").read_text()])
    assert shown[0].startswith("python app.py: ")


def test_library_kernels_are_demangled_grouped_and_obey_top(tool):
    symbols = [f"_ZN2at6native9kernel{name:03}ILi{size}EEEvPf" for name in range(100) for size in range(3)]
    run = replace(RUN, files=[], unmetered=[Unmetered(symbol, at, "no meter") for at, symbol in enumerate(symbols)])
    shown = tool("report", run, "--top=3").out.splitlines()
    assert (len(shown), shown[-4].split(), shown[-1]) == (11, ["894", "3", "at::native::kernel099"], "and 97 more")
    page = tool("report", run, "--top=3", "--html").out
    assert (page.count("at::native"), page.partition("<details>")[2].count("at::native")) == (3, 3)


def test_report_names_the_lines_whose_accesses_are_not_coalesced(tool):
    place = RUN.files[0].path
    run = replace(RUN, sass=[SassCount("clamp", 90, 4, 4), SassCount("clamp", 10, 64, 8, place, 4)])
    shown = [line.split() for line in tool("report", run).out.splitlines()]
    assert ["64", "8", "clamp.cu:4", "clamp"] in shown
    assert ["100", "68", "12", "clamp"] in shown


def test_the_costliest_lines_of_installed_libraries_come_last(tool):
    library = SourceFile("/v/site-packages/triton/language/standard.py", None, [Line(9, 1, 1, 10**6)])
    lines = json.loads(tool("report", replace(RUN, files=[library, *RUN.files]), "--json").out)["lines"]
    assert (lines[0]["fuel"], lines[-1]["file"]) == (1088, library.path)


def test_a_run_that_was_cut_short_says_so_in_every_form(tool):
    killed = replace(RUN, signal="SIGKILL", exit_code=137)
    for form in ([], ["--html"]):
        assert re.search("at least 1,900.*ended by SIGKILL", tool("report", killed, *form).out, re.DOTALL)
    assert "not complete" in tool("report", killed, "--lcov").err


def test_names_and_source_cannot_steer_the_terminal(tool):
    for done in (tool("report", HOSTILE), tool("diff", RUN, HOSTILE, "--fail-over=0", code=2)):
        assert "<script>" in done.out
        assert "\x1b" not in done.out + done.err


@pytest.mark.parametrize("seed", range(3))
def test_odd_runs_give_no_traceback(tool, seed):
    rng = random.Random(seed)
    texts = ["", "/", "..", "a/b", "/a/b", "\ud800", "\0", "_ZN999", "\n\n", "é" * 99]

    def size():
        return rng.choice([0, 1, 2, 2**127])

    def run():
        kernels = [Kernel(name, size(), size(), varies=rng.choice([None, *texts])) for name in rng.sample(texts, 3)]
        lines = [Line(number, size(), size(), size()) for number in rng.sample([0, 1, 2, 2**127], 3)]
        files = [SourceFile(path, rng.choice([None, *texts]), lines) for path in rng.sample(texts, 3)]
        return Run(rng.sample(texts, 2), kernels=kernels, files=[*files, *RUN.files])

    for step in range(10):
        assert "fuel" in tool("report", run()).out
        tool("report", run(), "--html", f"{step}.html", "--lcov", f"{step}.info")
        assert tool("diff", run(), run()).out.startswith("fuel")


def generated(count, fuel):
    """A run of as many tests and kernels as files, half of them the project's and half of them Inductor's."""
    source = "@triton.jit\ndef k{}(p):\n    tl.store(p, 1)\n"
    paths = [f"/p/{at % 9}/k{at}.py" if at % 2 else f"inductor/k{at}.py" for at in range(count)]
    files = [SourceFile(path, source.format(at), [Line(3, 1, 1, fuel)]) for at, path in enumerate(paths)]
    tests = [Context(f"test_{at}", [Kernel(f"k{at}", 1, fuel)]) for at in range(count)]
    return Run(["a"], root="/p", kernels=[test.kernels[0] for test in tests], files=files, contexts=tests)


@pytest.mark.slow
def test_work_grows_in_proportion_to_files_and_tests(tool):
    def calls(count):
        statements.parse.cache_clear()
        with cProfile.Profile() as profile:
            tool("report", generated(count, 1), "--html=run.html", "--lcov=run.info")
            tool("diff", generated(count, 1), generated(count, 2), "--fail-over=2", code=3)
            tool("combine", "1.json", "2.json", "-o", "all.json")
        return pstats.Stats(profile).total_calls

    calls(2)
    assert calls(1000) < 4.2 * calls(250)


def test_a_long_file_shows_only_what_is_near_device_code(tool):
    text = "".join(f"line{number};\n" for number in range(1, 5001))
    page = tool("report", replace(RUN, files=[SourceFile("/big.h", text, [Line(4000, 1, 1, 1)])]), "--html").out
    assert sorted(set(map(int, re.findall(r"line(\d+)", page)))) == list(range(3995, 4006))


# The page may run no script but its own, so this one looks at it from a second page.
INSPECTOR = """<iframe src="run.html" onload="
  const page = this.contentDocument, colour = id => getComputedStyle(page.getElementById(id)).backgroundColor;
  const column = () => [...page.querySelector('table').rows].slice(1).map(row => row.cells[0].innerText);
  const sorted = [2, 0, 0].map(at => (page.querySelectorAll('th')[at].click(), column()));
  page.querySelector('details').open = true;
  document.body.textContent = JSON.stringify({
    title: page.title, text: page.body.innerText, active: page.querySelectorAll('script, img, link').length,
    sorted, ink: ['code', '.k'].map(kind => getComputedStyle(page.querySelector('#f0-2 ' + kind)).color),
    colours: [1, 2, 3, 4].map(line => colour('f0-' + line)),
    targets: [...page.links].map(link => page.querySelector(link.hash).id),
  })"></iframe>"""


@pytest.mark.slow
@pytest.mark.browser
def test_a_browser_sorts_links_and_colours_and_text_stays_text(tool, tmp_path):
    tool("report", HOSTILE, "--html", "run.html")
    argv = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path / 'profile'}"]
    argv += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
    argv += ["--allow-file-access-from-files", "--dump-dom", write(tmp_path / "inspector.html", INSPECTOR).as_uri()]
    dumped = subprocess.run(argv, capture_output=True, text=True, check=True, timeout=300).stdout
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dumped, re.DOTALL)[1]))
    assert (seen["title"].startswith("Fuel: script><img"), seen["active"]) == (True, 1)
    assert seen["text"].count(MARKUP) == 15
    assert seen["targets"] == ["f0-2", "f0", "f0-1", "f0-2"]
    assert seen["sorted"] == [["9", "200", "1,000"], ["1,000", "200", "9"], ["9", "200", "1,000"]]
    assert seen["ink"][0] != seen["ink"][1]
    hot, cool, never, none = (json.loads(f"[{colour[5:-1]}]") for colour in seen["colours"])
    assert hot[:3] == cool[:3] != never[:3]
    assert hot[3] > cool[3] > none[3] == 0 < never[3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["report", replace(RUN, files=[]), "--lcov"], "exec --lines"),
        (["report", "k.cu", "--lcov"], "only a run has coverage"),
        (["report", RUN, "--lcov", "--html"], "name a file for each"),
        (["report", RUN, "--lcov", "1.json"], "did not make it"),
        (["report", RUN, "--profile=count"], "recorded under the profile weighted"),
        (["report", "absent.json"], "absent.json"),
        (["report", "my_algorithm"], "give --challenge"),
        (["diff", RUN, RUN, "--markdown", "1.json"], "did not make it"),
        (["diff", RUN, SAMPLE.with_name("format-1.ptx.receipt.json")], "not the record of a run"),
        (["diff", RUN, replace(RUN, profile="count")], "record both with one"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tool, monkeypatch, arguments, message):
    monkeypatch.delenv("CHALLENGE", raising=False)
    done = tool(*arguments, code=2)
    assert (message in done.err, done.out) == (True, "")
