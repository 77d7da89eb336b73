"""The test behind every verdict of a comparison.

If two models are equally good, each subject's net change is as likely to be a loss as a gain of that size.
The statistic is the net number of rows, which is the change in accuracy, so a large subject weighs more
but is still one coin.
"""

import numpy as np
from jaxtyping import Float, Int


def log_p_of_gain(net: Int[np.ndarray, " subjects"]) -> float:
    """Log of the exact chance that the sum is at least this large, if each sign is a fair coin."""
    sizes, counts = np.unique(np.abs(net[net != 0]), return_counts=True)
    total, gained = int(sizes @ counts), int(net[net > 0].sum())
    if gained == 0:
        return 0.0
    # The coins are tilted until the observed sum is typical, or the transform would round the tail away.
    tilt = _tilt(sizes, counts, gained - 0.5)
    turns = np.exp(-2j * np.pi * np.arange((total + 1) // 2 + 1) / (total + 1))
    transform = np.ones_like(turns)
    for size, count, heads in zip(sizes, counts, _heads(tilt, sizes), strict=True):
        transform *= (1 - heads + heads * turns**size) ** count
    tail = np.fft.irfft(transform, total + 1)[gained:]
    log_scale = counts @ (np.logaddexp(0, tilt * sizes) - np.log(2)) - tilt * gained
    return min(float(log_scale + np.log(tail @ np.exp(-tilt * np.arange(len(tail))))), 0.0)


def _heads(tilt: float, sizes: Int[np.ndarray, " sizes"]) -> Float[np.ndarray, " sizes"]:
    return 1 / (1 + np.exp(-tilt * sizes))


def _tilt(sizes: Int[np.ndarray, " sizes"], counts: Int[np.ndarray, " sizes"], mean: float) -> float:
    """The tilt from 0 up at which the gains add up to `mean`, by bisection."""
    low, high = 0.0, 32.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if (counts * sizes) @ _heads(middle, sizes) < mean else (low, middle)
    return low
