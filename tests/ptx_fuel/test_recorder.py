"""The recorder in the process that it records, on the stand-in driver."""

import subprocess

import pytest

from gpuforge.errors import UsageError
from ptx_fuel import instrument
from ptx_fuel.recorder import Recorder
from ptx_fuel_support.standin import machine, modules

slow = pytest.mark.slow
START = """
        import subprocess, ptx_fuel
        from ptx_fuel.collector import native
        from ptx_fuel.recorder import Recorder
        from ptx_fuel_support.standin.machine import counts
        from ptx_fuel_support.standin.modules import fuel
"""


@pytest.fixture
def check(tmp_path, program):
    def check(code):
        done = subprocess.run(program(START + code), cwd=tmp_path, env=machine.environment(), capture_output=True)
        assert done.returncode == 0, done.stderr.decode()

    return check


def test_each_context_has_its_own_fuel_lines_and_limit(check):
    check("""
        before = dict(os.environ)
        recorder = Recorder(profile="count", lines=True, limit=1000)
        recorder.start()
        assert not native.has_started()
        module = load("plain")
        recorder.switch_context("hangs")
        launch(module.function("count"), 2000)
        ended = recorder.switch_context("sound")
        assert (ended.name, ended.kernels[0].stopped) == ("hangs", True)
        launch(module.function("count"), 150)
        with ptx_fuel.budget(100) as used:
            launch(module.function("once"))
        ended = recorder.switch_context("idle")
        assert (counts(ended), module.output, used.fuel) == ({"count": (1, fuel(150)), "once": (1, 4)}, 0, 4)
        assert not ended.kernels[0].stopped
        assert {line.number: line.hits for line in ended.files[0].lines}[3] == 150
        run = recorder.stop()
        assert [each.name for each in run.contexts] == ["hangs", "sound"]
        assert (run.complete, run.out_of_fuel, recorder.lost, counts(run)["count"][0]) == (True, True, False, 2)
        assert dict(os.environ) == before and not driver.standin_has_subscriber()
    """)


@slow
def test_the_time_limit_stops_a_kernel_and_a_trap_is_told_apart(check, tmp_path):
    (tmp_path / "trapping.ptx").write_text(instrument.instrument(modules.TRAPPING))
    check("""
        recorder = Recorder(seconds=1)
        recorder.start()
        module = load("plain")
        launch(module.function("count"), 2000)
        assert [(each.timed_out, each.stopped) for each in recorder.switch_context("next").kernels] == [(True, True)]
        launch(module.function("count"), 9)
        assert (module.output, recorder.switch_context("trap").kernels[0].stopped, recorder.lost) == (8, False, False)
        launch(load("trapping").function("count"), 2000)
        assert recorder.switch_context("lost").kernels[0].timed_out and recorder.lost
    """)


@slow
def test_a_child_counts_for_the_context_in_which_it_ends(check):
    check("""
        if sys.argv[1:]:
            sys.exit(launch(load("plain").function("once")))
        recorder = Recorder(profile="count")
        recorder.start()
        subprocess.run([sys.executable, "program.py", "child"], check=True)
        if not os.fork():
            os._exit(launch(load("plain").function("count"), 2))
        os.wait()
        assert counts(recorder.switch_context("next")) == {"once": (1, 4), "count": (1, fuel(2))}
        assert recorder.stop().complete
    """)


@slow
def test_copies_and_fills_count_in_bytes_for_their_context(check):
    check("""
        from ctypes import c_size_t
        recorder = Recorder()
        recorder.start(children=False)
        driver.cuMemcpyDtoDAsync_v2(None, None, c_size_t(1 << 33), None)
        assert recorder.switch_context("next").copied == 1 << 33
        driver.cuMemsetD32_v2(None, 7, c_size_t(10))
        driver.cuMemcpyPeer(None, None, None, None, c_size_t(5))
        run = recorder.stop()
        assert (run.copied, run.contexts[1].copied) == ((1 << 33) + 45, 45)
    """)


@pytest.mark.parametrize("options", [{"seconds": 0}, {"seconds": float("nan")}, {"limit": -1}, {"profile": "tig"}])
def test_bad_settings_are_refused(options):
    with pytest.raises(UsageError):
        Recorder(**options)
