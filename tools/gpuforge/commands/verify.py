"""`verify`: check an output against its receipt, and optionally against a second build."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from gpuforge import TOOLS, __version__
from gpuforge.base import command_line, console, credentials, digests, locations, processes, receipts, text
from gpuforge.checkouts import comparison
from gpuforge.errors import BuildError, ForgeError, MismatchError, UsageError

_listed = partial(console.listed, most=20)


def parser() -> argparse.ArgumentParser:
    result = command_line.Parser(prog="gpuforge verify", description="Check an output against its receipt.")
    result.add_argument("path", type=Path, metavar="PATH", help="what a tool printed, its folder, or its receipt")
    result.add_argument("--rebuild", action="store_true", help="also make it again elsewhere, and compare the bytes")
    result.add_argument("--json", action="store_true", help="print one JSON object")
    return result


def main(argv: Sequence[str] | None = None) -> int:
    return console.guard(lambda: _verify(parser().parse_args(argv)))


def _locate(path: Path) -> tuple[Path, Path]:
    """The absolute name by which a receipt knows `path`, and that receipt's file."""
    for name in _names(path):
        if name.is_file() and (name.name == receipts.NAME or name.name.endswith(receipts.SUFFIX)):
            return name, name
        # A checkout's own receipt comes first, so that one planted among its files cannot speak for it.
        for file in map(receipts.inside, (name / ".git", name)):
            if not name.is_symlink() and file.is_file():
                return name, file
        for file in [receipts.beside(name), *map(receipts.inside, name.parents)] if name.name else []:
            if file.is_file() and name.relative_to(file.parent).as_posix() in receipts.read(file).outputs:
                return name, file
    path.stat()  # For a path that leads nowhere, the system's own error says more.
    raise UsageError(f"no receipt lists {path}", "name what a gpuforge tool printed, with its receipt still beside it")


def _names(path: Path) -> Iterator[Path]:
    """`path` and each link's target in turn. A receipt may stand beside a link, or beside its target."""
    seen = set()
    while (path := Path(os.path.normpath(Path(os.path.realpath(path.parent), path.name)))) not in seen:
        seen.add(path)
        yield path
        if path.is_symlink():
            path = path.parent / os.readlink(path)


def _verify(options: argparse.Namespace) -> None:
    path, file = _locate(options.path)
    folder = file.parent.parent if file.parent.name == ".git" else file.parent
    receipt = receipts.read(file)
    changed = _changed(receipt, folder)
    is_rebuilt = options.rebuild and not changed
    outputs, inputs = _rebuild(receipt, file, folder) if is_rebuilt else (None, None)
    details = {
        "ok": not changed and not outputs,
        "tool": receipt.tool,
        "receipt": file,
        "outputs": sorted(receipt.outputs),
        "changed": changed,
        "rebuild_differs": outputs,
        "inputs_differ": inputs,
    }
    console.result([path] if details["ok"] else [], details, as_json=options.json)
    if changed:
        cause = f"changed, missing or added since {file} was written: {_listed(changed)}"
        raise MismatchError(cause, "restore what was changed, or build the output again")
    if outputs:
        raise _blame(outputs, inputs, file)
    if inputs:
        console.note(f"these inputs are not as recorded, but give the same bytes: {_listed(inputs)}")
    console.note(f"{len(receipt.outputs)} output(s) match the receipt{' and a second build' if is_rebuilt else ''}")


def _changed(receipt: receipts.Receipt, folder: Path) -> list[str]:
    """Every byte is read now: the hashes that a rerun remembers by a file's times are not good enough here."""
    changed = receipts.changed(receipt, folder, digests.of_content)
    for name, digest in {**receipt.outputs, **receipt.byproducts}.items():
        if isinstance(digest, str):
            continue
        if "gitCommit" not in digest:
            raise UsageError(f"the receipt has no digest of {name} that this release knows", "upgrade gpuforge")
        # A checkout's receipt lists each submodule that was checked out as an input, by its path.
        changed += comparison.changed_since(folder, digest["gitCommit"], receipt.inputs)
    return changed


def _rebuild(receipt: receipts.Receipt, file: Path, folder: Path) -> tuple[list[str], list[str]]:
    """The names of the outputs, and of the inputs, on which a second build does not agree with the receipt."""
    if receipt.tool not in TOOLS:
        raise UsageError(f"{file} is from an unknown tool, {receipt.tool!r}", "upgrade gpuforge")
    if not any(receipts.OUTPUT in argument for argument in receipt.arguments):
        raise UsageError(f"{file} does not say how to build elsewhere", "verify without --rebuild")
    with tempfile.TemporaryDirectory(prefix="gpuforge-rebuild-") as parent:
        scratch = Path(parent, "output").resolve()
        scratch.mkdir()
        arguments = [argument.replace(receipts.OUTPUT, str(scratch)) for argument in receipt.arguments]
        shown = processes.quoted([receipt.tool.replace("_", "-"), *arguments])
        console.note(f"rebuilding: {credentials.masked(shown)}")
        argv = [sys.executable, "-P", "-m", receipt.tool, *arguments]
        if code := processes.call(argv, cwd=folder, env=_rebuild_environment(), stdout=2):
            raise _failure(code)
        second_file = scratch / file.relative_to(folder)
        if not second_file.is_file():
            cause = f"the command line in {file} does not make this output, so it cannot be trusted"
            raise MismatchError(cause, "build the output again")
        second = receipts.read(second_file)
        differing = {name for name, digest in receipt.outputs.items() if second.outputs.get(name) != digest}
        # The files are held against the second receipt too, since the first may have been made to leave some out.
        # A byproduct may have been put elsewhere, and may have the first build's bytes.
        present = [name for name in second.byproducts if (folder / name).exists()]
        byproducts = {name: receipt.byproducts.get(name, second.byproducts[name]) for name in present}
        differing.update(_changed(second, scratch), _changed(second._replace(byproducts=byproducts), folder))
    # A receipt names a source file from its own folder, so one file can have another name in each receipt.
    names = {os.path.normpath(folder / name): name for name in receipt.inputs}
    again = {names.get(os.path.normpath(scratch / name), name): digest for name, digest in second.inputs.items()}
    inputs = {name for name in (*receipt.inputs, *again) if receipt.inputs.get(name) != again.get(name)}
    return sorted(differing), sorted(inputs)


def _rebuild_environment() -> dict[str, str]:
    """The rebuild runs in the output's folder, where a relative search path would find the output's own programs."""
    env = os.environ | {receipts.REBUILD: "1", "GPUFORGE_CACHE": str(locations.cache())}
    for name in ("PATH", "PYTHONPATH"):
        if env.get(name):
            env[name] = os.pathsep.join(map(os.path.abspath, env[name].split(os.pathsep)))
    return env


def _failure(code: int) -> ForgeError:
    """The tool has said what went wrong. Only its refusal of an input points at the inputs."""
    refused_input = code in (UsageError.exit_code, MismatchError.exit_code)
    fix = "put its inputs back as they were, relative to the output" if refused_input else "correct what it reports"
    error = BuildError("the second build failed, so it says nothing about this output", fix)
    error.exit_code = code
    return error


def _blame(outputs: list[str], inputs: list[str] | None, file: Path) -> ForgeError:
    cause = f"a second build gives other bytes for: {_listed(outputs)}"
    if inputs:
        fix = "restore those inputs and verify again; if you have not changed them, do not trust this output"
        return MismatchError(f"{cause}\nthese inputs are not what the receipt records: {_listed(inputs)}", fix)
    cause += "\nthe inputs are as recorded"
    run = text.read_json(file, errors="surrogateescape")["predicate"].get("runDetails", {})
    if (release := run.get("builder", {}).get("version", {}).get("gpuforge", __version__)) != __version__:
        fix = "verify it with that release; until then, do not trust this output"
        return MismatchError(f"{cause}, but gpuforge {release} made it, and this is {__version__}", fix)
    return MismatchError(f"{cause}, so this output cannot be trusted", "remove it and build it again")
