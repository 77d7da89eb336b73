"""The result of an audit, in each of the forms that people read."""

from cbslice_jax.report.report import Report, load

__all__ = ["Report", "load"]
