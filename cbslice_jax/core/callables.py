"""Turns Flax modules and plain functions into pytrees that `jit` accepts as arguments."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

TRAINING_FLAGS = {"train": False, "training": False, "is_training": False, "deterministic": True}


def _is_module(value: Any, api: str) -> bool:
    # Nothing is a Flax module unless the user has imported Flax, so there is no need to.
    package = sys.modules.get(f"flax.{api}")
    return package is not None and isinstance(value, package.Module)


def is_layer(module: Any, api: str, name: str) -> bool:
    """Whether the module is exactly a `flax.<api>.<name>`; a subclass may compute anything."""
    return type(module) is getattr(sys.modules[f"flax.{api}"], name)


def _inference_flags(method: Callable[..., Any]) -> dict[str, bool]:
    parameters = inspect.signature(method).parameters
    return {name: value for name, value in TRAINING_FLAGS.items() if name in parameters}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NnxCall:
    """A method of an NNX module. The module is held by reference, so its updates are seen."""

    module: Any
    method: Callable[..., Any] = dataclasses.field(metadata={"static": True})

    def __call__(self, *args: Any) -> Any:
        from flax import nnx

        module = nnx.clone(self.module)
        module.eval()
        return self.method(module, *args, **_inference_flags(self.method))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LinenCall:
    """A method of a Linen module, with its variables."""

    variables: PyTree
    module: Any = dataclasses.field(metadata={"static": True})
    method: str = dataclasses.field(metadata={"static": True})

    def __call__(self, *args: Any) -> Any:
        from flax import linen

        def in_inference(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            layer = context.module
            if context.method_name == "__call__" and isinstance(layer, linen.Dropout):
                return args[0]
            if context.method_name == "__call__" and isinstance(layer, linen.BatchNorm):
                object.__setattr__(layer, "use_running_average", True)
                return call(args[0])
            return call(*args, **kwargs)

        flags = _inference_flags(getattr(self.module, self.method))
        with linen.intercept_methods(in_inference):
            return self.module.apply(self.variables, *args, method=self.method, **flags)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PytreeCall:
    """A callable whose leaves are its weights."""

    function: Callable[..., Any]

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PlainCall:
    """A function whose weights, if it has any, are hidden in its closure."""

    function: Callable[..., Any] = dataclasses.field(metadata={"static": True})

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


def _trace(function: Callable[..., Any], *args: Any) -> tuple[Any, PyTree]:
    # A new lambda, because make_jaxpr caches traces by function too.
    return jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*args)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _TracedCall:
    """A function with its closure's arrays as leaves. Its `program` makes any other change retrace."""

    constants: list[Any]
    function: Callable[..., Any] = dataclasses.field(metadata={"static": True})
    program: str = dataclasses.field(metadata={"static": True})

    def __call__(self, *args: Any) -> Any:
        traced, shapes = _trace(self.function, *args)
        results = jax.core.eval_jaxpr(traced.jaxpr, self.constants, *jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)


def as_pytree(function: Any, variables: PyTree | None = None) -> Callable[..., Any]:
    """Wraps a model as a callable pytree that runs in inference mode.

    Args:
      function: an NNX or Linen module or one of its methods, a callable pytree, or a function.
      variables: a Linen module's variables.
    """
    if isinstance(function, NnxCall | LinenCall | PytreeCall | PlainCall | _TracedCall):
        return function
    if isinstance(function, functools.partial) and not function.args and not function.keywords:
        return as_pytree(function.func, variables)

    owner: Any
    owner, method = (
        (function.__self__, function.__name__) if inspect.ismethod(function) else (function, "__call__")
    )
    if _is_module(owner, "linen"):
        if variables is None and owner.scope is None:
            raise ValueError("A Linen module needs its weights: pass `variables=`.")
        module, variables = owner.unbind() if variables is None else (owner, variables)
        return LinenCall(variables, module, "__call__" if method == "apply" else method)
    if variables is not None:
        raise ValueError("`variables` is for Linen modules; other models hold their own weights.")
    if _is_module(owner, "nnx"):
        return NnxCall(owner, getattr(type(owner), method))
    if not callable(function):
        raise ValueError(f"The model must be callable, but is a {type(function).__name__}.")
    return PytreeCall(function) if _holds_only_arrays(function) else PlainCall(function)


def _holds_only_arrays(function: Any) -> bool:
    leaves = jax.tree.leaves(function)
    return bool(leaves) and all(isinstance(leaf, jax.Array | np.ndarray | float | int) for leaf in leaves)


def snapshot(function: Callable[..., Any], *example_args: Any) -> Callable[..., Any]:
    """Makes the arrays that a plain function closes over into leaves, as they are now.

    `jit` would bake them into the cached program, and later weights would be silently ignored.
    The result accepts only arguments shaped like the examples.
    """
    if not isinstance(function, PlainCall):
        return function
    traced, _ = _trace(function.function, *example_args)
    return _TracedCall(list(traced.consts), function.function, str(traced.jaxpr))
