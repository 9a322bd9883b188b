"""A Python and the packages that it can import. No code of theirs is run, not even that of a .pth file."""

import csv
import glob
import json
import os
import re
import shutil
import sys
from typing import Dict, Iterator, List, NamedTuple, Sequence, Set

from gpuforge.audit import packages, wheels
from gpuforge.audit.packages import Package
from gpuforge.base import console, processes, text
from gpuforge.errors import MissingError, Problems

# With -S, `site` has not run. It is run here, without the steps that would execute code from site-packages.
# The standard library is left out of the answer.
_QUESTION = """
import sys
sys.path = list(filter(None, sys.path))
import importlib.machinery, json, os, site
site.addpackage = site.execsitecustomize = site.execusercustomize = lambda *arguments, **options: None
site._read_pthstart_file = site.addpackage
site.main()
standard = os.path.dirname(os.__file__)
folders = [each for each in sys.path if each not in (standard, os.path.join(standard, "lib-dynload"))]
print("\\nanswer " + json.dumps([sys.executable, folders, importlib.machinery.EXTENSION_SUFFIXES]))
"""
_IMPORT_HOOK = re.compile(r"[^/\\]*(\.pth|editable[^/\\]*\.py)")
_NAME_ONE = "name a Python, or a virtual environment"


class Python(NamedTuple):
    # Empty for an environment of Windows that is read on another system.
    program: str
    import_path: List[str]
    # How the files of its extension modules end. Empty if that is not known.
    suffixes: List[str]
    is_windows: bool

    @property
    def label(self) -> str:
        return self.program or self.site_packages

    @property
    def site_packages(self) -> str:
        """Where a wheel would be installed."""
        folders = [each for each in self.import_path if each.endswith(("site-packages", "dist-packages"))]
        return (folders or self.import_path or [os.sep])[0]


def active() -> str:
    """The Python that the user's shell would start, which need not be the one that runs this tool."""
    return os.environ.get("VIRTUAL_ENV") or shutil.which("python") or shutil.which("python3") or sys.executable


def find(name: str) -> Python:
    """`name` is a program, or the folder of an environment."""
    candidates = [name]
    if os.path.isdir(name):
        windows_packages = os.path.join(os.path.realpath(name), "Lib", "site-packages")
        if os.name != "nt" and os.path.isdir(windows_packages):
            return Python("", [windows_packages], [], is_windows=True)
        candidates = [os.path.join(name, each) for each in ("bin/python", "Scripts/python.exe", "python.exe")]
    program = next(filter(None, map(shutil.which, candidates)), None)
    if not program:
        raise MissingError(f"--installed {name} is not a program", _NAME_ONE)
    output = processes.stream([program, "-S", "-c", _QUESTION], step=f"running {name}", timeout=60)
    answer = re.search(r"(?m)^answer (\[.*\])\r?$", output)
    if not answer:
        raise MissingError(f"--installed {name} is not a Python", _NAME_ONE)
    executable, import_path, suffixes = json.loads(answer.group(1))
    folders = [os.path.realpath(folder) for folder in import_path if os.path.isdir(folder)]
    return Python(executable, sorted(set(folders), key=folders.index), suffixes, ".pyd" in suffixes)


def read(python: Python, problems: Problems, arriving: Sequence[Package] = ()) -> List[Package]:
    """Each package, whether or not it uses a GPU, but for those that a wheel among `arriving` would replace."""
    found: List[Package] = []
    hidden = {package.key for package in arriving if package.wheel}
    with console.progress(f"reading the packages of {python.label}"):
        for folder in python.import_path:
            found += _packages_in(folder, python.import_path, hidden, problems)
            hidden |= {package.key for package in found if package.distribution}
    return found


def at(path: str, problems: Problems) -> List[Package]:
    """What a path holds. A folder that packages were installed into, or a wheel unpacked into, gives each of them."""
    folder = os.path.realpath(path)
    if os.path.isdir(folder) and any(name.endswith(".dist-info") for name in os.listdir(folder)):
        return list(_packages_in(folder, [folder], set(), problems))
    return packages.read(path, problems)


def _packages_in(folder: str, import_path: List[str], hidden: Set[str], problems: Problems) -> Iterator[Package]:
    """A file belongs to the distribution whose RECORD lists it, or else to the top folder that it is in."""

    def is_not_importable(below: str) -> bool:
        return below in import_path or os.path.basename(below) in ("site-packages", "dist-packages", "__pycache__")

    unowned = set(filter(packages.may_be_binary, packages.walk(folder, problems, is_not_importable)))
    hooks = {name for name in os.listdir(folder) if name.endswith(".pth")}
    for info in sorted(name for name in os.listdir(folder) if name.endswith(".dist-info")):
        record = _text(os.path.join(folder, info, "RECORD")).replace("\0", "")
        listed = [os.path.normpath(row[0]) for row in csv.reader(record.splitlines()) if row]
        # Programs and libraries may also be installed outside site-packages, such as in the environment's lib/.
        outside = [name for name in listed if name.startswith("..") and os.path.isfile(os.path.join(folder, name))]
        names = sorted(unowned.intersection(listed)) + list(filter(packages.may_be_binary, outside))
        unowned.difference_update(listed)
        hooks.difference_update(listed)
        distribution, _, version = info[: -len(".dist-info")].rpartition("-")
        if packages.key_of(distribution) in hidden:
            continue
        for hook in filter(_IMPORT_HOOK.fullmatch, listed):
            names += _linked_files(folder, hook, import_path, problems)
        package = packages.of_files(os.path.join(folder, info), folder, names, problems)
        requires = wheels.requirements(_text(os.path.join(folder, info, "METADATA")).encode("ascii", "replace"))
        yield package._replace(distribution=distribution, version=version, requires=requires)
    owned: Dict[str, List[str]] = {hook: _linked_files(folder, hook, import_path, problems) for hook in hooks}
    for name in sorted(unowned):
        owned.setdefault(name.partition(os.sep)[0], []).append(name)
    for owner, names in sorted(owned.items()):
        package = packages.of_files(os.path.join(folder, owner), folder, names, problems)
        if package.binaries:
            yield package


def _linked_files(folder: str, hook: str, import_path: List[str], problems: Problems) -> List[str]:
    """The files that an editable install leaves in its project: a .pth file lists folders, and a finder quotes them."""
    content = _text(os.path.join(folder, hook))
    places: Set[str] = set()
    if hook.endswith(".pth"):
        lines = [line.strip() for line in content.splitlines() if not line.startswith(("#", "import "))]
        for root in {os.path.realpath(os.path.join(folder, line)) for line in lines if line} - set(import_path):
            places.update(filter(_is_importable, glob.glob(os.path.join(glob.escape(root), "*"))))
    else:
        for quoted in re.findall(r"""['"]((?:/|[A-Za-z]:\\\\)[^'"\n]{2,})['"]""", content):
            # A finder names an extension module that is not in a package without the end of its file's name.
            path = quoted.replace("\\\\", "\\")
            modules = filter(_is_importable, glob.iglob(glob.escape(path) + ".*"))
            places.update([path] if os.path.exists(path) else modules)
    places = {place for place in places if not place.startswith(os.path.join(folder, ""))}
    names = set(filter(os.path.isfile, places))
    for place in filter(os.path.isdir, places):
        names.update(os.path.join(place, name) for name in packages.walk(place, problems, is_environment))
    return sorted(filter(packages.may_be_binary, names))


def _is_importable(path: str) -> bool:
    """An extension module or a package. A namespace package has no __init__.py, so a build's folders go by name."""
    if path.endswith((".so", ".pyd")) or os.path.isfile(os.path.join(path, "__init__.py")):
        return True
    name = os.path.basename(path)
    is_named_so = name.isidentifier() and name not in ("build", "dist", "third_party", "node_modules", "__pycache__")
    return is_named_so and os.path.isdir(path) and not is_environment(path)


def is_environment(path: str) -> bool:
    return any(os.path.exists(os.path.join(path, name)) for name in ("pyvenv.cfg", "conda-meta"))


def _text(path: str) -> str:
    return text.read_if_any(path) or ""
