import shutil
from pathlib import Path

import pytest

from gpuforge.store import cache
from hip_rebuild.target import wine
from hip_rebuild_support import machines, running


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Only what is slow to fetch and unpack is shared with the user's cache, so every helper is built anew."""
    shared, folder = cache.slots(), tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUFORGE_CACHE", str(folder))
        cache.slots().mkdir(parents=True)
        for kind in ("downloads", "toolchains", "test-wheels"):
            (shared / kind).mkdir(parents=True, exist_ok=True)
            (cache.slots() / kind).symlink_to(shared / kind)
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

    def check(argv, code, cause, fix="", **options):
        before = sorted(tmp_path.rglob("*")), running.contents(tmp_path)
        done = running.run(*argv, cwd=tmp_path, **options)
        said, _, advice = done.stderr.partition("\nfix: ")
        assert (done.returncode, done.stdout) == (code, ""), done.stderr
        assert cause in said and advice and fix in advice, done.stderr
        assert "Traceback" not in done.stderr
        assert (sorted(tmp_path.rglob("*")), running.contents(tmp_path)) == before

    return check


@pytest.fixture(scope="session")
def wine_environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wine")
    with wine.pristine(folder) as environment:
        yield environment
    shutil.rmtree(folder)


@pytest.fixture
def linux(tmp_path):
    """Makes a Linux machine with that CPython."""
    yield lambda python="3.12": machines.Linux(tmp_path, python)
    shutil.rmtree(tmp_path)


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A Linux machine with Triton 3.6 and the hook, installed with no GPU driver in sight. Tests only read it."""
    machine = machines.Linux(tmp_path_factory.mktemp("installed"), "3.12").add_triton("3.6.0")
    machine.before = machine.listing()
    machine.printed = machine.install("--json", env={"LD_LIBRARY_PATH": ""})
    machine.bytecode = [path.name.partition(".")[0] for path in machine.hook.glob("__pycache__/*")]
    yield machine
    shutil.rmtree(machine.folder)


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    """The hook's wheel for a system. It is built when first asked for."""
    folder = tmp_path_factory.mktemp("wheels")

    def build(system):
        done = running.run("wheel", "--system", system, "--output", folder, cwd=folder)
        assert done.returncode == 0, done.stderr
        return Path(done.stdout.strip())

    yield build
    shutil.rmtree(folder)


@pytest.fixture
def cured(linux, installed):
    """A copy of that machine in another folder."""
    return linux().copy_of(installed)


@pytest.fixture
def windows(tmp_path, wine_environment):
    yield lambda python="3.12": machines.Windows(tmp_path, python, wine_environment)
    shutil.rmtree(tmp_path)


def pytest_collection_modifyitems(items):
    """The longest tests start first, so that no worker is left to run them alone at the end."""
    items.sort(key=lambda item: item.path.name != "test_windows.py")
