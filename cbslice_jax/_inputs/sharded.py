"""Places rows on a mesh of devices, in one process or many."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool
lazy from jax.experimental.multihost_utils import process_allgather

from cbslice_jax._inputs.frames import align_columns, align_rows, column_names


def shard_rows[T](mesh: Mesh, rows: T) -> tuple[T, Bool[Array, " rows"]]:
    """Splits this process's rows among its devices of the mesh, padding them to divide evenly.

    Every process calls this with its own rows, however many. They follow one another in the order
    of the mesh, each process's with its padding at the end.

    Args:
      mesh: rows are split over all of its axes.
      rows: a pytree of arrays with the same length.

    Returns:
      The sharded arrays, and the `mask` to give to `discover`.
    """
    leaves, structure = jax.tree.flatten_with_path(rows)
    aligned = align_rows(**{f"rows{jax.tree_util.keystr(path)}": leaf for path, leaf in leaves}).values()
    names = next(filter(None, map(column_names, aligned)), None)
    rows = jax.tree.unflatten(structure, [align_columns(leaf, "rows", names) for leaf in aligned])
    lengths = {len(array) for array in jax.tree.leaves(rows)}
    if len(lengths) != 1:
        raise ValueError(f"The arrays in `rows` must have the same length, not {sorted(lengths)}.")
    (length,), own_devices = lengths, len(mesh.local_devices)
    per_device = -(-length // own_devices)
    if mesh.is_multi_process:
        per_device = int(process_allgather(np.int32(per_device)).max())
    sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))

    def place(array: np.ndarray) -> Array:
        padding = [(0, per_device * own_devices - length)] + [(0, 0)] * (array.ndim - 1)
        return jax.make_array_from_process_local_data(sharding, np.pad(np.asarray(array), padding))

    return jax.tree.map(place, rows), place(np.ones(length, bool))
