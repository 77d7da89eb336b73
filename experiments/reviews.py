"""The text example: CEBaB reviews, with mixed reviews held out of training."""

from collections.abc import Sequence

import numpy as np

from experiments import command
from experiments.case import Case
from experiments.data import cebab
from experiments.data.features import text_features, with_features
from experiments.replication import replicate
from experiments.training import SCHEMES, Training, train_case

PATTERNS = (("food negative", "positive"), ("service negative", "positive"))


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.table_parser(__doc__, seeds=3)
    parser.add_argument("cebab", type=command.folder, help="the folder of CEBaB's JSON files")
    args = parser.parse_args(argv)

    def train(training: Training) -> Case:
        data = cebab.with_patterns(cebab.load(args.cebab), PATTERNS)
        data = with_features(data, text_features(data.inputs, args.work))
        return train_case(data.thin(np.random.default_rng(0), train=0.0), training)

    replicate(args, "cebab", SCHEMES, train, data_key=PATTERNS)


if __name__ == "__main__":
    main()
