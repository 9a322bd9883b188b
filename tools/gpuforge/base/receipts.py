"""Receipts: in-toto statements with SLSA provenance, which say what an output was made from, and how."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from gpuforge import __version__
from gpuforge.base import digests, rebuilds, text
from gpuforge.errors import UsageError

FORMAT = 1
NAME = "gpuforge-receipt.json"
SUFFIX = ".receipt.json"
# In a receipt's arguments: the empty folder that a rebuild writes to.
OUTPUT = "{output}"

_STATEMENT = "https://in-toto.io/Statement/v1"
_PROVENANCE = "https://slsa.dev/provenance/v1"
_BUILD_TYPE = "urn:gpuforge:build:"

# A SHA-256, or in-toto's digest set for anything else, such as {"gitCommit": ...}.
Digest = str | Mapping[str, str]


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


def inside(folder: Path) -> Path:
    """Where the receipt of an output folder is."""
    return folder / NAME


def beside(file: Path) -> Path:
    """Where the receipt of an output file is."""
    return file.with_name(file.name + SUFFIX)


def read(path: Path) -> Receipt:
    statement = text.read_json(path)
    try:
        definition = statement["predicate"]["buildDefinition"]
        internal = definition["internalParameters"]
        text.check_format(path, internal["format"], FORMAT)
        receipt = Receipt(
            tool=definition["buildType"].removeprefix(_BUILD_TYPE),
            key=internal["key"],
            outputs=_by_name(statement["subject"]),
            arguments=[*map(os.fspath, definition["externalParameters"]["arguments"])],
            inputs=_by_name(definition["resolvedDependencies"]),
            commands=internal["commands"],
            details=dict(internal["details"]),
        )
        names = [PureWindowsPath(name) for name in receipt.outputs]
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise UsageError(f"{path} is not a gpuforge receipt ({error!r})", "remove it and build again") from None
    if not names or any(name.anchor or ".." in name.parts for name in names):
        raise UsageError(f"{path} names no output, or one outside its folder", "remove it and build again")
    return receipt


def current(path: Path, key: str) -> Receipt | None:
    """The receipt at `path`, if it is for `key` and its outputs are intact: then there is nothing to do."""
    if rebuilds.rebuilding() or not path.exists():
        return None
    receipt = read(path)
    return receipt if receipt.key == key and not changed(receipt, path.parent) else None


def changed(receipt: Receipt, folder: Path) -> list[str]:
    """The output files in `folder` that are missing or are not what the receipt records."""
    return [
        name
        for name, digest in receipt.outputs.items()
        if isinstance(digest, str) and not ((folder / name).is_file() and digests.of_file(folder / name) == digest)
    ]


def relative(path: Path, folder: Path) -> str:
    """How the arguments of a receipt in the output `folder` name the input `path`."""
    try:
        name = Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return str(path.resolve())
    return f"./{name}" if name.startswith("-") else name


def toolchain_inputs(*names: str) -> dict[str, str]:
    """The packages of these toolchains, for a receipt's inputs."""
    from gpuforge.provision import toolchains

    return {package["file"]: package["sha256"] for name in names for package in toolchains.packages(name)}


def _descriptors(named: Mapping[str, Digest]) -> list[dict[str, object]]:
    return [
        {"name": name, "digest": {"sha256": digest} if isinstance(digest, str) else dict(digest)}
        for name, digest in sorted(named.items())
    ]


def _by_name(descriptors: Iterable[Mapping[str, Any]]) -> dict[str, Digest]:
    named: dict[str, Digest] = {}
    for descriptor in descriptors:
        digest = {algorithm: value.lower() for algorithm, value in descriptor["digest"].items()}
        named[descriptor["name"]] = digest.get("sha256", digest)
    return named
