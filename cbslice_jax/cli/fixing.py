"""`cbslice demo`."""

import argparse
from pathlib import Path
from typing import Any

from cbslice_jax.cli.options import add_command, add_seed
from cbslice_jax.io.folder import replaceable


def add_commands(commands: Any) -> None:
    demo = add_command(commands, "demo", _demo)
    demo.add_argument("--out", type=Path, default="cbslice-demo", metavar="DIR", help="default: cbslice-demo")
    add_seed(demo)


def _demo(options: argparse.Namespace) -> None:
    """Train a small model on real digits, and find the failures planted in it."""
    from cbslice_jax import demo

    replaceable(options.out)
    demo.run(options.out, options.seed)
