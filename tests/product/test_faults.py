"""The same faults, on all five tools. Every path has spaces, an accent and a quote; no run may show a traceback."""

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest
from google.protobuf import json_format
from in_toto_attestation.predicates.provenance.v1.provenance_pb2 import Provenance
from in_toto_attestation.v1 import statement, statement_pb2

from gpuforge.base import receipts
from gpuforge_support import disks, registries
from gpuforge_support.jobs import JOBS, forget_results
from gpuforge_support.running import tree
from gpuforge_support.shells import finish

pytestmark = pytest.mark.slow

# This is what the task `verify` starts. Going through invoke would double the time of each of the many calls.
VERIFY = 'python -m gpuforge.commands verify "$1"'


class Reference(NamedTuple):
    outputs: dict
    seconds: float


@pytest.fixture(scope="module", params=JOBS)
def job(request):
    return JOBS[request.param]


@pytest.fixture(scope="module")
def reference(job, stranger, checkout, tmp_path_factory):
    """What an undisturbed run gives, in a plain folder, with another time zone and umask."""
    shell = stranger.with_programs(checkout / ".venv/bin").at(tmp_path_factory.mktemp("plain"))
    job.prepare(shell.cwd)
    shell.out(job.command, OUT="first")
    forget_results(Path(shell.env["GPUFORGE_CACHE"]))
    start = time.monotonic()
    shell.out(f"umask 077; {job.command}", OUT="out", TZ="Asia/Tokyo")
    return Reference(verified(shell, "out"), time.monotonic() - start)


@pytest.fixture
def shell(shell, job, reference):
    job.prepare(shell.cwd)
    shell.env["OUT"] = "résult $dir/out put"
    return shell


@pytest.fixture
def no_results(shell):
    """For a test of the build itself. A test of publishing can take what an earlier test has built."""
    forget_results(Path(shell.env["GPUFORGE_CACHE"]))


@pytest.fixture
def disk(shell):
    with disks.mounted(shell.cwd / "résult $dir") as mounted:
        yield mounted


def receipt_in(folder):
    return next((path for place in (folder, folder / ".git") for path in place.glob("*receipt.json")), None)


def verified(shell, folder=None):
    """The hashes of the outputs, which must be those in their receipt."""
    receipt = receipt_in(shell.cwd / (folder or shell.env["OUT"]))
    shell.out(VERIFY, receipt)
    return receipts.read(receipt).outputs


def litter(folder):
    return [path.name for path in folder.rglob(".*") if "gpuforge" in path.name or "rocm-jax" in path.name]


def test_the_bytes_are_the_same_anywhere_and_when_rebuilt(shell, job, reference, no_results):
    path = shell.out(job.command).split("\n")[0]
    assert verified(shell) == reference.outputs
    before = tree(shell.cwd / shell.env["OUT"])
    report = json.loads(shell.out(f"{VERIFY} --rebuild --json", path))
    assert (report["ok"], report["rebuild_differs"]) == (True, [])
    assert tree(shell.cwd / shell.env["OUT"]) == before

    stored = json_format.Parse(Path(report["receipt"]).read_text(), statement_pb2.Statement())
    statement.Statement.copy_from_pb(stored).validate()
    provenance = json_format.ParseDict(json_format.MessageToDict(stored.predicate), Provenance())
    assert provenance.build_definition.build_type == f"urn:gpuforge:build:{report['tool']}"


def test_only_a_rebuild_sees_through_a_forged_receipt(shell, job, reference):
    shell.out(job.command)
    folder = shell.cwd / shell.env["OUT"]
    name, digest = max(reference.outputs.items())
    if name == "HEAD":
        shell.out('git -C "$OUT" -c user.name=T -c user.email=t@example.com commit --no-gpg-sign --allow-empty -m more')
        digest, forged = digest["gitCommit"], shell.out('git -C "$OUT" rev-parse HEAD')
    else:
        (folder / name).write_text("forged")
        forged = registries.sha256(folder / name)
    receipt = receipt_in(folder)
    assert shell.run(VERIFY, receipt).returncode == 3
    receipt.write_text(receipt.read_text().replace(digest, forged))
    assert shell.run(VERIFY, receipt).returncode == 0
    done = shell.run(f"{VERIFY} --rebuild --json", receipt)
    assert done.returncode == 3, done.stderr
    assert name in json.loads(done.stdout)["rebuild_differs"]


def test_parallel_runs_all_succeed(shell, job, reference, no_results):
    outputs = [shell.env["OUT"]] * 3 + ["another"]
    running = [shell.start(job.command, OUT=output) for output in outputs]
    runs = [finish(process) for process in running]
    assert [run.returncode for run in runs] == [0] * 4, [run.stderr for run in runs]
    assert verified(shell) == verified(shell, "another") == reference.outputs
    assert litter(shell.cwd) == []


@pytest.mark.parametrize("kill", [os.killpg, os.kill], ids=["with its children", "alone"])
def test_after_kill_9_a_rerun_finishes(shell, job, reference, kill):
    for fraction in (0.3, 0.6, 0.9):
        # A run that is quicker than the reference was can end before its kill. It is then tried again, sooner.
        for attempt in range(12):
            forget_results(Path(shell.env["GPUFORGE_CACHE"]))
            shell.env["OUT"] = f"killed at {fraction}, attempt {attempt}"
            with shell.start(f"exec {job.command}") as process, suppress(ProcessLookupError):
                time.sleep(fraction * reference.seconds * 0.75**attempt)
                kill(process.pid, signal.SIGKILL)
            if process.returncode:
                break
        assert process.returncode == -signal.SIGKILL, "the build was not running when it was killed"
        if receipt_in(shell.cwd / shell.env["OUT"]):
            assert verified(shell)  # whatever was published is whole
        shell.out(job.command)
        assert verified(shell) == reference.outputs


@pytest.mark.parametrize("leaving", [0, 4096])
def test_a_full_disk_keeps_the_earlier_output_and_a_rerun_finishes(shell, job, reference, disk, leaving):
    shell.out(f"{disk.enter} {job.command}")
    receipt = disk.folder / receipt_in(disk.view / "out put").relative_to(disk.view)
    check = f"{disk.enter} {VERIFY}"
    disk.fill(leaving)
    done = shell.run(f"{disk.enter} {job.command} {job.variation}")
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert "space" in done.stderr
    shell.out(check, receipt)
    assert receipts.read(receipt_in(disk.view / "out put")).outputs == reference.outputs
    disk.empty()
    shell.out(f"{disk.enter} {job.command} {job.variation}")
    shell.out(check, receipt)
    assert litter(disk.view) == []


def test_a_full_cache_is_named(shell, job, disk):
    disk.fill()
    done = shell.run(f"{disk.enter} {job.command}", OUT="out", GPUFORGE_CACHE=str(disk.folder / "cache"))
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert "space" in done.stderr
    assert receipt_in(shell.cwd / "out") is None


def test_a_read_only_output_is_refused_unless_it_is_up_to_date(shell, job, disk):
    printed = shell.out(f"{disk.enter} {job.command}")
    disk.protect()
    assert shell.out(f"{disk.enter} {job.command}") == printed
    done = shell.run(f"{disk.enter} {job.command} {job.variation}")
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert "out put" in done.stderr
    assert "fix: " in done.stderr


def test_a_warm_cache_needs_no_network(shell, job, reference, no_results):
    disks.require_namespaces()
    shell.out(f"unshare --map-root-user --net {job.command}")
    assert verified(shell) == reference.outputs


def test_a_cold_cache_says_that_it_needs_the_network(shell, job):
    done = shell.run(job.command, GPUFORGE_CACHE="cold", **registries.offline_settings())
    assert done.returncode == job.offline_code, done.stderr
    if done.returncode:
        assert "network" in done.stderr
        assert not (shell.cwd / shell.env["OUT"]).exists()
