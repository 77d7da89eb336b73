"""What the commands share: the options that read an input file, and the seed."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from cbslice_jax.core.heads import Inputs
from cbslice_jax.io.inputs import read_audit_arguments

Command = Callable[[argparse.Namespace], int | None]
"""Runs a command, and returns its exit status if that is not 0."""


def add_command(commands: Any, name: str, run: Command) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"give a whole number from {least} to {most}")
        return int(text)

    return parse


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=whole_number(0, 2**32 - 1), default=0, metavar="N", help="default: 0")


def key_of(seed: int) -> PRNGKeyArray:
    """The bits of `jax.random.key(seed)`, without the compilation that making it would cost."""
    return jax.random.wrap_key_data(jax.device_put(np.array([0, seed], np.uint32)), impl="threefry2x32")


def add_input_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--head", type=Path, metavar="FILE", help="a linear head as .npz or .safetensors")
    parser.add_argument("--head-inputs", choices=get_args(Inputs), help="what the head consumes")
    parser.add_argument("--class-names", type=Path, metavar="FILE", help="a .txt file, in the head's order")
    parser.add_argument("--training", type=Path, metavar="FILE", help="the training set's annotations")


def read_input(path: Path, options: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for `audit`."""
    return read_audit_arguments(
        path,
        head_path=options.head,
        head_inputs=options.head_inputs,
        class_names_path=options.class_names,
        training_path=options.training,
    )
