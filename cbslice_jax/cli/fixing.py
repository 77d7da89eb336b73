"""`cbslice compare`, `cbslice repair` and `cbslice demo`."""

import argparse
import contextlib
from pathlib import Path
from typing import Any, get_args

from cbslice_jax._audit.audit import audit
from cbslice_jax._audit.comparing import compare
from cbslice_jax._audit.repair import Favour, repair
from cbslice_jax._report.comparison import MANIFEST, Comparison
from cbslice_jax._report.report import load
from cbslice_jax._report.storage.folder import replaceable, resolve
from cbslice_jax.cli.options import (
    add_command,
    add_input_options,
    add_seed,
    given_input_options,
    key_of,
    read_input,
    tell,
    whole_number,
)
lazy from cbslice_jax import demo

WORSE, UNDECIDED = 1, 3


def add_commands(commands: Any) -> None:
    comparing, repairing = (
        add_command(commands, "compare", _compare),
        add_command(commands, "repair", _repair),
    )
    for name in ("before", "after"):
        comparing.add_argument(
            name, type=Path, metavar=name.upper(), help="an input file, or the output of discover"
        )
    repairing.add_argument("input", type=Path, metavar="INPUT", help="as for discover")
    for parser in (comparing, repairing):
        parser.add_argument(
            "--out", type=Path, required=True, metavar="DIR", help="new, empty or an earlier comparison"
        )
        add_input_options(parser)
    comparing.add_argument("--after-head", type=Path, metavar="FILE", help="in place of --head, for AFTER")
    comparing.add_argument(
        "--fail-if-worse",
        action="store_true",
        help="exit with 1 if a slice or the whole got worse, and with 3 if that cannot be decided",
    )
    repairing.add_argument(
        "--weight",
        type=whole_number(1, 1000),
        metavar="N",
        help="of a confirmed slice's rows; by default it is chosen by cross-validation",
    )
    repairing.add_argument(
        "--favour",
        choices=get_args(Favour),
        default="overall",
        help="overall accuracy, which is the default, or the worst slice",
    )

    demo = add_command(commands, "demo", _demo)
    demo.add_argument("--out", type=Path, default="cbslice-demo", metavar="DIR", help="default: cbslice-demo")
    add_seed(demo)


def _demo(options: argparse.Namespace) -> None:
    """Train a small model on real digits, find the failures planted in it, fix some, and verify."""
    replaceable(options.out)
    demo.run(options.out, options.seed)


def _compare(options: argparse.Namespace) -> int:
    """Say which slices a change to the model fixed, and what it broke."""
    _check_out(options)
    _check_options_apply(options)
    before, after = (
        load(path) if path.is_dir() else audit(key_of(options.seed), **read_input(path, options, head))
        for path, head in ((options.before, None), (options.after, options.after_head))
    )
    _publish(comparison := compare(before, after), options.out)
    if not (options.fail_if_worse and comparison.got_worse):
        return 0
    return UNDECIDED if comparison.undecided else WORSE


def _check_options_apply(options: argparse.Namespace) -> None:
    """A saved report holds no logits, so an option that reads input cannot change it."""
    given, saved = given_input_options(options), [p for p in (options.before, options.after) if p.is_dir()]
    idle = given if len(saved) == 2 else []
    if options.after_head and options.after.is_dir():
        idle = ["--after-head"]
    elif options.after_head and options.head and options.before.is_dir():
        idle = ["--head"]
    if idle:
        raise ValueError(
            f"{idle[0]} cannot change {saved[-1]}, a saved report: give the model's input file instead."
        )
    if saved and given:
        tell(f"{saved[0]} is compared as it was saved. Only the other model is read with {', '.join(given)}.")


def _repair(options: argparse.Namespace) -> None:
    """Refit the head with its failing slices weighted up, and measure the gain on unseen rows."""
    _check_out(options)
    arguments = read_input(options.input, options)
    _publish(
        repair(key_of(options.seed), weight=options.weight, favour=options.favour, **arguments).comparison,
        options.out,
    )
    tell(f"New head, for --head: {options.out / 'head.npz'}")


def _check_out(options: argparse.Namespace) -> None:
    """Saving replaces `--out` whole, so nothing that the command reads, such as a head, may lie there."""
    out = replaceable(options.out, MANIFEST)
    for name, path in vars(options).items():
        if name != "out" and isinstance(path, Path) and resolve(path).is_relative_to(out):
            raise ValueError(f"Saving to {options.out} would remove the input {path}: give another --out.")


def _publish(comparison: Comparison, folder: Path) -> None:
    comparison.save(folder)
    with contextlib.suppress(BrokenPipeError):  # A gate's exit status must not depend on who is reading.
        print(comparison, end="\n\n", flush=True)
    tell(f"Full comparison: {folder / 'report.html'}")
