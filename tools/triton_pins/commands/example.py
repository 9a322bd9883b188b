"""A tiny Triton with one submodule, and a PyTorch that pins it, so that the tool can be tried with no network."""

from pathlib import Path

from gpuforge.base import files, text
from gpuforge.checkouts import git
from gpuforge.store import publish
from triton_pins.git import commits
from triton_pins.planning import torch_tree

_AUTHORSHIP = {**commits.IDENTITY, "GIT_AUTHOR_DATE": "@1700000000 +0000", "GIT_COMMITTER_DATE": "@1700000000 +0000"}


def arguments(folder: Path) -> list[str]:
    """Make the example's inputs in `folder` if they are not there, and return the command that checks them out."""
    inputs = folder / "example"
    with publish.claim(inputs):
        if not inputs.exists():
            with publish.folder(inputs) as draft:
                commit = _origin(draft, "triton", {"backend": _origin(draft, "backend", {})})
                files.write(draft / "pytorch" / torch_tree.COMMIT_FILE, f"{commit}\n".encode())
    sources = [f"--gitrepo-origin={inputs / 'triton.git'}", f"--torch-dir={inputs / 'pytorch'}"]
    return ["checkout", "--platform=linux", *sources, f"--checkout-dir={folder / 'triton'}"]


def _origin(folder: Path, name: str, gitlinks: dict[str, str]) -> str:
    """Make NAME.git from the files of `example/NAME`, and return its one commit."""
    repository = git.Repository(folder / f"{name}.git", folder / f"{name}.git")
    repository.create()
    entries = [f"{git.GITLINK_MODE} commit {commit}\t{path}\n" for path, commit in gitlinks.items()]
    for file in filter(Path.is_file, (Path(__file__).parents[1] / "example" / name).iterdir()):
        blob = repository.run("hash-object", "-w", "--stdin", stdin=text.read_text(file).encode())
        # A real `.gitmodules` among our files would be taken for this repository's own.
        entries.append(f"100644 blob {blob}\t{file.name.replace('gitmodules', '.gitmodules')}\n")
    tree = repository.run("mktree", stdin="".join(entries).encode())
    commit = repository.run("commit-tree", "-m", "Add the example", tree, env=_AUTHORSHIP)
    repository.run("update-ref", "refs/heads/main", commit)
    return commit
