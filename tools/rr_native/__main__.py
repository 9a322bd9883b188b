import sys

from rr_native.cli import main

sys.exit(main())
