"""Runs a function of rows on each device's own rows."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AbstractMesh, PartitionSpec
from jaxtyping import Array, Int, PyTree

from cbslice_jax._core.support.blocks import Chosen, num_rows, take


class Devices(NamedTuple):
    """The mesh axes that the rows are split over: none on a single device."""

    axes: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return lax.axis_size(self.axes) if self.axes else 1

    def total[T](self, values: T) -> T:
        """The sum over devices."""
        return lax.psum(values, self.axes) if self.axes else values

    def largest[T](self, values: T) -> T:
        """The maximum over devices."""
        return lax.pmax(values, self.axes) if self.axes else values

    def gathered(self, values: Array) -> Array:
        """Every device's values, one after another."""
        return lax.all_gather(values, self.axes, tiled=True) if self.axes else values

    def before(self, count: Int[Array, ""]) -> Int[Array, ""]:
        """The sum over the devices that hold earlier rows."""
        if not self.axes:
            return jnp.zeros_like(count)
        counts = lax.all_gather(count, self.axes)
        return jnp.where(jnp.arange(len(counts)) < lax.axis_index(self.axes), counts, 0).sum(
            dtype=count.dtype
        )

    def sample[T](self, rows: T, chosen: Chosen, capacity: int) -> tuple[T, Int[Array, ""]]:
        """All chosen rows if they fit, or else one from each of equally long runs; and how many that is.

        Zeros fill the other places. Every device gets the same sample, however the rows are split.
        """
        everywhere, ordinal = self.total(chosen.size), jnp.arange(capacity, dtype=jnp.int32)
        if capacity < len(chosen.order) * self.size:
            ordinal = _one_of_each_run(jnp.maximum(everywhere, capacity), capacity)
        ordinal -= self.before(chosen.size)
        is_here = (ordinal >= 0) & (ordinal < chosen.size)

        def collect(array: Array) -> Array:
            own = jnp.where(is_here.reshape(-1, *[1] * (array.ndim - 1)), array, jnp.zeros((), array.dtype))
            return self.total(own).astype(array.dtype)

        sample = jax.tree.map(collect, take(rows, take(chosen.order, ordinal)))
        return sample, jnp.minimum(everywhere, capacity)


ONE_DEVICE = Devices()


def _one_of_each_run(total: Int[Array, ""], runs: int) -> Int[Array, " runs"]:
    length, longer = (op(total, np.int32(runs)) for op in (lax.div, lax.rem))
    run = np.arange(runs + 1, dtype=np.int32)
    starts = run * length + (run * (longer / runs)).astype(jnp.int32)
    # Irregular steps, so that a period in the rows does not bias the sample.
    jitter = np.random.default_rng(0).random(runs, np.float32)
    return starts[:-1] + (jitter * jnp.diff(starts)).astype(jnp.int32)


def _mesh_of(*trees: PyTree) -> AbstractMesh | None:
    """The first mesh that needs handling, among the arrays' and that of `jax.set_mesh`.

    Explicit axes need it even on one device, since they restrict the operations on an array.
    """
    arrays = [leaf for leaf in jax.tree.leaves(trees) if isinstance(leaf, jax.Array)]
    meshes = [*(jax.typeof(array).sharding.mesh for array in arrays), jax.sharding.get_abstract_mesh()]
    return next(
        (mesh for mesh in meshes if (mesh.size > 1 or mesh.explicit_axes) and not mesh.manual_axes), None
    )


def is_at_hand(arrays: PyTree) -> bool:
    """Whether nothing is traced or spread over devices. Under a transformation, even a constant is traced."""
    return (
        jax.sharding.get_abstract_mesh().size <= 1
        and _mesh_of() is None
        and all(
            not isinstance(leaf, jax.core.Tracer) and len(leaf.devices()) == 1
            for leaf in jax.tree.leaves((lax.iota(np.int32, 1), arrays))
            if isinstance(leaf, jax.Array)
        )
    )


def off_mesh[T](arrays: T) -> T:
    """Arrays that are at hand, without the mesh of one device that they may lie on."""

    def plain(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array) and isinstance(leaf.sharding, jax.NamedSharding):
            return leaf.addressable_data(0)
        return leaf

    return jax.tree.map(plain, arrays)


def on_any_mesh[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Lets a function that sums over rows take them on Explicit axes. Every device gets its result."""

    @functools.wraps(function)
    def on_mesh(*args: P.args, **kwargs: P.kwargs) -> T:
        leaves, structure = jax.tree.flatten((args, kwargs))
        given = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
        mesh = _mesh_of(given)
        # An array's type names only the Explicit axes that it is split over.
        if mesh is None or not any(any(jax.typeof(array).sharding.spec) for array in given.values()):
            return function(*args, **kwargs)

        # Only arrays are traced, so that counts and other settings stay static.
        def of_arrays(arrays: dict[int, Array]) -> T:
            args, kwargs = jax.tree.unflatten(structure, [arrays.get(i, x) for i, x in enumerate(leaves)])
            return function(*args, **kwargs)

        @jax.jit
        def with_auto_axes(arrays: dict[int, Array]) -> T:
            with jax.sharding.use_abstract_mesh(mesh):
                return jax.sharding.auto_axes(of_arrays, out_sharding=PartitionSpec())(arrays)

        return with_auto_axes(given)

    return on_mesh


def per_device[T, U](
    function: Callable[[Devices, Any, Any], tuple[T, U]], shared: PyTree, rows: PyTree
) -> tuple[T, U]:
    """Calls `function(devices, shared, rows) -> (per_row, common)` on each device of the rows' mesh.

    The mesh of `shared`, or of `jax.set_mesh`, counts too. With no mesh, the function gets all the rows;
    with one, they are padded with zeros to divide evenly.
    """
    mesh = _mesh_of(rows, shared)
    if mesh is None:
        return function(ONE_DEVICE, shared, rows)

    length, by_rows = num_rows(rows), PartitionSpec(mesh.axis_names)
    if padding := -length % mesh.size:
        rows = jax.tree.map(lambda array: jnp.pad(array, [(0, padding)] + [(0, 0)] * (array.ndim - 1)), rows)
    if mesh.explicit_axes:
        rows = jax.reshard(rows, jax.NamedSharding(mesh, PartitionSpec(mesh.explicit_axes)))
        shared = jax.reshard(shared, jax.NamedSharding(mesh, PartitionSpec()))
    per_row, common = jax.shard_map(
        lambda shared, rows: function(Devices(mesh.axis_names), shared, rows),
        mesh=mesh,
        in_specs=(PartitionSpec(), by_rows),
        out_specs=(by_rows, PartitionSpec()),
        check_vma=False,
    )(shared, rows)
    if padding and mesh.explicit_axes:
        per_row = jax.reshard(per_row, jax.NamedSharding(mesh, PartitionSpec()))
    return jax.tree.map(lambda array: array[:length], per_row), common
