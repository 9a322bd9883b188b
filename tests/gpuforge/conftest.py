import json

import pytest

from gpuforge.base import locations
from gpuforge.provision import interpreters, toolchains
from gpuforge_support import registries


@pytest.fixture(scope="session")
def python36():
    """It comes from the real cache, since a session's fixtures are made before a test's."""
    return interpreters.ensure("3.6")


@pytest.fixture(autouse=True)
def cold_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home") / "Zoë's cache"
    monkeypatch.setenv("GPUFORGE_CACHE", str(folder))
    monkeypatch.delenv("GPUFORGE_PYTHONS", raising=False)
    return folder


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder that stands for both registries."""
    folder = tmp_path / "mirror"
    folder.mkdir()
    for name, value in registries.mirror_settings(folder).items():
        monkeypatch.setenv(name, value)
    return folder


@pytest.fixture
def go_offline(monkeypatch):
    def go():
        for name, value in registries.offline_settings().items():
            monkeypatch.setenv(name, value)

    return go


@pytest.fixture
def own_pins(tmp_path, monkeypatch):
    folder = tmp_path / "pins"
    (folder / "locks").mkdir(parents=True)
    (folder / "toolchains").mkdir()
    monkeypatch.setattr(locations, "PINS", folder)
    return folder


@pytest.fixture
def pin_toolchain(own_pins):
    def write(name, *packages, **more):
        source = "conda-forge" if "subdir" in packages[0] else "pypi"
        pin = {"format": 1, "source": source, "packages": {toolchains.host(): packages}, **more}
        path = own_pins / "toolchains" / f"{name}.json"
        path.write_text(json.dumps(pin, indent=2))
        return path

    return write
