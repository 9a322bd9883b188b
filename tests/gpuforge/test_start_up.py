import argparse
import hashlib
import json
import subprocess
import sys

import pytest

from gpuforge import TOOLS
from gpuforge.base import command_line
from gpuforge_support.running import python

HEAVY = ["subprocess", "threading", "shutil", "signal", "hashlib", "locale", "urllib.parse", "tempfile", "filelock"]
CLI = """
import json, pathlib, sys
from gpuforge.base import command_line, console, digests, files, locks, pins, processes, receipts
from gpuforge.provision import toolchains

def main():
    parser = command_line.Parser()
    parser.add_subparsers().add_parser("do").add_argument("code")
    return console.guard(lambda: exec(parser.parse_args().code) or 7)
"""


@pytest.fixture
def script(tmp_path):
    """Runs a line of Python as the body of a tool."""
    (tmp_path / "ptx_fuel").mkdir()
    (tmp_path / "ptx_fuel/__init__.py").touch()
    (tmp_path / "ptx_fuel/cli.py").write_text(CLI)

    def run(code):
        start = "import sys; early = set(sys.modules); from gpuforge import scripts; sys.exit(scripts.ptx_fuel())"
        child = python(start, "do", code, cwd=tmp_path)
        out, err = child.communicate()
        assert (child.returncode, err) == (7, "")
        return out

    return run


def test_the_shared_code_of_an_up_to_date_run_loads_nothing_heavy(script):
    work = "toolchains.identity('zig'); digests.of_package(__file__)"
    loaded = script(f"{work}; print(json.dumps([*set(sys.modules) - sys.modules['__main__'].early]))")
    assert set(json.loads(loaded)).intersection(HEAVY) == set()


def test_what_was_put_off_still_works(script):
    assert script("print(pathlib.Path('/a é').as_uri(), end='')") == "file:///a%20%C3%A9"
    assert script("import atexit; atexit.register(print, 'cleared up')") == "cleared up\n"


def test_a_hash_is_the_same_before_and_after_openssl_is_loaded(script):
    said = script("for size in (9, 1 << 20, 9): print(digests.of_bytes(bytes(size)), 'hashlib' in sys.modules)")
    wanted = [(9, False), (1 << 20, True), (9, True)]
    assert said == "".join(f"{hashlib.sha256(bytes(size)).hexdigest()} {loaded}\n" for size, loaded in wanted)


@pytest.mark.parametrize("tool", TOOLS)
def test_each_script_starts_its_tool(tool):
    command = [sys.executable, "-c", f"from gpuforge import scripts; scripts.{tool}()", "--help"]
    assert subprocess.check_output(command, text=True).startswith(f"usage: {tool.replace('_', '-')} ")


@pytest.mark.parametrize("arguments", [["--help"], ["do", "--help"], ["do", "--long"]])
def test_the_parser_prints_what_argparse_prints(arguments, monkeypatch, capsys):
    def printed(kind):
        parser = kind(prog="tool", description="word " * 30)
        parser.add_subparsers().add_parser("do").add_argument("--long", metavar="M" * 30, help="word " * 30)
        with pytest.raises(SystemExit):
            parser.parse_args(arguments)
        return capsys.readouterr()

    monkeypatch.setenv("COLUMNS", "40")
    assert printed(command_line.Parser) == printed(argparse.ArgumentParser)
