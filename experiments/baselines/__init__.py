"""Other slice discovery methods. Each searches its settings, and never sees the groups."""

from collections.abc import Callable

from experiments.baselines import confusion, domino, george, hibug, kmeans, spotlight
from experiments.case import Outputs
from experiments.slicing import Search

BASELINES: dict[str, Callable[[Outputs, int], Search]] = {
    "Domino": domino.search,
    "GEORGE": george.search,
    "Spotlight": spotlight.search,
    "Spotlight, 5 steps": spotlight.search_briefly,
    "HiBug2-style": hibug.search,
    "K-Means": kmeans.search,
    "(label, prediction)": confusion.search,
}
READ_ANNOTATIONS = ("HiBug2-style",)
