"""What build.py is told, for each kind of JAX release."""

import random
import subprocess

from gpuforge.base.system import pipes
from rocm_jax import credentials
from rocm_jax.inputs import bazel
from rocm_jax_support.sites import Site

CLANG = ["--clang-path", "/bin/true"]


def command(site, *arguments):
    return site.build("--gpu-targets=gfx942,gfx90a", *arguments, "--dry-run", "--json").ok().json["commands"][1][1:]


def test_before_wheel_rules(site):
    assert command(site) == [
        "build/build.py",
        "build",
        "--wheels=jaxlib,jax-rocm-plugin,jax-rocm-pjrt",
        "--python_version=3.12",
        f"--rocm_path={site.rocm}",
        "--rocm_version=60",
        "--rocm_amdgpu_targets=gfx90a,gfx942",
        "--output_path=OUT",
        "--verbose",
        "--use_clang=false",
    ]
    assert command(site, *CLANG)[-2:] == ["--use_clang=true", "--clang_path=/bin/true"]


def test_rocm_7_is_not_passed_as_60(site):
    (site.rocm / ".info/version").write_text("7.0.2-56\n")
    assert "--rocm_version=7" in command(site, "--rocm-version=7.0.2")


def test_with_wheel_rules(tmp_path):
    arguments = command(Site(tmp_path, jax_version="0.7.1"), *CLANG)
    assert arguments[-3:] == ["--verbose", "--clang_path=/bin/true", "--bazel_options=--repo_env=ML_WHEEL_TYPE=release"]


def test_with_rocm_in_an_rc_file_of_its_own(tmp_path):
    site = Site(tmp_path, jax_version="0.11.0")
    (site.jax / "build/rocm").mkdir()
    (site.jax / "build/rocm/rocm.bazelrc").write_text("common:rocm --copt=-O2\ncommon:rocm_clang_local --config=rocm\n")
    arguments = command(site, *CLANG)
    assert "--bazel_startup_options=--bazelrc=build/rocm/rocm.bazelrc" in arguments
    toolchain = arguments.index("--bazel_options=--config=rocm_clang_local")
    assert toolchain < arguments.index("--bazel_options=--repo_env=TF_ROCM_AMDGPU_TARGETS=gfx90a,gfx942")


def test_xla_remote_services_and_the_users_options_in_that_order(site):
    (site.folder / "my xla").mkdir()
    (site.folder / "my xla/WORKSPACE").touch()
    remote = ["--remote-cache=grpc://127.0.0.1:1", "--remote-executor=grpc://127.0.0.1:2"]
    arguments = command(site, "--bazel-option", "--jobs=200", "--xla-path=my xla", *remote)
    assert [word.partition("=")[2] for word in arguments if word.startswith("--bazel_options=")] == [
        f'"--override_repository=xla={site.folder}/my xla"',
        "--remote_cache=grpc://127.0.0.1:1",
        "--remote_executor=grpc://127.0.0.1:2",
        "--spawn_strategy=remote,local",
        "--jobs=200",
    ]


def test_any_option_is_one_word_to_the_shell():
    rng = random.Random(1)
    options = ["--" + "".join(rng.choice("a =\\'\"$`;*(#~!&") for _ in range(8)) for _ in range(300)]
    printed = subprocess.check_output(["sh", "-c", "printf '%s\\n' " + " ".join(map(bazel.quoted, options))])
    assert printed.decode().splitlines() == options


def test_what_counts_as_a_credential():
    assert credentials.masked("--x=https://me:p/w@x@host/path") == "--x=https://***@host/path"
    assert credentials.masked("--x=grpcs://token@host:1") == "--x=grpcs://***@host:1"
    assert credentials.masked("--x=https://me:pw@host/path?sig=1") == "--x=https://***@host/path?***"
    assert credentials.masked("--bes_header=Authorization=Bearer x") == "--bes_header=Authorization=***"
    for harmless in ("--remote_cache=https://host:8080/path", "--@rules//a:b=@c", "--x=file:///a/b@c"):
        assert not credentials.present_in(harmless)


def test_secrets_are_masked_wherever_the_stream_is_cut():
    rng, secrets = random.Random(2), credentials.secrets(["--x=http://me:pa%24sword@h"])
    text = "é http://me:pa%24sword@h; pa$sword; Basic bWU6cGEkc3dvcmQ= pa".encode()
    for _ in range(300):
        mask, cuts = pipes.Mask(secrets), sorted(rng.sample(range(len(text)), 9))
        passed = b"".join(mask.feed(text[start:end]) for start, end in zip([0, *cuts], [*cuts, None])) + mask.rest()
        assert passed.decode().replace("me:***", "***") == "é http://***@h; ***; Basic *** pa"
