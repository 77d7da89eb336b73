"""What the commands share: the options that read an input file, and the seed."""

import argparse
import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from cbslice_jax._core.heads.base import Inputs
from cbslice_jax._inputs.files.columns import OPTION_OF, PLAIN_COLUMNS, VECTOR_KINDS, Naming
from cbslice_jax._inputs.files.reading import read_audit_arguments, read_lines
from cbslice_jax._report.text import printable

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


def _threshold(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise argparse.ArgumentTypeError("give a number between 0 and 1, such as 0.3")


def _column_or_file(text: str) -> str | Path:
    return Path(text) if text.lower().endswith(".npy") else text


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=whole_number(0, 2**32 - 1), default=0, metavar="N", help="default: 0")


def key_of(seed: int) -> PRNGKeyArray:
    """The bits of `jax.random.key(seed)`, without the compilation that making it would cost."""
    return jax.random.wrap_key_data(jax.device_put(np.array([0, seed], np.uint32)), impl="threefry2x32")


def add_column_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("columns", "for a file whose columns or keys have other names")
    for kind in PLAIN_COLUMNS:
        group.add_argument(f"--{kind}", metavar="COLUMN")
    outputs = group.add_mutually_exclusive_group()
    for kind, option in OPTION_OF.items():
        (group if kind == "true" else outputs).add_argument(
            f"--{option}",
            metavar="PATTERN",
            help=f"of the concepts: such as '*_{kind}', or a column that holds lists",
        )
    group.add_argument(
        "--probabilities",
        metavar="PATTERN",
        help="of the classes: one column for the second of two, a column of lists, or such as 'p_*'",
    )
    group.add_argument(
        "--embeddings",
        type=_column_or_file,
        metavar="PATTERN",
        help="a column of lists, such as 'emb_*', or an .npy file",
    )
    group.add_argument(
        "--meta", action="extend", nargs="+", default=[], metavar="COLUMN", help="for rules to use"
    )
    group.add_argument(
        "--concept-names", type=Path, metavar="FILE", help="a .txt file, for lists or numbered columns"
    )


def naming_of(options: argparse.Namespace) -> Naming:
    return Naming(
        {kind: name for kind in PLAIN_COLUMNS if (name := getattr(options, kind))},
        {kind: pattern for kind, option in OPTION_OF.items() if (pattern := getattr(options, option))},
        options.meta,
        options.concept_names and read_lines(options.concept_names),
        {kind: pattern for kind in VECTOR_KINDS if isinstance(pattern := getattr(options, kind), str)},
    )


def embeddings_file(options: argparse.Namespace) -> Path | None:
    return options.embeddings if isinstance(options.embeddings, Path) else None


def add_input_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--head", type=Path, metavar="FILE", help="a head as .npz, or a model's .safetensors")
    parser.add_argument(
        "--head-layers", nargs="+", default=(), metavar="NAME", help="its one or two linear layers"
    )
    parser.add_argument("--head-inputs", choices=get_args(Inputs), help="what the head consumes")
    parser.add_argument(
        "--exclusive", action="store_true", help="concepts named GROUP=VALUE form softmax groups"
    )
    parser.add_argument("--class-names", type=Path, metavar="FILE", help="a .txt file, in the head's order")
    parser.add_argument("--training", type=Path, metavar="FILE", help="the training set's annotations")
    parser.add_argument(
        "--threshold",
        type=_threshold,
        metavar="X",
        help="the probability from which the second of two classes is predicted; default: 0.5",
    )
    parser.add_argument(
        "--phrases", type=Path, metavar="FILE.npz", help="phrases and phrase_embeddings, to describe slices"
    )
    add_seed(parser)
    add_column_options(parser)


def given_input_options(options: argparse.Namespace) -> list[str]:
    """The options of `add_input_options` that were given, apart from the seed."""
    add_input_options(parser := argparse.ArgumentParser())
    names = [name for name in vars(parser.parse_args([])) if name != "seed" and getattr(options, name)]
    return ["--" + name.replace("_", "-") for name in names]


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr)


def read_input(path: Path, options: argparse.Namespace, head: Path | None = None) -> dict[str, Any]:
    """Keyword arguments for `audit`."""
    head = head or options.head
    name = path.name if head is None else f"{path.name}, with the head in {head.name}"
    return {"name": name} | read_audit_arguments(
        path,
        naming=naming_of(options),
        exclusive=options.exclusive,
        head_path=head,
        head_layers=options.head_layers,
        head_inputs=options.head_inputs,
        class_names_path=options.class_names,
        training_path=options.training,
        embeddings_path=embeddings_file(options),
        phrases_path=options.phrases,
        threshold=options.threshold,
        tell=tell,
    )
