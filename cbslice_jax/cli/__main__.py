import sys

from cbslice_jax.cli import process

sys.exit(process())
