"""--load-test, in the real Triton on Windows CPython."""

import pytest

from gpuforge.errors import BuildError
from hip_rebuild import cli, load_test
from hip_rebuild.helper import request
from hip_rebuild_support import running

pytestmark = pytest.mark.wine
PATHS = ["a path with spaces and non-ASCII letters", "a path with no backslash"]
CASES = {
    "cuda": [*PATHS, "a driver that does not exist"],
    "hip": [*PATHS, "a bare file name", "a runtime that is already loaded", "a path that does not exist"],
}


@pytest.mark.parametrize(
    "argv",
    [
        "--backend all",
        "--backend all --triton 3.8.0.post29 --python 3.14",
        "--backend hip --triton 3.5.1.post23 --python 3.10",  # It is built with another release's headers.
    ],
)
def test_helpers_pass_every_case(tmp_path, argv):
    folder = tmp_path / "Zoë's build"
    folder.mkdir()
    for helper in running.helpers(*argv.split(), "--load-test", cwd=folder):
        assert helper["load_test"] == CASES[helper["backend"]]


@pytest.mark.parametrize("name", CASES)
def test_a_helper_serves_the_other_release_in_its_manifest(built, name):
    [older] = request.resolve(cli.parser().parse_args(["--backend", name, "--triton", "3.7.0.post26"]))
    assert load_test.run(older, built[name]) == CASES[name]


def test_a_helper_that_calls_the_wrong_function_fails(tmp_path, built):
    broken = tmp_path / built["cuda"].name
    broken.write_bytes(built["cuda"].read_bytes().replace(b"cuModuleLoadData\0", b"cuModuleLoadDatX\0"))
    [wanted] = request.resolve(cli.parser().parse_args([]))
    with pytest.raises(BuildError, match=r"(?s)failed its load test.*load_binary"):
        load_test.run(wanted, broken)
