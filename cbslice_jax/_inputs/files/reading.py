"""Reads the files that the command is given, as the arguments of `audit` and `assign`."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast, get_args

import numpy as np

from cbslice_jax._core.heads.base import Inputs
from cbslice_jax._inputs import values
from cbslice_jax._inputs.classes import check_renaming, read_column
from cbslice_jax._inputs.files.archive import npz_keys, npz_matrices, read_npy, read_npz
from cbslice_jax._inputs.files.columns import CONCEPT_KEYS, PLAIN_COLUMNS, VECTOR_KINDS, Naming
from cbslice_jax._inputs.files.heads import HEAD_KEYS, NAME_KEYS, build_head, read_model_head, read_npz_head
from cbslice_jax._inputs.files.proposals import advice_on_arrays, unused_note
from cbslice_jax._inputs.files.vectors import (
    in_class_order,
    is_confidence,
    phrase_vectors,
    predictions_as_probabilities,
)
from cbslice_jax._inputs.frames import counted_order
from cbslice_jax._inputs.names import concept_order, fold, tidy
lazy from cbslice_jax._inputs.files.table import read_table

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
OUTPUT_KEYS = ("concept_logits", "concept_probs", "concept_scores")
ROW_KEYS = (*CONCEPT_KEYS.values(), *PLAIN_COLUMNS.values(), *VECTOR_KINDS)
PHRASE_KEYS = ("phrases", "phrase_embeddings")
AS_NAMED = Naming()


class HeadOptions(NamedTuple):
    path: Path | None
    layers: Sequence[str]
    inputs: Inputs | None
    exclusive: bool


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


def _read_arrays(path: Path, keys: tuple[str, ...], naming: Naming, needs: Sequence[str]) -> dict[str, Any]:
    """The arrays by their .npz keys, and the names of the `unused` ones with `advice` on them."""
    if _check_file(path, (".npz", *TABLE_SUFFIXES)) != ".npz":
        return read_table(path, naming, needs)
    naming.check_found(stored := npz_keys(path))
    for kind, pattern in naming.vectors.items():
        if "*" in pattern:
            raise ValueError(f"--{kind} {pattern!r} is a pattern, but {path} has no columns: name one key.")
    sources = {
        key: key
        for key in stored
        if key in keys
        and not (key in OUTPUT_KEYS and set(naming.patterns) - {"true"})
        # An option may give a key such as `probabilities` another role.
        and (naming.role(key) or [key])[0] == (AS_NAMED.role(key) or [key])[0]
    }
    for key in stored:
        kind, name = naming.role(key) or ("", None)
        if kind == "meta" or kind in naming.plain or (kind in naming.patterns and name is None):
            sources[(PLAIN_COLUMNS | CONCEPT_KEYS).get(kind, f"meta:{name}")] = key
        elif kind in naming.vectors:
            sources[kind] = key
    arrays = read_npz(path, sources.values())
    named = {} if naming.concept_names is None else {"concept_names": naming.concept_names}
    unused = [key for key in stored if key not in arrays]
    notes = {"unused": unused, "advice": advice_on_arrays(npz_matrices(path, unused))}
    return {key: arrays[own] for key, own in sources.items()} | named | notes


def read_rows(
    path: Path,
    naming: Naming = AS_NAMED,
    needs: Sequence[str] = ("outputs",),
    tell: Callable[[str], Any] = len,
    embeddings_path: Path | None = None,
) -> dict[str, Any]:
    """The file's arrays by their .npz keys. Concept outputs are `concept_logits`, and `outputs` their key."""
    keys = (*ROW_KEYS, *NAME_KEYS, *HEAD_KEYS, *PHRASE_KEYS, "training_concepts")
    arrays = _read_arrays(path, keys, naming, needs)
    unused, advice = arrays.pop("unused"), arrays.pop("advice")
    if given := {key: arrays.pop(key) for key in OUTPUT_KEYS if key in arrays}:
        _add_logits(arrays, *next(iter(given.items())))
    elif "outputs" in needs or "head_weight" in arrays:
        raise ValueError(
            f"{path} lacks the concept predictions: give concept_logits, concept_probs or concept_scores, "
            f"or name their key with --logits, --probs or --scores. It also holds {unused[:8]}."
        )
    if unused:
        tell(unused_note(unused, advice))
    _settle_probabilities(arrays, "probabilities" in naming.vectors, tell)
    if embeddings_path is not None:
        _check_file(embeddings_path, (".npy",))
        arrays["embeddings"] = read_npy(embeddings_path)
    arrays["metadata"] = {key[5:]: arrays.pop(key) for key in list(arrays) if key.startswith("meta:")}
    return arrays


def _add_logits(arrays: dict[str, Any], key: str, outputs: np.ndarray) -> None:
    arrays.setdefault("outputs", key)
    logits = values.logits_from_probabilities(outputs, key) if key == "concept_probs" else outputs
    arrays["concept_logits"] = values.as_matrix(logits, "concept_logits")
    if "concept_names" in arrays:
        width = arrays["concept_logits"].shape[1]
        arrays["concept_names"] = values.check_names(arrays["concept_names"], "concept_names", width)


def _settle_probabilities(arrays: dict[str, Any], by_option: bool, tell: Callable[[str], Any]) -> None:
    """Predictions that are probabilities become them, and a confidence that only shares the name does not."""
    if (fractions := predictions_as_probabilities(arrays)) is not None:
        arrays["probabilities"] = fractions
        del arrays["predictions"]
    if "probabilities" not in arrays:
        return
    if arrays["probabilities"].shape[1:] == (1,):
        arrays["probabilities"] = arrays["probabilities"][:, 0]
    if not by_option and is_confidence(arrays["probabilities"], arrays.get("predictions", ())):
        del arrays["probabilities"]
        tell(
            "Not used: the probability. No threshold on it gives the predictions, so it is not that of the "
            "second of two classes. To let rules use it, name it with --meta."
        )


def as_grouped(arrays: dict[str, Any], is_grouped: Any) -> np.ndarray:
    """The logits, where a softmax's probabilities stand for their logarithms, not their log-odds."""
    logits = arrays["concept_logits"]
    if arrays["outputs"] != "concept_probs" or np.shape(is_grouped) != logits.shape[1:]:
        return logits
    return np.where(is_grouped, -np.logaddexp(0, -logits), logits)


def groups_from_names(names: list[str] | None) -> list[int]:
    """Concepts that are spelt GROUP=VALUE share a group."""
    prefixes = [fold(name.partition("=")[0]) if "=" in name else None for name in names or ()]
    groups = [prefix for prefix, size in Counter(prefixes).items() if prefix is not None and size > 1]
    if not groups:
        raise ValueError(
            "--exclusive needs concepts named GROUP=VALUE, such as logit:digit=4 and logit:digit=9."
        )
    return [groups.index(prefix) if prefix in groups else -1 for prefix in prefixes]


def read_audit_arguments(
    path: Path,
    *,
    naming: Naming = AS_NAMED,
    exclusive: bool = False,
    head_path: Path | None = None,
    head_layers: Sequence[str] = (),
    head_inputs: Inputs | None = None,
    class_names_path: Path | None = None,
    training_path: Path | None = None,
    embeddings_path: Path | None = None,
    phrases_path: Path | None = None,
    threshold: float | None = None,
    tell: Callable[[str], Any] = len,
) -> dict[str, Any]:
    """Keyword arguments for `audit`. What is given separately takes the place of what the input holds."""
    needs = ["label"] if head_path else ["label", "prediction"]
    if head_path or head_inputs or exclusive or training_path or naming.concept_names:
        needs.insert(0, "outputs")
    arrays = read_rows(path, naming, needs, tell, embeddings_path)
    phrases = {key: arrays.pop(key) for key in PHRASE_KEYS if key in arrays}
    if phrases_path is not None:
        _check_file(phrases_path, (".npz",))
        phrases = read_npz(phrases_path, PHRASE_KEYS)
    if phrases or phrases_path:
        arrays["phrases"] = phrase_vectors(phrases, phrases_path or path)
    if "concept_logits" in arrays:
        head_options = HeadOptions(head_path, head_layers, head_inputs, exclusive)
        _add_head(arrays, path, head_options, class_names_path)
    elif class_names_path is not None:
        arrays["class_names"] = read_lines(class_names_path)
    if training_path is not None:
        arrays["training_concepts"] = _read_training(training_path, arrays.get("concept_names"), naming)
    if arrays.get("head") is not None and "probabilities" in arrays and "probabilities" not in naming.vectors:
        del arrays["probabilities"]
        tell("Not used: the class probabilities, since the head gives them.")
    if (names := arrays.pop("probability_names", None)) and "probabilities" in arrays:
        arrays |= in_class_order(arrays, names)
    if threshold is not None and "probabilities" in arrays:
        arrays["threshold"] = threshold
    elif threshold is not None:
        tell(f"Not used: --threshold, since {path} holds no class probabilities.")
    defaults = dict.fromkeys(("head", "concept_logits", "concepts", "labels"))
    return defaults | {"subjects": arrays.pop("subject", None), "image_folder": path.parent} | arrays


def _add_head(
    arrays: dict[str, Any], path: Path, options: HeadOptions, class_names_path: Path | None
) -> None:
    """Adds the `head` or what its stand-in consumes, and the groups and class names that go with it."""
    head_path, head_layers, head_inputs, exclusive = options
    names, width = arrays.get("concept_names"), arrays["concept_logits"].shape[1]
    stored = {key: arrays.pop(key) for key in HEAD_KEYS if key in arrays}
    if head_path is not None and _check_file(head_path, (".npz", ".safetensors")) == ".npz":
        stored = read_npz_head(head_path, names, width)
    elif head_path is not None:
        stored = read_model_head(head_path, width, head_layers, "predictions" in arrays)
    if "is_refitted" in stored:
        arrays.pop("predictions", None)
    if "class_names" in stored:
        arrays["class_names"] = _same_classes(stored["class_names"], arrays.get("class_names"))
    if class_names_path is not None:
        class_names = read_lines(class_names_path)
        if "class_names" in stored and "labels" in arrays:
            labels = read_column(arrays["labels"], "labels", len(arrays["concept_logits"]))
            check_renaming(labels, arrays["class_names"], class_names)
        arrays["class_names"] = class_names
    groups = (
        groups_from_names(names) if exclusive else stored.get("concept_groups", arrays.get("concept_groups"))
    )
    if groups is not None:
        arrays |= {"concept_groups": groups, "concept_logits": as_grouped(arrays, np.asarray(groups) >= 0)}

    inputs, outputs = head_inputs or _stored_inputs(stored), arrays.pop("outputs")
    if outputs == "concept_scores" and inputs not in ("probs", "hard"):
        inputs = "scores"
    elif outputs == "concept_scores" or (inputs == "scores" and outputs == "concept_probs"):
        raise ValueError(
            f"The head takes {inputs}, but {path} holds {outputs}: a head on scores takes them as they are."
        )
    head = None
    if "head_weight" in stored:
        if inputs is None:
            raise ValueError(
                "Nothing says what the head consumes, and a wrong guess would be silently wrong: "
                "give --head-inputs logits, probs or hard, or store head_inputs."
            )
        head = build_head(stored, width, inputs)
    elif "head_bias" in stored:
        raise ValueError(f"{path} has head_bias but no head_weight: add it.")
    arrays |= {"head": head, "stand_in_inputs": inputs}


def _stored_inputs(stored: dict[str, Any]) -> Inputs | None:
    if "head_inputs" not in stored:
        return None
    inputs = fold(" ".join(map(str, values.to_numpy(stored["head_inputs"], "head_inputs").ravel())))
    if inputs not in get_args(Inputs):
        raise ValueError(f"head_inputs is {inputs[:40]!r}: it must be logits, probs, hard or scores.")
    return cast(Inputs, inputs)


def _same_classes(of_head: np.ndarray, of_input: np.ndarray | None) -> list[str]:
    names = values.check_names(of_head, "class_names")
    if of_input is not None and values.check_names(of_input, "class_names") != names:
        raise ValueError("The head and the input have different class_names: give them in the same order.")
    return names


def read_lines(path: Path) -> list[str]:
    _check_file(path, (".txt",))
    try:
        return [tidy(line) for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8.") from error


def _read_training(path: Path, concept_names: list[str] | None, naming: Naming) -> np.ndarray:
    patterns = {kind: pattern for kind, pattern in naming.patterns.items() if kind == "true"}
    naming = Naming({}, patterns, (), naming.concept_names, audited=concept_names or ())
    arrays = _read_arrays(path, ("concepts", "concept_names"), naming, ("true",))
    if "concepts" not in arrays:
        raise ValueError(f"{path} has no annotations: give concepts in an .npz, or true:NAME columns.")
    concepts = values.as_matrix(arrays["concepts"], "training_concepts")
    if "concept_names" not in arrays:
        return concepts
    offered = values.check_names(arrays["concept_names"], "concept_names", concepts.shape[1])
    if concept_names is None:
        return concepts[:, counted_order(offered) or slice(None)]
    return concepts[:, concept_order(concept_names, offered, str(path))]
