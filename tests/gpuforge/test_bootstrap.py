"""How a Python with no pip gets the pinned one. hip_rebuild's Windows tests run the whole of `bootstrap`."""

import functools
import http.server
import importlib.util
import os
import subprocess
import sys
import threading

import pytest

from gpuforge.base import lock_files
from gpuforge.errors import MismatchError, MissingError
from gpuforge.provision import bootstrap
from gpuforge_support import registries


@pytest.fixture
def pinned_pip(tmp_path, monkeypatch):
    """The lock's entry for a pip that prints its arguments, which a simple index on loopback serves."""
    members = {"pip/__init__.py": "", "pip/__main__.py": "import sys; print(sys.argv[1:])"}
    package = registries.wheel(tmp_path / "files", "pip", files=members)
    (tmp_path / "simple/pip").mkdir(parents=True)
    link = f'<a href="../../files/{package["file"]}#sha256={package["sha256"]}">pip</a>'
    (tmp_path / "simple/pip/index.html").write_text(f'<a href="other.whl">other</a>{link}')
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        for name in [name for name in os.environ if name.startswith("PIP_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{server.server_port}/simple")
        monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
        yield lock_files.Entry("pip", "1.0", "", [package["sha256"]])
        server.shutdown()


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
