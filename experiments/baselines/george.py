"""GEORGE's clustering stage (Sohoni et al. 2020): one UMAP, then a Gaussian mixture per true class."""

import numpy as np
from jaxtyping import Float, Int
from sklearn.mixture import GaussianMixture
lazy from umap import UMAP

from experiments.case import Outputs
from experiments.slicing import Search, Slicing, row_choices


def embed(features: Float[np.ndarray, "rows features"], seed: int) -> Float[np.ndarray, "rows 2"]:
    # GEORGE was published with the layout of umap-learn 0.5 and earlier.
    reducer = UMAP(n_neighbors=10, min_dist=0, random_state=seed, n_jobs=1, compatibility_layout=True)
    return reducer.fit_transform(features)


def cluster_classes(
    points: Float[np.ndarray, "rows 2"], labels: Int[np.ndarray, " rows"], per_class: int, seed: int
) -> tuple[Int[np.ndarray, " rows"], Float[np.ndarray, " rows"]]:
    """Each row's cluster and its posterior. A class with too few rows is one cluster."""
    clusters, posteriors = labels * per_class, np.ones(len(labels))
    for label in np.flatnonzero(np.bincount(labels) > per_class):
        rows = labels == label
        members = points[rows].astype(np.float64)  # In float32, tight clusters have singular covariances.
        posterior = GaussianMixture(per_class, random_state=seed).fit(members).predict_proba(members)
        clusters[rows] += posterior.argmax(axis=1)
        posteriors[rows] = posterior.max(axis=1)
    return clusters, posteriors


def search(outputs: Outputs, seed: int) -> Search:
    for name, rows in row_choices(outputs.errors):
        points = embed(outputs.points[rows], seed)
        for per_class in (2, 3, 5, 8):
            clusters, posteriors = cluster_classes(points, outputs.labels[rows], per_class, seed)
            yield (
                f"{per_class} per class, {name}",
                Slicing.from_clusters(clusters, posteriors, outputs.errors[rows]),
            )
