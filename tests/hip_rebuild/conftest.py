import shutil
from pathlib import Path

import pytest

from gpuforge.store import cache
from hip_rebuild_support import running


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Of the user's cache only the downloads are shared, so every helper is built anew and none is left behind."""
    downloads, folder = cache.slots() / "downloads", tmp_path_factory.mktemp("cache")
    downloads.mkdir(parents=True, exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUFORGE_CACHE", str(folder))
        cache.slots().mkdir(parents=True)
        (cache.slots() / "downloads").symlink_to(downloads)
        yield
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """The path of each backend's default helper. Tests only read them."""
    found = running.helpers("--backend", "all", cwd=tmp_path_factory.mktemp("built"))
    return {helper["backend"]: Path(helper["path"]) for helper in found}


@pytest.fixture(scope="session")
def mirror(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mirror")
    yield running.mirror(folder)
    shutil.rmtree(folder)


@pytest.fixture
def cold(tmp_path_factory, mirror):
    """Makes the variables for a run with an empty cache of its own."""
    caches = []

    def make():
        caches.append(tmp_path_factory.mktemp("caché with spaces"))
        return {**mirror, "GPUFORGE_CACHE": str(caches[-1])}

    yield make
    for folder in caches:
        shutil.rmtree(folder)


@pytest.fixture
def refused(tmp_path):
    """Asserts that a run in tmp_path ends with this code and these words, and leaves it as it was."""

    def check(words, code, cause, fix="", **options):
        before = sorted(tmp_path.rglob("*")), running.contents(tmp_path)
        done = running.run(*words, cwd=tmp_path, **options)
        said, _, advice = done.stderr.partition("\nfix: ")
        assert (done.returncode, done.stdout) == (code, ""), done.stderr
        assert cause in said and advice and fix in advice, done.stderr
        assert "Traceback" not in done.stderr
        assert (sorted(tmp_path.rglob("*")), running.contents(tmp_path)) == before

    return check
