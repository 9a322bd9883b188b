"""Kernels, generators and reference counters for the tests of ptx_fuel."""

from pathlib import Path

KERNELS = Path(__file__).parent / "kernels"
