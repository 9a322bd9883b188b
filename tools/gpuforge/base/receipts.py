"""Receipts: in-toto statements with SLSA provenance, which say what an output was made from, and how."""

import os
from typing import TYPE_CHECKING, Any, Dict, Iterable, List, Mapping, NamedTuple, Optional, Sequence, Union

from gpuforge import __version__
from gpuforge.base import digests, rebuilds, shapes, text
from gpuforge.base.roots import StrPath
from gpuforge.errors import UsageError

if TYPE_CHECKING:
    from pathlib import Path

FORMAT = 1
NAME = "gpuforge-receipt.json"
SUFFIX = ".receipt.json"
# In a receipt's arguments: the empty folder that a rebuild writes to.
OUTPUT = "{output}"

_STATEMENT = "https://in-toto.io/Statement/v1"
_PROVENANCE = "https://slsa.dev/provenance/v1"
_BUILD_TYPE = "urn:gpuforge:build:"
_REMOVE = "remove it and build again"
_DESCRIPTORS = [{"name": str, "digest": {str: str}}]
_VERSIONED = {"predicate": {"buildDefinition": {"internalParameters": dict}}}
_DEFINITION = {
    "buildType": str,
    "externalParameters": {"arguments": [str]},
    "internalParameters": {"key": str, "commands": [[str]], "details": dict},
    "resolvedDependencies": _DESCRIPTORS,
}
_SHAPE = {"subject": _DESCRIPTORS, "predicate": {"buildDefinition": _DEFINITION}}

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

    def to_bytes(self) -> bytes:
        internal = {"format": FORMAT, "key": self.key, "commands": self.commands, "details": self.details}
        definition = {
            "buildType": _BUILD_TYPE + self.tool,
            "externalParameters": {"arguments": self.arguments},
            "internalParameters": internal,
            "resolvedDependencies": _descriptors(self.inputs),
        }
        builder = {"id": "urn:gpuforge", "version": {"gpuforge": __version__}}
        return text.to_json(
            {
                "_type": _STATEMENT,
                "subject": _descriptors(self.outputs),
                "predicateType": _PROVENANCE,
                "predicate": {"buildDefinition": definition, "runDetails": {"builder": builder}},
            }
        )


def inside(folder: "Path") -> "Path":
    """Where the receipt of an output folder is."""
    return folder / NAME


def beside(file: "Path") -> "Path":
    """Where the receipt of an output file is."""
    return file.with_name(file.name + SUFFIX)


def read(path: StrPath, *, tool: Optional[str] = None, details: object = dict) -> Receipt:
    """The receipt at `path`. It must be that `tool`'s, and its details must have that shape (see `shapes`)."""
    statement = text.read_json(path, errors="surrogateescape")
    foreign = f"{path} is not a gpuforge receipt"
    shapes.check(statement, _VERSIONED, foreign, _REMOVE)
    definition = statement["predicate"]["buildDefinition"]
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
    )
    if not receipt.outputs or not all(map(stays_inside, receipt.outputs)):
        raise UsageError(f"{path} names no output, or one outside its folder", _REMOVE)
    if not all(map(_can_be_passed, [*receipt.outputs, *receipt.arguments])):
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
    receipt = None if rebuilds.rebuilding() else read_if_any(path, tool=tool)
    if receipt is None or receipt.key != key or shapes.mismatch(receipt.details, details):
        return None
    return None if changed(receipt, os.path.dirname(path)) else receipt


def changed(receipt: Receipt, folder: StrPath) -> List[str]:
    """The output files in `folder` that are missing or are not what the receipt records."""

    def is_intact(path: str, digest: str) -> bool:
        return os.path.isfile(path) and digests.of_file(path) == digest

    return [
        name
        for name, digest in receipt.outputs.items()
        if isinstance(digest, str) and not is_intact(os.path.join(folder, name), digest)
    ]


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


def _can_be_passed(value: str) -> bool:
    """JSON can spell strings that the system takes neither as a path nor as an argument."""
    try:
        return b"\0" not in text.encoded(value)
    except UnicodeError:
        return False


def _descriptors(named: Mapping[str, Digest]) -> List[Dict[str, object]]:
    return [
        {"name": name, "digest": {"sha256": digest} if isinstance(digest, str) else dict(digest)}
        for name, digest in sorted(named.items())
    ]


def _by_name(descriptors: Iterable[Mapping[str, Any]]) -> Dict[str, Digest]:
    named: Dict[str, Digest] = {}
    for descriptor in descriptors:
        digest = {algorithm: value.lower() for algorithm, value in descriptor["digest"].items()}
        named[descriptor["name"]] = digest.get("sha256", digest)
    return named
