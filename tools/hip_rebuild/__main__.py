import sys

from hip_rebuild.cli import main

sys.exit(main())
