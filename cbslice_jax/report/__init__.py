"""`audit`, and the report that it returns."""

from cbslice_jax.report.auditor import audit
from cbslice_jax.report.report import Report, load

__all__ = ["Report", "audit", "load"]
