"""The four steps as values, and what they receive and return. See `Recipe`."""

from cbslice_jax.core.data import Data, Rows, Sample
from cbslice_jax.core.explain import ExplainByECSA, ExplainByRepair, Explanation
from cbslice_jax.core.form.default import FormFromBehaviour
from cbslice_jax.core.form.fit import Fit
from cbslice_jax.core.form.optimise import Training
from cbslice_jax.core.form.published import FormAsPublished, FormBySoftmaxLayer
from cbslice_jax.core.members import Members
from cbslice_jax.core.rank import rank_by_evidence, rank_by_gain, rank_by_informativeness
from cbslice_jax.core.rules.seeds import FailingRules
from cbslice_jax.core.select import SelectByECTP, Selection

__all__ = [
    "Data",
    "ExplainByECSA",
    "ExplainByRepair",
    "Explanation",
    "FailingRules",
    "Fit",
    "FormAsPublished",
    "FormBySoftmaxLayer",
    "FormFromBehaviour",
    "Members",
    "Rows",
    "Sample",
    "SelectByECTP",
    "Selection",
    "Training",
    "rank_by_evidence",
    "rank_by_gain",
    "rank_by_informativeness",
]
