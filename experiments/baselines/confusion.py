"""One slice per (label, prediction) pair: the cells of the confusion matrix."""

import numpy as np

from experiments.case import Outputs
from experiments.slicing import Search, Slicing


def search(outputs: Outputs, seed: int) -> Search:
    """Largest cell first, with its members unordered or ordered by loss."""
    cells = outputs.labels * len(outputs.class_names) + outputs.predictions
    yield "unordered", Slicing.from_clusters(cells, np.zeros(len(cells)), outputs.errors)
    yield "highest loss first", Slicing.from_clusters(cells, outputs.losses, outputs.errors)
