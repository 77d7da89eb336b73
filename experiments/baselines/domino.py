"""Domino's error-aware mixture (Eyuboglu et al. 2022), on embeddings, or else on concept logits."""

from itertools import product

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from experiments.case import Outputs
from experiments.slicing import Search, Slicing, row_choices

EPSILON = np.finfo(np.float64).eps
MAX_DIMENSIONS, MAX_STEPS, TOLERANCE, VARIANCE_FLOOR = 128, 100, 1e-3, 1e-6


def fit(
    features: Float[np.ndarray, "rows features"],
    labels: Float[np.ndarray, "rows classes"],
    probs: Float[np.ndarray, "rows classes"],
    components: int,
    gamma: float,
    seed: int,
) -> Float[np.ndarray, "rows components"]:
    """Log posteriors, with the components ordered by how far their predictions exceed their labels.

    `labels` are one-hot, and `gamma` weighs both class terms against the features.
    """
    z = PCA(min(MAX_DIMENSIONS, *features.shape), random_state=seed).fit_transform(
        features.astype(np.float64)
    )
    components = min(components, len(z))
    posterior = np.eye(components)[KMeans(components, random_state=seed).fit_predict(z)]
    previous = -np.inf
    for _ in range(MAX_STEPS):
        mass = posterior.sum(axis=0) + 10 * EPSILON
        mean, square, label_rate, predicted_rate = (
            posterior.T @ x / mass[:, None] for x in (z, z**2, labels, probs)
        )
        variance = square - mean**2 + VARIANCE_FLOOR
        distance = z**2 @ (1 / variance).T - 2 * z @ (mean / variance).T + (mean**2 / variance).sum(axis=1)
        joint = np.log(mass / len(z)) - (distance + np.log(2 * np.pi * variance).sum(axis=1)) / 2
        joint += gamma * np.log((labels @ label_rate.T + EPSILON) * (probs @ predicted_rate.T + EPSILON))
        evidence = logsumexp(joint, axis=1, keepdims=True)
        posterior = np.exp(joint - evidence)
        if abs(evidence.mean() - previous) < TOLERANCE:
            break
        previous = evidence.mean()
    return (joint - evidence)[:, np.argsort(-(predicted_rate - label_rate).max(axis=1))]


def search(outputs: Outputs, seed: int) -> Search:
    """Every row joins its likeliest slice among those kept."""
    labels, probs = np.eye(len(outputs.class_names))[outputs.labels], np.exp(outputs.log_probs)
    for (name, rows), components, gamma in product(row_choices(outputs.errors), (10, 25, 50), (1, 10, 40)):
        scores = fit(outputs.points[rows], labels[rows], probs[rows], components, gamma, seed)
        for kept in sorted({5, 10, components}):
            top = scores[outputs.errors[rows], :kept]
            yield f"{kept} of {components}, γ = {gamma}, {name}", Slicing(top.argmax(axis=1), top.max(axis=1))
