"""Finds slices in rows that are spread over several processes.

Run one copy on each host. To try it on one machine:

    python examples/multi_host.py 127.0.0.1:9911 2 0 & python examples/multi_host.py 127.0.0.1:9911 2 1

On a TPU pod or under Slurm, `jax.distributed.initialize()` needs no arguments.
"""

import json
import sys

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jaxtyping import Float, Int

import cbslice_jax as cb

HEAD = cb.LinearHead(np.array([[6.0], [0.0], [0.0], [0.0]]), np.array([-3.0]), inputs="probs")


def load_rows(
    process: int,
) -> tuple[Float[np.ndarray, "rows concepts"], Float[np.ndarray, "rows concepts"], Int[np.ndarray, " rows"]]:
    """Stands in for one host's files. The encoder misreads concept 0 where the other three are present."""
    rng = np.random.default_rng(process)
    concepts = rng.random((1001 + 200 * process, 4)) < 0.4
    logits = rng.normal(4 * (2 * concepts - 1), 2)
    logits[concepts[:, 1:].all(1), 0] *= -1
    return logits.astype(np.float32), concepts.astype(np.float32), concepts[:, 0].astype(np.int32)


def main(coordinator: str, processes: int, process: int) -> None:
    jax.distributed.initialize(
        coordinator,
        processes,
        process,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
    )
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    rows, mask = cb.shard_rows(mesh, load_rows(process))

    slices = cb.discover(jax.random.key(0), HEAD, *rows, mask=mask)

    # Per-slice results are on every device. Per-row results stay sharded until they are gathered.
    assignment, is_real = process_allgather((slices.assignment, mask), tiled=True)
    if process == 0:
        print(
            json.dumps(
                {"sizes": np.asarray(slices.size).tolist(), "assignment": assignment[is_real].tolist()}
            )
        )


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
