"""CB-SLICE in pure JAX: a file per step, with no I/O and no host code."""
