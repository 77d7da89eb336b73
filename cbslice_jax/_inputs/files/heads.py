"""Reads a head from an .npz or from a model's .safetensors, and writes one."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from cbslice_jax._core.heads.dense import LinearHead, MLPHead
from cbslice_jax._inputs import values
from cbslice_jax._inputs.files.archive import read_npz, read_safetensors, tensor_shapes
from cbslice_jax._inputs.frames import column_numbers
from cbslice_jax._inputs.names import concept_order

LAYER_KEYS = ("head_hidden_weight", "head_hidden_bias", "head_weight", "head_bias")
HEAD_KEYS = (*LAYER_KEYS, "head_inputs")
NAME_KEYS = ("concept_names", "class_names", "concept_groups")


def head_file(head: LinearHead | MLPHead, concept_names: list[str], class_names: list[str]) -> bytes:
    """A refitted head, marked so that the old head's predictions in an input are set aside."""
    arrays: dict[str, Any] = {key: getattr(head, key.removeprefix("head_"), None) for key in HEAD_KEYS}
    arrays |= {"concept_groups": head.concept_groups, "class_names": class_names, "is_refitted": True}
    if concept_names != values.numbered_concepts(len(concept_names)):
        arrays["concept_names"] = concept_names
    np.savez(archive := io.BytesIO(), **{key: array for key, array in arrays.items() if array is not None})
    return archive.getvalue()


def build_head(stored: dict[str, Any], concepts: int, inputs: Any) -> LinearHead | MLPHead:
    if "head_hidden_weight" not in stored:
        return LinearHead(_oriented(stored["head_weight"], concepts), stored.get("head_bias"), inputs=inputs)
    hidden = _oriented(stored["head_hidden_weight"], concepts)
    weight = _oriented(stored["head_weight"], hidden.shape[1])
    return MLPHead(hidden, stored.get("head_hidden_bias"), weight, stored.get("head_bias"), inputs=inputs)


def _oriented(weight: np.ndarray, concepts: int) -> np.ndarray:
    """The weight as [concepts, classes]. Its shape settles which way it was stored, unless it is square."""
    if weight.ndim not in (1, 2) or concepts not in weight.shape or weight.size == 0:
        raise ValueError(
            f"head_weight has shape {weight.shape}, but there are {concepts} concepts: "
            f"it must be [{concepts}, classes]."
        )
    return weight.reshape(concepts, -1) if len(weight) == concepts else weight.T


def read_npz_head(path: Path, concept_names: list[str] | None, concepts: int) -> dict[str, Any]:
    arrays = read_npz(path, (*HEAD_KEYS, *NAME_KEYS, "is_refitted", "weight", "bias", "inputs"))
    stored: dict[str, Any] = {key if "_" in key else f"head_{key}": array for key, array in arrays.items()}
    if "head_weight" not in stored:
        raise ValueError(f"{path} has no head_weight: save the head as head_weight and head_bias.")
    if "concept_names" in stored and concept_names is not None:
        offered = values.check_names(stored["concept_names"], "The head's concept_names", concepts)
        order = concept_order(concept_names, offered, f"The head in {path}")
        first = "head_hidden_weight" if "head_hidden_weight" in stored else "head_weight"
        stored[first] = _oriented(stored[first], concepts)[order]
        if "concept_groups" in stored:
            stored["concept_groups"] = stored["concept_groups"][order]
    return stored


def read_model_head(path: Path, concepts: int, names: Sequence[str], can_check: bool) -> dict[str, Any]:
    """The named linear layers of a state dict, or else those that alone can be its head."""
    shapes = tensor_shapes(path)
    layers = {
        key[:-6].rstrip("."): key
        for key, shape in shapes.items()
        if key.endswith(("weight", "kernel")) and len(shape) == 2 and not key.endswith("scale_weight")
    }
    # As (inputs, outputs): Flax's kernel is stored so, and PyTorch's weight the other way round.
    sizes = {name: shapes[key][:: 1 if key.endswith("kernel") else -1] for name, key in layers.items()}
    chains = _chains(sizes, concepts) if len(layers) > 1 else [list(layers)]
    if not names and len(chains) == 1 and (can_check or set(shapes) <= _keys(layers, chains[0][:1])):
        names = chains[0]
    if not 0 < len(names) <= 2 or not set(names) <= set(layers):
        options = " or ".join(
            "--head-layers " + " ".join(chain) for chain in chains[:3] if 0 < len(chain) <= 2
        )
        raise ValueError(
            f"{path} must hold one linear layer, or be told which are the head: one, "
            "or two with a ReLU between. "
            + (
                f"Try {options}."
                if options
                else f"None that fits takes {concepts} concepts: give predictions and no head."
            )
        )
    tensors, stored = read_safetensors(path, _keys(layers, names) & set(shapes)), dict[str, Any]()
    for prefix, name in zip(("head_", "head_hidden_"), names[::-1], strict=False):
        key = layers[name]
        weight = tensors[key] if key.endswith("kernel") else tensors[key].T
        stored[prefix + "weight"] = _scaled(weight, key, tensors, list(shapes), path)
        stored[prefix + "bias"] = tensors.get(key[:-6] + "bias")
    return stored


def _keys(layers: dict[str, str], names: Sequence[str]) -> set[str]:
    weights = [layers[name] for name in names]
    return {key for weight in weights for key in (weight, weight[:-6] + "bias", weight + "_scale")}


def _scaled(
    weight: Float[np.ndarray, "inputs outputs"],
    key: str,
    tensors: dict[str, np.ndarray],
    all_keys: list[str],
    path: Path,
) -> Float[np.ndarray, "inputs outputs"]:
    """A quantised weight times its scale, which is one number, or one for each output."""
    quantisation = re.compile(re.escape(key[:-6]) + r"(?!input_|output_)\w*(scale|zero_point|SCB)\w*")
    parts = [other for other in all_keys if quantisation.fullmatch(other)]
    if not parts:
        return weight
    scale, outputs = tensors.get(key + "_scale"), weight.shape[1]
    per_output = (1, outputs) if key.endswith("kernel") else (outputs, 1)
    if scale is None or len(parts) > 1 or not (scale.size == 1 or scale.shape in ((outputs,), per_output)):
        raise ValueError(
            f"{key} in {path} is quantised in a way that cannot be read here ({', '.join(parts)}). "
            "Save the head with its weights dequantised."
        )
    return weight.astype(np.float32) * scale.astype(np.float32).ravel()


def _may_follow(layer: str, previous: str) -> bool:
    """Numbered layers run in the order of their numbers, whatever their shapes allow."""
    numbers = column_numbers([previous, layer])
    return numbers is None or numbers[0] < numbers[1]


def _chains(sizes: dict[str, tuple[int, ...]], concepts: int) -> list[list[str]]:
    """The runs of layers of one module that start from the concepts."""

    def extend(chain: list[str]) -> list[list[str]]:
        module, width = chain[-1].rpartition(".")[0], sizes[chain[-1]][1]
        following = [
            name
            for name, (inputs, outputs) in sizes.items()
            if name not in chain
            and name.rpartition(".")[0] == module
            and inputs == width
            and _may_follow(name, chain[-1])
            and (module or outputs != concepts)
        ]
        return (
            [longer for name in following for longer in extend([*chain, name])]
            if following and len(chain) < 3
            else [chain]
        )

    return [chain for name, (inputs, _) in sizes.items() if inputs == concepts for chain in extend([name])]
