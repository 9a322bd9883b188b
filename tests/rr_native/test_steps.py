"""How steps are run, and what happens when one goes wrong."""

import itertools

import pytest

from rr_native_support.sites import model_files, replace, tree

pytestmark = pytest.mark.slow

# Notes when each script starts and ends; an extraction lasts until `together` of them have begun.
WATCH = """
import atexit, time
def note(event):
    with open({log!r}, "a") as log:
        log.write(f"{{event}} {{script}}\\n")
note("+")
atexit.register(note, "-")
deadline = time.time() + 60
while script == "swin_ref.py" and open({log!r}).read().count("+ swin_ref") < {together} and time.time() < deadline:
    time.sleep(0.02)
"""


def most_at_once(log, *scripts):
    events = [line.split() for line in log.read_text().splitlines()]
    return max(itertools.accumulate(1 if event == "+" else -1 for event, script in events if script in scripts))


@pytest.mark.parametrize("jobs", [1, 3])
def test_dumps_run_one_at_a_time_and_the_rest_side_by_side(site, jobs):
    site.make_cold()
    log = site.root / "log"
    site.build("--stage", "enc1", "enc2", "enc3", "--jobs", str(jobs), PROBE=WATCH.format(log=str(log), together=jobs))
    assert most_at_once(log, "phase_dump.py") == 1
    assert most_at_once(log, "swin_ref.py", "swin_pack.py") == jobs


def failure(site, *more, **variables):
    before = model_files(site.model)
    done = site.run("--stage", "dec0", *more, **variables)
    assert (done.returncode, done.stdout) == (1, "")
    assert model_files(site.model) == before
    return done.stderr


def test_a_compiler_error_is_shown_with_its_stage(built):
    replace(built.sources / "dec0_m.comp", "shade()", "shady()")
    message = failure(built)
    assert "dec0: compile failed" in message and "dec0_m.comp:13: 'shady'" in message


def test_a_late_failure_publishes_no_stage_and_loses_no_work(site):
    site.touch("swin_m.comp")
    site.touch("dec0_pack.py")
    probe = "if script == 'dec0_pack.py': sys.exit('out of tiles')"
    message = failure(site, "--stage", "enc1", "--jobs", "2", PROBE=probe)
    assert "dec0: pack failed (exit code 1)" in message and "out of tiles" in message
    assert site.build("--stage", "dec0") == {"dec0 pack"}


def test_a_shader_that_does_not_fit_its_line_is_not_published(built):
    replace(built.sources / "dec0_m.comp", "binding = 7", "binding = 8")
    assert "dec0: dec0_m.spv uses the surface S144 at binding 8" in failure(built)


def test_a_dump_is_held_to_its_memory_cap(site):
    site.touch("phase_dump.py")
    probe = "if script == 'zluda_replay.py': import mmap; mmap.mmap(-1, 2 << 30, mmap.MAP_PRIVATE)"
    message = failure(site, "--dump-memory", "1", PROBE=probe)
    assert "Cannot allocate memory" in message and "--dump-memory" in message
    assert site.build("--stage", "dec0", "--dump-memory", "3", PROBE=probe) == {"dec0 dump"}


def test_a_killed_replay_does_not_pass_off_the_one_before(built):
    built.touch("phase_dump.py")
    assert "dec0 dump" in built.build("--stage", "dec0")
    assert (built.d4r / "build/rr/phase-dec0/arena.out.bin").exists()
    assert "dec0: dump failed" in failure(built, "--frame", "1", PROBE="if 'replay' in script: os.kill(os.getpid(), 9)")


@pytest.mark.parametrize(
    "spoil",
    [
        "os.truncate(sys.argv[5], 300)",
        "os.remove(sys.argv[5])",
        "__import__('numpy').savez(sys.argv[5], p1_w0_B=[0, 0])",
    ],
    ids=["truncated", "absent", "zeros"],
)
def test_a_bad_dump_is_refused_and_not_cached(site, spoil):
    site.touch("phase_dump.py")
    probe = f"if script == 'phase_dump.py': import atexit; atexit.register(lambda: {spoil})"
    assert "dec0: dump left no whole dump" in failure(site, PROBE=probe)
    assert site.would_run("--stage", "dec0") == {"dec0 dump"}


def test_a_script_that_writes_nothing_has_failed(site):
    site.touch("dec0_pack.py")
    assert "dec0: pack did not write weights-dec0m.bin" in failure(site, PROBE="sys.exit(0)")


def test_a_source_edited_while_its_step_runs_is_not_cached_under_the_old_key(site):
    site.touch("dec0_pack.py")
    script = (site.sources / "dec0_pack.py").read_bytes()
    assert "changed during the build" in failure(site, PROBE="open(sys.argv[0], 'a').write('# edited')")
    (site.sources / "dec0_pack.py").write_bytes(script)
    assert site.would_run("--stage", "dec0") == {"dec0 pack"}


def test_the_checkouts_sources_are_left_as_they_are(pristine, reference):
    assert tree(reference.sources) == tree(pristine.sources)
