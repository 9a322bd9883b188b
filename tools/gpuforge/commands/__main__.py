"""`python -m gpuforge.commands NAME ...` runs the command in the module NAME."""

import sys
from importlib import import_module

sys.exit(import_module(f"gpuforge.commands.{sys.argv[1]}").main(sys.argv[2:]))
