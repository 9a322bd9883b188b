import dataclasses
import shutil

import pytest

from gpuforge.base import locations
from gpuforge.commands import verify
from triton_pins import cli
from triton_pins.git import remote
from triton_pins_support.origins import make_world
from triton_pins_support.running import Outcome


@pytest.fixture(autouse=True)
def user_config(tmp_path, monkeypatch):
    """The user's git configuration, in which GitHub is a folder, so that no default origin is ever contacted."""
    config = tmp_path / "gitconfig"
    config.write_text(f'[url "{(tmp_path / "github").as_uri()}/"]\n\tinsteadOf = https://github.com/\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GPUFORGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TRITON_WHEEL_VERSION_SUFFIX", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(remote, "_FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.chdir(tmp_path)
    return config


@pytest.fixture(scope="session")
def first_world(tmp_path_factory):
    return make_world(tmp_path_factory.mktemp("world"))


@pytest.fixture
def world(tmp_path, first_world):
    shutil.copytree(first_world.root, tmp_path, dirs_exist_ok=True)
    return dataclasses.replace(first_world, root=tmp_path)


@pytest.fixture
def bare_tool(capfd):
    """Run a command line just as it is given."""

    def run(*arguments):
        try:
            code = cli.main([*map(str, arguments)])
        except SystemExit as stop:
            code = stop.code
        return Outcome(code, *capfd.readouterr())

    return run


@pytest.fixture
def tool(world, bare_tool):
    """Run a command on the world's origin."""
    return lambda command, *arguments: bare_tool(command, "--gitrepo-origin", world.url, *arguments)


@pytest.fixture
def checkout(tool):
    """Run a checkout that must succeed, and return its JSON."""

    def run(*arguments):
        outcome = tool("checkout", "--json", *arguments)
        assert outcome.code == 0, outcome.err
        return outcome.json

    return run


@pytest.fixture
def verified(capfd, monkeypatch):
    """Run `verify --json`."""
    monkeypatch.setenv("PYTHONPATH", str(locations.PACKAGES))
    return lambda *arguments: Outcome(verify.main(["--json", *map(str, arguments)]), *capfd.readouterr())
