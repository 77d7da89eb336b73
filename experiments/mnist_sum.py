"""The paper's MNIST-Sum experiment, from the full MNIST."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import cbslice_jax as cb
from cbslice_jax.demo.mnist_sum import Recipe
from experiments import command
from experiments.case import Case
from experiments.data import digits
from experiments.replication import replicate
from experiments.training import Training, train_case

SEQUENTIAL = Training(
    "sequential", "hard", epochs=20, optimizer="sgd", encoder_rate=0.01, head_rate=0.01, batch_size=32
)
TRAININGS = {
    "sequential": SEQUENTIAL,
    "joint": replace(SEQUENTIAL, scheme="joint", inputs="probs", epochs=40),
    # On logits the label loss reshapes the concepts, and most seeds learn the rare groups too.
    "joint_logits": replace(SEQUENTIAL, scheme="joint", inputs="logits", epochs=100),
}
# Chosen with the known groups, since the paper does not record its settings for this set.
TUNED = {"CB-SLICE, paper, tuned": cb.Config.paper(concept_filter="none", aux_weight=100, num_slices=20)}


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.table_parser(__doc__, seeds=5)
    parser.add_argument("mnist", type=command.folder, help="the folder of MNIST's four .gz files")
    args = parser.parse_args(argv)

    def train(training: Training) -> Case:
        return train_case(digits.load(args.mnist, np.random.default_rng(training.seed), Recipe()), training)

    replicate(args, "mnist_sum", TRAININGS, train, data_key=None, more=TUNED)


if __name__ == "__main__":
    main()
