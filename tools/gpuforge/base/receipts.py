"""Receipts: in-toto statements with SLSA provenance, which say what an output was made from, and how."""

import fnmatch
import os
import re
import stat
from pathlib import Path
from typing import Any, Callable, Collection, Dict, Iterable, List, Mapping, NamedTuple, Optional, Sequence, Set, Union

from gpuforge import __version__
from gpuforge.base import digests, shapes, text
from gpuforge.base.locations import StrPath
from gpuforge.errors import UsageError

FORMAT = 1
NAME = "gpuforge-receipt.json"
SUFFIX = ".receipt.json"
# In a receipt's arguments: the empty folder that a rebuild writes to.
OUTPUT = "{output}"
# The variable with which `verify --rebuild` tells a tool that earlier results do not count.
REBUILD = "GPUFORGE_REBUILD"

_STATEMENT = "https://in-toto.io/Statement/v1"
_PROVENANCE = "https://slsa.dev/provenance/v1"
_BUILD_TYPE = "urn:gpuforge:build:"
_REMOVE = "remove it and build again"
_DESCRIPTORS = [{"name": str, "digest": {str: str}, "annotations?": dict}]
_VERSIONED = {"predicate": {"buildDefinition": {"internalParameters": dict}}}
_DEFINITION = {
    "buildType": str,
    "externalParameters": {"arguments": [str]},
    "internalParameters": {"key": str, "commands": [[str]], "details": dict, "owns?": [str]},
    "resolvedDependencies": _DESCRIPTORS,
}
_RUN = {"builder?": {"version?": {str: str}}, "byproducts?": _DESCRIPTORS}
_SHAPE = {"subject": _DESCRIPTORS, "predicate": {"buildDefinition": _DEFINITION, "runDetails?": _RUN}}
# The names that no receipt lists: receipts, the user's edits that were set aside, and our own locks and drafts.
_NEVER_A_LEFTOVER = rf"{re.escape(NAME)}|.*{re.escape(SUFFIX)}|.*\.edited(-\d+)?|\..*\.gpuforge-\w+"

# A SHA-256, or in-toto's digest set for anything else, such as {"gitCommit": ...}.
Digest = Union[str, Mapping[str, str]]


class Receipt(NamedTuple):
    tool: str
    # The hash of all that decides the outputs: if it is unchanged and they are intact, there is nothing to do.
    key: str
    # By their names relative to the output folder, with forward slashes.
    outputs: Mapping[str, Digest]
    # The tool's command line that makes the outputs again, in OUTPUT, when it is run in the output folder.
    arguments: Sequence[str]
    # Sources, wheels and toolchains.
    inputs: Mapping[str, Digest]
    commands: Sequence[Sequence[str]] = ()
    # Whatever else the tool needs to answer an unchanged rerun.
    details: Mapping[str, Any] = {}
    # Files that are checked as outputs are, but that a second build may give other bytes for.
    byproducts: Mapping[str, Digest] = {}
    # The outputs that must be executable.
    programs: Collection[str] = ()
    # Shell patterns, in which `*` also matches `/`. A file that matches one and is not listed here is a leftover.
    owns: Sequence[str] = ()

    def to_bytes(self) -> bytes:
        internal = {"format": FORMAT, "key": self.key, "commands": self.commands, "details": self.details}
        if self.owns:
            internal["owns"] = self.owns
        definition = {
            "buildType": _BUILD_TYPE + self.tool,
            "externalParameters": {"arguments": self.arguments},
            "internalParameters": internal,
            "resolvedDependencies": _descriptors(self.inputs),
        }
        run: Dict[str, object] = {"builder": {"id": "urn:gpuforge", "version": {"gpuforge": __version__}}}
        if self.byproducts:
            run["byproducts"] = _descriptors(self.byproducts)
        return text.to_json(
            {
                "_type": _STATEMENT,
                "subject": _descriptors(self.outputs, set(self.programs)),
                "predicateType": _PROVENANCE,
                "predicate": {"buildDefinition": definition, "runDetails": run},
            }
        )


def rebuilding() -> bool:
    """Whether earlier results must be made again. Downloads and toolchains may still be reused."""
    return os.environ.get(REBUILD) == "1"


def inside(folder: Path) -> Path:
    """Where the receipt of an output folder is."""
    return folder / NAME


def beside(file: Path) -> Path:
    """Where the receipt of an output file is."""
    return file.with_name(file.name + SUFFIX)


def read(path: StrPath, *, tool: Optional[str] = None, details: object = dict) -> Receipt:
    """The receipt at `path`. It must be that `tool`'s, and its details must have that shape (see `shapes`)."""
    statement = text.read_json(path, errors="surrogateescape")
    foreign = f"{path} is not a gpuforge receipt"
    shapes.check(statement, _VERSIONED, foreign, _REMOVE)
    definition, run = statement["predicate"]["buildDefinition"], statement["predicate"].get("runDetails", {})
    internal = definition["internalParameters"]
    text.check_format(path, internal.get("format"), FORMAT)
    shapes.check(statement, _SHAPE, foreign, _REMOVE)
    receipt = Receipt(
        tool=definition["buildType"].replace(_BUILD_TYPE, "", 1),
        key=internal["key"],
        outputs=_by_name(statement["subject"]),
        arguments=definition["externalParameters"]["arguments"],
        inputs=_by_name(definition["resolvedDependencies"]),
        commands=internal["commands"],
        details=internal["details"],
        byproducts=_by_name(run.get("byproducts", [])),
        programs=tuple(each["name"] for each in statement["subject"] if each.get("annotations", {}).get("executable")),
        owns=tuple(internal.get("owns", ())),
    )
    names = [*receipt.outputs, *receipt.byproducts]
    if not receipt.outputs or not all(map(stays_inside, names)):
        raise UsageError(f"{path} names no output, or one outside its folder", _REMOVE)
    # JSON can spell characters that the system takes neither in a path nor in an argument.
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", "".join([*names, *receipt.arguments])):
        raise UsageError(f"{foreign}: a name or an argument holds a character that none can", _REMOVE)
    if tool and receipt.tool != tool:
        raise UsageError(f"{path} belongs to the output of another tool, {receipt.tool}", "name another output")
    shapes.check({"details": receipt.details}, {"details": details}, path, _REMOVE)
    return receipt


def read_if_any(path: StrPath, *, tool: Optional[str] = None, details: object = dict) -> Optional[Receipt]:
    """The receipt that an earlier build left at the destination, if there was one."""
    return read(path, tool=tool, details=details) if os.path.exists(path) else None


def current(path: StrPath, key: str, *, tool: Optional[str] = None, details: object = dict) -> Optional[Receipt]:
    """The receipt at `path`, if it is for `key` and its outputs are intact: then there is nothing to do.

    If its details lack that shape, it cannot answer for the outputs, and the work is done again.
    """
    receipt = None if rebuilding() else read_if_any(path, tool=tool)
    if receipt is None or receipt.key != key or shapes.mismatch(receipt.details, details):
        return None
    return None if changed(receipt, os.path.dirname(path)) else receipt


def changed(receipt: Receipt, folder: StrPath, digest_of: Optional[Callable[[str], str]] = None) -> List[str]:
    """The files in `folder` that are missing, are not what the receipt records, or are leftovers."""
    programs = set() if os.name == "nt" else set(receipt.programs)

    def is_intact(name: str, digest: str) -> bool:
        path = os.path.join(folder, name)
        if not os.path.isfile(path) or (name in programs and not os.stat(path).st_mode & stat.S_IXUSR):
            return False
        return (digest_of or digests.of_file)(path) == digest

    listed = {**receipt.outputs, **receipt.byproducts}
    damaged = [name for name, digest in listed.items() if isinstance(digest, str) and not is_intact(name, digest)]
    return damaged + leftovers(receipt, folder)


def leftovers(receipt: Receipt, folder: StrPath) -> List[str]:
    """The files in `folder` whose names the output owns, but that are no part of it."""
    found: Set[str] = set()
    for parent, subfolders, names in os.walk(folder) if receipt.owns else ():
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        found.update(prefix + name for name in names if not re.fullmatch(_NEVER_A_LEFTOVER, name))
    unlisted = found - receipt.outputs.keys() - receipt.byproducts.keys()
    return sorted({name for pattern in receipt.owns for name in fnmatch.filter(unlisted, pattern)})


def relative(path: StrPath, folder: StrPath) -> str:
    """How the arguments of a receipt in the output `folder` name the input `path`."""
    try:
        name = os.path.relpath(os.path.realpath(path), os.path.realpath(folder)).replace(os.sep, "/")
    except ValueError:  # It is on another drive.
        return os.path.realpath(path)
    return f"./{name}" if name.startswith("-") else name


def stays_inside(name: str) -> bool:
    """Whether a relative name stays in its folder on every system, with either kind of slash and drive letters."""
    parts = name.replace("\\", "/").split("/")
    return parts[0] != "" and ".." not in parts and name[1:2] != ":"


def _descriptors(named: Mapping[str, Digest], programs: Collection[str] = ()) -> List[Dict[str, object]]:
    descriptors: List[Dict[str, object]] = []
    for name, digest in sorted(named.items()):
        descriptors.append({"name": name, "digest": {"sha256": digest} if isinstance(digest, str) else dict(digest)})
        if name in programs:
            descriptors[-1]["annotations"] = {"executable": True}
    return descriptors


def _by_name(descriptors: Iterable[Mapping[str, Any]]) -> Dict[str, Digest]:
    named: Dict[str, Digest] = {}
    for descriptor in descriptors:
        digest = {algorithm: value.lower() for algorithm, value in descriptor["digest"].items()}
        named[descriptor["name"]] = digest.get("sha256", digest)
    return named
