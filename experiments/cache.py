"""Results kept on disk, so that a command resumes where it stopped."""

from collections.abc import Callable
from pathlib import Path

import joblib


def cached[T](folder: Path, key: object, compute: Callable[[], T]) -> T:
    """The value stored in `folder` under the hash of `key`, computed on first use."""
    path = folder / f"{joblib.hash(key)}.pkl"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        # An interrupted write must not pass for a result.
        partial = path.with_suffix(".partial")
        joblib.dump(compute(), partial)
        partial.replace(path)
    return joblib.load(path)
