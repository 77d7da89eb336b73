"""Recognises the Flax modules that are plain matrix products, whose interventions are known shifts."""

import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import ArrayLike, Float

from cbslice_jax._core.heads.callables import LinenCall, NnxCall

FULL_PRECISIONS = (None, "highest", "float32", lax.Precision.HIGHEST)


class Layer(NamedTuple):
    """`values @ weight + bias`. A layer that `rounds` computes that in less than float32."""

    weight: Float[ArrayLike, "inputs outputs"]
    bias: Float[ArrayLike, " outputs"] | None
    rounds: bool


def plain_layers(call: Callable[..., Any]) -> list[Layer]:
    """The one layer that the call computes, or its two with a ReLU between. Empty for any other call."""
    if isinstance(call, LinenCall) and call.method == "__call__":
        layers = [_linen_layer(call)]
    elif isinstance(call, NnxCall) and call.method is type(call.module).__call__:
        has_two = _is_exactly(call.module, "cbslice_jax.models.cbm", "ReluClassifier")
        modules = [call.module.hidden, call.module.output] if has_two else [call.module]
        layers = [_nnx_layer(module) for module in modules]
    else:
        return []
    plain = [layer for layer in layers if layer is not None]
    return plain if len(plain) == len(layers) else []


def _nnx_layer(module: Any) -> Layer | None:
    if not _is_exactly(module, "flax.nnx", "Linear"):
        return None
    if not _has_defaults(module, "dot_general", "promote_dtype"):
        return None
    bias = None if module.bias is None else module.bias[...]
    return Layer(
        module.kernel[...], bias, _rounds(module.precision, module.dtype, module.preferred_element_type)
    )


def _linen_layer(call: LinenCall) -> Layer | None:
    module = call.module.value
    if not _is_exactly(module, "flax.linen", "Dense"):
        return None
    if module.dot_general not in (None, lax.dot_general):
        return None
    if not _has_defaults(module, "dot_general_cls", "promote_dtype"):
        return None
    parameters = sys.modules["flax.linen"].meta.unbox(call.variables["params"])
    bias = parameters["bias"] if module.use_bias else None
    return Layer(parameters["kernel"], bias, _rounds(module.precision, module.dtype))


def _is_exactly(module: Any, package: str, name: str) -> bool:
    """A subclass may compute anything. A package that was never imported has made no module."""
    return type(module) is getattr(sys.modules.get(package), name, None)


def _has_defaults(module: Any, *names: str) -> bool:
    arguments = inspect.signature(type(module).__init__).parameters
    return all(getattr(module, name) is arguments[name].default for name in names)


def _rounds(precision: Any, *dtypes: Any) -> bool:
    is_narrow = any(jnp.dtype(each) not in (jnp.float32, jnp.float64) for each in dtypes if each is not None)
    return is_narrow or precision not in FULL_PRECISIONS
