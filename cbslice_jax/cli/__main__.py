import sys

from cbslice_jax.cli import main

sys.exit(main())
