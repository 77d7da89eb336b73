"""The demo: MNIST-Sum from real digits, a CBM trained on it, and the slices of its errors."""

from cbslice_jax.demo.walkthrough import run

__all__ = ["run"]
