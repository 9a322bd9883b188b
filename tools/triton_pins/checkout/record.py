"""What a checkout remembers about itself, in its receipt. It answers an up-to-date rerun without running git."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from gpuforge.base import digests, files, git_refs, receipts
from gpuforge.base.git_refs import COMMIT
from gpuforge.errors import UsageError
from triton_pins.planning import urls
from triton_pins.planning.plan import BUILD_ENV, HIPIFY_TAG, UPSTREAM_TAG, Plan

# In `.git/`, only while files are being changed.
JOURNAL = "gpuforge-move.json"

_PLACE = {"origin": str, "commit": COMMIT, "git_dir": str}
_DETAILS = {
    "origin": str,
    "ref": str,
    "commit": COMMIT,
    "head": COMMIT,
    "submodules": {str: _PLACE},
    "patches": {str: str},
}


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
    # The SHA-256 of each file that was written and not committed.
    files: dict[str, str]
    # The `Pin.release` that the checkout was made for.
    release: str | None
    # Release 0.1.0 could put a hunk in the wrong place. Its receipts lack this mark, so it is all done again.
    patches_placed: bool = True

    def heads(self) -> set[str]:
        return {self.head, *(submodule["commit"] for submodule in self.submodules.values())}

    def changed_files(self, folder: Path) -> list[str]:
        """Those of `files` that are no longer as they were written."""
        found = {name: digests.of_content(folder / name) for name in self.files if (folder / name).is_file()}
        return [name for name, digest in self.files.items() if found.get(name) != digest]


def read(folder: Path) -> Record | None:
    path = receipts.inside(folder / ".git")
    if not (receipt := receipts.read_if_any(path, tool="triton_pins", details=_DETAILS)):
        return None
    written = {name: digest for name, digest in receipt.outputs.items() if isinstance(digest, str)}
    details = {field: receipt.details[field] for field in _DETAILS}
    details |= {"release": receipt.details.get("release"), "patches_placed": "patches_placed" in receipt.details}
    record = Record(key=receipt.key, files=written, **details)
    places = [*record.submodules, *(submodule["git_dir"] for submodule in record.submodules.values())]
    if not all(map(is_inside, places)):
        raise UsageError(f"{path} names a submodule outside the checkout", "remove it and run again")
    return record


def position(plan: Plan, made: Record | None) -> tuple[str, str | None]:
    """The pin's ref and its commit, as far as they can be told without the origin. A checkout stays on its commit."""
    pin = plan.pin
    if made and not plan.update and urls.identity(made.origin) == urls.identity(pin.origin) and made.ref in pin.refs:
        is_outdated = made.release and pin.release and made.release != pin.release
        if not is_outdated and plan.commit in (None, made.commit):
            return made.ref, made.commit
    return pin.ref, plan.commit


def is_inside(path: str) -> bool:
    """Whether a stored path is one that the system can take, and stays in the checkout."""
    return receipts.stays_inside(path) and (path.isprintable() or not re.search("[\0\ud800-\udc7f\udd00-\udfff]", path))


def write(folder: Path, plan: Plan, record: Record) -> None:
    inputs: dict[str, receipts.Digest] = {record.origin: {"gitCommit": record.commit}}
    inputs |= {path: {"gitCommit": submodule["commit"]} for path, submodule in record.submodules.items()}
    receipt = receipts.Receipt(
        tool="triton_pins",
        key=record.key,
        outputs={"HEAD": {"gitCommit": record.head}, **record.files},
        arguments=["checkout", "--checkout-dir", receipts.OUTPUT, *plan.arguments(), f"--commit={record.commit}"],
        inputs=inputs | plan.patch_digests(),
        details={field: getattr(record, field) for field in (*_DETAILS, "release", "patches_placed")},
    )
    files.write(receipts.inside(folder / ".git"), receipt.to_bytes(), durable=False)


def is_current(record: Record, plan: Plan, commit: str | None) -> bool:
    """Whether the checkout is where `plan` would put it. Edits to its files are another question: see `edits`."""
    git_dir = plan.folder / ".git"
    if (record.key, record.commit) != (plan.key(), commit) or (plan.patches and not record.patches_placed):
        return False
    if (git_dir / JOURNAL).exists() or (plan.hipify and not (plan.folder / BUILD_ENV).exists()):
        return False
    expected = [(git_dir, "HEAD", record.head), (git_dir, UPSTREAM_TAG, record.commit)]
    expected.append((git_dir, HIPIFY_TAG, record.head if plan.commits_build_env else ""))
    for path, submodule in record.submodules.items():
        own = plan.folder / submodule["git_dir"]
        if git_refs.git_dir(plan.folder / path) != os.path.realpath(own):
            return False
        expected += [(own, ref, submodule["commit"]) for ref in ("HEAD", UPSTREAM_TAG)]
    # Any form of the origin's URL that git itself does not write counts as a change.
    sections = re.findall(r'(?m)^\s*\[remote "origin"\]((?:\n(?!\s*\[).*)*)', git_refs.read(git_dir / "config"))
    has_its_origin = re.findall(r"(?m)^\s*url = (.*)", "".join(sections)) == [config_value(plan.origin)]
    return has_its_origin and all(git_refs.direct(place, ref) == wanted for place, ref, wanted in expected)


def config_value(value: str) -> str:
    """`value` as git writes it in a configuration file."""
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("\t", "\\t")
    return f'"{escaped}"' if value != value.strip(" ") or ";" in value or "#" in value else escaped
