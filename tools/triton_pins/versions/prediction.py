"""The wheel's version, and what to change if it is invalid or is not the one that PyTorch requires."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping

from packaging.version import Version

from triton_pins.planning.pin import ANY_ROCM, Requirement
from triton_pins.versions import setup_py
from triton_pins.versions.report import INIT_FILE, SETUP_FILES, SUFFIX_VARIABLE, Build, Report

# The version that a build gives.
Rule = Callable[[Build], str]

# It stands for the suffix that TheRock's build will add, where that has not been given.
_SOME_SUFFIX = "+rocm"
_SWITCH = "run `git switch --create release` in the checkout before the build"


def predict(build: Build, files: Mapping[str, bytes]) -> Report:
    init = re.search(rb"""^__version__ *= *["']([\w.+!-]+)["']""", files.get(INIT_FILE, b""), re.MULTILINE)
    declared = init[1].decode() if init else None
    try:
        source = next((name for name in SETUP_FILES if name in files), "")
        if not (rule := setup_py.rule(files.get(source, b""))):
            if not declared:
                return Report()
            source, rule = INIT_FILE, functools.partial(_usual, declared)
        version = rule(build)
        report = Report(normalized(version) or version, source, tuple(_warnings(build, source, rule)))
    except setup_py.UnknownError as error:
        report = Report(version_warnings=(f"the wheel's version is unknown: in Triton's setup.py, {error}",))
    if declared and (warning := _init_warning(declared, report, build.required)):
        return report._replace(version_warnings=(*report.version_warnings, warning))
    return report


def is_release(version: str, required: Requirement) -> bool:
    """Whether the part of `version` before any `+` is what is required."""
    own, wanted = (normalized(each.partition("+")[0]) for each in (version, required.version))
    if not own or not wanted:
        return False
    if required.is_minimum:
        fixed = Version(wanted).release[:-1]
        return Version(own) >= Version(wanted) and Version(own).release[: len(fixed)] == fixed
    return Version(own) == Version(wanted)


def normalized(version: str) -> str | None:
    """`version` as a wheel spells it, or None if it is invalid."""
    try:
        return str(Version(version))
    except ValueError:
        return None


def _init_warning(declared: str, report: Report, required: Requirement | None) -> str | None:
    """PyTorch's wheel script looks for the version in `__init__.py`, and Triton reports that one when it runs."""
    if report.wheel_version:
        other, expected = f"its {report.version_source}", Requirement(report.wheel_version, None, None)
    elif required:
        other, expected = "PyTorch", required._replace(version=required.replaces or required.version)
    else:
        return None
    if not normalized(own := expected.version.partition("+")[0]) or is_release(declared, expected):
        return None
    return (
        f"Triton's {INIT_FILE} says {declared}, and {other} says {own}. PyTorch's build_triton_wheel.py stops "
        f"unless that file has the required version\nfix: pin a commit in which they agree, or patch {INIT_FILE}"
    )


def _usual(version: str, build: Build) -> str:
    """Where `setup.py` states no version, the suffixes are taken to be those of Triton 3.6."""
    if (build.branch or "").startswith("release"):
        return version + build.suffix
    return f"{version}+git{build.head[:8]}{build.suffix.replace('+', '-')}"


def _warnings(build: Build, source: str, rule: Rule) -> Iterator[str]:
    version = rule(build)
    if not normalized(version):
        yield f"the Triton wheel's version would be {version}, which is invalid\nfix: {_make_valid(build, rule)}"
    elif build.by_therock and not build.suffix and not normalized(rule(trial := build._replace(suffix=_SOME_SUFFIX))):
        yield (
            f"with the suffix that TheRock's build adds, the Triton wheel's version would be {rule(trial)}..., "
            f"which is invalid\nfix: {_make_valid(trial, rule)}"
        )
    if not (required := build.required):
        return
    difference = f"the Triton wheel will be {normalized(version) or version}, but this PyTorch requires {required}"
    own, wanted = version.partition("+")[0], required.version.partition("+")[0]
    if normalized(own) and not is_release(version, required):
        fix = f"name a commit of Triton {wanted} with --repo-hashtag"
        if own == required.replaces:
            fix = f"build with PyTorch's build_triton_wheel.py, which writes {wanted} in the place of {own}"
        elif required.version_file:
            fix = f"write {own} in {required.version_file}, or pin a commit of Triton {wanted}"
        said = f"{required.version_file or 'torch'} says {wanted}"
        yield f"{difference}: {said}, and Triton's {source} says {own}\nfix: {fix}"
    # TheRock has torch require the wheel that it built, so its own suffix is no difference.
    compared = build._replace(suffix="") if build.by_therock else build
    local = required.version.partition("+")[2]
    if normalized(version) and not _has_local(rule(compared), local):
        if ANY_ROCM in local:
            difference += ", where X.Y.Z is ROCm's version"
        elif not local:
            difference += " (pip accepts that, but it is not the release's own version)"
        yield f"{difference}\nfix: {_make_equal(compared, rule, local)}"


def _make_valid(build: Build, rule: Rule) -> str:
    bare = build.suffix.lstrip("+.-").replace("+", ".")
    # TheRock gives torch the same suffix, so there it must keep its `+`.
    suffixes = [] if build.by_therock else [f".{bare}", f"+{bare}"]
    if not build.suffix.startswith("+"):
        suffixes.append(f"+{bare}")
    for suffix in suffixes:
        if normalized(rule(build._replace(suffix=suffix))):
            return _set_suffix(build, suffix)
    if normalized(rule(build._replace(branch="release"))):
        return f"{_SWITCH}, which leaves out Triton's own `+git`"
    if normalized(rule(build._replace(suffix=f".{bare}"))):
        return f"build Triton with {SUFFIX_VARIABLE}=.{bare}, since its setup.py adds a `+` of its own"
    return "use a suffix of letters, digits and dots, with one `+` in the whole version"


def _make_equal(build: Build, rule: Rule, local: str) -> str:
    """The fewest changes that give the local version `local`."""
    suffix = f"+{local}" if local else ""
    changes: list[tuple[Build, list[str]]] = [(build, [])]
    if not build.is_patched:
        changes.append((build._replace(head=build.commit), ["check out with --no-commit-hipify"]))
    if not local or not build.by_therock:
        changes.append((build._replace(branch="release"), [_SWITCH]))
    for changed, steps in changes:
        for trial in dict.fromkeys((build.suffix, "", suffix)):
            if _has_local(rule(changed._replace(suffix=trial)), local):
                return ", and ".join(steps if trial == build.suffix else [*steps, _set_suffix(build, trial)])
    if local and rule(build._replace(suffix=suffix)) == rule(build._replace(suffix="")):
        return f"build with PyTorch's build_triton_wheel.py, since this setup.py does not read {SUFFIX_VARIABLE}"
    if build.is_patched:
        return "commit the patches to a fork and pin that commit, or have torch require the wheel that is built"
    return "have torch require the wheel that is built, through PYTORCH_EXTRA_INSTALL_REQUIREMENTS"


def _set_suffix(build: Build, suffix: str) -> str:
    if build.by_therock:
        return f"give TheRock's build a --version-suffix that starts with {suffix}"
    return f"build with {SUFFIX_VARIABLE}={suffix}" if suffix else f"build without {SUFFIX_VARIABLE}"


def _has_local(version: str, local: str) -> bool:
    """Whether `version` is valid, and has `local` after its `+`."""
    if ANY_ROCM in local:
        version = re.sub(r"rocm\d+\.\d+\.\d+", ANY_ROCM, version)
    found = normalized(version)
    return found is not None and found.partition("+")[2] == (normalized(f"0+{local}") or "").partition("+")[2]
