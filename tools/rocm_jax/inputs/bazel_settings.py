"""What Bazel reads besides the tree and our command line: rc files, variables, and the folders that they name."""

import os
import re
import shlex
from typing import Dict, List, NamedTuple, Sequence, Set

from gpuforge.base import credentials, text
from rocm_jax.inputs import bazel, jax_tree

SYSTEM_RC = "/etc/bazel.bazelrc"

_INCLUDE_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
# The compilers, JAX's scripts and the repository rules of Bazel, XLA and JAX read these without being told to.
_VARIABLES = (
    *("CC", "CXX", "LIBRARY_PATH", *_INCLUDE_PATHS, "CLANG_COMPILER_PATH", "HIP_CLANG_PATH", "USE_BAZEL_VERSION"),
    *("BAZEL_COMPILER", "BAZEL_COPTS", "BAZEL_CONLYOPTS", "BAZEL_CXXOPTS", "BAZEL_LINKOPTS", "BAZEL_LINKLIBS"),
    *("USE_PYWRAP_RULES", "TF_SYSROOT", "TF_SYSTEM_LIBS", "WHEEL_VERSION_SUFFIX", "JAX_GIT_HASH", "ROCM_VERSION_EXTRA"),
    *("ML_WHEEL_TYPE", "ML_WHEEL_GIT_HASH", "ML_WHEEL_BUILD_DATE"),
)
# They also read every variable whose name starts like this.
_PREFIXES = ("GCC_HOST_", "HIPCC_", "HERMETIC_", "USE_HERMETIC_", "TF_NEED_", "TF_ROCM_", "TF_HIPCC_", "ROCM_DISTRO_")
# JAX's manual tells developers to name their own XLA in one of these.
_WORKSPACE_FILES = ("WORKSPACE", "MODULE.bazel", "third_party/xla/workspace.bzl")


class Settings(NamedTuple):
    # Each option of the rc files that are the user's and not JAX's, after its command, as `build -s`.
    rc_options: List[str]
    variables: Dict[str, str]
    # The folders that stand in for a repository that JAX pins, and those that are searched for headers.
    repositories: List[str]
    include_folders: List[str]

    def deciding(self) -> Dict[str, object]:
        """The part that can change a wheel. A new password in a URL cannot."""
        options = [each for each in self.rc_options if bazel.affects_wheels(each.partition(" ")[2])]
        variables = [f"{name}={value}" for name, value in sorted(self.variables.items())]
        return {"options": [*map(credentials.masked, options)], "variables": [*map(credentials.masked, variables)]}

    def options(self) -> List[str]:
        """Every setting as an option, for finding the secrets in them."""
        variables = [f"--repo_env={name}={value}" for name, value in self.variables.items()]
        return [each.partition(" ")[2] for each in self.rc_options] + variables


def read(tree: jax_tree.Tree, command_line: Sequence[str]) -> Settings:
    of_jax = [os.path.join(tree.path, name) for name in (".bazelrc", jax_tree.ROCM_RC)]
    of_user = [os.path.expanduser("~/.bazelrc"), *filter(None, os.environ.get("BAZELRC", "").split(","))]
    lines: Dict[str, List[str]] = {}
    for path in (SYSTEM_RC, *of_jax, *of_user):
        _read_rc(path, tree.path, lines)

    options = "\n".join([*command_line, *(line.partition(" ")[2] for each in lines.values() for line in each)])
    names = {*_VARIABLES, *re.findall(r"(?m)^--\w*(?:action|repo)_env=(\w+)$", options)}
    variables = {name: os.environ[name] for name in os.environ if name in names or name.startswith(_PREFIXES)}
    repositories = re.findall(r"(?m)^--(?:override|inject)_\w+=[^=]*=(.+)", options)
    for name in _WORKSPACE_FILES:
        repositories += re.findall(r"""(?m)^[^#\n]*\bpath *= *["']([^"']+)""", tree.text(name))
    includes = re.findall(r"(?m)^--\w*opt=-(?:I|isystem|iquote)(.+)", options)
    includes += [folder for name in _INCLUDE_PATHS for folder in os.environ.get(name, "").split(os.pathsep)]
    rc_options = [line for path in lines if path not in of_jax for line in lines[path]]
    return Settings(rc_options, variables, _outside(repositories, tree.path), _outside(includes, tree.path))


def _read_rc(name: str, workspace: str, lines: Dict[str, List[str]]) -> None:
    """Add the options that a build takes from this rc file to `lines`, and those of the files that it imports."""
    path = _resolved(name, workspace)
    is_written_by_build_py = os.path.basename(path) == jax_tree.CONFIGURATION
    if path in lines or is_written_by_build_py or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return
    lines[path] = []
    for line in (text.read_if_any(path) or "").replace("\\\n", "").split("\n"):
        try:
            command, *words = shlex.split(line, comments=True) or [""]
        except ValueError:  # Bazel lets the end of the line close a quote.
            command, *words = line.split()
        if re.match("(try-)?import", command) and words:
            _read_rc(words[-1], workspace, lines)
        elif command.partition(":")[0] in ("startup", "always", "common", "build"):
            lines[path] += [f"{command} {option}" for option in _joined(words)]


def _joined(words: List[str]) -> List[str]:
    """The options, with `--name value` written as `--name=value`."""
    options: List[str] = []
    for word in words:
        takes_it = options and re.fullmatch("-[^=]*", options[-1]) and not word.startswith("-")
        options.append(f"{options.pop()}={word}" if takes_it else word)
    return options


def _resolved(name: str, workspace: str) -> str:
    return os.path.join(workspace, os.path.expanduser(name.replace("%workspace%", workspace)))


def _outside(names: List[str], workspace: str) -> List[str]:
    """The folders among `names` that the tree's own digest does not cover."""
    folders: Set[str] = {os.path.realpath(_resolved(name, workspace)) for name in names}
    inside = os.path.join(os.path.realpath(workspace), "")
    return sorted(folder for folder in folders if os.path.isdir(folder) and not (folder + os.sep).startswith(inside))
