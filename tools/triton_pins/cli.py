"""The command line of `triton-pins`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from gpuforge.base import console
from triton_pins import commands, pin

_COMMANDS = {
    "checkout": (commands.checkout, "Check out the pinned Triton, and print its folder."),
    "resolve": (commands.resolve, "Print the origin, ref and commit, and the file that decided them."),
    "status": (commands.status, "Say whether the checkout matches its pin and is clean; exit 3 if not."),
}


def main(argv: Sequence[str] | None = None) -> int:
    return console.guard(lambda: _run(argv))


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="triton-pins", description="Check out the Triton that a PyTorch tree pins.")
    subparsers = top.add_subparsers(dest="command", required=True)
    # All three take every option, so that one list of options serves a script's checkout and its checks.
    shared = _options()
    for name, (_, summary) in _COMMANDS.items():
        subparsers.add_parser(name, help=summary, description=summary, parents=[shared])
    summary = "Check out a tiny generated Triton under ./build/triton_pins/, with no network."
    subparsers.add_parser("example", help=summary, description=summary)
    return top


def _run(argv: Sequence[str] | None) -> int:
    options = parser().parse_args(argv)
    if options.command == "example":
        from triton_pins import example

        return _run(example.arguments(Path("build/triton_pins")))
    command, _ = _COMMANDS[options.command]
    return command(options)


def _options() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    switch = argparse.BooleanOptionalAction

    add = shared.add_argument_group("which Triton").add_argument
    add("--torch-dir", type=_path, default="pytorch", metavar="DIR", help="the PyTorch checkout (default: ./pytorch)")
    add(
        "--release",
        action=switch,
        default=False,
        help="take the release branch of torch's Triton version (default: no)",
    )
    add("--repo-hashtag", metavar="REF", help="take this commit, branch or tag instead of torch's pin")
    add(
        "--gitrepo-origin",
        default=pin.LINUX_ORIGIN,
        metavar="URL",
        help="where to fetch from (default: ROCm/triton on GitHub; for Windows, triton-lang/triton-windows)",
    )
    add(
        "--platform",
        choices=("linux", "windows"),
        default="windows" if sys.platform == "win32" else "linux",
        help="whose origin and pin to use (default: %(default)s)",
    )
    add = shared.add_mutually_exclusive_group().add_argument
    add("--update", action="store_true", help="follow the branch or tag, instead of staying on the recorded commit")
    add("--commit", type=_commit, metavar="HASH", help="take the branch or tag to be here, to repeat a checkout")

    add = shared.add_argument_group("the checkout").add_argument
    add("--checkout-dir", type=_path, metavar="DIR", help="where it goes (default: ./NAME)")
    add("--repo-name", type=_path, default="triton", metavar="NAME", help="the default folder's name (default: triton)")
    add("--depth", type=_whole(1), metavar="N", help="how many commits of history to get (default: all)")
    add("--submodules", action=switch, default=True, help="check out submodules, recursively (default: yes)")
    add("--patch-dir", type=_path, metavar="DIR", help="commit its *.patch and *.diff files, skipping merged ones")
    add("--hipify", action=switch, help="write build_env.json (default: yes for Linux; never for Windows)")
    add("--commit-hipify", action=switch, default=True, help="commit and tag build_env.json (default: yes)")

    add = shared.add_argument_group("how to run").add_argument
    add("--jobs", type=_whole(0), metavar="N", help=f"submodules to fetch at once (default: {commands.JOBS})")
    add("--retries", type=_whole(0), default=4, metavar="N", help="retries after a network failure (default: 4)")
    add("--json", action="store_true", help="print the result as one JSON object")
    add("--dry-run", action="store_true", help="print the plan, with no change and no network")
    return shared


def _path(word: str) -> Path:
    if not word:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(word)


def _commit(word: str) -> str:
    if not (commit := pin.as_commit(word)):
        raise argparse.ArgumentTypeError(f"{word!r} is not a commit hash of 40 digits")
    return commit


def _whole(least: int) -> Callable[[str], int]:
    def parse(word: str) -> int:
        if not word.isdecimal() or not least <= int(word) < 2**31:
            raise argparse.ArgumentTypeError(f"{word!r} is not a whole number from {least} to {2**31 - 1}")
        return int(word)

    return parse
