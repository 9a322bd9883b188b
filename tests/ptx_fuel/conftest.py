import pytest

from ptx_fuel_support import commands


@pytest.fixture(scope="session")
def results_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("a caché")


@pytest.fixture
def command(results_cache, tmp_path):
    """Runs ptx-fuel in `tmp_path`, and checks its exit code."""
    return commands.runner(results_cache, tmp_path)
