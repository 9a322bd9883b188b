"""The commits that go on top of the pinned one. They are made in a scratch index, so a failure touches no file.

Everything in them comes from the pinned commit and the patches, so their hashes are the same on every machine.
Triton's version string includes HEAD's hash: a change to any of these bytes renames users' wheels.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuforge.base import console
from gpuforge.errors import BuildError, ForgeError, UsageError
from triton_pins import git, layout
from triton_pins.plan import Patch, Plan

IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in {"NAME": "triton-pins", "EMAIL": "triton-pins@gpuforge.invalid"}.items()
}
_AUTHOR_HEADERS = {"Author": "GIT_AUTHOR_NAME", "Email": "GIT_AUTHOR_EMAIL", "Date": "GIT_AUTHOR_DATE"}


def stack(repository: git.Repository, base: str, plan: Plan) -> tuple[str, dict[str, str]]:
    """The commit that HEAD should be, and what became of each patch."""
    with tempfile.TemporaryDirectory(prefix="triton-pins-") as scratch:
        builder = _Stack(repository, base, Path(scratch))
        outcomes = builder.add_patches(plan.patches)
        if plan.build_env is not None and plan.commit_hipify:
            builder.add_build_env(plan.build_env)
        return builder.head, outcomes


class _Stack:
    def __init__(self, repository: git.Repository, base: str, scratch: Path) -> None:
        self.head = self._base = base
        self._repository = repository
        self._scratch = scratch
        # The pinned commit's time, in UTC, stands in for the clock.
        date = f"@{repository.run('rev-list', '--max-count=1', '--timestamp', base).split()[0]} +0000"
        dates = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        self._env = {**IDENTITY, **dates, "GIT_INDEX_FILE": str(scratch / "index")}

    def add_patches(self, patches: Sequence[Patch]) -> dict[str, str]:
        outcomes: dict[str, str] = {}
        while remaining := patches[len(outcomes) :]:
            patch = remaining[0]
            self._reset()
            done = self._apply(patch)
            if not done.returncode:
                self._commit(*self._description(patch))
                outcomes[patch.path.name] = "applied"
            elif merged := self._merged_already(remaining):
                for patch in merged:
                    console.note(f"skipping {patch.path}: {self._base[:12]} has its changes already")
                    outcomes[patch.path.name] = "skipped"
            else:
                raise self._refusal(patch, done)
        return outcomes

    def add_build_env(self, content: str) -> None:
        self._reset()
        blob = self._run("hash-object", "-w", "--stdin", stdin=content.encode())
        self._run("update-index", "--add", "--cacheinfo", f"100644,{blob},{layout.BUILD_ENV}")
        self._commit(layout.HIPIFY_MESSAGE, {})

    def _merged_already(self, patches: Sequence[Patch]) -> Sequence[Patch]:
        """The shortest run of `patches` that can be undone. A later one may have changed the lines of the first."""
        for count in range(1, len(patches) + 1):
            self._reset()
            if all(not self._apply(patch, "--reverse").returncode for patch in reversed(patches[:count])):
                return patches[:count]
        return ()

    def _refusal(self, patch: Patch, done: git.Finished) -> ForgeError:
        said = done.stderr.strip()
        if done.returncode != 1:
            return UsageError(f"{patch.path} is not a patch that git can read\n{said}", "make it with git format-patch")
        return BuildError(
            f"{patch.path} does not apply to {self._base}\n{said}",
            "rebase the patch on that commit, or delete it if it was merged in another form",
        )

    def _description(self, patch: Patch) -> tuple[str, dict[str, str]]:
        """The message and author of a mailed patch. A bare diff has neither, and goes by its file name."""
        body = self._scratch / "body"
        lines = self._run("mailinfo", "--no-scissors", "-u", body, self._scratch / "diff", stdin=patch.content)
        headers = {name: value for name, _, value in (line.partition(": ") for line in lines.split("\n")) if value}
        message = f"{headers.get('Subject', patch.path.name)}\n\n{os.fsdecode(body.read_bytes()).strip()}"
        return message, {variable: headers[name] for name, variable in _AUTHOR_HEADERS.items() if name in headers}

    def _commit(self, message: str, author: Mapping[str, str]) -> None:
        words = ("commit-tree", "--no-gpg-sign", "-p", self.head, self._run("write-tree"))
        # A patch's date that names no zone must not be read in the machine's.
        env = {**self._env, **author, "TZ": "UTC"}
        self.head = self._repository.run(*words, stdin=os.fsencode(f"{message.strip()}\n"), env=env)

    def _apply(self, patch: Patch, *flags: str) -> git.Finished:
        words = ("apply", "--cached", "--whitespace=nowarn", "--no-ignore-whitespace", *flags)
        return self._repository.attempt(*words, stdin=patch.content, env=self._env)

    def _reset(self) -> None:
        self._run("read-tree", self.head)

    def _run(self, *words: str | Path, stdin: bytes = b"") -> str:
        return self._repository.run(*words, stdin=stdin, env=self._env)
