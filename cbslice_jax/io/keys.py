"""The arrays of format 2, by their keys in model/arrays.npz. Keys never change, though fields may."""

import operator
import typing
from typing import Any

import numpy as np

OUTCOME = {
    "outcome-assignment": "assignment",
    "outcome-confidence": "confidence",
    "outcome-labels": "labels",
    "outcome-predictions": "predictions",
}
HEAD = {
    "head-hidden_weight": "hidden_weight",
    "head-hidden_bias": "hidden_bias",
    "head-weight": "weight",
    "head-bias": "bias",
}
SLICER = {
    "selected-concepts": "selection.concepts",
    "selected-active": "selection.active",
    "class-ectp": "selection.class_ectp",
    "intervention-off": "kinds.off",
    "intervention-on": "kinds.on",
    "slice-log_weights": "mixture.log_weights",
    "slice-means": "mixture.means",
    "slice-variances": "mixture.variances",
    "slice-reach": "reach",
}
BEHAVIOUR = {
    "reference-logits": "reference.logits",
    "reference-concepts": "reference.concepts",
    "reference-slope": "reference.slope",
    "reference-origin": "reference.origin",
    "reference-whitener": "reference.whitener",
    "reference-reluctance": "reference.reluctance",
    "view-axes": "view.axes",
    "view-blend_centre": "view.blend_centre",
    "view-blend_scale": "view.blend_scale",
    "view-metric": "metric",
    "component-log_weights": "mixture.log_weights",
    "component-means": "mixture.means",
    "component-variances": "mixture.variances",
    "component-by_label": "prior.by_label",
    "component-by_prediction": "prior.by_prediction",
    "component-rule_label": "prior.rules.label",
    "component-rule_facts": "prior.rules.concept",
    "component-rule_values": "prior.rules.value",
    "component-rule_numbers": "rule_numbers",
    "component-coherence": "coherence",
    "slice-component": "component",
    "needs-annotations": "needs_annotations",
}


def to_arrays(value: Any, table: dict[str, str]) -> dict[str, np.ndarray]:
    """As NumPy arrays, which load on any number of devices. Fields that the value lacks are left out."""
    fields = {
        key: operator.attrgetter(path) for key, path in table.items() if hasattr(value, path.split(".")[0])
    }
    return {key: np.asarray(get(value)) for key, get in fields.items() if get(value) is not None}


def from_arrays(kind: Any, table: dict[str, str], arrays: dict[str, np.ndarray], **others: Any) -> Any:
    """The nested tuple that `to_arrays` took apart, with `others` for the fields that have no key."""
    for field, part in typing.get_type_hints(kind).items():
        paths = {key: path.partition(".")[2] for key, path in table.items() if path.split(".")[0] == field}
        if paths:
            others[field] = (
                from_arrays(part, paths, arrays) if any(paths.values()) else arrays[next(iter(paths))]
            )
    return kind(**others)
