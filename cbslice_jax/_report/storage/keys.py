"""The arrays of a saved report, by their keys in model/arrays.npz. Keys never change, though fields may."""

import operator
import typing
from typing import Any

import numpy as np

RECORD = {
    "outcome-assignment": "assignment",
    "outcome-confidence": "confidence",
    "outcome-labels": "labels",
    "outcome-predictions": "predictions",
    "row-subjects": "subjects",
    "row-named_subjects": "named_subjects",
    "row-digests": "digests",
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
RULES = {"label": "label", "facts": "concept", "values": "value"}
PART = {"direction": "direction", "size_centre": "size_centre", "size_scale": "size_scale"}


def _nested(key: str, field: str, table: dict[str, str]) -> dict[str, str]:
    return {f"{key}-{name}": f"{field}.{path}" for name, path in table.items()}


OUTLOOK = {"centre": "centre", "whitener": "whitener", **_nested("part", "part", PART)}
DEFINITIONS = {
    **_nested("rule", "rules", RULES),
    **_nested("region-outlook", "regions.outlook", OUTLOOK),
    "region-centre": "regions.centre",
    "region-edge": "regions.edge",
}
PROJECTION = {"projection-centre": "centre", "projection-matrix": "matrix"}
BEHAVIOUR = {
    **_nested("view-outlook", "view.outlook", OUTLOOK),
    **_nested("view-signature", "view.signature", PART),
    **_nested("view-residual", "view.residual", PART),
    "view-class_logits": "view.reference.logits",
    "view-class_concepts": "view.reference.concepts",
    "view-slopes": "view.reference.slopes",
    "view-origin": "view.reference.origin",
    "view-whitener": "view.reference.whitener",
    "view-residual_weight": "view.residual_weight",
    "view-class_codes": "view.class_codes",
    "component-log_weights": "mixture.log_weights",
    "component-means": "mixture.means",
    "component-variances": "mixture.variances",
    **_nested("component-rule", "rules", RULES),
    "component-precedence": "precedence",
    "component-grip": "grip",
    "component-slips": "slips",
    "needs-annotations": "needs_annotations",
}


def unpack_facts(bits: np.ndarray, count: int) -> np.ndarray:
    """The facts, from the bits of where each fails and where it holds."""
    fails, holds = np.unpackbits(bits, axis=2, count=count).view(np.int8)
    return 2 * holds + fails - 1


def to_arrays(value: Any, table: dict[str, str]) -> dict[str, np.ndarray]:
    """As NumPy arrays, which load on any number of devices. Fields that the value lacks are left out."""
    fields = {
        key: operator.attrgetter(path) for key, path in table.items() if hasattr(value, path.split(".")[0])
    }
    return {key: np.asarray(get(value)) for key, get in fields.items() if get(value) is not None}


def from_arrays(kind: Any, table: dict[str, str], arrays: dict[str, np.ndarray], /, **others: Any) -> Any:
    """The nested tuple that `to_arrays` took apart, with `others` for the fields that have no key."""
    for field, part in typing.get_type_hints(kind).items():
        paths = {key: path.partition(".")[2] for key, path in table.items() if path.split(".")[0] == field}
        if paths:
            others[field] = (
                from_arrays(part, paths, arrays) if any(paths.values()) else arrays[next(iter(paths))]
            )
    return kind(**others)
