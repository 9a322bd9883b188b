"""Which Triton a PyTorch source tree pins, and which version its wheels require.

These rules have changed between releases, and ROCm's forks have their own, so they are read from the two scripts with
which the tree builds its wheels. Neither is run.
"""

import re
from pathlib import Path

from gpuforge.base import text
from gpuforge.errors import UsageError
from triton_pins.planning import pin

PINS = ".ci/docker/ci_commit_pins"
COMMIT_FILE = f"{PINS}/triton.txt"
VERSION_FILE = ".ci/docker/triton_version.txt"
# This script builds Triton's wheel.
WHEEL_SCRIPT = ".github/scripts/build_triton_wheel.py"
# This one writes torch's requirement, from PyTorch 2.3 on. It has moved, and the newer place comes first.
ENV_SCRIPTS = (".ci/pytorch/binary_populate_env.sh", ".circleci/scripts/binary_populate_env.sh")

# For each device, the script cuts a pin file short on one line, and writes the requirement on the next.
_NIGHTLY_RULE = re.compile(
    rf"^[ \t]*TRITON_SHORTHASH=\$\(cut -c1-(?P<digits>\d\d?) \S*?/(?P<file>{PINS}/[\w-]+\.txt)\"?\)"
    r"(?:\s*TRITON_REQUIREMENT=\"(?P<name>[\w${}-]+)(?P<form>[^;\"]*))?",
    re.MULTILINE,
)
_NIGHTLY_FORM = r"==\$\{TRITON_VERSION\}\+(\w*)\$\{TRITON_SHORTHASH\}"
_SCRIPT_SUFFIX = r"f\"(?:\{version\})?\+(rocm\{rocm_version\}[._])?(\w*)\{commit_hash\[:(\d\d?)\]\}\""


class UnknownRulesError(Exception):
    """The tree makes its requirement in a way that is not understood."""


class Tree:
    """A PyTorch tree, as it is built for one device."""

    def __init__(self, folder: Path, device: str, *, by_therock: bool) -> None:
        self._folder, self._device = folder, device
        # TheRock runs neither of the tree's scripts, and always builds from ROCm's fork of Triton.
        self._by_therock = by_therock
        self._wheel_script = text.read_if_any(folder / WHEEL_SCRIPT) or ""
        self._env_file = next((name for name in ENV_SCRIPTS if (folder / name).is_file()), ENV_SCRIPTS[0])
        self._env_script = text.read_if_any(folder / self._env_file) or ""
        found = _NIGHTLY_RULE.finditer(self._env_script)
        rules = {_device_of(f"{rule['name']} {rule['file']}"): rule for rule in found}
        self._rule = rules.get(device)
        # A device with no rule of its own may have its own pin file, but writes its version as CUDA does.
        self._version_rule = self._rule or rules.get("cuda")

    def chosen(self, origin: str | None, *, release: bool) -> pin.Pin:
        if not self._folder.is_dir():
            fix = "name one with --torch-dir, an installed torch with --installed, or a ref with --repo-hashtag"
            raise UsageError(f"there is no PyTorch checkout at {self._folder}", fix)
        if not (self._folder / COMMIT_FILE).exists() and (self._folder / ".github/ci_commit_pins/triton.txt").is_file():
            fix = "give the commit in its .github/ci_commit_pins/triton.txt with --repo-hashtag"
            raise UsageError(f"the rules of {self._folder} are unknown, since it is older than PyTorch 2.1", fix)
        # The scripts of 2023 know no release branch, and build the pinned commit for a release too.
        if release and not ("commit_hash" in self._wheel_script and "release/" not in self._wheel_script):
            origin, version = self._release_origin() if origin is None else origin, self._version()
            return pin.checked(origin, str(self._version_file()), *pin.release_branches(version), release=version)
        file = self._commit_file()
        chosen = pin.checked(pin.ORIGINS[self._device] if origin is None else origin, str(file), pin.only_line(file))
        return chosen._replace(nightly=not release)

    def requirement(self, *, release: bool) -> pin.Requirement | None:
        """None if torch requires no Triton for this device, or if the tree lacks the files that say which."""
        try:
            version = self._version()
            pinned = "" if release else pin.only_line(self._commit_file())
        except UsageError:
            return None
        if self._device == "cpu":
            return None
        file = str(self._version_file())
        # For a time ROCm's Triton had an older version in its source than the one that PyTorch gave its wheel.
        older = re.search(r"^ROCM_TRITION_VERSION = \"(.+)\"", self._wheel_script, re.MULTILINE)
        replaces = older[1] if older and self._device == "rocm" else None
        if release:
            names = re.findall(r"REQUIREMENT=\"([\w${}-]+)~=\$\{TRITON_VERSION\}", self._env_script)
            return pin.Requirement(version, file, file, self._device in map(_device_of, names), replaces)
        if not (pin.as_commit(pinned) or pin.as_short_hash(pinned)):
            raise UnknownRulesError(f"{self._commit_file()} holds {pinned}, which is not a commit's hash")
        prefix, digits, script = self._suffix(version)
        source = script and str(self._folder / script)
        return pin.Requirement(f"{version}+{prefix}{pinned[:digits].lower()}", file, source, replaces=replaces)

    def _suffix(self, version: str) -> tuple[str, int, str | None]:
        """What stands between a nightly's `+` and its hash, how many digits that has, and which script says so."""
        suffix = re.search(_SCRIPT_SUFFIX, self._wheel_script)
        # ROCm's forks change only the wheel script, and write torch's requirement elsewhere to match it.
        if suffix and suffix[1] and self._device == "rocm" and not self._by_therock:
            return f"{pin.ANY_ROCM}.{suffix[2]}", int(suffix[3]), WHEEL_SCRIPT
        if rule := self._version_rule:
            digits = int(rule["digits"])
            if form := re.fullmatch(_NIGHTLY_FORM, rule["form"] or ""):
                return form[1], digits, self._env_file
            if not rule["name"] and digits == 10:  # Ten digits have never had a prefix.
                return "", digits, self._env_file
        if "TRITON" in self._env_script:
            raise UnknownRulesError(f"the rule in {self._folder / self._env_file} is not understood")
        if suffix:
            return suffix[2], int(suffix[3]), WHEEL_SCRIPT
        # A sparse checkout has the pin files alone. The form changed while PyTorch was on Triton 3.2.
        if self._wheel_script or self._env_script or pin.series(version) == (3, 2):
            raise UnknownRulesError(f"no script in {self._folder} has a rule for it that is understood")
        return ("git", 8, None) if pin.series(version) > (3, 2) else ("", 10, None)

    def _commit_file(self) -> Path:
        if self._rule:
            return self._folder / self._rule["file"]
        own = self._folder / PINS / f"triton-{self._device}.txt"
        # ROCm had a pin of its own up to PyTorch 2.4. The wheel script tells if such a file is only a leftover.
        has_own = own.name in self._wheel_script if self._wheel_script else own.exists()
        return own if has_own or self._device in ("xpu", "cpu") else self._folder / COMMIT_FILE

    def _release_origin(self) -> str:
        """From 2.4 on, PyTorch builds ROCm's Triton from Triton's own branches. Those of ROCm's fork differ."""
        is_upstream = "openai/triton" in self._wheel_script or "triton-lang/triton" in self._wheel_script
        has_fork = re.search(r"ROCm\w*/triton", self._wheel_script)
        uses_own = self._device == "rocm" and is_upstream and not has_fork and not self._by_therock
        return pin.ORIGINS["cuda" if uses_own else self._device]

    def _version_file(self) -> Path:
        own = self._folder / f".ci/docker/triton_{self._device}_version.txt"
        return own if own.exists() else self._folder / VERSION_FILE

    def _version(self) -> str:
        if not re.fullmatch(r"[0-9]+\.[0-9]+([.+-]\S+)?", version := pin.only_line(file := self._version_file())):
            raise UsageError(f"{file} holds {version!r}, which is not a version", "write one such as 3.4.0")
        return version


def _device_of(names: str) -> str:
    return next((device for device in ("rocm", "xpu", "cpu", "windows") if device in names.lower()), "cuda")
