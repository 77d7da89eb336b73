import numpy as np
import pandas as pd
import pytest

import cbslice_jax as cb
from tests.fixtures.toys import BIAS, CONCEPTS, WEIGHT, audited, plain_report, toys

TOYS = toys()
LOGITS, ANNOTATIONS = (pd.DataFrame(TOYS[key], columns=CONCEPTS) for key in ("concept_logits", "concepts"))
LABELS = pd.Series(TOYS["labels"])
SHUFFLE = np.random.default_rng(0).permutation(400)

FORMS = {
    "columns in another order": {"concepts": ANNOTATIONS.iloc[:, ::-1], "concept_names": None},
    "with a prefix": {"concepts": ANNOTATIONS.iloc[:, ::-1].add_prefix("true:")},
    "logits in another order than the names": {"concept_logits": LOGITS.iloc[:, ::-1]},
    "unrelated column names": {"concepts": ANNOTATIONS.set_axis(list("uvwxyz"), axis=1)},
    "rows in another order": {"labels": LABELS[SHUFFLE], "concepts": ANNOTATIONS.loc[SHUFFLE[::-1]]},
    "an index with gaps": {"labels": LABELS.set_axis(range(0, 800, 2))},
    "a named weight": {"head": cb.LinearHead(pd.DataFrame(WEIGHT, CONCEPTS)[::-1], BIAS, inputs="hard")},
}


@pytest.mark.parametrize("form", FORMS)
def test_frames_give_the_arrays_findings(form):
    assert audited(**{"concept_logits": LOGITS} | FORMS[form]).to_dict() == plain_report().to_dict()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"concepts": ANNOTATIONS.iloc[:, ::-1].rename(columns={"red": "rod"})}, "no column for .* 'red'"),
        ({"labels": LABELS.set_axis(SHUFFLE)}, "by position"),
        ({"concept_logits": LOGITS.values, "concepts": ANNOTATIONS, "labels": LABELS[SHUFFLE]}, "orders"),
        ({"concept_logits": LOGITS.set_axis(SHUFFLE + 9), "labels": LABELS.set_axis(SHUFFLE + 5)}, "index"),
    ],
)
def test_frames_that_cannot_be_aligned_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        audited(**{"concept_logits": LOGITS} | changes)


def test_assign_aligns_too():
    found = plain_report().assign(LOGITS.iloc[:, ::-1], ANNOTATIONS.loc[SHUFFLE], LABELS[SHUFFLE])
    np.testing.assert_array_equal(found.assignment, plain_report().assignment)
