"""Speed targets, each as a ratio to a baseline that is measured in the same run: `./run benchmark NAME`."""

import sys
from pathlib import Path

# Benchmarks build their inputs with the tests' builders.
sys.path.append(str(Path(__file__).parent.with_name("tests")))
