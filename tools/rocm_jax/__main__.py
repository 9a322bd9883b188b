import sys

from rocm_jax.cli import main

sys.exit(main())
