import os
import uuid

import pytest

from rr_native_support.sites import DllSite, Site


@pytest.fixture(scope="session")
def salt():
    """It keeps this run's steps apart from earlier runs' in the cache. Parallel workers share theirs."""
    return os.environ.get("PYTEST_XDIST_TESTRUNUID") or uuid.uuid4().hex


@pytest.fixture(scope="session")
def pristine(tmp_path_factory, salt):
    return Site.create(tmp_path_factory.mktemp("pristine"), salt)


@pytest.fixture(scope="session")
def reference(pristine, tmp_path_factory):
    """The result of a full build from the capture, which also leaves every step in the cache."""
    site = pristine.copy(tmp_path_factory.mktemp("reference") / "site")
    site.build()
    return site


@pytest.fixture
def unbuilt(pristine, tmp_path):
    """A translated model."""
    return pristine.copy(tmp_path / "mój $site")


@pytest.fixture
def site(unbuilt, reference):
    """A translated model whose steps are in the cache."""
    return unbuilt


@pytest.fixture
def built(reference, tmp_path):
    """A native model."""
    return reference.copy(tmp_path / "mój $site")


@pytest.fixture
def dll_site(tmp_path, salt):
    """A DLL and a checkout."""
    return DllSite.create(tmp_path / "mój $site", salt)


@pytest.fixture(scope="session")
def dll_reference(tmp_path_factory, salt):
    site = DllSite.create(tmp_path_factory.mktemp("dll"), salt)
    site.build()
    return site


@pytest.fixture
def dll_built(dll_reference, tmp_path):
    """A model that was made from the DLL."""
    return dll_reference.copy(tmp_path / "mój $site")
