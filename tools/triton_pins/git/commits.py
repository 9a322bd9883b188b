"""The commits that go on top of the pinned one. They are made in a scratch index, so a failure touches no file.

Everything in them comes from the pinned commit and the patches, so their hashes are the same on every machine.
Triton's version string includes HEAD's hash: a change to any of these bytes renames users' wheels.
"""

import functools
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gpuforge.base import console, processes
from gpuforge.checkouts import git
from gpuforge.errors import BuildError, UsageError
from triton_pins.git import hunks
from triton_pins.planning.plan import BUILD_ENV, BUILD_ENV_TEXTS, Patch, Plan

IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in {"NAME": "triton-pins", "EMAIL": "triton-pins@gpuforge.invalid"}.items()
}
_AUTHOR_HEADERS = {"Author": "GIT_AUTHOR_NAME", "Email": "GIT_AUTHOR_EMAIL", "Date": "GIT_AUTHOR_DATE"}


def stack(repository: git.Repository, base: str, plan: Plan) -> tuple[str, dict[str, str]]:
    """The commit that HEAD should be, and what became of each patch."""
    timestamp, _, found = repository.run("rev-list", "--max-count=1", "--timestamp", base).partition(" ")
    if found != base:
        raise UsageError(f"{base} from {plan.pin.source} is not a commit", "give a commit's hash, or a tag's name")
    with tempfile.TemporaryDirectory(prefix="triton-pins-") as scratch:
        builder = _Stack(repository, base, timestamp, Path(scratch))
        outcomes = builder.add_patches(plan.patches)
        if plan.commits_build_env:
            builder.add_build_env(BUILD_ENV_TEXTS[plan.pin.nightly])
        return builder.head, outcomes


class _Stack:
    def __init__(self, repository: git.Repository, base: str, timestamp: str, scratch: Path) -> None:
        self.head = self._base = base
        self._repository, self._scratch = repository, scratch
        # The pinned commit's time, in UTC, stands in for the clock.
        date = f"@{timestamp} +0000"
        dates = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        self._env = {**IDENTITY, **dates, "GIT_INDEX_FILE": str(scratch / "index")}

    def add_patches(self, patches: Sequence[Patch]) -> dict[str, str]:
        outcomes: dict[str, str] = {}
        while remaining := patches[len(outcomes) :]:
            patch = remaining[0]
            self._run("read-tree", self.head)
            try:
                if self._apply(patch, reverse=False):
                    console.note(f"note: applied {patch.path} with less context, since lines near it have drifted")
                self._commit_patch(patch)
                outcomes[patch.path.name] = "applied"
            except hunks.MisfitError as misfit:
                if not (merged := self._merged_already(remaining)):
                    raise self._refusal(patch, misfit) from None
                for patch in merged:
                    console.note(f"skipping {patch.path}: {self._base[:12]} has its changes already")
                    outcomes[patch.path.name] = "skipped"
        return outcomes

    def add_build_env(self, content: str) -> None:
        """Only the top tree changes, so no index is made. As an index would, this leaves out an empty folder."""
        blob = self._run("hash-object", "-w", "--stdin", stdin=content.encode())
        rows = {row.partition("\t")[2]: row for row in self._repository.fields("ls-tree", "-z", self.head)}
        rows[BUILD_ENV] = f"100644 blob {blob}\t{BUILD_ENV}"
        kept = [row for row in rows.values() if not row.startswith(f"040000 tree {git.EMPTY_TREE}")]
        self._commit(self._run("mktree", "-z", stdin=git.nul_separated(kept)), "DO NOT SUBMIT: HIPIFY", {})

    def _merged_already(self, patches: Sequence[Patch]) -> Sequence[Patch]:
        """The shortest run of `patches` that can be undone. A later one may have changed the lines of the first."""
        for count in range(1, len(patches) + 1):
            self._run("read-tree", self.head)
            with suppress(hunks.MisfitError):
                if not any(self._apply(patch, reverse=True) for patch in reversed(patches[:count])):
                    return patches[:count]
        return ()

    def _refusal(self, patch: Patch, misfit: hunks.MisfitError) -> BuildError:
        self._run("read-tree", self.head)
        cause = f"{patch.path} does not apply to {self._base}"
        if hunks.look_merged(hunks.parse(patch.content), functools.cache(self._lines)):
            return BuildError(
                f"{cause}, and looks merged: that commit has most of its changes already\n{misfit}",
                f"if it was merged, drop it: {processes.quoted(['rm', patch.path])}; otherwise rebase it",
            )
        return BuildError(f"{cause}: {misfit}", "rebase the patch on that commit, or delete it if it is not needed")

    def _apply(self, patch: Patch, *, reverse: bool) -> bool:
        """Change the index by the patch, or by its reverse, and say whether its context had drifted."""
        if (parsed := self._repository.attempt("apply", "--numstat", stdin=patch.content)).returncode:
            cause = f"{patch.path} is not a patch that git can read\n{parsed.stderr.strip()}"
            raise UsageError(cause, "make it with git format-patch")
        sections, read = hunks.parse(patch.content), functools.cache(self._lines)
        content, has_drifted = hunks.placed(sections, read, reverse=reverse)
        # With little context, lines that were merged and then edited would be added a second time.
        if has_drifted and not reverse and hunks.look_merged(sections, read):
            raise hunks.MisfitError("it fits only with less context")
        flags = ["--cached", "--whitespace=nowarn", "--no-ignore-whitespace", *(["--reverse"] if reverse else [])]
        if (done := self._repository.attempt("apply", *flags, stdin=content, env=self._env)).returncode == 1:
            raise hunks.MisfitError(done.stderr.strip())
        git.output(done)
        return has_drifted

    def _lines(self, path: str) -> list[bytes] | None:
        content = self._repository.blob(f":0:{path}", env=self._env) if path else None
        return None if content is None else hunks.split(content)

    def _commit_patch(self, patch: Patch) -> None:
        """A mailed patch keeps its message and author. A bare diff has neither, and goes by its file name."""
        body = self._scratch / "body"
        lines = self._run("mailinfo", "--no-scissors", "-u", body, self._scratch / "diff", stdin=patch.content)
        headers = {name: value for name, _, value in (line.partition(": ") for line in lines.split("\n")) if value}
        message = f"{headers.get('Subject', patch.path.name)}\n\n{os.fsdecode(body.read_bytes()).strip()}"
        author = {variable: headers[name] for name, variable in _AUTHOR_HEADERS.items() if name in headers}
        self._commit(self._run("write-tree"), message, author)

    def _commit(self, tree: str, message: str, author: Mapping[str, str]) -> None:
        arguments = ("commit-tree", "--no-gpg-sign", "-p", self.head, tree)
        # A patch's date that names no zone must not be read in the machine's.
        env = {**self._env, **author, "TZ": "UTC"}
        self.head = self._repository.run(*arguments, stdin=os.fsencode(f"{message.strip()}\n"), env=env)

    def _run(self, *arguments: str | Path, stdin: bytes = b"") -> str:
        return self._repository.run(*arguments, stdin=stdin, env=self._env)
