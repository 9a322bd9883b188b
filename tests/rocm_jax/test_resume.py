"""Nothing that is finished is built twice, and nothing that is stale is reused."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from rocm_jax_support.sites import contents, finish, wait_until

pytestmark = pytest.mark.slow

EVERYTHING = ["jaxlib 3.12", "jax-rocm-plugin 3.12", "jax-rocm-pjrt 3.12"]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_after_a_failure_only_the_rest_is_built(site):
    both = ["--python-versions", "3.11,3.12"]
    failed = site.build(*both, script={"fail": "jax-rocm-plugin 3.12"})
    failed.refused(1, "the compiler ran out of memory", "the build for Python 3.12 failed", "build.log")
    assert (failed.out, site.wheelhouse.exists()) == ("", False)
    site.built()
    assert len(site.build(*both).ok().out.splitlines()) == 6
    assert site.built() == ["jax-rocm-plugin 3.12"]


def test_after_kill_9_the_children_end_and_a_rerun_finishes(site):
    before = contents(site.jax)
    running = site.start(*site.build_argv(), script={"hang": "jax-rocm-pjrt 3.12"})
    children = site.wait_for("hanging")
    assert all(map(alive, children))
    running.kill()
    assert finish(running).code == -signal.SIGKILL
    site.built()

    site.build("--wheelhouse", "out").ok()
    assert site.built() == ["jax-rocm-pjrt 3.12"]
    assert not any(map(alive, children))
    assert contents(site.jax) == before
    assert not os.path.lexists(site.jax / "bazel-bin")


@pytest.mark.parametrize("number, code", [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupt_ends_the_children(site, number, code):
    def in_the_foreground():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    running = site.start(*site.build_argv(), script={"hang": "jaxlib 3.12"}, preexec_fn=in_the_foreground)
    children = site.wait_for("hanging")
    running.send_signal(number)
    assert finish(running).code == code
    wait_until(lambda: not any(map(alive, children)))
    assert not (site.jax / ".jax_configure.bazelrc").exists()


def test_parallel_runs_build_once(site):
    outcomes = [finish(each).ok() for each in [site.start(*site.build_argv()) for _ in range(3)]]
    assert len({outcome.out for outcome in outcomes}) == 1
    assert site.built() == EVERYTHING


def test_the_cache_and_the_wheelhouse_each_restore_the_other(site):
    site.build().ok()
    site.built()
    first = contents(site.wheelhouse)

    next(site.wheelhouse.glob("jaxlib-*.whl")).write_bytes(b"damaged")
    (site.wheelhouse / "SHA256SUMS").unlink()
    assert "the changed version is kept" in site.build().ok().err
    first[next(site.wheelhouse.glob("jaxlib-*.edited")).name] = b"damaged"
    assert (site.built(), contents(site.wheelhouse)) == ([], first)

    (site.wheelhouse / "gpuforge-receipt.json").unlink()
    site.build().ok()
    assert (site.built(), contents(site.wheelhouse)) == ([], first)

    shutil.rmtree(site.cache / "v1/slots/rocm-wheels")
    next(site.wheelhouse.glob("jaxlib-*.whl")).unlink()
    site.build().ok()
    assert (site.built(), contents(site.wheelhouse)) == (["jaxlib 3.12"], first)

    for wheel in [*site.cache.glob("v1/slots/rocm-wheels/**/jaxlib-*.whl"), *site.wheelhouse.glob("jaxlib-*.whl")]:
        wheel.write_bytes(b"damaged")
    site.build().ok()
    assert (site.built(), contents(site.wheelhouse)) == (["jaxlib 3.12"], first)


def test_what_changes_a_wheel_rebuilds_it_and_nothing_else_does(site):
    def actions(*arguments, **options):
        return {
            wheel["action"] for wheel in site.build(*arguments, "--dry-run", "--json", **options).ok().json["wheels"]
        }

    site.build().ok()
    site.built()
    (site.folder / "xla").mkdir()
    (site.folder / "xla/WORKSPACE").touch()
    shutil.copytree(site.rocm, site.folder / "other-rocm")
    for arguments in ("--gpu-targets=gfx942", "--bazel-option=--copt=-O3", "--xla-path=xla", "--rocm-path=other-rocm"):
        assert actions(arguments) == {"build"}
    assert actions(env={"ROCM_VERSION_EXTRA": "1"}) == {"build"}
    (site.jax / "build.log").write_text("from tee")
    os.utime(site.jax / "jaxlib/extension.c")
    assert actions("--python-versions=3.12.4", "--remote-executor=grpc://127.0.0.1:9") == {"reuse"}

    before = contents(site.wheelhouse)
    source = site.jax / "jaxlib/extension.c"
    source.write_text(source.read_text().replace("built_for", "built_FOR"))
    site.build().ok()
    assert site.built() == EVERYTHING
    assert {name for name, _ in set(before.items()) & set(contents(site.wheelhouse).items())} == {
        "jax-0.6.0-py3-none-any.whl"
    }


def test_a_change_to_the_users_bazelrc_compiles_again_and_going_back_does_not(site):
    site.build().ok()
    site.built()
    (site.folder / "home/.bazelrc").write_text("build --copt=-O0\n")
    site.build(script={"edit": str(site.folder / "home/.bazelrc"), "with": "build -s"}).refused(1, "an rc file")
    site.built()
    site.build().ok()
    assert site.built() == EVERYTHING
    (site.folder / "home/.bazelrc").unlink()
    site.build().ok()
    assert site.built() == []


def test_a_source_edited_during_the_build_is_not_passed_off_as_the_old_one(site):
    source = site.jax / "jaxlib/extension.c"
    original = source.read_bytes()
    site.build(script={"edit": "jaxlib/extension.c"}).refused(1, f"{source} changed during the build")
    source.write_bytes(original)
    assert [wheel["action"] for wheel in site.build("--dry-run", "--json").json["wheels"]] == ["reuse", *["build"] * 3]
    site.built()
    site.build().ok()
    assert site.built() == EVERYTHING


@pytest.mark.parametrize(
    "fault, message", [("skip", "made no wheel of jaxlib"), ("truncate", "damaged wheel of jaxlib")]
)
def test_a_build_that_succeeds_without_its_wheel_fails(site, fault, message):
    site.build(script={fault: "jaxlib 3.12"}).refused(1, message)


def test_a_flood_of_output_streams_whole_in_constant_memory(site):
    size = 250 * 10**6  # four times the memory that is allowed below
    running = site.start(*site.build_argv(), script={"flood": size, "hang": "jaxlib 3.12"})
    line = "é漢🙂 compiling"
    counter = subprocess.Popen(["grep", "-cxF", line.encode()], stdin=running.stderr, stdout=subprocess.PIPE)
    site.wait_for("hanging")
    status = Path(f"/proc/{running.pid}/status").read_text()
    (log,) = site.cache.glob("v1/slots/rocm-builds/*/work/build.log")
    lines = (size // ((len(line.encode()) + 1) * 50_000) + 1) * 50_000
    wait_until(lambda: log.stat().st_size > lines * (len(line.encode()) + 1))
    running.terminate()
    running.wait()

    assert int(status.split("VmHWM:")[1].split()[0]) < 64 << 10
    assert int(counter.communicate()[0]) == lines
    assert int(subprocess.check_output(["grep", "-cxF", line.encode(), log])) == lines
    log.unlink()
