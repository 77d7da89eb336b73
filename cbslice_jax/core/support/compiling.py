"""Trades the speed of XLA's CPU code for the time that it takes to compile, which dominates a first call."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

OLD_EMITTERS = {"xla_cpu_use_fusion_emitters": False}


@functools.cache
def quick_jit(function: Callable[..., Any], optimised: bool, *static: str) -> Callable[..., Any]:
    """`jax.jit`, with several times less compilation on a CPU. Unoptimised code runs up to 8× slower.

    JAX refuses its options inside another `jit`.
    """
    if jax.default_backend() != "cpu":
        return jax.jit(function, static_argnames=static)
    options = {
        "xla_backend_optimization_level": int(optimised),
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_prefer_vector_width": 512,
    }
    options |= OLD_EMITTERS if _has_old_emitters() else {}
    return jax.jit(function, static_argnames=static, compiler_options=options)


@functools.cache
def _has_old_emitters() -> bool:
    """Later releases of XLA have dropped them, and refuse the option."""
    try:
        jax.jit(lambda x: x, compiler_options=OLD_EMITTERS).lower(np.float32(0)).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
