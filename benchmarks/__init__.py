"""Speed targets, each as a ratio to a baseline that is measured in the same run: `./run benchmark NAME`."""

import os
import sys
from pathlib import Path

# Benchmarks build their inputs with the tests' builders.
sys.path.append(str(Path(__file__).parent.with_name("tests")))
# An installed package has its bytecode, so a checkout may keep its own.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
