import sys

from gpuforge.automation.program import main

sys.exit(main())
