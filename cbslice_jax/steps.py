"""The steps as values, and what they receive and return. See `Recipe`."""

from cbslice_jax.core.data import Data, Rows, Sample
from cbslice_jax.core.evidence.confirm import confirm_by_error_rate
from cbslice_jax.core.explain import Confirmation, ExplainByECSA, ExplainByRepair, Explanation
from cbslice_jax.core.form.fit import Fit
from cbslice_jax.core.form.optimise import Training
from cbslice_jax.core.form.published import FormAsPublished, FormBySoftmaxLayer
from cbslice_jax.core.members import Members
from cbslice_jax.core.patterns.communities import Communities
from cbslice_jax.core.patterns.form import FormFromBehaviour
from cbslice_jax.core.patterns.view import Weights
from cbslice_jax.core.rank import rank_by_evidence, rank_by_gain, rank_by_informativeness
from cbslice_jax.core.rules.failing import FailingRules
from cbslice_jax.core.select import SelectByECTP, Selection

__all__ = [
    "Communities",
    "Confirmation",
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
    "Weights",
    "confirm_by_error_rate",
    "rank_by_evidence",
    "rank_by_gain",
    "rank_by_informativeness",
]
