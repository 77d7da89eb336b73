"""Encodes sharded batches, finds the slices on their devices, and saves them beside the model.

To try it on eight simulated devices:

    JAX_NUM_CPU_DEVICES=8 python examples/sharded.py checkpoint
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

import cbslice_jax as cb

HEAD = cb.LinearHead(np.float32([[6], [0], [0], [0]]), np.float32([-3]), inputs="probs")
WEIGHTS = np.float32(4 * np.eye(4))


def loader(mesh: jax.sharding.Mesh) -> Iterator[tuple[jax.Array, ...]]:
    """Inputs, annotations and labels. Input 0 misleads where the other three concepts are present."""
    for rng in map(np.random.default_rng, range(4)):
        concepts = np.float32(rng.random((256, 4)) < 0.4)
        inputs = np.float32(rng.normal(2 * concepts - 1, 0.4))
        inputs[concepts[:, 1:].all(1), 0] *= -1
        yield jax.device_put(
            (inputs, concepts, np.int32(concepts[:, 0])), jax.NamedSharding(mesh, jax.P("rows"))
        )


def main(folder: Path) -> tuple[cb.Slices, cb.Slices]:
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    logits, concepts, labels = cb.encode(lambda inputs: inputs @ WEIGHTS, loader(mesh), progress=False)
    slices = cb.discover(jax.random.key(0), HEAD, logits, concepts, labels)

    ocp.save(folder, {"model": {"weights": WEIGHTS}, "slices": cb.to_state(slices)})
    restored = cb.from_state(ocp.load(folder)["slices"])  # on any number of devices
    print(restored)
    return slices, restored


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
