"""What a checkout remembers about itself, in its receipt. It answers an up-to-date rerun without running git."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import receipts
from gpuforge.errors import UsageError
from triton_pins import layout, urls
from triton_pins.pin import Pin
from triton_pins.plan import Plan


class Record(NamedTuple):
    key: str
    origin: str
    ref: str
    commit: str
    head: str
    # By path from the top of the checkout: its "origin", "commit" and "git_dir".
    submodules: dict[str, dict[str, str]]
    # By file name: "applied" or "skipped".
    patches: dict[str, str]

    def heads(self) -> set[str]:
        return {self.head, *(submodule["commit"] for submodule in self.submodules.values())}

    def commit_for(self, pin: Pin) -> str | None:
        """The commit that the checkout stays on, if it was made for this pin."""
        return self.commit if (urls.identity(self.origin), self.ref) == (urls.identity(pin.origin), pin.ref) else None


def read(folder: Path) -> Record | None:
    path = receipts.inside(folder / ".git")
    if not path.is_file():
        return None
    receipt = receipts.read(path)
    try:
        details = receipt.details
        texts = {field: str(details[field]) for field in ("origin", "ref", "commit", "head")}
        submodules = {
            name: {field: str(submodule[field]) for field in ("origin", "commit", "git_dir")}
            for name, submodule in details["submodules"].items()
        }
        return Record(key=receipt.key, submodules=submodules, patches=dict(details["patches"]), **texts)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise UsageError(f"{path} is damaged ({error!r})", "remove it and run again") from None


def write(folder: Path, plan: Plan, record: Record) -> None:
    from gpuforge.store import publish

    inputs: dict[str, receipts.Digest] = {record.origin: {"gitCommit": record.commit}}
    inputs |= {path: {"gitCommit": submodule["commit"]} for path, submodule in record.submodules.items()}
    receipt = receipts.Receipt(
        tool="triton_pins",
        key=record.key,
        outputs={"HEAD": {"gitCommit": record.head}},
        arguments=["checkout", "--checkout-dir", receipts.OUTPUT, *plan.arguments(), f"--commit={record.commit}"],
        inputs=inputs | plan.patch_digests(),
        details={field: getattr(record, field) for field in Record._fields[1:]},
    )
    publish.write(receipts.inside(folder / ".git"), receipt.to_bytes())


def is_current(record: Record, plan: Plan, commit: str | None) -> bool:
    """Whether the checkout is where `plan` would put it. Edits to its files do not count: a rerun keeps those."""
    git_dir = plan.folder / ".git"
    if (record.key, record.commit) != (plan.key(), commit) or (git_dir / layout.JOURNAL).exists():
        return False
    refs = [(git_dir, "HEAD", record.head), (git_dir, layout.UPSTREAM_TAG, record.commit)]
    if plan.hipify and plan.commit_hipify:
        refs.append((git_dir, layout.HIPIFY_TAG, record.head))
    files = [layout.BUILD_ENV] if plan.hipify else []
    for path, submodule in record.submodules.items():
        refs += [
            (plan.folder / submodule["git_dir"], ref, submodule["commit"]) for ref in ("HEAD", layout.UPSTREAM_TAG)
        ]
        files.append(f"{path}/.git")
    return (
        all(_points_at(*ref) for ref in refs)
        and all((plan.folder / file).exists() for file in files)
        and _holds(git_dir / "config", f"url = {plan.pin.origin}\n")
    )


def _points_at(git_dir: Path, ref: str, commit: str) -> bool:
    if (git_dir / ref).exists():
        return _holds(git_dir / ref, commit)
    return _holds(git_dir / "packed-refs", f"{commit} {ref}\n")


def _holds(file: Path, words: str) -> bool:
    return file.is_file() and os.fsencode(words) in file.read_bytes()
