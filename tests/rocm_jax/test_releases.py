"""Building as the newest JAX releases are built: which wheels, which compiler, which ROCm, and under what version."""

import shlex
import subprocess

import pytest

from gpuforge.base import git_refs
from gpuforge.errors import Problems
from rocm_jax import cli
from rocm_jax.build import probe, selection
from rocm_jax.build.plan import build_command
from rocm_jax.inputs import jax_tree, sources
from rocm_jax_support import pinned
from rocm_jax_support.sites import Site

COMMIT = "0123456789abcdef0123456789abcdef01234567"
# The names that the releases define. What they stand for is Bazel's affair.
CONFIGS = {
    "0.9.2": ["rocm", "rocm_release_wheel"],
    "0.11.0": ["rocm", "rocm_release_wheel", "rocm_clang_local", "rocm_clang_hermetic"],
}
RUN_PATHS = "--@local_config_rocm//rocm:rocm_path_type=link_only"


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def release(tmp_path, tools, monkeypatch):
    def make(version="0.11.0", rocm="7.1.0"):
        site = Site(tmp_path, tools, jax_version=version)
        (site.jax / "build/rocm").mkdir()
        rules = "".join(f"common:{name} --copt=-O2\n" for name in CONFIGS.get(version, []))
        (site.jax / jax_tree.ROCM_RC).write_text(rules)
        (site.jax / "build/requirements_lock_3_12.txt").touch()
        (site.jax / ".git/objects").mkdir(parents=True)
        (site.jax / ".git/HEAD").write_text(COMMIT + "\n")
        (site.rocm / ".info/version").write_text(rocm + "\n")
        released = {
            **selection._pins(),
            "sources": {version: sources.read(str(site.jax), selection.JAXLIB_SOURCES).digest},
        }
        monkeypatch.setattr(selection, "_pins", lambda: released)
        monkeypatch.setenv("HOME", str(site.folder / "home"))
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("PATH", site.environment()["PATH"])
        monkeypatch.delenv("ML_WHEEL_VERSION_SUFFIX", raising=False)
        return site

    return make


def planned(*arguments, rocm=("--rocm-path=rocm",)):
    """The plan and its problems, in this process."""
    problems = Problems()
    plan = probe.run(cli.parser().parse_args(["build", "jax", *rocm, *arguments]), problems).plan
    return plan, "\n".join(map(str, problems.failures))


def command(*arguments):
    """The arguments of build.py, with Bazel's options unwrapped."""
    plan, problems = planned(*arguments)
    assert not problems
    argv = build_command(plan, "3.12", plan.artifacts_of("3.12"), "OUT", "RC")
    return [each.replace("--bazel_options=", "") for each in argv]


def test_the_newest_release_gets_all_that_therock_passes(release):
    site = release(rocm="10.1.0a20260807")
    argv = command("--version-suffix=+rocm10.1.0a20260807")
    assert {
        "--wheels=jax-rocm-plugin,jax-rocm-pjrt",
        "--python_version=3.12",
        "--rocm_version=10",
        "--bazel_startup_options=--bazelrc=build/rocm/rocm.bazelrc",
        "--config=rocm_release_wheel",
        f"--repo_env=ROCM_PATH={site.rocm}",
        "--repo_env=ML_WHEEL_TYPE=release",
        "--repo_env=ML_WHEEL_VERSION_SUFFIX=+rocm10.1.0a20260807",
        f"--//jaxlib/tools:jaxlib_git_hash={COMMIT}",
    } <= set(argv)
    assert not [each for each in argv if "clang" in each.lower()]
    targets = next(each for each in argv if each.startswith("--repo_env=TF_ROCM_AMDGPU_TARGETS"))
    assert argv.index("--config=rocm_release_wheel") < argv.index(targets)


@pytest.mark.parametrize("version, config", [("0.9.2", "--config=rocm_release_wheel"), ("0.11.0", RUN_PATHS)])
def test_a_clang_of_ones_own_still_compiles_every_wheel_and_gets_run_paths(release, version, config):
    release(version)
    argv = command("--clang-path=/bin/true")
    assert {"--wheels=jaxlib,jax-rocm-plugin,jax-rocm-pjrt", "--clang_path=/bin/true", config} <= set(argv)
    last_config = max(index for index, each in enumerate(argv) if each.startswith("--config="))
    assert last_config < argv.index("--action_env=CLANG_COMPILER_PATH=/bin/true")


def test_which_wheels_are_compiled_and_which_downloaded(release):
    site = release()

    def made(*arguments):
        plan, problems = planned(*arguments)
        assert not problems
        return " ".join(each.role.rpartition("-")[2] + "*" * bool(plan.download(each)) for each in plan.artifacts)

    assert made() == made("--wheels=pjrt, jax-rocm-plugin", "--jaxlib-from-pypi") == "jax jaxlib* plugin pjrt"
    assert made("--wheels=plugin,pjrt") == "jax plugin pjrt"
    assert made("--wheels=jaxlib") == "jax jaxlib"
    assert planned()[0].compile_key == planned("--wheels=jaxlib")[0].compile_key
    (site.jax / "jax/version.py").write_text('_version = "0.11.99"')
    assert made() == "jax jaxlib plugin pjrt"
    assert "has no hash for jaxlib 0.11.99" in planned("--jaxlib-from-pypi")[1]


def test_a_jaxlib_that_may_differ_from_the_published_one_is_compiled(release, monkeypatch):
    site = release()
    (site.jax / "jax/edited.py").touch()
    assert planned()[0].published
    assert not planned(f"--bazel-option=--override_repository=xla={site.rocm}")[0].published
    (site.jax / "jaxlib/edited.cc").touch()
    assert (planned()[0].roles[0], planned()[0].published) == ("jaxlib", {})
    assert planned("--jaxlib-from-pypi")[0].published


def test_the_variable_that_build_py_has_for_xla_is_followed(release, monkeypatch):
    site = release()
    (site.rocm / "WORKSPACE").touch()
    monkeypatch.setenv("JAXCI_XLA_GIT_DIR", str(site.rocm))
    assert f"--override_repository=xla={site.rocm}" in command()


@pytest.mark.parametrize(
    "version, arguments, said",
    [
        ("0.11.0", "--wheels=cuda-plugin", "choose from jaxlib, plugin and pjrt"),
        ("0.11.0", "--wheels=", "choose from jaxlib, plugin and pjrt"),
        ("0.11.0", "--wheels=jaxlib --jaxlib-from-pypi", "both provide jaxlib"),
        ("0.11.0", "--version-suffix=+a+b", "would not be a valid version"),
        ("0.11.0", "--git-hash=main", "is not a commit's hash"),
        ("0.11.0", "--compiler=hermetic --clang-path=/bin/true", "two compilers"),
        ("0.11.0", "--rocm-sdk", "two ROCms"),
        ("0.11.0", "--rocm-version=7.1.0nightly", "is not a version"),
        ("0.9.2", "--compiler=hermetic", "has no hermetic clang"),
        ("0.6.0", "--version-suffix=+rocm7", "has no setting for --version-suffix"),
    ],
)
def test_a_choice_that_cannot_work_is_refused(release, version, arguments, said):
    release(version)
    assert said in planned(*arguments.split())[1]


def test_the_suffix_and_the_commit_are_inputs(release, monkeypatch):
    release()
    keys = [planned(*arguments)[0].key for arguments in ([], ["--git-hash=abcdef0"], ["--version-suffix=.post1"])]
    monkeypatch.setenv("ML_WHEEL_VERSION_SUFFIX", ".post1")
    assert len(set(keys)) == 3
    assert [planned("--version-suffix=")[0].key, planned()[0].key] == keys[::2]


@pytest.mark.slow
def test_head_is_read_on_a_branch_and_in_a_worktree(tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path).decode().strip()

    git("init")
    assert git_refs.commit_at(tmp_path) is None
    git("commit", "--allow-empty", "--message=One")
    git("pack-refs", "--all")
    git("worktree", "add", "linked")
    assert git_refs.commit_at(tmp_path) == git_refs.commit_at(tmp_path / "linked") == git("rev-parse", "HEAD")


@pytest.mark.slow
def test_rocm_comes_from_rocm_sdk_which_is_asked_once(release):
    site = release()
    assert "there is no rocm-sdk" in planned(rocm=["--rocm-sdk"])[1]
    (site.rocm / ".info/version").unlink()
    script(site.folder / "bin/rocm-sdk", f'echo $1 >> asked; [ $1 = path ] && echo "{site.rocm}" || echo 10.1.0rc1')
    for _ in range(2):
        plan, problems = planned(rocm=["--rocm-sdk"])
        assert (plan.rocm[:2], plan.rocm.label, problems) == ((str(site.rocm), "10.1.0rc1"), "10", "")
    assert (site.folder / "asked").read_text() == "path\nversion\n"
    script(site.folder / "bin/rocm-sdk", "echo 'Could not load the rocm[devel] package' >&2; exit 1")
    assert "Could not load the rocm[devel]" in planned(rocm=["--rocm-sdk"])[1]


@pytest.mark.slow
def test_rocm_10_is_warned_of_where_jaxlib_cannot_load_its_plugin(release):
    site = release(rocm="10.1.0")
    outcome = site.build("--rocm-version=10.1.0a20260807", "--dry-run").ok()
    assert "loads only rocm7 and rocm60 plugins" in outcome.err
    assert "although --rocm-version" not in outcome.err
    tree = jax_tree.read(str(site.jax))
    (site.jax / "jaxlib/plugin_support.py").write_text("jax_rocm10_plugin")

    def is_warned_of(*arguments):
        return "loads only rocm7" in " ".join(jax_tree.caveats(*arguments))

    assert is_warned_of(tree, "10", False)
    assert not is_warned_of(tree, "10", True)
    assert not is_warned_of(tree, "7", False)
    assert not is_warned_of(tree._replace(version="0.11.1"), "10", False)


@pytest.mark.slow
def test_a_hipcc_that_compiles_nothing_stops_the_build(site):
    script(site.rocm / "bin/hipcc", "echo 'error: cannot find ROCm device library'; exit 1")
    site.build("--dry-run").refused(4, "cannot compile a kernel", "cannot find ROCm device library")


@pytest.mark.slow
def test_each_target_is_compiled_with_a_real_compiler(site):
    """The pinned clang stands behind hipcc. It has dropped gfx940, which our table of processors still lists."""
    script(site.rocm / "bin/hipcc", f'exec {shlex.quote(str(pinned.clang() / "clang++"))} -nogpuinc -nogpulib "$@"')
    assert "unknown" not in site.build("--check", "--gpu-targets=gfx90a:xnack+,gfx942,gfx11-generic").ok().err
    site.build("--gpu-targets=gfx940,gfx942").refused(2, "cannot compile for gfx940:", "pass --gpu-targets gfx942\n")
    site.build("--dry-run", "--gpu-targets=gfx940").refused(2, "cannot compile for gfx940:")
    site.build("--dry-run", "--gpu-targets=gfx90a,gfx90a:xnack+").refused(2, "these targets together")
    assert site.events("argv") == []


@pytest.mark.slow
def test_the_plugin_and_pjrt_are_built_beside_the_published_jaxlib(release):
    site = release(rocm="10.1.0")
    arguments = ["jax", "--rocm-path=rocm", "--version-suffix=+rocm10.1.0-a", "--jaxlib-from-pypi", "--json"]
    wheels = site.run(*arguments).ok().json["wheels"]
    assert ["-".join(wheel["path"].rpartition("/")[2].split("-")[:2]) for wheel in wheels] == [
        "jax-0.11.0",
        "jaxlib-0.11.0",
        "jax_rocm10_plugin-0.11.0+rocm10.1.0.a",
        "jax_rocm10_pjrt-0.11.0+rocm10.1.0.a",
    ]
    assert wheels[1]["sha256"] == planned()[0].published["3.12"][1]
    assert site.built() == ["jax-rocm-plugin 3.12", "jax-rocm-pjrt 3.12"]
    assert site.run(*arguments, env={"PIP_NO_INDEX": "1"}).ok().json["wheels"] == wheels
    assert site.built() == []


@pytest.mark.slow
def test_an_example_that_release_0_1_laid_out_still_builds(site):
    hipcc = site.folder / "build/rocm_jax/example/rocm/bin/hipcc"
    site.run("example", "--dry-run").ok()
    script(hipcc, "echo 'This stand-in compiles nothing.' >&2\nexit 1")
    site.run("example", "--dry-run").ok()
    script(hipcc, "echo 'My own edit'; exit 1")
    site.run("example", "--dry-run").refused(4, "My own edit")
