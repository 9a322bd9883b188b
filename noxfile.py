"""The sessions. Each names its interpreter, its lock in pins/locks/, and what it runs."""

import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).with_name("tools")))

from gpuforge.automation.sessions import chore, tool

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "typecheck", "test"]

# For each test session: its interpreter, its lock, and its folder of tests/.
SUITES = {
    "gpuforge": ("3.11", "testing", "gpuforge"),
    "hip_rebuild": ("3.12", "testing", "hip_rebuild"),
    "ptx_fuel": ("3.11", "testing", "ptx_fuel"),
    "triton_pins": ("3.12", "testing", "triton_pins"),
    "rocm_jax": ("3.15", "rocm_jax_test", "rocm_jax"),
    "rocm_jax_36": ("3.6", "rocm_jax_test36", "rocm_jax"),
    "rr_native": ("3.12", "testing", "rr_native"),
    "product": ("3.12", "testing", "product"),
}
# What the tests run, and the toolchain that has it.
TEST_PROGRAMS = {"g++": "gxx", "jq": "test-programs", "readelf": "test-programs"}


@nox.session
@nox.parametrize("cpython,words", [nox.param("3.11", [], id="cuda"), nox.param("3.12", ["--backend=hip"], id="hip")])
def hip_rebuild(session: nox.Session, cpython: str, words: list[str]) -> None:
    """Prebuild Triton's driver helper."""
    tool(session, cpython, "hip_rebuild", "hip_rebuild", [*words, *session.posargs])


@nox.session
def ptx_fuel(session: nox.Session) -> None:
    """Compile CUDA and inject fuel metering."""
    tool(session, "3.11", "ptx_fuel", "ptx_fuel", session.posargs or ["example"])


@nox.session
def triton_pins(session: nox.Session) -> None:
    """Check out the Triton commit that a PyTorch tree pins."""
    tool(session, "3.12", "base", "triton_pins", session.posargs or ["example"])


@nox.session
def rocm_jax(session: nox.Session) -> None:
    """Build, repair and audit JAX's ROCm wheels."""
    tool(session, "3.12", None, "rocm_jax", session.posargs or ["example"])


@nox.session
def rr_native(session: nox.Session) -> None:
    """Build the native stages of a d4r Ray Reconstruction model."""
    tool(session, "3.12", "base", "rr_native", session.posargs or ["example"])


@nox.session
def pins_update(session: nox.Session) -> None:
    """Refresh pins and lock files."""
    tool(session, "3.12", "upkeep", "gpuforge.commands.pins_update", session.posargs)


@nox.session(tags=["ci"])
@nox.parametrize("suite", [nox.param(suite, id=suite) for suite in SUITES])
def test(session: nox.Session, suite: str) -> None:
    """Run one suite of tests."""
    cpython, lock, folder = SUITES[suite]
    chore(session, cpython, lock, ["pytest", f"tests/{folder}", *session.posargs], programs=TEST_PROGRAMS)


@nox.session(tags=["ci"])
def lint(session: nox.Session) -> None:
    """Check the style of all code with ruff."""
    chore(
        session, "3.12", "linting", ["ruff", "check", *session.posargs], ["ruff", "format", "--check", *session.posargs]
    )


@nox.session(tags=["ci"])
def typecheck(session: nox.Session) -> None:
    """Check the source with strict mypy."""
    chore(session, "3.12", "linting", ["mypy", *session.posargs])


@nox.session(name="format")
def format_(session: nox.Session) -> None:
    """Format the code."""
    fix = ["ruff", "check", "--fix-only", *session.posargs]
    chore(session, "3.12", "linting", fix, ["ruff", "format", *session.posargs])


@nox.session
def benchmark(session: nox.Session) -> None:
    """Run a module of benchmarks/."""
    name, *words = session.posargs or ["doors"]
    chore(session, SUITES.get(name, SUITES["product"])[0], "testing", [f"benchmarks.{name}", *words])
