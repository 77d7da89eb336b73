"""`audit` on many rows: python -m benchmarks.scale ROWS prints one line of the table."""

import resource
import sys
import time

import jax
import numpy as np

import cbslice_jax as cb

CONCEPTS, CLASSES, CHUNK = 112, 200, 10_000
FAILING_CLASSES = 30


def main(rows: int) -> None:
    """A tenth of the rows fail: more in some classes, and always in a group of one in 10,000."""
    rng = np.random.default_rng(0)
    traits = np.float32(rng.random((CLASSES, CONCEPTS)) < 0.25)
    head = cb.LinearHead(2 * traits.T, -traits.sum(1), inputs="probs")
    labels = rng.integers(CLASSES, size=rows)
    is_rare = (labels == CLASSES - 1) & (rng.random(rows) < CLASSES / 10_000)
    fails = is_rare | (rng.random(rows) < np.where(labels < FAILING_CLASSES, 0.383, 0.05))
    seen_as = np.where(fails, (labels + rng.integers(1, 4, size=rows)) % CLASSES, labels)
    concepts, logits = traits[labels], np.empty((rows, CONCEPTS), np.float32)
    concepts[is_rare, 0] = 1 - traits[-1, 0]
    for start in range(0, rows, CHUNK):
        signs = 2 * traits[seen_as[start : start + CHUNK]] - 1
        logits[start : start + CHUNK] = 4 * signs + 1.5 * rng.standard_normal(signs.shape, np.float32)

    start = time.perf_counter()
    report = cb.audit(jax.random.key(0), head, logits, concepts, labels)
    page = len(report.to_html().encode())
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    is_error = report.predictions != labels
    f1 = cb.f1_at_k(report.assignment[is_error], np.where(is_rare, 0, -1)[is_error], 1)[0]
    print(
        f"| {rows:,} | {is_error.mean():.1%} | {seconds:.1f} | {peak / 1e9:.2f} | {page / 1e6:.1f} | {f1:.2f} |"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]))
