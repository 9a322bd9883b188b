"""`verify`: check an output against its receipt, and optionally against a second build."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuforge import TOOLS
from gpuforge.base import console, processes, rebuilds, receipts
from gpuforge.errors import BuildError, MismatchError, UsageError


class Output(NamedTuple):
    """A receipt's file, and the folder that its names are relative to."""

    receipt_file: Path
    folder: Path


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(prog="gpuforge verify", description="Check an output against its receipt.")
    result.add_argument("path", type=Path, metavar="PATH", help="what a tool printed, its folder, or its receipt")
    result.add_argument("--rebuild", action="store_true", help="also make it again elsewhere, and compare the bytes")
    result.add_argument("--json", action="store_true", help="print one JSON object")
    return result


def main(argv: Sequence[str] | None = None) -> int:
    return console.guard(lambda: _verify(parser().parse_args(argv)))


def locate(path: Path) -> Output:
    """The receipt that speaks for `path`."""
    path = path.resolve(strict=True)
    if path.name == receipts.NAME or path.name.endswith(receipts.SUFFIX):
        return Output(path, path.parent.parent if path.parent.name == ".git" else path.parent)
    if path.is_dir():
        candidates = [Output(receipts.inside(place), path) for place in (path, path / ".git")]
    else:
        candidates = [Output(receipts.beside(path), path.parent)]
        candidates += (Output(receipts.inside(folder), folder) for folder in path.parents)
    for found in candidates:
        if found.receipt_file.is_file() and (
            path.is_dir() or path.relative_to(found.folder).as_posix() in receipts.read(found.receipt_file).outputs
        ):
            return found
    raise UsageError(f"no receipt lists {path}", "name what a gpuforge tool printed, with its receipt still beside it")


def _verify(options: argparse.Namespace) -> None:
    output = locate(options.path)
    receipt = receipts.read(output.receipt_file)
    changed = _changed(receipt, output.folder)
    differing, inputs = _rebuild(receipt, output) if options.rebuild and not changed else (None, [])
    details = {
        "ok": not changed and not differing,
        "tool": receipt.tool,
        "receipt": output.receipt_file,
        "outputs": sorted(receipt.outputs),
        "changed": changed,
        "rebuild_differs": differing,
    }
    console.result([options.path.resolve()] if details["ok"] else [], details, as_json=options.json)
    if changed:
        cause = f"changed or missing since {output.receipt_file} was written: {', '.join(changed)}"
        raise MismatchError(cause, "build the output again")
    if differing:
        cause = f"a second build gives other bytes for: {', '.join(differing)}"
        if inputs:
            raise MismatchError(f"{cause}\nthese inputs differ too: {', '.join(inputs)}", "restore those inputs")
        raise MismatchError(cause, "use the gpuforge release that made it; if you do, do not trust this output")
    console.note(f"{len(receipt.outputs)} output(s) match the receipt{' and a second build' * options.rebuild}")


def _changed(receipt: receipts.Receipt, folder: Path) -> list[str]:
    changed = receipts.changed(receipt, folder)
    for name, digest in receipt.outputs.items():
        if isinstance(digest, str):
            continue
        if "gitCommit" not in digest:
            raise UsageError(f"the receipt has no digest of {name} that this release knows", "upgrade gpuforge")
        changed += _changed_in_checkout(folder, digest["gitCommit"])
    return changed


def _changed_in_checkout(folder: Path, commit: str) -> list[str]:
    """HEAD if it is not `commit`; else each tracked file that is not as committed, in submodules too."""

    def git(*arguments: str) -> str:
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        command = ["git", "--no-optional-locks", *arguments]
        return processes.run(command, step=f"reading the checkout {folder}", cwd=folder, env=env).stdout

    if git("rev-parse", "HEAD").strip() != commit:
        return ["HEAD"]
    changed = git("diff", "--name-only", "-z", "--ignore-submodules=all", "HEAD").split("\0")[:-1]
    # Checkouts hide their submodules from `git diff`, so each is compared with the commit that the tree records.
    for entry in git("ls-tree", "-r", "-z", "HEAD").split("\0")[:-1]:
        _, kind, pinned, name = entry.split(maxsplit=3)
        if kind == "commit" and (folder / name / ".git").exists():
            changed += (f"{name}/{inner}" for inner in _changed_in_checkout(folder / name, pinned))
    return changed


def _rebuild(receipt: receipts.Receipt, output: Output) -> tuple[list[str], list[str]]:
    """The outputs and the inputs that a second build does not agree on."""
    if receipt.tool not in TOOLS:
        raise UsageError(f"{output.receipt_file} is from an unknown tool, {receipt.tool!r}", "upgrade gpuforge")
    if not any(receipts.OUTPUT in word for word in receipt.arguments):
        raise UsageError(f"{output.receipt_file} does not say how to build elsewhere", "verify without --rebuild")
    with tempfile.TemporaryDirectory(prefix="gpuforge-rebuild-") as parent:
        scratch = Path(parent, "output")
        scratch.mkdir()
        words = [word.replace(receipts.OUTPUT, str(scratch)) for word in receipt.arguments]
        console.note(f"rebuilding: {processes.quoted([receipt.tool.replace('_', '-'), *words])}")
        command = [sys.executable, "-P", "-m", receipt.tool, *words]
        code = processes.call(command, cwd=output.folder, env=os.environ | rebuilds.SETTING, stdout=2)
        if code:
            error = BuildError("the second build failed", "put its inputs back where they were, relative to the output")
            error.exit_code = code
            raise error
        second = receipts.read(scratch / output.receipt_file.relative_to(output.folder))
        differing = {*_disagreements(receipt.outputs, second.outputs), *_changed(second, scratch)}
    return sorted(differing), _disagreements(receipt.inputs, second.inputs)


def _disagreements(first: Mapping[str, object], second: Mapping[str, object]) -> list[str]:
    return sorted(name for name in first.keys() | second.keys() if first.get(name) != second.get(name))
