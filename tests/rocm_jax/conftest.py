import pytest

from rocm_jax_support.sites import Site


@pytest.fixture(scope="session")
def tools(tmp_path_factory):
    return tmp_path_factory.mktemp("tools")


@pytest.fixture
def site(tmp_path, tools):
    return Site(tmp_path, tools)


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUFORGE_CACHE", str(tmp_path / "cache"))
