"""A JAX source tree, and what its release expects of whoever builds it."""

import os
import re
from typing import Iterator, List, NamedTuple, Set, Tuple

from gpuforge.base import text
from gpuforge.errors import UsageError

BUILD_SCRIPT = "build/build.py"
ROCM_RC = "build/rocm/rocm.bazelrc"
# The rc file that build.py writes.
CONFIGURATION = ".jax_configure.bazelrc"

# The wheels, by the names that build.py has for them, which are the same for every ROCm.
PURE, JAXLIB, PLUGIN, PJRT = "jax", "jaxlib", "jax-rocm-plugin", "jax-rocm-pjrt"
WITH_GPU_CODE = (PLUGIN, PJRT)

_OLDEST = "0.4.36"
_NEWEST_TRIED = "0.11.0"
FIRST_WITH_WHEEL_RULES = "0.7.1"
# Up to here, jaxlib has a fixed list of the plugins that it looks for.
_LAST_WITH_FIXED_PLUGINS = "0.11.0"


class Tree(NamedTuple):
    path: str
    version: str
    # The Python versions that Bazel has locked requirements for. Empty if the tree does not say.
    pythons: List[str]
    # The `--config` names that only ROCM_RC defines. From 0.9.2 they are there, and build.py does not load that file.
    rocm_configs: List[str]
    has_module_file: bool

    @property
    def has_wheel_rules(self) -> bool:
        """Whether `bazel build` makes the wheels. These releases also compile with clang alone."""
        return self.is_from(FIRST_WITH_WHEEL_RULES)

    @property
    def uses_published_jaxlib(self) -> bool:
        """Whether AMD builds only the plugin and pjrt of this release, and takes jaxlib from PyPI."""
        return self.is_from("0.10.1")

    @property
    def has_release_config(self) -> bool:
        """Only this configuration gives the wheels their run paths to ROCm."""
        return "rocm_release_wheel" in self.rocm_configs

    @property
    def has_hermetic_clang(self) -> bool:
        return "rocm_clang_hermetic" in self.rocm_configs

    def is_from(self, release: str) -> bool:
        return numbers(self.version) >= numbers(release)

    def text(self, name: str) -> str:
        return text.read_if_any(os.path.join(self.path, name)) or ""


def role(distribution: str) -> str:
    return re.sub(r"^jax_rocm\d*_", "jax-rocm-", distribution)


def numbers(version: str) -> Tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def read(path: str) -> Tree:
    if not os.path.isdir(path):
        raise UsageError(f"{path} is not a folder", "name a JAX checkout, or a command from `rocm-jax --help`")
    tree = Tree(path, "", [], [], os.path.exists(os.path.join(path, "MODULE.bazel")))
    stated = re.search(r"""(?m)^_version\b.*= *["'](\d+(?:\.\d+)+)""", tree.text("jax/version.py"))
    if not stated:
        raise UsageError(f"{path} is not a JAX tree: no jax/version.py in it has a _version", "name a JAX checkout")
    version = stated.group(1)
    if numbers(version) < numbers(_OLDEST):
        raise UsageError(f"the build.py of JAX {version} has no `build` command", f"use JAX {_OLDEST} or newer")
    if not tree.text(BUILD_SCRIPT):
        raise UsageError(f"{path} has no {BUILD_SCRIPT}", "use a git checkout of JAX: the sdist cannot build jaxlib")
    locks = re.findall(r"requirements_lock_(\d+)_(\d+)\.txt", " ".join(os.listdir(os.path.join(path, "build"))))
    return tree._replace(
        version=version,
        pythons=sorted(map(".".join, locks), key=numbers),
        rocm_configs=sorted(_configs(tree.text(ROCM_RC)) - _configs(tree.text(".bazelrc"))),
    )


def source_patterns(tree: Tree) -> List[str]:
    """All of the tree, with the files that look like leftovers and that Bazel reads all the same."""
    top_files = "".join(map(tree.text, ("WORKSPACE", "MODULE.bazel", "BUILD.bazel")))
    named_json = re.findall(r'"(?://:)?([\w.-]+\.json)"', top_files)
    # A wheel in dist/ replaces a locked requirement, such as the numpy whose headers jaxlib is compiled with.
    return ["", "dist/[!j]*.whl", *named_json]


def caveats(tree: Tree, rocm_label: str, compiles_jaxlib: bool) -> Iterator[str]:
    """What may surprise the user about this release, and does not stop a build."""
    name = f"jax_rocm{rocm_label}_plugin"
    deciding = tree.text("jaxlib/tools/BUILD.bazel" if tree.has_wheel_rules else "jax_plugins/rocm/__init__.py")
    if numbers(tree.version) > numbers(_NEWEST_TRIED):
        yield f"JAX {tree.version} is newer than any that this tool was tried with ({_NEWEST_TRIED})"
    elif "jax_rocm60_plugin" in deciding and name not in deciding:
        if tree.has_wheel_rules:
            yield f"JAX {tree.version} names its wheels jax_rocm60_* whichever ROCm they are built for"
        else:
            yield f"JAX {tree.version} loads only jax_rocm60_plugin, so it has to be patched to load {name}"
    # A fork may have patched jaxlib's list of plugins, but that is of no use beside the published jaxlib.
    is_listed = rocm_label in ("60", "7") or (compiles_jaxlib and name in tree.text("jaxlib/plugin_support.py"))
    if not is_listed and numbers(tree.version) <= numbers(_LAST_WITH_FIXED_PLUGINS):
        yield (
            f"the jaxlib of JAX {tree.version} loads only rocm7 and rocm60 plugins, so it will not find {name}; "
            "use a newer JAX, or add that name to jaxlib/plugin_support.py and pass --wheels jaxlib,plugin,pjrt"
        )


def _configs(bazelrc: str) -> Set[str]:
    return set(re.findall(r"(?m)^(?:build|common):(\w+)", bazelrc))
