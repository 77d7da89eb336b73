"""Turns Flax modules and plain functions into pytrees that `jit` accepts as arguments."""

import dataclasses
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import PyTree
lazy from flax import errors, linen

INFERENCE = {
    "deterministic": True,
    "use_running_average": True,
    "train": False,
    "training": False,
    "is_training": False,
}
"""As in `nnx.Module.eval`: wherever a module has such an attribute or argument, it gets this value."""


def _is_module(value: Any, api: str) -> bool:
    # Nothing is a Flax module unless the user has imported Flax, so there is no need to.
    package = sys.modules.get(f"flax.{api}")
    return package is not None and isinstance(value, package.Module)


@dataclasses.dataclass(frozen=True, eq=False)
class Static:
    """A part of a model that `jit` compares to find its compiled code.

    A value that holds arrays can be neither hashed nor compared, so it equals only itself.
    """

    value: Any

    @property
    def is_comparable(self) -> bool:
        try:
            hash(self.value)
        except TypeError:
            return False
        return True

    def __hash__(self) -> int:
        return hash(self.value) if self.is_comparable else id(self.value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static):
            return False
        if self.value is other.value:
            return True
        return self.is_comparable and other.is_comparable and self.value == other.value


@jax.tree_util.register_pytree_node_class
class _NnxGraph:
    """Makes a pytree of an NNX module that is not one. It is split on each use, so its updates are seen."""

    def __init__(self, module: Any = None, parts: tuple[Any, PyTree] | None = None) -> None:
        self.module, self.parts = module, parts

    def split(self) -> tuple[Any, PyTree]:
        return self.parts or sys.modules["flax.nnx"].split(self.module)

    def tree_flatten(self) -> tuple[tuple[PyTree], Static]:
        graph, state = self.split()
        return (state,), Static(graph)

    @classmethod
    def tree_unflatten(cls, graph: Static, children: tuple[PyTree]) -> Self:
        return cls(parts=(graph.value, children[0]))


def _is_nnx(value: Any) -> bool:
    return isinstance(value, _NnxGraph) or _is_module(value, "nnx")


def _with_graphs(tree: PyTree) -> PyTree:
    """Wraps the NNX modules that have `pytree=False`, or hold one that has."""

    def hides_weights(node: PyTree) -> bool:
        return any(_is_module(leaf, "nnx") for leaf in jax.tree.leaves(node))

    if not hides_weights(tree):
        return tree
    return jax.tree.map(lambda node: _NnxGraph(node) if hides_weights(node) else node, tree, is_leaf=_is_nnx)


def _with_flags(method: Callable[..., Any], *args: Any, **kwargs: Any) -> inspect.BoundArguments:
    signature = inspect.signature(method)
    bound = signature.bind_partial(*args, **kwargs)
    bound.arguments.update({name: value for name, value in INFERENCE.items() if name in signature.parameters})
    return bound


def _linen_inference(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    bound = _with_flags(context.orig_method, *args, **kwargs)
    for name in INFERENCE.keys() & {field.name for field in dataclasses.fields(context.module)}:
        # Linen wants a flag as an argument or as a field, never both. The module is `apply`'s own copy.
        object.__setattr__(context.module, name, None if name in bound.arguments else INFERENCE[name])
    return call(*bound.args, **bound.kwargs)


def _nnx_inference(value: Any) -> Any:
    """A copy of an NNX module in inference mode; anything else as it is."""
    if not _is_nnx(value):
        return value
    nnx = sys.modules["flax.nnx"]
    copy = nnx.merge(*value.split(), copy=True) if isinstance(value, _NnxGraph) else nnx.clone(value)
    copy.eval()
    for _, module in nnx.iter_modules(copy):
        for name in INFERENCE:
            if isinstance(vars(module).get(name), bool):
                setattr(module, name, INFERENCE[name])
    return copy


def _in_inference(function: Callable[..., Any], *args: Any) -> Any:
    """Calls a function with every Flax module that it holds in inference mode."""
    function = jax.tree.map(_nnx_inference, function, is_leaf=_is_nnx)
    if "flax" not in sys.modules:
        return function(*args)
    try:
        with linen.intercept_methods(_linen_inference):
            return function(*args)
    except (errors.TraceContextError, errors.InvalidRngError, errors.ModifyScopeVariableError) as error:
        raise ValueError(
            "The model draws random numbers or updates its state, so it is in training mode. Pass the Flax "
            "module itself, or switch it to inference (`model.eval()`) before wrapping it in a function."
        ) from error


def _call_method(module: Any, *args: Any, method: Callable[..., Any]) -> Any:
    bound = _with_flags(method, module, *args)
    return method(*bound.args, **bound.kwargs)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NnxCall:
    """A method of an NNX module. The module is held by reference, so its updates are seen."""

    module: Any
    method: Callable[..., Any] = dataclasses.field(metadata={"static": True})

    def __call__(self, *args: Any) -> Any:
        return _in_inference(Partial(functools.partial(_call_method, method=self.method), self.module), *args)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LinenCall:
    """A method of a Linen module, with its variables."""

    variables: PyTree
    module: Static = dataclasses.field(metadata={"static": True})
    method: str = dataclasses.field(metadata={"static": True})

    def __call__(self, *args: Any) -> Any:
        apply = functools.partial(self.module.value.apply, self.variables, method=self.method)
        return _in_inference(apply, *args)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PytreeCall:
    """A callable whose leaves are its weights."""

    function: Callable[..., Any]

    def __call__(self, *args: Any) -> Any:
        return _in_inference(self.function, *args)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PlainCall:
    """A function whose weights, if it has any, are hidden in its closure."""

    function: Static = dataclasses.field(metadata={"static": True})

    def __call__(self, *args: Any) -> Any:
        return _in_inference(self.function.value, *args)


@dataclasses.dataclass(frozen=True)
class _Program:
    """A traced function. Two are equal, and share compiled code, if they compute the same."""

    text: str
    inner_constants: tuple[bytes, ...]
    results: Any
    jaxpr: Any = dataclasses.field(compare=False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _TracedCall:
    """A function as it was when it was traced, with its closure's arrays as leaves."""

    constants: list[Any]
    program: _Program = dataclasses.field(metadata={"static": True})

    def __call__(self, *args: Any) -> Any:
        results = jax.core.eval_jaxpr(self.program.jaxpr, self.constants, *jax.tree.leaves(args))
        return jax.tree.unflatten(self.program.results, results)


def _inner_constants(jaxpr: Any) -> Iterator[bytes]:
    """Digests of the arrays behind an inner `jit`, which the program's text leaves out."""
    for equation in jaxpr.eqns:
        inner = [each for each in jax.tree.leaves(list(equation.params.values())) if hasattr(each, "eqns")]
        literals = [each.val for each in equation.invars if np.ndim(getattr(each, "val", 0))]
        for array in literals + [constant for each in inner for constant in getattr(each, "consts", ())]:
            is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
            yield hashlib.blake2b(
                np.asarray(jax.random.key_data(array) if is_key else array).tobytes()
            ).digest()
        for each in inner:
            yield from _inner_constants(each)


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

    if isinstance(function, functools.partial) and any(_is_module(arg, "nnx") for arg in function.args):
        if len(function.args) == 1 and not function.keywords:
            return NnxCall(_with_graphs(function.args[0]), function.func)
        function = Partial(functools.partial(function.func, **function.keywords), *function.args)

    owner: Any
    owner, method = (
        (function.__self__, function.__name__) if inspect.ismethod(function) else (function, "__call__")
    )
    if _is_module(owner, "linen"):
        if variables is None and owner.scope is None:
            raise ValueError("A Linen module needs its weights: pass `variables=`.")
        module, variables = owner.unbind() if variables is None else (owner, variables)
        return LinenCall(variables, Static(module), "__call__" if method == "apply" else method)
    if variables is not None:
        raise ValueError("`variables` is for Linen modules; other models hold their own weights.")
    if _is_module(owner, "nnx"):
        return NnxCall(_with_graphs(owner), getattr(type(owner), method))
    if not callable(function):
        raise ValueError(f"The model must be callable, but is a {type(function).__name__}.")
    tree = _with_graphs(function)
    return PytreeCall(tree) if _holds_only_arrays(tree) else PlainCall(Static(function))


def _holds_only_arrays(function: Any) -> bool:
    leaves = jax.tree.leaves(function)
    return bool(leaves) and all(isinstance(leaf, jax.Array | np.ndarray | float | int) for leaf in leaves)


def freeze(function: Callable[..., Any], *example_args: Any) -> Callable[..., Any]:
    """The function as it is now, with its weights as leaves. It accepts only arguments like the examples."""
    # No mesh, since the program will run on each device's own rows. A new lambda, since traces are cached.
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        traced, shapes = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*example_args)
    jaxpr = traced.jaxpr
    program = _Program(str(jaxpr), tuple(_inner_constants(jaxpr)), jax.tree.structure(shapes), jaxpr)
    return _TracedCall(list(traced.consts), program)


def snapshot(function: Callable[..., Any], *example_args: Any) -> Callable[..., Any]:
    """Freezes a function with hidden arrays: `jit` would bake them in, and silently ignore later values."""
    has_array_fields = isinstance(function, LinenCall) and not function.module.is_comparable
    if isinstance(function, PlainCall) or has_array_fields:
        return freeze(function, *example_args)
    return function


def copy_arrays(tree: PyTree) -> PyTree:
    """A copy that outlives changes to the arrays, and their donation."""
    return jax.tree.map(lambda leaf: leaf.copy() if hasattr(leaf, "copy") else leaf, tree)
