"""K-Means on the embeddings, or else on the unscaled concept logits."""

from sklearn.cluster import KMeans

from experiments.case import Outputs
from experiments.slicing import Search, Slicing, row_choices


def search(outputs: Outputs, seed: int) -> Search:
    """Members nearest to their centre come first."""
    for name, rows in row_choices(outputs.errors):
        logits = outputs.points[rows]
        for count in (4, 10, 20, 40):
            distances = KMeans(min(count, len(logits)), random_state=seed).fit_transform(logits)
            slicing = Slicing.from_clusters(
                distances.argmin(axis=1), -distances.min(axis=1), outputs.errors[rows]
            )
            yield f"{count} clusters, {name}", slicing
