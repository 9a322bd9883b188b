"""The README's commands work as they are written, and the manual's links lead somewhere."""

import re
import sys

import pytest

from gpuforge.base import locations

PAGES = sorted([*locations.PROJECT.glob("*.md"), *locations.PROJECT.glob("docs/*.md")])


@pytest.mark.slow
def test_the_readmes_commands_run(stranger, checkout, home):
    blocks = re.findall(r"^```sh\n(.*?)^```", (checkout / "README.md").read_text(), re.MULTILINE | re.DOTALL)
    assert blocks[0] == "./run rebuild --backend hip\n./run test\n./run test --slow\n"
    stranger.out('"$1" -m venv "$2"', sys.executable, home / "reader")
    shell = stranger.with_programs(home / "reader/bin").at(checkout)
    # Every suite is started and collected. Running them would run this test again, without end.
    printed = shell.out("\n".join(["set -e", *blocks]), PYTEST_ADDOPTS="--collect-only -q").split("\n")
    assert (
        printed[0]
        == printed[-1]
        == f"{checkout}/build/hip_rebuild/hip-3.7.1.post27-cp312/hip_utils.cp312-win_amd64.pyd"
    )
    assert "tests/product/test_manual.py::test_the_readmes_commands_run" in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_page_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
