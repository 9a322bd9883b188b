import sys

from triton_pins.cli import main

sys.exit(main())
