"""The loader sees the old model or the new one, whatever happens; and `restore` goes back."""

import os
import shutil
import signal
import subprocess
import time

import pytest

from gpuforge.store import cache
from gpuforge_support.running import is_running, wait_until
from rr_native import cli
from rr_native.model import check
from rr_native_support.sites import COMMAND, environment, loaded, model_files, replace, run, start, tree

pytestmark = pytest.mark.slow

NEW = ("--stage", "enc1", "dec0", "--frame", "3", "-D", "GAIN=0.5")


def wait_for(process, line):
    said = []
    while f"{line}\n" not in said:
        said.append(process.stderr.readline())
        assert said[-1], "".join(said)


def snapshots(model, argv, folder, monkeypatch):
    """Copies of the model as a kill would leave it before each rename or deletion that the command makes in it."""
    copies = []

    def watched(change):
        def changing(*paths, **options):
            if "native-work" not in str(paths[0]) and str(paths[0]).startswith(str(model)) and os.path.exists(paths[0]):
                no_lock = shutil.ignore_patterns("*.gpuforge-lock")  # an empty file, which the next lock reuses
                copies.append(shutil.copytree(model, folder / str(len(copies)), ignore=no_lock))
            return change(*paths, **options)

        return changing

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, watched(getattr(os, name)))
        assert cli.main(list(map(str, argv))) == 0
    return copies


@pytest.mark.parametrize("before", ["site", "built"])
def test_a_kill_at_any_instant_of_publishing(before, request, tmp_path, monkeypatch):
    site = request.getfixturevalue(before)
    old = loaded(site.model)
    copies = snapshots(site.model, site.argv(*NEW), tmp_path / "copies", monkeypatch)
    new, finished = loaded(site.model), tree(site.model)
    seen = [loaded(copy) for copy in copies]
    assert old != new and seen == [old] * seen.count(old) + [new] * seen.count(new)
    assert seen.count(old) > 4 and seen.count(new) > 4
    for copy in copies:
        assert check.model(copy)[1] == []
        shutil.rmtree(site.model)
        copy.rename(site.model)
        assert cli.main(list(map(str, site.argv(*NEW)))) == 0
        assert tree(site.model) == finished


def test_a_side_folder_that_was_deleted_while_in_use_is_built_again(built, reference):
    replace(built.model / "rr.txt", "dec0_m.spv 32 ", ".rr-native-incoming/dec0_m.spv 32 .rr-native-incoming/")
    built.build()
    assert tree(built.model) == tree(reference.model)


def test_a_kill_at_any_instant_of_restoring(site, tmp_path, monkeypatch):
    translated = tree(site.model)
    site.build("--stage", "enc1", "dec0")
    states = [loaded(site.model)]
    copies = snapshots(site.model, ["restore", site.model], tmp_path / "copies", monkeypatch)
    assert tree(site.model) == translated and len(copies) > 6
    for copy in copies:
        assert loaded(copy) in [*states, loaded(site.model)]
        assert cli.main(["restore", str(copy)]) == 0
        assert tree(copy) == translated


@pytest.mark.parametrize("action", ["generate", "dump", "extract", "pack", "compile"])
def test_kill_9_during_a_step(site, reference, action):
    site.make_cold()
    with start(site, "--stage", "enc0") as process:
        wait_for(process, f"enc0: {action}")
        os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == -signal.SIGKILL, "the build had ended already"
    assert check.model(site.model)[1] == []
    site.build("--stage", "enc0")
    for name in ("enc0_m.spv", "weights-enc0m.bin"):
        assert (site.model / name).read_bytes() == (reference.model / name).read_bytes()


def endless_replay(site):
    """Start a build whose replay, a grandchild, never ends. Return the build and the replay's process id."""
    site.touch("phase_dump.py")
    noted = site.root / "replay.pid"
    probe = f"if 'replay' in script: print(os.getpid(), file=open({str(noted)!r}, 'w'), flush=True); signal.pause()"
    process = start(site, "--stage", "dec0", PROBE=f"import signal\n{probe}")
    wait_until(lambda: noted.exists() and noted.read_text().endswith("\n"))
    return process, int(noted.read_text())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_a_signal_to_us_alone_ends_the_replay_too(site, number):
    process, replay = endless_replay(site)
    with process:
        assert is_running(replay)
        process.send_signal(number)
    wait_until(lambda: not is_running(replay))


def test_a_dump_of_another_build_holds_back_ours(site, tmp_path):
    other = site.copy(tmp_path / "other")
    other.touch("phase_dump.py")
    first, _ = endless_replay(site)
    with first, start(other, "--stage", "enc1") as second:
        try:
            wait_for(second, "waiting for another build to finish with the GPU")
        finally:
            first.kill()
        second.communicate()
    assert second.returncode == 0


@pytest.mark.parametrize(
    ("after", "pause"), [("building 11 stage(s)", 0), ("enc0: generate", 0), ("enc0: generate", 1)]
)
def test_ctrl_c_ends_even_a_step_that_ignores_it(site, after, pause):
    site.make_cold()
    before = model_files(site.model)
    with start(site, PROBE="import signal, time; signal.signal(2, signal.SIG_IGN); time.sleep(40)") as process:
        wait_for(process, after)
        time.sleep(pause)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == 130 and model_files(site.model) == before


def test_builds_of_one_model_at_once_share_their_steps_and_keep_each_others_stages(site, reference):
    site.touch("dec0_ref.py")
    choices = [
        ("dec0", "enc0", "enc1", "enc2"),
        ("dec0", "enc3", "enc4", "enc5"),
        ("dec0", "dec4", "dec3", "dec2", "dec1"),
    ]
    builds = [start(site, "--stage", *stages) for stages in choices]
    logs = "".join(build.communicate()[1] for build in builds)
    assert [build.returncode for build in builds] == [0, 0, 0], logs
    assert logs.count("dec0: extract") == 1
    assert model_files(site.model) == model_files(reference.model)


def on_a_small_disk(script, mount_point, site, *more, **variables):
    """Run a shell script with a 4 MiB disk at `mount_point`, which no other process sees. "$@" is the build."""
    mount = 'mount -t tmpfs -o size=4m tmpfs "$DISK" || exit\n'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount + script, "sh", *COMMAND, *site.argv(*more)]
    variables |= {"DISK": str(mount_point), "ROOT": str(site.root)}
    done = subprocess.run(command, env=environment(**variables), capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stderr


@pytest.mark.parametrize("room", ["0", "12K", "20K", "28K"])
def test_a_full_disk_under_the_model(built, tmp_path, room):
    expected = built.copy(tmp_path / "expected")
    expected.build(*NEW)
    shutil.copytree(built.model, built.root / "old")
    script = f"""
        cp -a "$ROOT/old/." "$DISK"; cat /dev/zero > "$DISK/filler" 2> /dev/null; truncate -s -{room} "$DISK/filler"
        "$@" && exit 9
        rm "$DISK/filler"; cp -a "$DISK" "$ROOT/failed"
        "$@" && cp -a "$DISK" "$ROOT/finished"
    """
    assert "No space left on device" in on_a_small_disk(script, built.model, built, *NEW, "--work", tmp_path / "work")
    assert check.model(built.root / "failed")[1] == []
    assert loaded(built.root / "failed") in (loaded(built.root / "old"), loaded(expected.model))
    assert model_files(built.root / "finished") == model_files(expected.model)


def test_a_read_only_model_is_refused_before_any_step_unless_it_is_up_to_date(built):
    shutil.copytree(built.model, built.root / "old")
    script = """
        cp -a "$ROOT/old/." "$DISK" && mount -o remount,bind,ro "$DISK" && "$@" || exit
        "$@" --frame 1
        test $? = 2
    """
    said = on_a_small_disk(script, built.model, built)
    assert f"{built.model} is read-only" in said and ": dump" not in said


def test_a_full_disk_under_the_compiler(built, reference):
    built.touch("dec0_m.comp")
    script = """
        cat /dev/zero > "$DISK/filler" 2> /dev/null; truncate -s -20K "$DISK/filler"
        "$@" && exit 9
        rm "$DISK/filler"; "$@"
    """
    assert "No space left on device" in on_a_small_disk(script, cache.slots() / "rr-compile", built, "--stage", "dec0")
    assert model_files(built.model) == model_files(reference.model)


def test_restore_after_several_builds_gives_back_every_byte_and_keeps_the_users_files(site):
    (site.model / "native-work").mkdir()
    (site.model / "native-work/enc1_all.npz").write_text("from d4r's own script")
    translated = tree(site.model)
    site.build("--stage", "enc1")
    site.build()
    for _ in range(2):
        assert run("restore", site.model).stdout == f"{site.model}\n"
        assert tree(site.model) == translated


def test_restore_keeps_later_edits(built, pristine):
    replace(built.model / "rr.txt", "hkpn.spv 32", "hkpn.spv 64")
    assert "keeping the changes" in run("restore", built.model).stderr
    assert (built.model / "rr.txt").read_text() == (pristine.model / "rr.txt").read_text().replace(
        "pn.spv 32", "pn.spv 64"
    )


@pytest.mark.parametrize(("lost", "cause"), [("rr.translated.txt", "no usable"), ("dec3.spv", "dec3.spv is missing")])
def test_restore_does_not_break_a_model_that_has_no_way_back(built, lost, cause):
    (built.model / lost).unlink()
    before = tree(built.model)
    done = run("restore", built.model)
    assert done.returncode == 2 and cause in done.stderr
    assert tree(built.model) == before
