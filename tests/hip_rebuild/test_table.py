"""The manual's table: each minor release of Triton fails without the hook, and launches a kernel with it.

This runs a sample. With GPUFORGE_WHOLE_TABLE=1 it runs every row, which downloads 4 GB.
"""

import os

import pytest

from hip_rebuild_support import machines

NEWEST_OF_MINOR = {
    system: {version[:3]: version for version in sorted(wheels)} for system, wheels in machines.WHEELS.items()
}
# For each minor release, the oldest and the newest CPython from 3.10 to 3.14 that it has a wheel for.
TABLE = [
    (system, version, pick(machines.WHEELS[system][version]))
    for system, versions in NEWEST_OF_MINOR.items()
    for version in versions.values()
    for pick in (min, max)
]
SAMPLE = [
    ("linux", "3.1.0", "3.10"),
    ("linux", "3.9.0", "3.14"),
    ("windows", "3.3.1.post21", "3.10"),
    ("windows", "3.6.0.post26", "3.14"),
]
ROWS = TABLE if os.environ.get("GPUFORGE_WHOLE_TABLE") else SAMPLE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "triton", "python"),
    [pytest.param(*row, marks=[pytest.mark.wine] * (row[0] == "windows")) for row in ROWS],
)
def test_a_kernel_launches_only_with_the_hook(request, system, triton, python):
    machine = request.getfixturevalue(system)(python).add_triton(triton)
    backends = ["cuda"] if system == "windows" and triton < "3.5" else ["cuda", "hip"]
    if "hip" in backends:
        machine.add_rocm()
    for backend in backends:
        before = machine.launch(backend)
        assert before.returncode and "_build" in before.stderr and "FileNotFoundError" in before.stderr, before.stderr

    if system == "linux":
        machine.add_hook(request.getfixturevalue("installed"))
    else:
        machine.install()
    for backend in backends:
        machines.assert_launched(machine.launch(backend))
