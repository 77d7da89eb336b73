"""Puts a file's embeddings, class probabilities and phrases into the form that `audit` takes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from cbslice_jax._inputs import values
from cbslice_jax._inputs.files.columns import Role, some
from cbslice_jax._inputs.frames import column_numbers, counted_order
from cbslice_jax._inputs.names import fold, match_names
from cbslice_jax._inputs.outputs import check_probabilities

NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?")


def vector_columns(kind: str, header: Sequence[str], roles: Sequence[Role | None]) -> dict[str, int]:
    """The place of each column of this kind, by what its pattern's * matched. Numbered ones go by number."""
    found = [(role[1] or "", place) for place, role in enumerate(roles) if role and role[0] == kind]
    places = dict(found)
    columns = some([header[place] for _, place in found])
    if len(places) < len(found):
        raise ValueError(f"the {kind} appear twice, among {columns}: remove or rename a column.")
    if kind == "probabilities" and len(places) == 1 and "" not in places:
        raise ValueError(
            f"--probabilities matches only {columns}. Give a column for each class, "
            "or the full name of a column that is for the second of two classes."
        )
    numbers = column_numbers(list(places))
    if numbers is None and kind == "embeddings" and 0 < sum(map(str.isdecimal, places)) < len(places):
        stray = next(header[place] for name, place in found if not name.isdecimal())
        raise ValueError(f"--embeddings matches numbered columns and also {stray!r}: rename that column.")
    return places if numbers is None else dict(pair for _, pair in sorted(zip(numbers, found, strict=True)))


def predictions_as_probabilities(arrays: dict[str, Any]) -> Float[np.ndarray, " rows"] | None:
    """The predictions, if they are fractions in [0, 1] and the labels are not."""
    if "predictions" not in arrays or "probabilities" in arrays:
        return None
    labels = np.unique(np.asarray(arrays.get("labels", ())).astype(str))
    if len(labels) > 2 or _is_fraction(_as_numbers(labels)).any():
        return None
    column = values.to_numpy(arrays["predictions"], "predictions")
    numbers = _as_numbers(column)
    is_odd = ~(np.abs(numbers - 0.5) <= 0.5 + values.ROUNDING)
    if not _is_fraction(numbers).any() or is_odd.mean() >= 0.5:
        return None
    if is_odd.any():
        row = np.argwhere(is_odd)[0, 0]
        raise ValueError(
            f"predictions look like probabilities, but hold {str(column[is_odd][0])[:40]!r} at row {row} "
            "(counting from 0). Give a class, or a probability in [0, 1], for every row."
        )
    return numbers


def _as_numbers(column: np.ndarray) -> Float[np.ndarray, "..."]:
    """NaN stands for a cell that is not a number."""
    if column.dtype.kind not in "UOT":
        return column.astype(float)
    texts = [str(cell).replace(",", ".").lower() for cell in column.flat]
    numbers = {text: float(text) if NUMBER.fullmatch(text) else np.nan for text in set(texts)}
    return np.array([numbers[text] for text in texts]).reshape(column.shape)


def _is_fraction(numbers: Float[np.ndarray, "..."]) -> Bool[np.ndarray, "..."]:
    return (numbers > 0) & (numbers < 1)


def is_confidence(probabilities: np.ndarray, predictions: Any) -> bool:
    """Whether one number per row is about the predicted class: no threshold on it gives the predictions."""
    classes, predicted = np.unique(np.asarray(predictions).astype(str).ravel(), return_inverse=True)
    if probabilities.shape != predicted.shape or len(classes) < 2:
        return False
    first, second = probabilities[predicted == 0], probabilities[predicted == 1]
    return len(classes) > 2 or bool(first.max() > second.min() and second.max() > first.min())


def in_class_order(arrays: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """The probabilities of a pattern's columns in the order of `class_names`, which they may supply."""
    are_counted = counted_order(names) is not None and all(map(str.isdecimal, names))
    if "class_names" not in arrays:
        labels = {fold(str(label)).removesuffix(".0") for label in set(np.ravel(arrays.get("labels", ())))}
        are_places = are_counted and (int(names[0]) == 0 or not labels <= set(names))
        if are_places:
            return {}
        classes = names if column_numbers(names) else sorted(names)
        return {"class_names": classes} | in_class_order(arrays | {"class_names": classes}, names)
    classes = values.check_names(arrays["class_names"], "class_names")
    order = match_names(classes, names)
    if len(classes) == len(names) and None not in order:
        return {"probabilities": arrays["probabilities"][:, order]}
    if len(classes) == len(names) and are_counted:
        return {}
    raise ValueError(
        f"--probabilities matches columns for {some(names)}, but the classes are {some(classes)}. "
        "Give one column for each class, by its name or number."
    )


def likeliest_classes(arrays: dict[str, Any], classes: list[str], threshold: float | None) -> np.ndarray:
    """The names of the classes that new rows' probabilities predict, given the audit's classes."""
    arrays = {"class_names": classes} | arrays
    if names := arrays.get("probability_names"):
        arrays |= in_class_order(arrays, names)
    classes, probabilities = values.check_names(arrays["class_names"], "class_names"), arrays["probabilities"]
    found = check_probabilities(probabilities, len(np.atleast_1d(probabilities)), threshold or 0.5)
    if found.classes != len(classes):
        raise ValueError(f"The probabilities are for {found.classes} classes, but there are {len(classes)}.")
    return np.array(classes, object)[found.likeliest]


def phrase_vectors(arrays: dict[str, Any], path: Path) -> dict[str, np.ndarray]:
    """Each text of `phrases` with its row of `phrase_embeddings`."""
    if missing := [key for key in ("phrases", "phrase_embeddings") if key not in arrays]:
        raise ValueError(f"{path} has no {missing[0]}: save phrases as text, beside their phrase_embeddings.")
    texts = values.check_names(arrays["phrases"], f"phrases in {path}")
    vectors = values.to_float32(arrays["phrase_embeddings"], "phrase_embeddings")
    if vectors.ndim != 2 or len(vectors) != len(texts):
        raise ValueError(
            f"phrase_embeddings in {path} has shape {vectors.shape}, but there are {len(texts):,} phrases: "
            "give one row for each."
        )
    return dict(zip(texts, vectors, strict=True))
