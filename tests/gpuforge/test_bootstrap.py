"""How a Python with no pip gets the pinned one. hip_rebuild's Windows tests run the whole of `bootstrap`."""

import importlib.util
import os
import subprocess
import sys

import pytest

from gpuforge.base import lock_files
from gpuforge.errors import MismatchError, MissingError
from gpuforge.provision import bootstrap
from gpuforge_support import registries, servers


@pytest.fixture
def pinned_pip(tmp_path, monkeypatch):
    """The lock's entry for a pip that prints its arguments, which an index with a password serves."""
    members = {"pip/__init__.py": "", "pip/__main__.py": "import sys; print(sys.argv[1:])"}
    package = registries.wheel(tmp_path / "files", "pip", files=members)
    (tmp_path / "simple/pip").mkdir(parents=True)
    link = f'<a href="../../files/{package["file"]}#sha256={package["sha256"]}">pip</a>'
    (tmp_path / "simple/pip/index.html").write_text(f'<a href="other.whl">other</a>{link}')
    with servers.serving(tmp_path, password="me:p@ss") as server:
        for name in [name for name in os.environ if name.startswith("PIP_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", server.url.replace("//", "//me:p%40ss@") + "/simple")
        monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
        yield lock_files.Entry("pip", "1.0", "", [package["sha256"]])


def test_it_runs_from_its_wheel(pinned_pip, tmp_path):
    command = [sys.executable, "-I", "-S", *bootstrap._pip(pinned_pip, tmp_path), "install"]
    assert subprocess.check_output(command, text=True) == "['install']\n"


def test_a_wheel_with_another_hash_is_never_run(pinned_pip, tmp_path):
    with pytest.raises(MismatchError):
        bootstrap._pip(pinned_pip._replace(hashes=["0" * 64]), tmp_path)
    assert not list(tmp_path.glob("*.whl"))


def test_with_no_index_the_error_names_the_setting(pinned_pip, tmp_path, monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL")
    with pytest.raises(MissingError, match="set PIP_INDEX_URL"):
        bootstrap._pip(pinned_pip, tmp_path)
