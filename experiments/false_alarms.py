"""How often something is confirmed where there is nothing to find. Each rate should be at most 5%."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import softmax

import cbslice_jax as cb
from experiments import command
from experiments.publishing import publish

ROWS, DIGITS, WIDTH = 3000, 6, 128
# A class is a pair of digits, so that all classes are equally hard.
CONCEPTS = np.float32(
    [np.r_[np.eye(DIGITS)[c // DIGITS], np.eye(DIGITS)[c % DIGITS]] for c in range(DIGITS**2)]
)
HEAD = cb.LinearHead(4 * CONCEPTS.T, inputs="logits")
Noise = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]
NOISES: dict[str, Noise] = {
    "Gaussian": lambda rng, shape: rng.normal(0, 1.7, shape),
    "Student's t": lambda rng, shape: rng.standard_t(2.5, shape),
}


def audit(rng: np.random.Generator, labels: np.ndarray, noise: str, fog: Any = (), **more: Any) -> cb.Report:
    """A model whose logits are class means plus independent noise, and fade on the rows in `fog`."""
    logits = 6 * CONCEPTS[labels] - 3 + NOISES[noise](rng, (len(labels), 2 * DIGITS))
    logits[list(fog)] = 0.2 * logits[list(fog)] + 4 * np.eye(2 * DIGITS)[[0, 7]].sum(0)
    more = {"concepts": CONCEPTS[labels]} | more
    return cb.audit(jax.random.key(0), HEAD, logits, labels=labels, **more)


def confirms(rng: np.random.Generator, noise: str, columns: int = 0, **more: Any) -> bool:
    idle = {
        str(n): rng.normal(size=ROWS) if n % 2 else rng.choice(list("abcde"), ROWS) for n in range(columns)
    }
    report = audit(rng, rng.integers(DIGITS**2, size=ROWS), noise, metadata=idle or None, **more)
    return any(found["confirmed"] for found in report.to_dict()["slices"])


def confirms_swaps(rng: np.random.Generator, subjects: int = ROWS) -> bool:
    """A twentieth of the subjects have another's input. Each subject's rows are near copies."""
    labels, subject = rng.integers(DIGITS**2, size=subjects), np.arange(ROWS) % subjects
    seen = np.where(rng.random(subjects) < 0.05, rng.permutation(labels), labels)
    logits = (6 * CONCEPTS[seen] - 3 + rng.normal(size=(subjects, 2 * DIGITS)))[subject]
    logits += rng.normal(0, 0.2, logits.shape)
    rows = logits, CONCEPTS[labels[subject]], labels[subject]
    report = cb.audit(jax.random.key(0), HEAD, *rows, subjects=subject)
    return any(found["confirmed"] for found in report.to_dict()["slices"])


def on_embeddings(rng: np.random.Generator, **more: Any) -> list[dict[str, Any]]:
    """The slices of a classifier without concepts, whose embeddings are class means plus noise."""
    labels, means = rng.integers(10, size=ROWS), rng.normal(size=(10, WIDTH)) * 0.27
    embeddings = means[labels] + rng.normal(size=(ROWS, WIDTH))
    chances = softmax(embeddings @ means.T - (means**2).sum(1) / 2, axis=1)
    # The classes are not equally hard, so only patterns and words can be false alarms.
    report = cb.audit(jax.random.key(0), labels=labels, probabilities=chances, embeddings=embeddings, **more)
    return report.to_dict()["slices"]


def confirms_embeddings(rng: np.random.Generator) -> bool:
    return any(found["confirmed"] and found["kind"] == "pattern" for found in on_embeddings(rng))


def has_words(rng: np.random.Generator) -> bool:
    """Texts and phrases are drawn without regard to the rows."""
    texts = [" ".join(f"word{each}" for each in words) for words in rng.zipf(1.3, (ROWS, 15))]
    phrases = {f"phrase {index}": vector for index, vector in enumerate(rng.normal(size=(200, WIDTH)))}
    return any(found["words"] for found in on_embeddings(rng, texts=texts, phrases=phrases))


def has_verdict(rng: np.random.Generator) -> bool:
    """Two models fail on half of one class and of some other rows, and each has its own halves."""
    labels = rng.integers(DIGITS**2, size=ROWS)
    is_weak = (labels == 20) | (np.arange(ROWS) < 150)
    fogs = (np.flatnonzero(is_weak & (rng.random(ROWS) < 0.5)) for _ in range(2))
    found = cb.compare(*(audit(rng, labels, "Gaussian", fog) for fog in fogs)).to_dict()
    return any(each["verdict"] != "unclear" for each in [found, *found["slices"]])


TRIALS = {
    "A confirmed slice, Gaussian noise": partial(confirms, noise="Gaussian"),
    "The same, heavy-tailed noise": partial(confirms, noise="Student's t"),
    "The same, without annotations": partial(confirms, noise="Gaussian", concepts=None),
    "The same, with 20 idle metadata columns": partial(confirms, noise="Gaussian", columns=20),
    "The same, with inputs swapped at random": confirms_swaps,
    "The same, swapped for subjects of five rows": partial(confirms_swaps, subjects=ROWS // 5),
    "A confirmed pattern in embeddings": confirms_embeddings,
    "Words or phrases for any slice": has_words,
    "A verdict between two equally good models": has_verdict,
}


def main(argv: Sequence[str] | None = None) -> None:
    args = command.table_parser(__doc__, seeds=200, baselines=False).parse_args(argv)
    alarms = {
        name: sum(trial(np.random.default_rng(seed)) for seed in range(args.seeds))
        for name, trial in TRIALS.items()
    }
    table = pd.Series(alarms, name=f"Data sets of {args.seeds}").rename_axis("False alarm").to_frame()
    publish(args, "false_alarms", table.reset_index(), [table])


if __name__ == "__main__":
    main()
