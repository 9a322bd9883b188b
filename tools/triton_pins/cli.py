"""The command line of `triton-pins`."""

import argparse
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path

from gpuforge.base import command_line, console
from triton_pins import choices
from triton_pins.checkout import record
from triton_pins.planning import pin

__all__ = ["main", "parser"]

_COMMANDS = {
    "checkout": "Check out the pinned Triton, and print its folder.",
    "resolve": "Print the origin, ref and commit, the file that decided them, and the versions.",
    "status": "Say whether the checkout matches its pin and is clean; exit 3 if not.",
}


def main(argv: Sequence[str] | None = None) -> int:
    return console.guard(lambda: _run(argv))


def parser() -> argparse.ArgumentParser:
    top = command_line.Parser(prog="triton-pins", description="Check out the Triton that a PyTorch tree pins.")
    subparsers = top.add_subparsers(dest="command", required=True)
    # All three take every option, so that one list of options serves a script's checkout and its checks.
    shared = _options()
    for name, summary in _COMMANDS.items():
        command = subparsers.add_parser(name, help=summary, description=summary, parents=[shared])
        if name == "status":
            wheel = "also check this built Triton or torch wheel against the pin; may be repeated"
            command.add_argument("--wheel", type=_path, action="append", metavar="FILE", help=wheel)
    summary = "Check out a tiny generated Triton under ./build/triton_pins/, with no network."
    example = subparsers.add_parser("example", help=summary, description=summary)
    example.add_argument("--json", action="store_true", help="print the result as one JSON object")
    return top


def _run(argv: Sequence[str] | None) -> int:
    options = parser().parse_args(argv)
    command = import_module(f"triton_pins.commands.{options.command}")
    if options.command == "example":
        arguments = command.arguments(Path("build/triton_pins"))
        return _run([*arguments, "--json"] if options.json else arguments)
    plan = choices.plan(options)
    return int(command.run(options, plan, record.read(plan.folder)))


def _options() -> command_line.Parser:
    shared = command_line.Parser(add_help=False)
    switch = argparse.BooleanOptionalAction

    which = shared.add_argument_group("which Triton")
    add = which.add_mutually_exclusive_group().add_argument
    add("--torch-dir", type=_path, metavar="DIR", help="the PyTorch checkout (default: pytorch, in --script-dir)")
    add("--installed", type=_filled, metavar="PYTHON", help="take the pin from this Python's or environment's torch")
    add = which.add_argument
    add("--device", choices=tuple(pin.ORIGINS), help="whose Triton (default: rocm, or that of the --installed torch)")
    add("--release", action=switch, default=False, help="take the release branch of torch's Triton (default: no)")
    add("--repo-hashtag", metavar="REF", help="take this branch, tag, or whole or short hash instead of torch's pin")
    add("--gitrepo-origin", metavar="URL", help="a URL or path to fetch from (default: the device's repository)")
    here = "windows" if sys.platform == "win32" else "linux"
    add("--platform", choices=("linux", "windows"), default=here, help="whose origin and pin (default: %(default)s)")
    add = shared.add_mutually_exclusive_group().add_argument
    add("--update", action="store_true", help="follow the branch or tag, instead of staying on the recorded commit")
    add("--commit", type=_commit, metavar="HASH", help="take the branch or tag to be here, to repeat a checkout")

    add = shared.add_argument_group("the checkout").add_argument
    add("--checkout-dir", type=_path, metavar="DIR", help="where it goes (default: NAME, in --script-dir)")
    beside = f"the folder of TheRock's script, for the defaults (default: {pin.SCRIPT_DIR} if there is one, else .)"
    add("--script-dir", type=_path, metavar="DIR", help=beside)
    add("--repo-name", type=_path, default="triton", metavar="NAME", help="the default folder's name (default: triton)")
    add("--depth", type=_whole(1), metavar="N", help="how many commits of history to get (default: all)")
    add("--submodules", action=switch, default=True, help="check out submodules, recursively (default: yes)")
    add("--patch-dir", type=_path, metavar="DIR", help="commit its *.patch and *.diff files, skipping merged ones")
    add("--hipify", action=switch, help="write build_env.json (default: yes, but for --device cuda; never for Windows)")
    add("--commit-hipify", action=switch, default=True, help="commit and tag build_env.json (default: yes)")
    add("--version-suffix", metavar="SUFFIX", help="the one that TheRock's build will get, to predict the version")

    add = shared.add_argument_group("how to run").add_argument
    add("--jobs", type=_whole(0), metavar="N", help=f"submodules to fetch at once (default: {choices.JOBS})")
    add("--retries", type=_whole(0), default=4, metavar="N", help="retries after a network failure (default: 4)")
    add("--json", action="store_true", help="print the result as one JSON object")
    add("--dry-run", action="store_true", help="print the plan, with no change and no network")
    return shared


def _filled(argument: str) -> str:
    if not argument:
        raise argparse.ArgumentTypeError("the path is empty")
    return argument


def _path(argument: str) -> Path:
    return Path(_filled(argument))


def _commit(argument: str) -> str:
    if not (commit := pin.as_commit(argument)):
        raise argparse.ArgumentTypeError(f"{argument!r} is not a commit hash of 40 digits")
    return commit


def _whole(least: int) -> Callable[[str], int]:
    def parse(argument: str) -> int:
        if not argument.isdecimal() or not least <= int(argument) < 2**31:
            raise argparse.ArgumentTypeError(f"{argument!r} is not a whole number from {least} to {2**31 - 1}")
        return int(argument)

    return parse
