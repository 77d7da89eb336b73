"""The `cbslice` command."""

import gc
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    from cbslice_jax.cli.command import run

    return run(argv)


def process() -> int:
    """`main` as a whole process. Looking for garbage while importing and exiting would take a fifth of it."""
    gc.disable()
    status = main()
    gc.freeze()
    return status
