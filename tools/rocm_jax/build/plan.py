"""What a build will do, as data: its wheels, their keys and its command lines. Nothing here touches a file."""

import itertools
import os
import re
from typing import Dict, List, NamedTuple, Optional, Sequence, Tuple

from gpuforge.base import digests
from rocm_jax.inputs import bazel, compilers, jax_tree
from rocm_jax.inputs.bazel_settings import Settings
from rocm_jax.inputs.compilers import Compiler
from rocm_jax.inputs.jax_tree import JAXLIB, PJRT, PLUGIN, PURE, Tree
from rocm_jax.inputs.rocm import Rocm
from rocm_jax.inputs.sources import Sources
from rocm_jax.wheel import repair_lock, wheelhouse

PURE_COMMAND = ["build", "--wheel", "--no-isolation", "--outdir", "dist"]


class Artifact(NamedTuple):
    """One wheel of the result. Its name is not known until it is built."""

    role: str
    # None if the one wheel serves every Python.
    python: Optional[str] = None

    def __str__(self) -> str:
        return f"{self.role} for Python {self.python}" if self.python else self.role

    def matches(self, distribution: str, abi: str) -> bool:
        own_abi = "cp" + self.python.replace(".", "") if self.python else "none"
        return (jax_tree.role(distribution), abi) == (self.role, own_abi)


class Plan(NamedTuple):
    tree: Tree
    sources: Sources
    xla: Optional[Sources]
    rocm: Rocm
    compiler: Compiler
    gpu_targets: List[str]
    pythons: List[str]
    bazel_options: List[str]
    settings: Settings
    platform: str
    wheelhouse: str
    # The wheels that build.py compiles, and by Python, the name and SHA-256 of a jaxlib that is downloaded instead.
    roles: List[str]
    published: Dict[str, Tuple[str, str]]
    version_suffix: str
    git_hash: str
    # ROCm's files, the compiler's, and the folders that Bazel's settings name, by their names in the receipt.
    toolchain: Dict[str, Sources]
    repositories: Dict[str, Sources]
    # The SHA-256 of each input of the compilation, and the hash of those with all else that decides it.
    inputs: Dict[str, str]
    compile_key: str = ""

    @property
    def artifacts(self) -> List[Artifact]:
        per_python = [Artifact(role, python) for python in self.pythons for role in (JAXLIB, PLUGIN)]
        ordered = [*per_python[:2], Artifact(PJRT), *per_python[2:]]
        return [Artifact(PURE), *(each for each in ordered if each.role in self.roles or self.download(each))]

    def download(self, artifact: Artifact) -> Optional[Tuple[str, str]]:
        return self.published.get(artifact.python or "") if artifact.role == JAXLIB else None

    def has_version(self, artifact: Artifact, version: str) -> bool:
        """Whether that is the version of the artifact. A wheel's name spells a suffix with other separators."""
        expected = self.tree.version + (self.version_suffix if artifact.role in self.roles else "")
        return re.sub("[._-]", "", version.lower()) == re.sub("[._-]", "", expected.lower())

    @property
    def key(self) -> str:
        return digests.of_data([self.finished_key(artifact) for artifact in self.artifacts])

    @property
    def installation(self) -> List[str]:
        """What tells one ROCm from another in a key, besides its files."""
        return [wheelhouse.portable(self.rocm.path, self.tree.path), self.rocm.version, self.rocm.stated]

    @property
    def private_options(self) -> List[str]:
        """These go in a file, since build.py logs its arguments and saves them in the tree, and `ps` shows them.

        Every option after a private one goes there too, so that they keep their order.
        """
        return list(itertools.dropwhile(bazel.is_public, self.bazel_options))

    def compiled_key(self, artifact: Artifact) -> str:
        return digests.of_data([self.compile_key, artifact])

    def finished_key(self, artifact: Artifact) -> str:
        published = self.download(artifact)
        return digests.of_data(published) if published else repair_lock.key(self.compiled_key(artifact), self.platform)

    def artifacts_of(self, python: str) -> List[Artifact]:
        """What one run of build.py makes. Wheels that are built together share Bazel's compilation of LLVM and XLA."""
        compiled = [artifact for artifact in self.artifacts if artifact.role in self.roles]
        return [artifact for artifact in compiled if (artifact.python or self.pythons[0]) == python]


def build_command(plan: Plan, python: str, artifacts: Sequence[Artifact], output: str, private_rc: str) -> List[str]:
    """The arguments of the interpreter that runs JAX's build.py."""
    arguments = [
        jax_tree.BUILD_SCRIPT,
        "build",
        "--wheels=" + ",".join(artifact.role for artifact in artifacts),
        f"--python_version={python}",
        f"--rocm_path={plan.rocm.path}",
        f"--rocm_version={plan.rocm.label}",
        "--rocm_amdgpu_targets=" + ",".join(plan.gpu_targets),
        f"--output_path={output}",
        "--verbose",
    ]
    uses_clang = plan.compiler.kind == compilers.CLANG
    if not plan.tree.has_wheel_rules:
        arguments.append(f"--use_clang={str(uses_clang).lower()}")
    if uses_clang:
        arguments.append(f"--clang_path={plan.compiler.path}")
    rc_files = [jax_tree.ROCM_RC] if "rocm" in plan.tree.rocm_configs else []
    options = [*_own_options(plan), *itertools.takewhile(bazel.is_public, plan.bazel_options)]
    if plan.private_options:
        rc_files.append(private_rc)
        options.append(f"--config={bazel.PRIVATE_CONFIG}")
    arguments += ["--bazel_startup_options=" + bazel.quoted(f"--bazelrc={path}") for path in rc_files]
    return arguments + ["--bazel_options=" + bazel.quoted(option) for option in options]


def _own_options(plan: Plan) -> List[str]:
    """They come before the user's, which therefore win."""
    # Bazel does not watch the compiler or the system's headers, and would reuse the objects that others made.
    toolchain = [plan.inputs.get(plan.compiler.kind), [each.digest for each in plan.toolchain.values()]]
    options = [f"--action_env=ROCM_JAX_TOOLCHAIN={digests.of_data(toolchain)[:16]}"]
    if plan.tree.has_wheel_rules:  # The rules do not see JAX_RELEASE, and would make X.Y.Z.dev0+selfbuilt.
        options.append("--repo_env=ML_WHEEL_TYPE=release")
    if plan.version_suffix:
        options.append(f"--repo_env=ML_WHEEL_VERSION_SUFFIX={plan.version_suffix}")
    if plan.git_hash:
        options.append(f"--//jaxlib/tools:jaxlib_git_hash={plan.git_hash}")
    options += _toolchain_options(plan)
    if "rocm" in plan.tree.rocm_configs:  # It sets its own targets with --repo_env, which beats build.py's option.
        options.append("--repo_env=TF_ROCM_AMDGPU_TARGETS=" + ",".join(plan.gpu_targets))
        options.append(f"--repo_env=ROCM_PATH={plan.rocm.path}")
    if plan.xla:
        options.append(f"--override_repository=xla={plan.xla.root}")
        if plan.tree.has_module_file:
            options.append(f"--override_module=xla={plan.xla.root}")
    return options


def _toolchain_options(plan: Plan) -> List[str]:
    """Each of these configurations sets its own clang and targets, so ours must follow it."""
    if plan.compiler.kind == compilers.HERMETIC:
        return ["--config=rocm_release_wheel" if plan.tree.has_release_config else "--config=rocm_clang_hermetic"]
    own_clang = f"--action_env=CLANG_COMPILER_PATH={plan.compiler.path}"
    if "rocm_clang_local" in plan.tree.rocm_configs:
        # Here the release configuration would bring the hermetic clang, so only its setting for run paths is taken.
        run_paths = ["--@local_config_rocm//rocm:rocm_path_type=link_only"] if plan.tree.has_release_config else []
        return ["--config=rocm_clang_local", own_clang, *run_paths]
    return ["--config=rocm_release_wheel", own_clang] if plan.tree.has_release_config else []


def recorded_commands(plan: Plan) -> List[List[str]]:
    """The commands for every wheel, without this machine's paths, private values, or where the work was done."""
    general = plan._replace(
        rocm=plan.rocm._replace(path="ROCM"),
        compiler=plan.compiler._replace(path=os.path.basename(plan.compiler.path)),
        xla=plan.xla and plan.xla._replace(root="XLA"),
        bazel_options=bazel.recorded(plan.bazel_options),
    )
    commands = [["python", "-m", *PURE_COMMAND]]
    for python in filter(plan.artifacts_of, plan.pythons):
        commands.append([f"python{python}", *build_command(general, python, plan.artifacts_of(python), "OUT", "RC")])
    return commands
