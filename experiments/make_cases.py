"""Trains the development cases: CBMs with planted failures, of causes that are concepts and that are not."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from zlib import crc32

import numpy as np

from experiments import command
from experiments.cache import cached
from experiments.case import Case
from experiments.data.planting import Sources
from experiments.recipes import HIDDEN_RECIPES, RECIPES
from experiments.training import Training, train_case

ALL = RECIPES | HIDDEN_RECIPES


def make_case(name: str, sources: Sources, training: Training) -> Case:
    return train_case(ALL[name][0](sources), training)


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.parser(__doc__)
    for name in ("mnist", "cub", "cebab"):
        parser.add_argument(f"--{name}", type=command.folder, required=True, help="the data set's folder")
    parser.add_argument("--only", nargs="+", choices=ALL, default=list(ALL), metavar="CASE")
    args = parser.parse_args(argv)
    for name in args.only:
        training = replace(ALL[name][1], seed=crc32(name.encode()) % 2**31)
        sources = Sources(args.mnist, args.cub, args.cebab, args.work, np.random.default_rng(training.seed))
        case = cached(args.work / "models", (name, training), partial(make_case, name, sources, training))
        if case.group_names.size:
            case.save(args.work / "cases" / ("hidden" if name in HIDDEN_RECIPES else "") / f"{name}.npz")
        print(f"{name}: {case.summary()}", flush=True)


if __name__ == "__main__":
    main()
