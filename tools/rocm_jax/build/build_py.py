"""Running JAX's build.py, and finding the wheels that it made."""

import glob
import os
import shutil
from tempfile import gettempdir
from typing import BinaryIO, Dict, Optional, Sequence

from gpuforge.audit import wheels
from gpuforge.base import console, credentials, digests, files, processes, text
from gpuforge.errors import BuildError
from rocm_jax.build import leftovers, selection
from rocm_jax.build.plan import Artifact, Plan, build_command
from rocm_jax.inputs import bazel, jax_tree

_BAZEL_OUTPUT = "bazel-bin/jaxlib/tools/dist"


def run(
    plan: Plan,
    python: str,
    version: str,
    artifacts: Sequence[Artifact],
    output: str = "",
    log: Optional[BinaryIO] = None,
) -> None:
    """Leave a wheel for each of the artifacts in the folder `output`.

    With no `log` it is a dry run, in which build.py judges the command line, the compiler and git, and fetches Bazel.
    """
    env = _environment(plan, python)
    # An error may quote the URL of a proxy or a mirror, with its password.
    secrets = bazel.secrets([*plan.bazel_options, *plan.settings.options()]) | credentials.secrets(env.values())
    # The private options stay out of the cache, which CI services upload. A fixed name lets a rerun remove them.
    private = f"{gettempdir()}/rocm-jax-{os.getuid()}-{digests.of_data(os.path.realpath(plan.tree.path))[:16]}"
    with leftovers.removed(plan.tree.path), files.scratch(private):
        rc_file = os.path.join(private, "private.bazelrc")
        files.write(rc_file, bazel.private_rc(plan.private_options), durable=False, mode=0o600)
        argv = [python, *build_command(plan, version, artifacts, output or private, rc_file)]
        if log:
            step, fix = f"the build for Python {version}", "run again, and finished wheels are kept"
            announcement = text.encoded(f"+ {processes.quoted(argv)}\n")
            console.relay(announcement)
            log.write(announcement)
        else:
            step, fix = f"the dry run of {jax_tree.BUILD_SCRIPT}", "remove the cause and run again"
            argv.append("--dry_run")
        # Modes end up inside wheels, so the user's umask must not apply.
        processes.stream(argv, step=step, cwd=plan.tree.path, env=env, log=log, secrets=secrets, umask=0o022, fix=fix)
        for artifact in artifacts:
            if log and not find(plan, artifact, output):
                # JAX 0.7.1 to 0.8.0 look for the ROCm wheels under a wrong name, and so never copy them.
                left = find(plan, artifact, os.path.join(plan.tree.path, _BAZEL_OUTPUT))
                if not left or not plan.tree.has_wheel_rules:
                    raise BuildError(f"{jax_tree.BUILD_SCRIPT} made no wheel of {artifact}", f"see why in {log.name}")
                shutil.copyfile(left, os.path.join(output, os.path.basename(left)))


def find(plan: Plan, artifact: Artifact, folder: str) -> Optional[str]:
    """Bazel's folder also holds the wheels of earlier builds, and build.py copies those too."""
    own_version = not any("ML_WHEEL_" in option for option in [*plan.bazel_options, *plan.settings.options()])
    ranked = []
    for path in glob.glob(os.path.join(glob.escape(folder), "*.whl")):
        name = wheels.parse_name(path)
        if name and artifact.matches(name.distribution, name.abi):
            for_this_rocm = name.distribution.startswith(f"jax_rocm{plan.rocm.label}_")
            is_this_release = own_version and plan.has_version(artifact, name.version)
            ranked.append((is_this_release, for_this_rocm, os.path.getmtime(path), path))
    return max(ranked)[-1] if ranked else None


def _environment(plan: Plan, python: str) -> Dict[str, str]:
    env = dict(os.environ, JAX_RELEASE="1", JAXLIB_RELEASE="1", PYTHONDONTWRITEBYTECODE="1", PYTHONUNBUFFERED="1")
    env["PATH"] = os.pathsep.join([os.path.dirname(python), *os.get_exec_path()])
    env.pop("JAXCI_XLA_GIT_DIR", None)  # It is only the default of --xla-path, which the plan passes on.
    env.pop(selection.SUFFIX_VARIABLE, None)  # The plan has taken it over, and may have been told to add none.
    # A container's user seldom owns the checkouts. git trusts these ones, for this build, and no setting is saved.
    for count, checkout in enumerate(filter(None, (plan.sources, plan.xla)), int(env.get("GIT_CONFIG_COUNT") or 0)):
        env[f"GIT_CONFIG_KEY_{count}"] = "safe.directory"
        env[f"GIT_CONFIG_VALUE_{count}"] = os.path.realpath(checkout.root)
        env["GIT_CONFIG_COUNT"] = str(count + 1)
    return env
