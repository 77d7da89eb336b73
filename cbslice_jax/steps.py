"""The steps as values, and what they receive and return. See `Recipe`."""

from cbslice_jax._core.data import Data
from cbslice_jax._core.evidence.causes import Diagnosis, Reason
from cbslice_jax._core.evidence.confirm import confirm_by_error_rate
from cbslice_jax._core.explain import Confirmation, ExplainByECSA, ExplainByRepair, Explanation
from cbslice_jax._core.fit import Fit
from cbslice_jax._core.given import FormAsGiven
from cbslice_jax._core.members import Members
from cbslice_jax._core.mixture.training import Training
from cbslice_jax._core.paper import FormAsPublished, FormBySoftmaxLayer
from cbslice_jax._core.patterns.communities import Communities
from cbslice_jax._core.patterns.form import FormFromBehaviour
from cbslice_jax._core.patterns.view import Weights
from cbslice_jax._core.rank import rank_by_evidence, rank_by_gain, rank_by_informativeness
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.rules.failing import FailingRules
from cbslice_jax._core.sample import Sample
from cbslice_jax._core.select import SelectByECTP, Selection

__all__ = [
    "Communities",
    "Confirmation",
    "Data",
    "Diagnosis",
    "ExplainByECSA",
    "ExplainByRepair",
    "Explanation",
    "FailingRules",
    "Fit",
    "FormAsGiven",
    "FormAsPublished",
    "FormBySoftmaxLayer",
    "FormFromBehaviour",
    "Members",
    "Reason",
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
