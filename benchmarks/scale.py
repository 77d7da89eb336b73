"""`audit` on many rows: python -m benchmarks.scale ROWS prints one line of the table. Needs Linux."""

import sys
import time
from pathlib import Path

import jax
import numpy as np

import cbslice_jax as cb

CONCEPTS, CLASSES, CHUNK = 112, 200, 10_000
FAILING_CLASSES = 30


def peak_bytes() -> int:
    # getrusage would report the peak of the process that started this one, if that was higher.
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def main(rows: int) -> None:
    """A tenth of the rows fail, and enough classes stand out that the rule search runs to its limit."""
    rng = np.random.default_rng(0)
    traits = np.float32(rng.random((CLASSES, CONCEPTS)) < 0.25)
    head = cb.LinearHead(2 * traits.T, -traits.sum(1), inputs="probs")
    labels = rng.integers(CLASSES, size=rows)
    fails = rng.random(rows) < np.where(labels < FAILING_CLASSES, 0.383, 0.05)
    seen_as = np.where(fails, (labels + rng.integers(1, 4, size=rows)) % CLASSES, labels)
    concepts, logits = traits[labels], np.empty((rows, CONCEPTS), np.float32)
    for start in range(0, rows, CHUNK):
        signs = 2 * traits[seen_as[start : start + CHUNK]] - 1
        logits[start : start + CHUNK] = 4 * signs + 1.5 * rng.standard_normal(signs.shape, np.float32)

    start = time.perf_counter()
    report = cb.audit(jax.random.key(0), head, logits, concepts, labels)
    page = len(report.to_html().encode())
    seconds, errors = time.perf_counter() - start, (report.predictions != labels).mean()
    print(f"| {rows:,} | {errors:.1%} | {seconds:.1f} | {peak_bytes() / 1e9:.2f} | {page / 1e6:.1f} |")


if __name__ == "__main__":
    main(int(sys.argv[1]))
