"""`exec`, with the real collector and the real meter, on a stand-in driver."""

import ctypes
import json
import os
import shlex
import signal
import subprocess

import pytest

from gpuforge.errors import MissingError
from gpuforge_support import wrappers
from gpuforge_support.running import SIGNAL_WHILE_A_CHILD_STARTS, is_running, python
from ptx_fuel import instrument
from ptx_fuel.collector import native
from ptx_fuel.data import runfile
from ptx_fuel_support.standin import machine, modules
from ptx_fuel_support.standin.machine import counts
from ptx_fuel_support.standin.modules import fuel

slow = pytest.mark.slow


def test_launches_and_fuel_of_each_kernel_and_the_command_passes_through(run, tmp_path):
    (tmp_path / "refused.ptx").write_text(instrument.refused(modules.plain(), "of a reason"))
    code = """
        module, refused = load(), load("refused")
        launch(module.function("count"), 5, grid=2, block=3)
        launch(module.kernel("count"), 9, stream=gpu.new_stream(), call="standin_launch_ex")
        launch(module.function("once"), call="standin_launch_cooperative")
        assert launch(module.function("once"), block=2000) != 0
        launch(refused.function("once"), grid=3, block=5)
        print(input().upper())
        print("to stderr", file=sys.stderr)
        sys.exit(7)
    """
    done, record = run(code, exit_code=7, stdin="héllo\n")
    assert done.stdout == "HÉLLO\n"
    assert done.stderr.startswith("to stderr\n")
    assert "294 fuel" in done.stderr
    assert counts(record) == {"count": (2, fuel(5, 6) + fuel(9)), "once": (1, 4)}
    assert record.unmetered == [runfile.Unmetered("once", 1, "of a reason", threads=15)]
    assert (record.exit_code, record.complete, record.files, record.contexts) == (7, True, [], [])
    assert record.machine == {"driver": "13.0", "gpu": "Stand-in"}


@pytest.mark.parametrize(
    ("option", "error"),
    [("--limit=1000", "out of fuel"), pytest.param("--seconds=0.2", "out of time: count", marks=slow)],
)
def test_a_limit_names_an_endless_kernel_and_ends_the_run_before_anything_is_saved(tmp_path, program, option, error):
    code = """
        signal.signal(signal.SIGTERM, lambda *_: open("saved", "w"))
        launch(load().function("count"), 2000)
        open("saved", "w")
    """
    script = f"{shlex.join(program(code))}; touch saved"
    done, record = machine.run_exec(tmp_path, "sh", "-c", script, options=[option, "--json"])
    assert (done.returncode, (tmp_path / "saved").exists()) == (1, False)
    assert error in done.stderr
    assert "stopped count" in done.stderr
    assert json.loads(done.stdout) == record.to_data()
    assert [(each.name, each.stopped, each.timed_out) for each in record.kernels] == [("count", True, "time" in error)]


@slow
def test_a_program_that_the_first_release_built_still_counts(run, tmp_path):
    metered = tmp_path / "metered.ptx"
    metered.write_text(metered.read_text().replace("__fuel_shape_", "unused_"))
    assert counts(run("launch(load().function('count'), 5, grid=9)")[1]) == {"count": (1, fuel(5, 9))}


@slow
def test_many_short_launches_end_the_run_too(run):
    done, record = run("once = load().function('once')\nwhile True: launch(once)", "--limit=100", exit_code=1)
    assert (record.out_of_fuel, record.kernels[0].stopped) == (True, False)
    assert "out of fuel" in done.stderr


@slow
@pytest.mark.parametrize("option", ["--limit=1000", "--seconds=0.2"])
def test_a_kernel_that_only_a_trap_can_stop_is_named(run, tmp_path, option):
    (tmp_path / "trapping.ptx").write_text(instrument.instrument(modules.TRAPPING))
    done, _ = run("launch(load('trapping').function('count'), 2000)", option, exit_code=1)
    assert "stopped count" in done.stderr


@slow
def test_a_kernel_with_no_meter_is_named_at_its_time_limit(run):
    code = """
        module = gpu.Module(modules.binary())
        sleep = gpu._run.__class__(lambda *_: time.sleep(120) or 0)
        driver.standin_register(gpu._load, sleep)
        launch(module.function("once"))
    """
    done, record = run(code, "--seconds=0.2", exit_code=1)
    assert "out of time: once" in done.stderr
    assert record.unmetered[0].timed_out


@slow
@pytest.mark.parametrize(("limit", "exit_code"), [(fuel(100, 2), 0), (fuel(100, 2) - 1, 1)])
def test_the_limit_is_exact_and_holds_for_the_whole_run(run, limit, exit_code):
    code = "count = load().function('count'); launch(count, 100); launch(count, 100)"
    assert run(code, f"--limit={limit}", exit_code=exit_code)[1].out_of_fuel == bool(exit_code)


def test_lines(run, tmp_path):
    lined = instrument.instrument(modules.plain(tmp_path / "k.cu"), profile="count", lines=True)
    (tmp_path / "lined.ptx").write_text(lined)
    code = "launch(load('lined').function('count'), 5, block=3); launch(load().function('once'))"
    done, record = run(code, "--lines")
    (file,) = record.files
    assert (file.path, file.text) == (str(tmp_path / "k.cu"), modules.SOURCE)
    found = {line.number: (line.hits, line.instructions) for line in file.lines}
    assert found == {1: (3, 6), 2: (18, 84), 3: (15, 15), 4: (3, 6), 5: (0, 0), 6: (3, 3), 7: (0, 0)}
    assert "there are no line counts for once" in done.stderr


@slow
def test_counts_are_not_shown_beside_a_source_that_has_changed(run, tmp_path):
    (tmp_path / "lined.ptx").write_text(instrument.instrument(modules.plain(tmp_path / "k.cu"), lines=True))
    (tmp_path / "k.cu").write_text("// a new first line\n" + modules.SOURCE)
    done, record = run("launch(load('lined').function('once'))", "--lines")
    assert [file.text for file in record.files] == [None]
    assert "k.cu has changed since it was compiled" in done.stderr


def test_a_graph_counts_at_each_replay_and_not_at_its_capture(run):
    code = """
        module = load()
        count, once = module.kernel("count"), module.function("once")
        child = gpu.captured(lambda stream: launch(once, stream=stream))
        def record(stream):
            launch(count, 3, stream=stream)
            launch(once)  # Another stream goes on meanwhile.
            launch(count, 4, stream=stream)
        graph = gpu.captured(record)
        driver.standin_add_child(graph, child, False)
        driver.standin_instantiate(graph)
        driver.cuGraphLaunch(graph, None)
        driver.cuGraphLaunch(graph, None)
        driver.standin_disable_node(graph, 0)
        driver.standin_set_node(graph, 1, once)
        driver.cuGraphLaunch(graph, None)
        driver.standin_set_child(graph, 2, gpu.captured(lambda stream: launch(count, 5, stream=stream)))
        driver.cuGraphLaunch(graph, None)
    """
    _, record = run(code)
    assert counts(record) == {"count": (5, 2 * (fuel(3) + fuel(4)) + fuel(5)), "once": (6, 24)}
    assert record.complete


@slow
def test_the_limit_holds_in_a_graph_and_a_conditional_node_is_refused_by_name(run):
    code = """
        count = load().function("count")
        graph = gpu.captured(lambda stream: launch(count, 2000, stream=stream))
        driver.standin_add_child(graph, gpu.captured(lambda stream: None), True)
        driver.standin_instantiate(graph)
        driver.cuGraphLaunch(graph, None)
    """
    done, record = run(code, "--limit=1000", exit_code=1)
    assert record.kernels[0].stopped
    assert not record.complete
    assert "a CUDA graph has a conditional node" in done.stderr


@slow
def test_modules_are_read_before_they_go_and_reused_handles_are_not_confused(run):
    code = """
        reset = lambda _: driver.cuDevicePrimaryCtxReset_v2(0)
        for unload in (driver.cuModuleUnload, driver.cuLibraryUnload, reset, driver.cuGreenCtxDestroy):
            for image in (open("metered.ptx").read(), modules.binary(), modules.plain()):
                module = gpu.Module(image, library=unload is driver.cuLibraryUnload)
                launch(module.function("count"), 2)
                unload(module.handle)
        kept = load().function("once")
        launch(kept)
        driver.cuLibraryUnload(gpu.Module(modules.binary(), library=True).handle)
        launch(kept)
    """
    _, record = run(code, "--limit=1e6", "--profile=count")
    assert counts(record) == {"count": (8, 8 * fuel(2)), "once": (2, 8)}
    assert ([each.launches for each in record.unmetered], record.complete) == ([4], True)


@slow
def test_a_function_in_another_module_of_a_device_link_is_counted(run, tmp_path):
    for name, text in (("caller", modules.CALLER), ("callee", modules.CALLEE)):
        (tmp_path / f"{name}.ptx").write_text(instrument.instrument(text, profile="count", relocatable=True))
    _, record = run("launch(load('caller', 'callee').function('caller'), block=2)")
    assert counts(record) == {"caller": (1, 4), "helper": (0, 6)}


@slow
def test_child_processes_count_once_each(run):
    code = """
        import multiprocessing, subprocess
        def work(n):
            launch(load().function("count"), n)
        if sys.argv[1:]:
            sys.exit(work(1))
        subprocess.run(f"{sys.executable} program.py child", shell=True, check=True)
        worker = multiprocessing.get_context("fork").Process(target=work, args=[2])  # It ends with os._exit.
        worker.start()
        worker.join()
        with multiprocessing.get_context("fork").Pool(1) as pool:  # Its worker is ended with SIGTERM.
            pool.map(work, [3])
        work(4)
        if not os.fork():  # This copy holds the parent's counts, and must not report them again.
            sys.exit()
        os.wait()
    """
    _, record = run(code)
    assert counts(record) == {"count": (4, sum(map(fuel, [1, 2, 3, 4])))}
    assert (len(record.processes), record.complete) == (4, True)


@pytest.mark.parametrize("name", ["SIGKILL", pytest.param("SIGSEGV", marks=slow)])
def test_a_crash_leaves_a_whole_file_that_says_so(run, name):
    code = f"""
        first, second = load(), load()
        launch(first.function("count"), 1)
        driver.cuModuleUnload(first.handle)
        launch(second.function("count"), 2)
        os.kill(os.getpid(), signal.{name})
    """
    done, record = run(code, exit_code=-signal.Signals[name])
    assert (record.signal, record.complete, record.kernels[0].complete) == (name, False, False)
    assert counts(record) == {"count": (2, fuel(1))}
    assert "at least 14 fuel" in done.stderr
    assert "some fuel of count was never read" in record.problems[0]


@slow
@pytest.mark.parametrize(
    ("code", "variables", "problem"),
    [
        ("launch(load().function('once')); driver.standin_fail()", {}, "CUDA_ERROR_LAUNCH_FAILED"),
        ("launch(load().function('once'))", {"STANDIN_PROFILER": "1"}, "a profiler is using CUPTI"),
        ("os.fork() and os.wait() and sys.exit(); launch(load().function('once')); os.abort()", {}, "never read"),
    ],
)
def test_what_could_not_be_read_is_not_called_complete(run, code, variables, problem):
    done, record = run(code, **variables)
    assert not record.complete
    assert problem in record.problems[0]
    assert problem in done.stderr


@slow
def test_a_child_that_outlives_the_command_is_named(run):
    code = """
        launched, tell = os.pipe()
        if os.fork():
            sys.exit(os.read(launched, 1) and None)
        launch(load().function("once"))
        os.closerange(0, 3)
        os.write(tell, b"1")
        time.sleep(120)
    """
    _, record = run(code)
    os.kill(record.processes[0].pid, signal.SIGKILL)
    assert "still running" in record.problems[0]


@slow
@pytest.mark.parametrize(
    ("number", "hangs"), [(signal.SIGTERM, False), (signal.SIGTERM, True), (signal.SIGKILL, False)]
)
def test_a_signal_to_exec_itself(tmp_path, program, number, hangs):
    runfile.write(tmp_path / "run.json", runfile.Run(["an earlier run"]))
    code = f"launch(load().function('once')); {hangs} and driver.standin_hang(); print(flush=True); sys.stdin.read()"
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": machine.environment(TMPDIR=str(tmp_path))}
    with subprocess.Popen(machine.exec_argv(tmp_path, *program(code)), cwd=tmp_path, **options) as process:
        assert process.stdout.readline() == b"\n"
        process.send_signal(number)
        assert process.wait(120) == -number
    record = runfile.read(tmp_path / "run.json")
    assert not record.complete
    if number == signal.SIGKILL:
        assert record.problems == ["ptx-fuel exec did not finish"]
    else:
        assert (record.signal, counts(record)) == ("SIGTERM", {"once": (1, 0 if hangs else 4)})


@slow
@pytest.mark.parametrize("case", wrappers.CASES)
def test_the_command_behaves_as_it_does_alone(tmp_path, case):
    wrappers.check(case, tmp_path, lambda program: machine.exec_argv(tmp_path, program), machine.environment())


def test_no_argument_is_stored_or_shown(tmp_path, program):
    command = ["env", "HF_TOKEN=hunter2", *program("launch(load().function('once'))"), "--key", "hunter2"]
    done, record = machine.run_exec(tmp_path, *command, options=["--json"])
    assert (record.command[1:], counts(record)) == (["program.py"], {"once": (1, 4)})
    assert "hunter2" not in done.stdout + done.stderr + (tmp_path / "run.json").read_text()


def test_a_file_of_the_users_is_not_replaced(tmp_path):
    (tmp_path / "run.json").write_text('{"lr": 0.1}')
    argv = machine.exec_argv(tmp_path, "touch", "ran")
    assert subprocess.run(argv, cwd=tmp_path, env=machine.environment(), capture_output=True).returncode == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"lr": 0.1}']


@slow
def test_a_signal_that_comes_while_the_command_starts_reaches_it(tmp_path):
    script = "import runpy; runpy.run_module('ptx_fuel', run_name='__main__')"
    arguments = ["exec", "-o", "run.json", "--", "sleep", "60"]
    process = python(SIGNAL_WHILE_A_CHILD_STARTS + script, *arguments, cwd=tmp_path, env=machine.environment())
    assert process.wait() == -signal.SIGTERM
    assert not is_running(int((tmp_path / "pid").read_text()))
    assert runfile.read(tmp_path / "run.json").signal == "SIGTERM"


@slow
def test_a_million_launches_take_no_more_memory_than_a_thousand(run):
    code = """
        def memory():
            kilobytes = int(open("/proc/self/status").read().partition("VmRSS:")[2].split()[0])
            folders = os.walk(os.environ["PTX_FUEL_RECORDS"])
            return kilobytes, sum(os.path.getsize(f"{folder}/{name}") for folder, _, names in folders for name in names)
        once = load().function("once")
        launch(once)
        memory()
        driver.standin_launch_many(once, 999)
        before = memory()
        driver.standin_launch_many(once, 999_000)
        after = memory()
        assert after[0] - before[0] < 200 and after[1] == before[1], (before, after)
    """
    assert counts(run(code)[1]) == {"once": (1_000_000, 4)}


@slow
def test_a_machine_without_a_c_compiler_uses_the_pinned_one(run, tmp_path):
    assert counts(run("launch(load().function('once'))", PATH=str(tmp_path))[1]) == {"once": (1, 4)}


@slow
def test_a_library_release_that_we_cannot_change_still_imports(run, tmp_path):
    (tmp_path / "cupy/cuda").mkdir(parents=True)
    (tmp_path / "cupy/cuda/compiler.py").write_text("renamed = 'works'")
    done, _ = run("gpu.start(); import cupy.cuda.compiler as new; print(new.renamed)")
    assert done.stdout == "works\n"
    assert "this release of cupy.cuda.compiler is not supported" in done.stderr


@slow
def test_the_programs_python_is_left_as_it_is(run):
    code = """
        import pickle
        names = set(globals())
        gpu.start()
        assert pickle.loads(pickle.dumps(os._exit)) is os._exit
        print(set(globals()) - names, os.environ["PYTHONPATH"])
    """
    assert run(code)[0].stdout == f"{{'names'}} {machine.environment()['PYTHONPATH']}\n"


@slow
def test_a_launch_is_charged_to_the_gpu_of_its_stream(run):
    code = """
        first = load()
        gpu.choose_gpu(1)
        kernel, stream = first.kernel("count", on_second_gpu=load()), gpu.new_stream()
        gpu.choose_gpu(0)
        launch(kernel, 3, stream=stream)
    """
    assert counts(run(code)[1]) == {"count": (1, fuel(3))}


@slow
@pytest.mark.parametrize("waits", [True, False])
def test_a_module_that_goes_during_a_capture_does_not_end_it(run, waits):
    code = f"""
        module = load()
        launch(module.function("once"))
        {waits} and driver.cuCtxSynchronize()
        gpu.captured(lambda stream: driver.cuModuleUnload(module.handle))
    """
    _, record = run(code)
    assert (counts(record), record.complete) == ({"once": (1, 4)}, waits)


@slow
def test_a_linked_function_that_no_caller_names_is_counted(run, tmp_path):
    """A call through a pointer leaves no name in the calling module."""
    for name, text in (("caller", modules.CALLER), ("callee", modules.CALLEE)):
        metered = instrument.instrument(text, profile="count", relocatable=True)
        (tmp_path / f"{name}.ptx").write_text(metered.replace("__fuel_calls_", "unused_"))
    assert counts(run("launch(load('caller', 'callee').function('caller'))")[1])["helper"] == (0, 3)


@slow
def test_a_child_that_starts_cuda_after_the_command_has_ended_is_not_missed(tmp_path, program):
    late = shlex.join(program("launch(load().function('once'))"))
    done, record = machine.run_exec(tmp_path, "sh", "-c", f"(sleep 1; {late}) >/dev/null 2>&1 &")
    assert counts(record) == {"once": (1, 4)} or "still running" in record.problems[0], done.stderr


@pytest.mark.parametrize(
    ("command", "variables", "exit_code", "message"),
    [
        (["touch", "ran"], {"STANDIN_NO_DEVICE": "1"}, 4, "there is no usable NVIDIA GPU"),
        pytest.param([], {}, 2, "there is no command to run", marks=slow),
        pytest.param(["no such program"], {}, 4, "cannot run no such program", marks=slow),
        pytest.param(["touch", "ran"], {"CUDA_INJECTION64_PATH": "x.so"}, 2, "outside any profiler", marks=slow),
        pytest.param(["touch", "ran"], {"PTX_FUEL_CUPTI": "missing.so"}, 4, "which is not a file", marks=slow),
    ],
)
def test_refusals_come_before_the_command_runs(tmp_path, command, variables, exit_code, message):
    done, _ = machine.run_exec(tmp_path, *command, **variables)
    assert (done.returncode, list(tmp_path.iterdir())) == (exit_code, [])
    assert message in done.stderr


def test_cupti_is_the_newest_that_is_not_newer_than_the_driver(tmp_path, monkeypatch):
    for major in (12, 13):
        (tmp_path / f"libcupti.so.{major}").touch()
    monkeypatch.delenv("PTX_FUEL_CUPTI", raising=False)
    monkeypatch.setattr(native, "_cupti_folders", lambda: [tmp_path])
    assert [native.cupti(driver)[-2:] for driver in (12080, 13000, 14010)] == ["12", "13", "13"]
    monkeypatch.setattr(native, "_cupti_folders", list)
    assert ctypes.CDLL(native.cupti(13000)).cuptiSubscribe
    with pytest.raises(MissingError, match="no CUPTI library for this CUDA 12 driver"):
        native.cupti(12080)
