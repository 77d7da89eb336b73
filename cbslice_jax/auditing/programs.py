"""Keeps compiled programs on disk for the command. JAX's own cache would still trace and lower each."""

import contextlib
import functools
import gzip
import hashlib
import importlib.metadata
import os
import pickle
import platform
import tempfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled, Lowered

from cbslice_jax.core.support.compiling import Stages, chain, compile_stages, run_stages

FOLDER: ContextVar[Path | None] = ContextVar("FOLDER", default=None)
"""Where programs are kept. They are code, so only the user may be able to write there."""


def run_program(stages: Stages, *arguments: Any, **static: Any) -> Any:
    """`run_stages`, through `FOLDER` if that is set."""
    if (folder := FOLDER.get()) is None:
        return run_stages(stages, *arguments, **static)
    leaves, tree = jax.tree.flatten(arguments)
    types = [repr(jax.typeof(leaf)) for leaf in leaves]
    names = [(stage.__qualname__, optimised) for stage, optimised in stages.items()]
    key = pickle.dumps((_environment(), names, static, tree, types))
    path = folder / f"{hashlib.sha256(key).hexdigest()}.gz"
    with contextlib.suppress(OSError, EOFError, zlib.error):
        return chain(_load(path), arguments)

    stored = []

    def ready() -> Iterator[Compiled]:
        for compiled, serialised in compile_stages(stages, arguments, static, _compile):
            stored.append(serialised)
            yield compiled

    result = chain(ready(), arguments)
    with contextlib.suppress(OSError):
        if all(stored):
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(gzip.compress(pickle.dumps(stored), 1))
            Path(file.name).replace(path)
    return result


def _compile(lowered: Lowered) -> tuple[Compiled, Any]:
    compiled = lowered.compile()
    # Not every program can be stored, such as one that has already run.
    with contextlib.suppress(RuntimeError, ValueError):
        return compiled, serialize(compiled)
    return compiled, None


@functools.cache
def _environment() -> str:
    """All else that a program depends on: our source, the libraries, their settings and the machine."""
    source = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py")))))
    versions = [importlib.metadata.version(name) for name in ("jax", "jaxlib", "optax", "numpy")]
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("JAX_", "XLA_")))
    features = np.show_config("dicts")["SIMD Extensions"]
    device = jax.devices()[0]
    machine = (
        platform.node(),
        platform.python_version(),
        features,
        device.device_kind,
        device.client.platform_version,
    )
    return repr((source.hexdigest(), versions, settings, machine))


@functools.cache
def _load(path: Path) -> list[Compiled]:
    stages = pickle.loads(gzip.decompress(path.read_bytes()))
    load = functools.partial(deserialize_and_load, execution_devices=jax.devices()[:1])
    with ThreadPoolExecutor(len(stages)) as threads:
        loaded = threads.map(lambda stage: load(*stage), stages)
        # Lowering is what sets up LAPACK for a compiled program.
        jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2, dtype=np.float32))
        return list(loaded)
