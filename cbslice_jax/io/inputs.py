"""Reads the files that the command is given, as the arguments of `audit` and `assign`."""

from pathlib import Path
from typing import Any, cast, get_args

import numpy as np

from cbslice_jax.auditing import values
from cbslice_jax.core.heads import Inputs, LinearHead
from cbslice_jax.io.archive import read_npz, read_safetensors
from cbslice_jax.names import concept_order, fold

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
HEAD_KEYS = ("head_weight", "head_bias", "head_inputs")
NAME_KEYS = ("concept_names", "class_names")
ROW_KEYS = (
    "concept_logits",
    "concept_probs",
    "concepts",
    "labels",
    "predictions",
    "ids",
    "images",
    "texts",
    "subject",
)


def _check_file(path: Path, suffixes: tuple[str, ...]) -> str:
    if not path.is_file():
        raise ValueError(f"{path} is not a file.")
    if path.suffix.lower() not in suffixes:
        raise ValueError(
            f"{path} is of a type that cannot be read here: save it as one of {', '.join(suffixes)}."
        )
    if path.stat().st_size == 0:
        raise ValueError(f"{path} is empty.")
    return path.suffix.lower()


def _read_arrays(path: Path, keys: tuple[str, ...]) -> dict[str, Any]:
    if _check_file(path, (".npz", *TABLE_SUFFIXES)) == ".npz":
        return read_npz(path, keys)
    from cbslice_jax.io.table import read_table

    return read_table(path)


def read_rows(path: Path) -> dict[str, Any]:
    """The file's arrays by their .npz keys. Probabilities come back as `concept_logits`."""
    arrays = _read_arrays(path, (*ROW_KEYS, *NAME_KEYS, *HEAD_KEYS, "training_concepts"))
    if "concept_logits" not in arrays:
        if "concept_probs" not in arrays:
            raise ValueError(
                f"{path} lacks the concept predictions: concept_logits or concept_probs in an .npz, "
                "logit:NAME or prob:NAME columns in a table."
            )
        arrays["concept_logits"] = values.logits_from_probabilities(arrays["concept_probs"], "concept_probs")
    arrays.pop("concept_probs", None)
    arrays["concept_logits"] = values.as_matrix(arrays["concept_logits"], "concept_logits")
    if "concept_names" in arrays:
        width = arrays["concept_logits"].shape[1]
        arrays["concept_names"] = values.check_names(arrays["concept_names"], "concept_names", width)
    return arrays


def read_audit_arguments(
    path: Path,
    *,
    head_path: Path | None = None,
    head_inputs: Inputs | None = None,
    class_names_path: Path | None = None,
    training_path: Path | None = None,
) -> dict[str, Any]:
    """Keyword arguments for `audit`. What is given separately takes the place of what the input holds."""
    arrays = read_rows(path)
    arrays["subjects"] = arrays.pop("subject", None)
    stored = {key: arrays.pop(key) for key in HEAD_KEYS if key in arrays}
    if head_path is not None:
        stored = _read_head(head_path, arrays.get("concept_names"), arrays["concept_logits"].shape[1])
    if "class_names" in stored:
        arrays["class_names"] = _same_classes(stored["class_names"], arrays.get("class_names"))
    if class_names_path is not None:
        arrays["class_names"] = _read_lines(class_names_path)
    if training_path is not None:
        arrays["training_concepts"] = _read_training(training_path, arrays.get("concept_names"))
    inputs = head_inputs or _stored_inputs(stored)
    head = None
    if "head_weight" in stored:
        if inputs is None:
            raise ValueError(
                "Nothing says what the head consumes, and a wrong guess would be silently wrong: "
                "give --head-inputs logits, probs or hard, or store head_inputs."
            )
        weight = _oriented(stored["head_weight"], arrays["concept_logits"].shape[1])
        head = LinearHead(weight, stored.get("head_bias"), inputs=inputs)
    elif "head_bias" in stored:
        raise ValueError(f"{path} has head_bias but no head_weight: add it.")
    defaults = {"concepts": None, "labels": None, "head": head, "image_folder": path.parent}
    return defaults | arrays | {"stand_in_inputs": inputs}


def _stored_inputs(stored: dict[str, Any]) -> Inputs | None:
    if "head_inputs" not in stored:
        return None
    inputs = fold(" ".join(map(str, values.to_numpy(stored["head_inputs"], "head_inputs").ravel())))
    if inputs not in get_args(Inputs):
        raise ValueError(f"head_inputs is {inputs[:40]!r}: it must be logits, probs or hard.")
    return cast(Inputs, inputs)


def _same_classes(of_head: np.ndarray, of_input: np.ndarray | None) -> list[str]:
    names = values.check_names(of_head, "class_names")
    if of_input is not None and values.check_names(of_input, "class_names") != names:
        raise ValueError("The head and the input have different class_names: give them in the same order.")
    return names


def _oriented(weight: np.ndarray, concepts: int) -> np.ndarray:
    """The weight as [concepts, classes]. Its shape settles which way it was stored, unless it is square."""
    if weight.ndim not in (1, 2) or concepts not in weight.shape or weight.size == 0:
        raise ValueError(
            f"head_weight has shape {weight.shape}, but there are {concepts} concepts: "
            f"it must be [{concepts}, classes]."
        )
    return weight.reshape(concepts, -1) if len(weight) == concepts else weight.T


def _read_head(path: Path, concept_names: list[str] | None, concepts: int) -> dict[str, Any]:
    if _check_file(path, (".npz", ".safetensors")) == ".safetensors":
        return _linear_layer(read_safetensors(path), path)
    arrays = read_npz(path, (*HEAD_KEYS, *NAME_KEYS, "weight", "bias", "inputs"))
    stored: dict[str, Any] = {key if "_" in key else f"head_{key}": array for key, array in arrays.items()}
    if "head_weight" not in stored:
        raise ValueError(f"{path} has no head_weight: save the head as head_weight and head_bias.")
    if "concept_names" in stored and concept_names is not None:
        offered = values.check_names(stored["concept_names"], "The head's concept_names", concepts)
        order = concept_order(concept_names, offered, f"The head in {path}")
        stored["head_weight"] = _oriented(stored["head_weight"], concepts)[order]
    return stored


def _linear_layer(tensors: dict[str, np.ndarray], path: Path) -> dict[str, Any]:
    """The one `torch.nn.Linear` of a state dict. Any one of several would be the wrong head."""
    weights = [key for key in tensors if key.endswith("weight")]
    bias = weights[0].removesuffix("weight") + "bias" if weights else ""
    if len(weights) != 1 or set(tensors) - {weights[0], bias}:
        raise ValueError(
            f"{path} must hold one linear layer (weight and bias), but holds {sorted(tensors)[:6]}. "
            "Save the head's state dict alone, or give predictions and no head."
        )
    return {"head_weight": tensors[weights[0]].T, "head_bias": tensors.get(bias)}


def _read_lines(path: Path) -> list[str]:
    _check_file(path, (".txt",))
    try:
        return [line for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8.") from error


def _read_training(path: Path, concept_names: list[str] | None) -> np.ndarray:
    arrays = _read_arrays(path, ("concepts", "concept_names"))
    if "concepts" not in arrays:
        raise ValueError(f"{path} has no annotations: give concepts in an .npz, or true:NAME columns.")
    concepts = values.as_matrix(arrays["concepts"], "training_concepts")
    if concept_names is None or "concept_names" not in arrays:
        return concepts
    offered = values.check_names(arrays["concept_names"], "concept_names", concepts.shape[1])
    return concepts[:, concept_order(concept_names, offered, str(path))]
