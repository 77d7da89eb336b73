"""Checks on the values of user arrays, which return them in the form that the core takes."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from ml_dtypes import bfloat16

from cbslice_jax._core.support.numerics import CERTAIN, LARGEST
from cbslice_jax._inputs.frames import is_pandas
from cbslice_jax._inputs.names import fold, tidy

MAX_CONCEPTS = 10_000
MAX_WIDTH = 8192
# Larger logits count as infinite: their squares would swamp every float32 sum.
LARGEST_LOGIT = 1e6
# How far outside [0, 1] a few float32 roundings can take a probability.
ROUNDING = 1e-6

UNNAMED_FP8 = (
    "holds 8-bit floats, whose format an .npz does not record. "
    "Save it with array.astype(np.float32), or in a .safetensors file."
)

UNKNOWN_WORDS = frozenset({"", "nan", "na", "n/a", "<na>", "null", "none", "unknown", "?"})
ANNOTATION_WORDS = {
    **dict.fromkeys(("yes", "y", "true", "t"), 1.0),
    **dict.fromkeys(("no", "n", "false", "f"), 0.0),
    **dict.fromkeys(UNKNOWN_WORDS, np.nan),
}


def to_numpy(value: Any, argument: str) -> np.ndarray:
    """A NumPy view of a NumPy, JAX, PyTorch, pandas or Arrow array, or of nested lists."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    if _has_long_integers_and_gaps(value):
        value = value.astype(object)
    if is_pandas(value):
        value = _without_nulls(value)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        value = np.ma.filled(value.astype(np.float32 if value.dtype.kind in "biuf" else object), np.nan)
    try:
        # NumPy's own strings would give every cell the room of the longest.
        array = np.asarray(value, object if _is_list_with_text(value) else None)
    except ValueError as error:
        raise ValueError(f"{argument} is not a regular array: give every row the same length.") from error
    if array.dtype == "V2":  # An .npy file has no name for bfloat16.
        return array.view(bfloat16)
    if array.dtype == "V1":
        raise ValueError(f"{argument} {UNNAMED_FP8}")
    if array.dtype == object:
        return _without_pandas_nulls(array)
    return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array


def _has_long_integers_and_gaps(value: Any) -> bool:
    """A nullable column with gaps becomes floats, which would merge ids and codes of 16 digits or more."""
    if not hasattr(value, "isna") or getattr(getattr(value, "dtype", None), "kind", "") not in ("i", "u"):
        return False
    return bool(value.isna().any() and (abs(value.dropna()) > 2**53).any())


def _is_list_with_text(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return False
    kinds = set(map(type, value))
    if any(issubclass(kind, str) for kind in kinds):
        return True
    return bool(kinds & {list, tuple}) and any(map(_is_list_with_text, value))


def _without_nulls(table: Any) -> np.ndarray:
    """A DataFrame or Series as an array, with NaN for whatever is missing."""
    array = table.to_numpy()
    return np.where(table.isna(), np.nan, array) if array.dtype == object else array


def _without_pandas_nulls(array: np.ndarray) -> np.ndarray:
    """NaN in place of `pandas.NA`, which the `.values` of nullable columns hold."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not np.any(is_null := pandas.isna(array)):
        return array
    array = array.copy()
    array[is_null] = [np.nan if item is pandas.NA else item for item in array[is_null]]
    return array


def to_float32(value: Any, argument: str) -> Float[np.ndarray, "..."]:
    array = to_numpy(value, argument)
    if array.dtype == np.float32:
        return array
    if array.dtype.kind == "c":
        raise ValueError(f"{argument} must hold real numbers, not complex ones.")
    result = _aligned_empty(array.shape)
    try:
        with np.errstate(over="ignore"):
            result[...] = array
    except (ValueError, TypeError) as error:
        raise ValueError(f"{argument} must hold numbers: {error}") from error
    return result


def _aligned_empty(shape: tuple[int, ...]) -> Float[np.ndarray, "..."]:
    """JAX on a CPU shares a buffer that starts on a 64-byte boundary, and copies any other."""
    size = int(np.prod(shape))
    buffer = np.empty(size + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + size].reshape(shape)


def joined(blocks: list[Float[np.ndarray, "_ k"]]) -> Float[np.ndarray, "n k"]:
    return np.concatenate(blocks, out=_aligned_empty((sum(map(len, blocks)), blocks[0].shape[1])))


def numbered_concepts(count: int) -> list[str]:
    return [f"concept {index}" for index in range(count)]


def check_names(value: Any, argument: str, count: int | None = None) -> list[str]:
    array = to_numpy(value, argument)
    if array.ndim != 1 or count not in (None, len(array)):
        expected = "a list of names" if count is None else f"a list of {count} names"
        raise ValueError(f"{argument} has shape {array.shape}: give {expected}.")
    names = [tidy(name) for name in array.tolist()]
    repeated = [name for name, times in Counter(names).items() if times > 1]
    if repeated:
        raise ValueError(f"{argument} holds {repeated[0]!r} more than once: make the names distinct.")
    return names


def check_column(value: Any, argument: str, rows: int) -> np.ndarray:
    """One value per row, from shape [rows] or [rows, 1]."""
    array = to_numpy(value, argument)
    if array.shape not in ((rows,), (rows, 1)):
        advice = " If it is one-hot or holds scores, take its argmax." if array.ndim == 2 else ""
        raise ValueError(
            f"{argument} has shape {array.shape}, but there are {rows} rows: give one value per row.{advice}"
        )
    return array.reshape(rows)


def as_matrix(value: Any, argument: str) -> np.ndarray:
    """[rows, concepts], also from one concept's column, or from a column with a vector in each cell."""
    array = to_numpy(value, argument)
    if array.dtype == object and array.size and array.shape[1:] in ((), (1,)) and np.ndim(array.flat[0]) > 0:
        array = to_numpy(array.ravel().tolist(), argument)
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"{argument} has shape {array.shape}: give a non-empty [rows, concepts] array.")
    if array.shape[1] > MAX_CONCEPTS:
        raise ValueError(
            f"{argument} has {array.shape[1]:,} concepts, and the limit is {MAX_CONCEPTS:,}. "
            "Its shape must be [rows, concepts]: is it transposed?"
        )
    return array


def _first(bad: Bool[np.ndarray, "n k"], values: Float[np.ndarray, "n k"]) -> str:
    row, column = np.unravel_index(bad.argmax(), bad.shape)
    return f"{values[row, column]:g} at row {row}, concept {column} (counting from 0)"


def logits_from_probabilities(value: Any, argument: str) -> Float[np.ndarray, "n k"]:
    """Probabilities of exactly 0 and 1 become infinite logits, which `bound_logits` then limits."""
    probs = as_matrix(value, argument)
    if probs.dtype != np.float64:  # float64 tells apart probabilities that float32 rounds to 1
        probs = to_float32(probs, argument)
    if not (probs.min() >= -ROUNDING and probs.max() <= 1 + ROUNDING):
        raise ValueError(
            f"{argument} holds {_first(~(np.abs(probs - 0.5) <= 0.5 + ROUNDING), probs)}, but "
            "probabilities lie within [0, 1]. If these are logits, give them as concept_logits "
            "or logit: columns."
        )
    probs = np.clip(probs, 0, 1)
    with np.errstate(divide="ignore"):
        logits = np.log(probs)
        logits -= np.log1p(-probs)
    return to_float32(logits, argument)


def check_logits(value: Any, are_scores: bool = False) -> Float[np.ndarray, "n k"]:
    logits = to_float32(as_matrix(value, "concept_logits"), "concept_logits")
    low, high = logits.min(), logits.max()
    if np.isnan(low):
        raise ValueError(
            f"concept_logits holds {_first(np.isnan(logits), logits)}. "
            "NaN logits cannot be audited: fix the encoder or drop such rows."
        )
    if are_scores and max(-low, high) > LARGEST:
        raise ValueError(
            f"The scores hold {_first(np.abs(logits) > LARGEST, logits)}, past the limit of ±1e9."
        )
    if not are_scores and low >= -ROUNDING and high <= 1 + ROUNDING:
        raise ValueError(
            "concept_logits all lie within [0, 1], so they look like probabilities. In a file, give them as "
            "concept_probs or prob: columns; in Python, pass log(p) - log(1 - p). Similarities are scores: "
            "give concept_scores or score: columns, or inputs='scores'."
        )
    return logits


def bound_logits(
    logits: Float[np.ndarray, "n k"], bounds: Sequence[float] | None = None, are_scores: bool = False
) -> tuple[Float[np.ndarray, "n k"], Bool[np.ndarray, " n"], tuple[float, float]]:
    """Replaces infinite logits by `bounds`, or else by the extremes of the finite ones.

    Returns the logits, the rows that changed and the bounds.
    """
    low, high = float(logits.min()), float(logits.max())
    saturated = np.zeros(len(logits), bool)
    if max(-low, high) > LARGEST_LOGIT and not are_scores:
        finite = (logits >= -LARGEST_LOGIT) & (logits <= LARGEST_LOGIT)
        saturated[:] = ~finite.all(axis=1)
        low, high = float(logits.min(where=finite, initial=0)), float(logits.max(where=finite, initial=0))
    low, high = bounds or (min(low, -CERTAIN), max(high, CERTAIN))
    if saturated.any():
        bounded = np.clip(logits, low, high, out=_aligned_empty(logits.shape))
        np.copyto(bounded, logits, where=finite)
        logits = bounded
    return logits, saturated, (low, high)


def check_annotations(value: Any, argument: str) -> Float[np.ndarray, "n k"]:
    """Annotations in [0, 1] with NaN for unknown, from booleans, soft values, yes/no or ±1."""
    array = as_matrix(value, argument)
    if array.dtype.kind in "UOT":
        array = _annotations_from_words(array, argument)
    concepts = to_float32(array, argument)
    low, high = np.fmin.reduce(concepts, axis=None), np.fmax.reduce(concepts, axis=None)
    if not (low < 0 or high > 1):
        return concepts
    if low >= -ROUNDING and high <= 1 + ROUNDING:
        return np.clip(concepts, 0, 1)
    negative = concepts == -1
    outside = ((concepts < 0) & ~negative) | (concepts > 1)
    if outside.any():
        raise ValueError(
            f"{argument} holds {_first(outside, concepts)}. "
            "Annotations are 0 or 1, soft values between, ±1, or NaN for unknown."
        )
    if ((concepts >= 0) & (concepts < 1)).any():
        raise ValueError(
            f"{argument} mixes -1, 0 and 1, with {_first(negative, concepts)}, so -1 could mean absent "
            "or unknown. Use 0 for absent, 1 for present, and NaN or an empty cell for unknown."
        )
    return np.maximum(concepts, 0, out=_aligned_empty(concepts.shape))


def _annotations_from_words(array: np.ndarray, argument: str) -> Float[np.ndarray, "n k"]:
    places: dict[str, int] = {}
    positions = np.fromiter((places.setdefault(str(cell), len(places)) for cell in array.flat), np.intp)
    numbers = np.empty(len(places), np.float32)
    for word, index in places.items():
        try:
            numbers[index] = float(ANNOTATION_WORDS.get(fold(word), word))
        except ValueError:
            row = (positions == index).argmax() // array.shape[1]
            raise ValueError(
                f"{argument} holds {word[:60]!r} at row {row}: use yes or no, 1 or 0, or NaN for unknown."
            ) from None
    return numbers[positions].reshape(array.shape)
