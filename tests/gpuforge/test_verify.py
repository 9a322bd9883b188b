"""`verify`: which receipt speaks for a path, and whom a second build blames."""

import hashlib
import json
import os
import subprocess
import sys

import pytest

from gpuforge import TOOLS
from gpuforge.base import locations, receipts
from gpuforge.commands import verify

# The least that a tool can be: it copies a file, and names that file from the output's folder, as ours do.
TOOL = """
import sys
from pathlib import Path
from gpuforge.base import digests, receipts
source, output = map(Path, sys.argv[1:])
if not source.exists():
    sys.exit(2)
output.write_bytes(source.read_bytes().strip())
name = receipts.relative(source, output.parent)
inputs, outputs = {name: digests.of_file(source)}, {output.name: digests.of_file(output)}
receipt = receipts.Receipt("copier", "", outputs, [name, "{output}/" + output.name], inputs)
receipts.beside(output).write_bytes(receipt.to_bytes())
"""


@pytest.fixture
def output(tmp_path, monkeypatch):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/copier.py").write_text(TOOL)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(["tools", str(locations.PACKAGES)]))
    monkeypatch.setattr(verify, "TOOLS", (*TOOLS, "copier"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "source").write_text("text")
    (tmp_path / "oût put").mkdir()
    subprocess.run([sys.executable, "-m", "copier", "source", "oût put/copy"], check=True)
    return tmp_path / "oût put/copy"


def run(capfd, *arguments):
    code = verify.main(["--json", *map(str, arguments)])
    out, err = capfd.readouterr()
    return code, json.loads(out or "null"), err


def forge(output):
    output.write_text("forged")
    receipt = receipts.read(receipts.beside(output))
    forged = receipt._replace(outputs={output.name: hashlib.sha256(b"forged").hexdigest()})
    receipts.beside(output).write_bytes(forged.to_bytes())


def test_a_forged_output_is_blamed_and_its_untouched_inputs_are_not(output, capfd):
    forge(output)
    code, report, said = run(capfd, output, "--rebuild")
    assert (code, report["rebuild_differs"], report["inputs_differ"]) == (3, ["copy"], [])
    assert "this output cannot be trusted" in said


def test_a_changed_input_is_named_only_once_and_fails_only_if_it_matters(output, capfd):
    for content, expected in (("other", 3), ("text\n", 0)):
        (output.parent.parent / "source").write_text(content)
        code, report, said = run(capfd, output, "--rebuild")
        assert (code, report["inputs_differ"]) == (expected, ["../source"])
        assert "cannot be trusted" not in said


def test_a_missing_input_says_nothing_about_the_output(output, capfd):
    (output.parent.parent / "source").unlink()
    code, _, said = run(capfd, output, "--rebuild")
    assert code == 2
    assert "put its inputs back" in said


def test_another_release_is_named(output, capfd, monkeypatch):
    forge(output)
    monkeypatch.setattr(verify, "__version__", "99.0")
    assert "made it, and this is 99.0" in run(capfd, output, "--rebuild")[2]


def test_a_command_line_that_makes_something_else_is_not_trusted(output, capfd):
    receipt = receipts.read(receipts.beside(output))
    receipts.beside(output).write_bytes(receipt._replace(arguments=["../source", "{output}/other"]).to_bytes())
    code, _, said = run(capfd, output, "--rebuild")
    assert code == 3
    assert "does not make this output" in said


def test_an_output_that_is_a_link_is_verified_by_its_own_name(output, tmp_path, capfd):
    output.symlink_to(output.rename(tmp_path / "target"))
    (tmp_path / "shortcut").symlink_to(output)
    assert run(capfd, output, "--rebuild")[0] == run(capfd, "shortcut")[0] == 0
    (tmp_path / "target").write_text("edited")
    assert run(capfd, output)[1]["changed"] == ["copy"]
    (tmp_path / "target").unlink()
    assert run(capfd, output)[1]["changed"] == ["copy"]


def test_a_loop_of_links_is_refused(tmp_path, capfd):
    (tmp_path / "loop").symlink_to("loop")
    assert run(capfd, tmp_path / "loop")[0] == 2
