"""The `cbslice` command."""

import gc
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line inside another program, whose JAX settings it leaves alone."""
    from cbslice_jax.cli.command import parser, run

    return run(parser().parse_args(argv))


def process() -> int:
    """The command as a whole process."""
    # Looking for garbage while importing, tracing and exiting would take a fifth of the time.
    gc.disable()
    from cbslice_jax.cli import compiler
    from cbslice_jax.cli.command import parser, paths, run

    options = parser().parse_args()
    compiler.set_up(paths(options))
    status = run(options)
    gc.freeze()
    return status
