"""Which origin, ref and commit are chosen, and how bad input is refused."""

import collections
import shutil
import subprocess

import pytest

from gpuforge.base import pins
from triton_pins.planning import pin, torch_tree, urls
from triton_pins_support.origins import commit, git, write_torch

COMMIT = "0123456789abcdef0123456789abcdef01234567"
SAVED_AS = ["{}", "{}\r\n", "\ufeff{}\r\n", "\n\n{}\n\n", "  {}\t\n", "{}\r"]


@pytest.fixture
def torch(tmp_path):
    write_torch(tmp_path / "pytorch", COMMIT)
    return tmp_path / "pytorch"


def test_names_the_origin_ref_commit_and_file(torch, bare_tool):
    assert bare_tool("resolve").out.splitlines() == [
        "origin  https://github.com/ROCm/triton.git",
        f"ref     {COMMIT}",
        f"commit  {COMMIT}",
        "source  pytorch/.ci/docker/ci_commit_pins/triton.txt",
        "wheel   unknown",
        f"torch   requires 3.4.0+git{COMMIT[:8]}",
    ]
    assert {path.name for path in torch.parent.iterdir()} == {"cache", "gitconfig", "pytorch"}


@pytest.mark.parametrize("form", SAVED_AS)
def test_pin_files_resolve_however_they_are_saved(torch, bare_tool, form):
    (torch / torch_tree.COMMIT_FILE).write_bytes(form.format(COMMIT.upper()).encode())
    (torch / torch_tree.VERSION_FILE).write_bytes(form.format("3.10.1").encode())
    assert bare_tool("resolve", "--json").json["commit"] == COMMIT
    assert bare_tool("resolve", "--json", "--release", "--dry-run").json["ref"] == "release/3.10.x"


@pytest.mark.parametrize("version", ["3.4", "3.4.0", "3.4.1+git1234", "3.4.0rc1"])
def test_a_version_gives_its_release_branch(torch, version):
    write_torch(torch, COMMIT, version)
    assert torch_tree.Tree(torch, "rocm", by_therock=False).chosen(None, release=True).ref == "release/3.4.x"


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        (torch_tree.COMMIT_FILE, None, "does not exist"),
        (torch_tree.COMMIT_FILE, b"", "is empty"),
        (torch_tree.COMMIT_FILE, b"\xef\xbb\xbf\r\n\r\n", "is empty"),
        (torch_tree.COMMIT_FILE, b"one\ntwo\n", "has 2 lines"),
        (torch_tree.COMMIT_FILE, b"--upload-pack=false\n", "not a git ref"),
        (torch_tree.COMMIT_FILE, COMMIT.encode("utf-16"), "save it as UTF-8"),
        pytest.param(torch_tree.COMMIT_FILE, b"0" * 100_000, "larger than the limit", id="huge"),
        (torch_tree.VERSION_FILE, None, "does not exist"),
        (torch_tree.VERSION_FILE, b"3\n", "not a version"),
        (torch_tree.VERSION_FILE, b"three.four\n", "not a version"),
    ],
)
def test_a_bad_pin_file_is_named(torch, bare_tool, file, content, said):
    (torch / file).unlink()
    if content is not None:
        (torch / file).write_bytes(content)
    outcome = bare_tool("checkout", "--release" if file == torch_tree.VERSION_FILE else "--no-release")
    assert (outcome.code, outcome.out) == (2, "")
    assert said in outcome.err
    assert file in outcome.err
    assert not (torch.parent / "triton").exists()


@pytest.mark.parametrize(
    ("argument", "said"),
    [
        ("--repo-hashtag=--upload-pack=false", "not a git ref"),
        ("--repo-hashtag=main:refs/heads/other", "not a git ref"),
        ("--repo-hashtag=release/*", "not a git ref"),
        ("--repo-hashtag=", "not a git ref"),
        ("--gitrepo-origin=--upload-pack=false", "not a git URL"),
        ("--gitrepo-origin=", "not a git URL"),
        ("--torch-dir=nowhere", "no PyTorch checkout at nowhere"),
        ("--checkout-dir=", "empty"),
        ("--depth=0", "whole number"),
        ("--jobs=-1", "whole number"),
        ("--commit=abc", "40 digits"),
        ("--patch-dir=nowhere", "not a folder"),
    ],
)
def test_a_bad_option_is_refused_before_git_runs(torch, bare_tool, monkeypatch, argument, said):
    monkeypatch.setenv("PATH", "")
    outcome = bare_tool("checkout", argument)
    assert outcome.code == 2
    assert said in outcome.err


def test_a_hashtag_needs_no_torch(bare_tool):
    assert bare_tool("resolve", "--repo-hashtag", COMMIT, "--json").json["source"] == "--repo-hashtag"


@pytest.mark.parametrize("origin", [pin.ORIGINS["rocm"], "https://github.com/rocm/triton"])
def test_windows_replaces_the_linux_origin(bare_tool, origin):
    found = bare_tool("resolve", "--platform=windows", "--gitrepo-origin", origin, "--json").json
    assert found["origin"] == "https://github.com/triton-lang/triton-windows.git"
    assert found["commit"] == pins.load("triton_pins")["triton_windows"]["commit"]


def test_windows_without_a_pin_takes_its_main_branch_and_keeps_a_fork(monkeypatch, tmp_path):
    monkeypatch.setattr(pins, "load", lambda *_: {"format": 1})
    assert pin.for_windows("file:///fork", None, tmp_path)[:2] == ("file:///fork", ("main-windows",))


@pytest.mark.slow
def test_refs_resolve_as_git_fetch_would_resolve_them(world, tool):
    newest = commit(world.origin, {})
    git(world.origin, "tag", "--annotate", "--message=Release", "v1", world.pin)
    git(world.origin, "branch", "v1", newest)
    git(world.origin, "branch", "fix/main", world.pin)
    git(world.origin, "update-ref", "refs/pull/7/head", world.pin)
    expected = {"v1": world.pin, "refs/heads/v1": newest, "main": newest, "HEAD": newest, "pull/7/head": world.pin}
    assert {ref: tool("resolve", "--repo-hashtag", ref, "--json").json["commit"] for ref in expected} == expected


@pytest.mark.parametrize("ref", [COMMIT, "no-such-branch"])
def test_an_unknown_ref_is_named_with_its_origin_and_file(world, tool, ref):
    write_torch(world.torch, ref)
    outcome = tool("checkout")
    assert outcome.code == 2
    assert f"{world.url} has no {ref}, which pytorch/{torch_tree.COMMIT_FILE} asks for" in outcome.err
    assert not [path for path in world.root.iterdir() if "triton" in path.name]


def test_an_unknown_short_hash_and_a_hash_of_something_else_are_explained(world, tool):
    assert "all 40 digits" in tool("checkout", "--repo-hashtag", COMMIT[:10]).err
    assert "not a commit" in tool("checkout", "--repo-hashtag", git(world.origin, "rev-parse", "HEAD^{tree}")).err


def test_a_dry_run_prints_the_plan_and_runs_nothing(torch, bare_tool, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert bare_tool("checkout", "--dry-run", "--release", "--depth=1").out.splitlines() == [
        "ask the origin for release/3.4.x or else release/internal/3.4.x",
        "fetch that commit to depth 1 from https://github.com/ROCm/triton.git, unless cached",
        "write and commit build_env.json",
        f"check out {torch.parent / 'triton'} with its submodules",
    ]
    assert {path.name for path in torch.parent.iterdir()} == {"gitconfig", "pytorch"}


@pytest.mark.parametrize(
    ("parent", "url", "expected"),
    [
        ("https://host.invalid/a/b.git", "../c.git", "https://host.invalid/a/c.git"),
        ("https://host.invalid/a/b/", "../../d/c", "https://host.invalid/d/c"),
        ("git@host.invalid:a/b.git", "../../d/c.git", "git@host.invalid:d/c.git"),
        ("/srv/a", "./b", "/srv/a/b"),
        ("/srv/a", "https://host.invalid/b", "https://host.invalid/b"),
    ],
)
def test_submodule_urls_are_joined_as_git_joins_them(parent, url, expected):
    assert urls.joined(parent, url) == expected


def test_a_short_hash_is_completed_and_then_stays(world, checkout, tool):
    older = git(world.origin, "rev-parse", f"{world.pin}^")
    write_torch(world.torch, older[:7].upper())
    assert tool("resolve", "--json").json["commit"] == checkout("--depth=1")["commit"] == older
    shutil.rmtree(world.root / "origins")
    assert checkout("--depth=1")["up_to_date"]
    assert tool("status").code == 0


def test_a_short_hash_yields_to_a_branch_and_is_looked_for_in_pull_requests(world, tool):
    git(world.origin, "branch", world.pin[:8], "main")
    proposed = git(world.origin, "commit-tree", "-m", "Proposed", "main^{tree}")
    git(world.origin, "update-ref", "refs/pull/7/head", proposed)
    git(world.origin, "config", "uploadpack.allowFilter", "true")
    for short, expected in ((world.pin[:8], git(world.origin, "rev-parse", "main")), (proposed[:8], proposed)):
        assert tool("resolve", "--repo-hashtag", short, "--json").json["commit"] == expected


def test_a_short_hash_of_two_commits_is_refused(world, tool):
    stream = "commit refs/heads/many\ncommitter T <t@example.invalid> 1700000000 +0000\ndata 0\n" * 1000
    subprocess.run(["git", "-C", world.origin, "fast-import", "--quiet"], input=stream, text=True, check=True)
    commits = git(world.origin, "rev-list", "many").split()
    [(short, _)] = collections.Counter(name[:4] for name in commits).most_common(1)
    outcome = tool("resolve", "--repo-hashtag", short)
    assert outcome.code == 2
    assert "several commits" in outcome.err


@pytest.mark.slow
def test_a_release_falls_back_on_rocms_internal_branch(world, checkout, tool, verified):
    git(world.origin, "branch", "release/internal/3.4.x", "main")
    assert tool("resolve", "--release", "--json").json["ref"] == "release/3.4.x"
    git(world.origin, "branch", "--delete", "release/3.4.x")
    made = checkout("--release", "--no-submodules")
    assert (made["ref"], made["commit"]) == ("release/internal/3.4.x", git(world.origin, "rev-parse", "main"))
    assert checkout("--release", "--no-submodules") == made | {"up_to_date": True}
    assert tool("status", "--release").code == verified(world.checkout, "--rebuild").code == 0
    write_torch(world.torch, world.pin, "3.5.0")
    assert "has no release/3.5.x or release/internal/3.5.x" in tool("resolve", "--release").err


def test_a_release_stays_on_its_commit_until_torch_asks_for_another_version(world, checkout):
    write_torch(world.torch, world.pin, "3.4.0")
    first = checkout("--release", "--no-submodules")["commit"]
    newer = commit(world.origin, {"fix.txt": "for 3.4.1\n"})
    git(world.origin, "branch", "--force", "release/3.4.x", newer)
    assert checkout("--release", "--no-submodules")["commit"] == first != newer
    write_torch(world.torch, world.pin, "3.4.1")
    assert checkout("--release", "--no-submodules")["commit"] == newer


@pytest.mark.parametrize(
    ("device", "origin", "required"),
    [("xpu", "intel/intel-xpu-backend-for-triton.git", "3.4.1+git{:.8}"), ("cpu", "triton-lang/triton-cpu.git", "")],
)
@pytest.mark.slow
def test_a_device_has_its_own_origin_and_pin(torch, tmp_path, bare_tool, verified, device, origin, required):
    pinned = commit(tmp_path / "github" / origin, {"setup.py": device})
    (torch / f".ci/docker/ci_commit_pins/triton-{device}.txt").write_text(pinned)
    (torch / ".ci/docker/triton_xpu_version.txt").write_text("3.4.1")
    made = bare_tool("checkout", "--device", device, "--json").json
    assert (made["origin"], made["commit"]) == (f"https://github.com/{origin}", pinned)
    assert made["required_version"] == (required.format(pinned) or None)
    assert verified(made["path"], "--rebuild").code == 0
