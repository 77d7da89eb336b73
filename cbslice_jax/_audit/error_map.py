"""Lays a sample of the errors out in two dimensions."""

import numpy as np
from jaxtyping import Float, Int

from cbslice_jax._inputs.dataset import Dataset
from cbslice_jax._inputs.predicting import spread

POINTS, MIN_PER_SLICE = 2000, 20
MOST_COLUMNS, SKETCHED_AXES = 512, 12
LAYOUT_STEPS = 60
MAX_PLACED_SLICES = 200


def map_errors(data: Dataset, assignment: Int[np.ndarray, " n"]) -> list[list[float]]:
    """[x, y, rank] points in the unit square: an island per slice, alike slices near each other.

    A linear projection of many concepts piles the slices on top of each other, so the slices' centres
    are placed first, and each slice's errors are then spread round its centre along their own main axes.
    """
    errors = np.flatnonzero(data.is_error)
    ranks, sizes = np.unique(assignment[errors], return_counts=True)
    if len(ranks) == 0 or (data.rows.embeddings is None and not data.head.has_concepts):
        return []
    ranks, sizes = ranks[:MAX_PLACED_SLICES], sizes[:MAX_PLACED_SLICES]
    quotas = np.maximum(POINTS * sizes // len(errors), MIN_PER_SLICE).tolist()
    groups = [
        spread(errors[assignment[errors] == rank], quota) for rank, quota in zip(ranks, quotas, strict=True)
    ]
    # arcsinh keeps a few extreme logits from deciding the picture.
    places = data.rows.logits if data.rows.embeddings is None else data.rows.embeddings[:, :MOST_COLUMNS]
    features = [np.arcsinh(places[rows]).astype(float) for rows in groups]
    radii = np.sqrt(sizes / sizes.sum() + 0.1 / len(sizes)) * 0.8
    centres = _separate(_main_axes(np.stack([each.mean(axis=0) for each in features])), radii)
    islands = [
        centre + radius * _in_disc(_main_axes(each))
        for centre, radius, each in zip(centres, radii, features, strict=True)
    ]
    points = np.concatenate(islands)
    low, high = points.min(axis=0), points.max(axis=0)
    points = 0.5 + (points - (low + high) / 2) / np.maximum(high - low, 1e-9)
    labelled = zip(points.round(3).tolist(), np.repeat(ranks, list(map(len, groups))).tolist(), strict=True)
    return [[*point, rank] for point, rank in labelled]


def _main_axes(points: Float[np.ndarray, "m k"]) -> Float[np.ndarray, "m 2"]:
    """The first two principal components, each with unit variance, or zero if it has none."""
    centred = points - points.mean(axis=0)
    # A full decomposition of wide rows is slow, and the picture needs only a sketch of their main directions.
    sketch = np.random.default_rng(0).normal(size=(points.shape[1], SKETCHED_AXES))
    for _ in range(3):
        sketch = np.linalg.qr(centred.T @ (centred @ sketch))[0]
    left, lengths, _ = np.linalg.svd(centred @ sketch, full_matrices=False)
    axes = (left * (lengths > 1e-9))[:, :2] * np.sqrt(len(points))
    return np.pad(axes, ((0, 0), (0, 2 - axes.shape[1])))


def _in_disc(points: Float[np.ndarray, "m 2"]) -> Float[np.ndarray, "m 2"]:
    lengths = np.linalg.norm(points, axis=1, keepdims=True) + 1e-9
    return points / lengths * np.tanh(lengths / 2)


def _separate(centres: Float[np.ndarray, "s 2"], radii: Float[np.ndarray, " s"]) -> Float[np.ndarray, "s 2"]:
    """Pushes overlapping discs apart, in a frame wider than it is high."""
    centres = centres * [0.6, 0.25] + np.random.default_rng(0).normal(0, 1e-3, centres.shape)
    for _ in range(LAYOUT_STEPS):
        offsets = centres[:, None] - centres[None]
        distances = np.linalg.norm(offsets, axis=-1) + 1e-9
        overlaps = np.maximum(1.05 * (radii[:, None] + radii[None]) - distances, 0)
        centres = centres * [0.995, 0.98] + 0.4 * (offsets * (overlaps / distances)[..., None]).sum(axis=1)
    return centres
