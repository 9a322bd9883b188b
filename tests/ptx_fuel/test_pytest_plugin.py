"""`pytest --fuel`, with the real pytest, xdist and coverage.py, on the stand-in driver."""

import json
import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest

from gpuforge.provision import environments
from ptx_fuel.coverage import project
from ptx_fuel.data import runfile
from ptx_fuel_support.commands import write
from ptx_fuel_support.standin import machine, modules
from ptx_fuel_support.triton_project import generated

pytestmark = pytest.mark.slow

SEED, COUNT = 3, 8

HEAD = """\
import os, pytest
from ptx_fuel_support.standin import gpu, modules
module = gpu.Module(modules.plain(os.path.abspath("k.cu")))
count = module.function("count")
"""
SUITE = """
@pytest.fixture(scope="module")
def shared():
    gpu.launch(count, int(os.environ.get("SHARED", 9)))

def test_steady(shared):
    gpu.launch(count, 2)

def test_changing(shared):
    gpu.launch(count, int(os.environ.get("TRIPS", 5)))

def test_on_the_host():
    pass
"""
HANGS = """
@pytest.fixture(scope="session", autouse=True)
def exclusive():
    lock = "lock" + os.environ.get("PYTEST_XDIST_WORKER", "")
    os.mkdir(lock)
    yield
    os.rmdir(lock)

@pytest.mark.parametrize("when", ["before", "hangs", "after", "wrong"])
@pytest.mark.parametrize("kind", ["loop", "trap", "again"])
def test_kernel(kind, when):
    if kind == "loop" or when != "hangs":
        assert gpu.launch(count, 5000 if when == "hangs" else 3) == 0
        assert module.output == 2 and when != "wrong", "its own fault"
    else:
        gpu.launch(gpu.Module(modules.TRAPPING.replace("count", "stuck")).function("stuck"), 5000)

def test_last():
    assert module
"""


@pytest.fixture
def run_pytest(tmp_path):
    write(tmp_path / "k.cu", modules.SOURCE)
    write(
        tmp_path / "pytest.ini", "[pytest]\naddopts = -p ptx_fuel.pytest_plugin -p xdist.plugin -p pytest_cov.plugin\n"
    )

    def run(*arguments, code=0, start=(sys.executable,), **variables):
        given = machine.environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", COLUMNS="200") | variables
        given.pop("PYTEST_XDIST_WORKER", None)
        argv = [*start, "-m", "pytest", *arguments]
        done = subprocess.run(argv, cwd=tmp_path, env=given, capture_output=True, text=True, timeout=600)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def failures(path):
    cases = ElementTree.parse(path).iter("testcase")
    return {case.get("name"): "".join(case.itertext()) for case in cases if len(case)}


def test_the_plugin_is_idle_without_its_flag(run_pytest, tmp_path):
    heavy = "{'ptx_fuel.recorder', 'ptx_fuel.data', 'gpuforge.store'}"
    write(tmp_path / "test_a.py", f"import sys\ndef test_a():\n    assert not {heavy} & sys.modules.keys()\n")
    assert "= fuel =" not in run_pytest()


def test_a_test_that_grew_fails_and_no_other(run_pytest, tmp_path):
    write(tmp_path / "test_a.py", HEAD + SUITE)
    assert "wrote 4 tests" in run_pytest("--fuel-update", "-n2")
    baseline = (tmp_path / "fuel-baseline.json").read_text()

    write(
        tmp_path / "test_a.py",
        HEAD + SUITE.replace("test_on_the_host():\n    pass", "test_new():\n    gpu.launch(count)"),
    )
    said = run_pytest("--fuel", "--junitxml=out.xml", "--fuel-json=run.json", code=1, TRIPS="6")
    assert "compared 3 tests with fuel-baseline.json; 1 new" in said
    assert list(failures(tmp_path / "out.xml")) == ["test_changing"]
    assert re.search(r"fuel of count grew: \d+ -> \d+", said)
    diff = [sys.executable, "-m", "ptx_fuel", "diff", "fuel-baseline.json", "run.json", "--fail-over=2", "--json"]
    printed = subprocess.run(diff, cwd=tmp_path, env=machine.environment(), capture_output=True).stdout
    assert json.loads(printed)["over"] == ["test_a.py::test_changing"]

    assert "shared (fixture) is meant" in run_pytest("--fuel", "-k", "changing", code=1, SHARED="20")
    run_pytest("--fuel-update", "-k", "changing", TRIPS="6")
    changed = set((tmp_path / "fuel-baseline.json").read_text().splitlines()) - set(baseline.splitlines())
    assert {json.loads(line.rstrip(","))["name"] for line in changed} == {"count", "test_a.py::test_changing"}


PHASES = """
def trips(phase):
    return 9 if os.environ.get("GROWN") == phase else 3

gpu.launch(count, trips("import"))

@pytest.fixture(scope="session")
def shared():
    if trips("idle setup") > 3:
        gpu.launch(count, 1)
    yield
    gpu.launch(count, trips("shared teardown"))

@pytest.fixture
def own():
    yield
    gpu.launch(count, trips("teardown"))

def test_on_the_host(own): pass
def test_first(shared): gpu.launch(count, 1)
def test_last(shared): gpu.launch(count, 1)
"""


def test_work_at_import_and_in_teardown_is_compared_whichever_tests_are_chosen(run_pytest, tmp_path):
    write(tmp_path / "test_a.py", HEAD + PHASES)
    run_pytest("--fuel-update")
    assert "; 0 new" in run_pytest("--fuel", "-k", "not last")
    blamed = {
        "import": r"test_a.py::\(import of .*\)",
        "teardown": "test_a.py::test_on_the_host",
        "shared teardown": r"::shared \(fixture.*\)",
        "idle setup": r"::shared \(fixture.*\)",
    }
    for phase, name in blamed.items():
        [named] = set(re.findall("If (.*) is meant to do this", run_pytest("--fuel", code=1, GROWN=phase)))
        assert re.fullmatch(name, named)


def test_a_suite_of_10_000_tests_takes_time_and_memory_in_proportion(run_pytest, tmp_path):
    body = """
import atexit, resource
used = lambda: resource.getrusage(resource.RUSAGE_SELF)
atexit.register(lambda: print("used", used().ru_utime, used().ru_maxrss))

@pytest.mark.parametrize("at", range(int(os.environ["TESTS"])))
def test_a(at):
    gpu.launch(count)
"""
    write(tmp_path / "test_a.py", HEAD + body)

    def used(tests):
        said = run_pytest("-q", "--fuel-update", "--fuel-json=run.json", TESTS=str(tests))
        assert f"wrote {tests:,} tests" in said
        return map(float, re.search(r"used (\S+) (\S+)", said).groups())

    (few_seconds, few_kilobytes), (seconds, kilobytes) = used(1000), used(10_000)
    # These are seconds of the processor, which a busy machine hardly changes. Quadratic work would take 100 times.
    assert seconds < 20 * few_seconds
    assert kilobytes - few_kilobytes < 9000 * 25


def test_a_baseline_from_another_gpu_is_no_pass(run_pytest, tmp_path):
    write(tmp_path / "test_a.py", HEAD + SUITE)
    assert "nothing was compared" in run_pytest("--fuel", "--fuel-json=run.json")
    data = json.loads((tmp_path / "run.json").read_text())
    write(tmp_path / "other.json", json.dumps(data | {"machine": {"gpu": "A100"}}))
    assert "the gpu was A100" in run_pytest("--fuel", "--fuel-baseline=other.json", code=1)


@pytest.mark.parametrize(
    "options", [["--fuel-limit=5000", "--cov=."], ["--fuel-timeout=2", "-n2"]], ids=["alone", "xdist"]
)
def test_a_kernel_that_hangs_fails_only_its_own_test(run_pytest, tmp_path, options):
    write(tmp_path / "test_a.py", HEAD + HANGS)
    said = run_pytest("--fuel", "--junitxml=out.xml", *options, code=1)
    failed = failures(tmp_path / "out.xml")
    assert "6 failed, 7 passed in" in said
    for kind, kernel in {"loop": "count", "trap": "stuck", "again": "stuck"}.items():
        assert re.match(f"the kernel {kernel} (hung|ran out of fuel)", failed[f"test_kernel[{kind}-hangs]"])
        assert "its own fault" in failed[f"test_kernel[{kind}-wrong]"]
    # Only a process that took over runs the line for the last test.
    assert "--cov=." not in options or re.search(r"test_a.py .* 100%", said)


def test_a_kernel_that_cannot_be_stopped_fails_only_its_own_test(run_pytest, tmp_path):
    # The emulator gives up on a long kernel by itself, so here a launch sleeps instead.
    endless = """
def test_before(): pass

def test_hangs(monkeypatch):
    monkeypatch.setenv("CHANGED", "1")
    monkeypatch.chdir("/")
    sleep = gpu._run.__class__(lambda *_: time.sleep(600) or 0)
    gpu.driver.standin_register(gpu._load, sleep)
    gpu.launch(count, 1)

def test_after():
    assert "CHANGED" not in os.environ
"""
    write(tmp_path / "test_a.py", f"import time\n{HEAD}{endless}")
    said = run_pytest("--fuel", "--fuel-timeout=0.1", "--junitxml=out.xml", code=1, STANDIN_REJECTS_METERS="1")
    assert ("count is past its time limit" in said, "1 failed, 2 passed in" in said) == (True, True)
    assert failures(tmp_path / "out.xml")["test_hangs"].startswith("the kernel count hung")


@pytest.mark.parametrize(
    ("options", "variables", "message"),
    [
        ([], {"STANDIN_NO_DEVICE": "1"}, "there is no usable NVIDIA GPU"),
        (["--fuel-baseline=absent.json"], {}, "make it with --fuel-update"),
        (["--fuel-json=k.cu"], {}, "is not the record of a run"),
        (["--fuel-update", "--fuel-baseline=k.cu"], {}, "is not valid JSON"),
        (["--fuel-timeout=nan"], {}, "--fuel-timeout is nan"),
    ],
)
def test_refusals(run_pytest, tmp_path, options, variables, message):
    said = run_pytest("--fuel", *options, code=4, **variables)
    assert (message in said, "Traceback" in said, (tmp_path / "k.cu").read_text()) == (True, False, modules.SOURCE)


def test_coverage_run_reports_cuda_lines_beside_the_hosts(run_pytest, tmp_path):
    write(tmp_path / "test_a.py", HEAD + SUITE)
    write(tmp_path / ".coveragerc", "[run]\nplugins = ptx_fuel.coverage.cuda\nrelative_files = true\nsource = .\n")
    run_pytest("--fuel", start=[sys.executable, "-m", "coverage", "run"])
    subprocess.run([sys.executable, "-m", "coverage", "json"], cwd=tmp_path, env=machine.environment(), check=True)
    files = json.loads((tmp_path / "coverage.json").read_text())["files"]
    assert (files["k.cu"]["executed_lines"], files["k.cu"]["missing_lines"]) == ([1, 2, 3, 4, 6], [5, 7])
    assert files["test_a.py"]["missing_lines"] == []
    (tmp_path / ".coveragerc").unlink()
    assert 'shows k.cu only with the setting plugins = ["ptx_fuel.coverage.cuda"]' in run_pytest("--fuel", "--cov=.")


@pytest.fixture
def run_triton_suite(run_pytest, tmp_path):
    shutil.copytree(Path(modules.__file__).parents[1] / "triton_project", tmp_path, dirs_exist_ok=True)
    return partial(
        run_pytest,
        *["suite.py", "--fuel", "--fuel-json=run.json"],
        start=[environments.ensure("3.12", "ptx_fuel_triton")],
        PYTHONPATH=os.pathsep.join([machine.environment()["PYTHONPATH"], str(Path(pytest.__file__).parents[1])]),
        TRITON_CACHE_DIR=str(tmp_path.parent / "triton"),
    )


def test_the_slower_mode_names_lines_of_a_cubin_without_counting_lines(run_triton_suite):
    assert re.search(r"192 +64 +kernels.py:\d+ +largest", run_triton_suite("--fuel-sass"))


@pytest.mark.parametrize("options", [[], ["--cov-branch", "-n1"]], ids=["lines", "branches"])
def test_pytest_cov_misses_just_the_statements_of_triton_that_never_ran(run_triton_suite, tmp_path, options):
    run_triton_suite("--cov=kernels", "--cov-report=json", *options)
    never = [at for at, line in enumerate((tmp_path / "kernels.py").read_text().splitlines(), 1) if "# never" in line]
    reported = json.loads((tmp_path / "coverage.json").read_text())["files"]["kernels.py"]
    assert reported["missing_lines"] == never
    assert not options or ([11, 12] in reported["executed_branches"] and [13, 14] in reported["missing_branches"])
    assert [(file.name, file.unreached) for file in project.of(runfile.read(tmp_path / "run.json"))] == [
        ("kernels.py", never)
    ]


def test_no_statement_of_generated_kernels_is_called_reached_that_did_not_run(run_triton_suite, tmp_path):
    write(tmp_path / "many.py", generated.source(SEED, COUNT))
    launch = f"""
import generated, many, pytest, triton
@pytest.mark.parametrize("at", range({COUNT}))
def test_generated(at):
    for grid, n, mode in generated.launches({SEED}, at):
        getattr(many, f"k{{at}}")[(grid,)](triton.MockTensor(triton.language.int32), n, mode, num_warps=1)
"""
    write(tmp_path / "test_many.py", launch)
    run_triton_suite("test_many.py", "--fuel-lines", "-k", "generated")
    [file] = (file for file in project.of(runfile.read(tmp_path / "run.json")) if file.name == "many.py")
    ran, reached = generated.lines_that_run(SEED, COUNT), file.lines.keys() - file.unreached
    assert reached <= ran
    assert len(ran - reached) < 0.06 * len(file.lines)


def test_the_slower_mode_sees_sectors_and_leaves_out_trials(run_pytest, tmp_path):
    body = """
from ptx_fuel.producers import patches
def test_once():
    with patches._purpose(patches.TRIAL):
        gpu.launch(count, 3)
    gpu.launch(module.function("once"), int(os.environ.get("STRIDE", 1)), block=2)
"""
    write(tmp_path / "test_a.py", HEAD + body)
    run_pytest("--fuel-update", "--fuel-sass")
    assert runfile.read(tmp_path / "fuel-baseline.json").sass == [runfile.SassCount("once", 4, 2, 2)]
    said = run_pytest("--fuel", "--fuel-sass", code=1, STRIDE="8")
    assert "sectors of once grew: 2 -> 16" in said
    assert re.search(r"16 +2 +k.cu:7 +once", said)
    assert "was made with --fuel-sass" in run_pytest("--fuel", code=4)


def test_a_machine_that_forbids_the_slower_mode_is_told_the_setting(run_pytest, tmp_path):
    write(tmp_path / "test_a.py", f"{HEAD}gpu.launch(count)\ndef test_a(): pass\n")
    said = run_pytest("--fuel", "--fuel-sass", code=1, STANDIN_RESTRICTS_PROFILING="1")
    done, _ = machine.run_exec(
        tmp_path, sys.executable, "test_a.py", options=["--sass"], STANDIN_RESTRICTS_PROFILING="1"
    )
    assert done.returncode == 4
    assert all("NVreg_RestrictProfilingToAdminUsers=0" in each for each in (said, done.stderr))
