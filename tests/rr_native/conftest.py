import pytest

from rr_native_support.sites import Site


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUFORGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def pristine(tmp_path_factory):
    return Site.create(tmp_path_factory.mktemp("pristine"))


@pytest.fixture(scope="session")
def reference(pristine, tmp_path_factory):
    """The result of a full build, which also leaves every step in the cache."""
    site = pristine.copy(tmp_path_factory.mktemp("reference") / "site")
    assert len(site.build()) == 45
    return site


@pytest.fixture
def site(pristine, reference, tmp_path):
    """A translated model."""
    return pristine.copy(tmp_path / "mój $site")


@pytest.fixture
def built(reference, tmp_path):
    """A native model."""
    return reference.copy(tmp_path / "mój $site")
