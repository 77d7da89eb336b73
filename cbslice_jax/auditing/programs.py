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
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from cbslice_jax.core.support.compiling import quick_jit

FOLDER: ContextVar[Path | None] = ContextVar("FOLDER", default=None)
"""Where programs are kept. They are code, so only the user may be able to write there."""


def program(function: Callable[..., Any], optimised: bool, **static: Any) -> Callable[..., Any]:
    """`quick_jit` with these static arguments, through `FOLDER` if that is set."""
    jitted = quick_jit(function, optimised, *static)
    if (folder := FOLDER.get()) is None:
        return functools.partial(jitted, **static)

    def call(*arguments: Any, **keywords: Any) -> Any:
        leaves, tree = jax.tree.flatten((arguments, keywords))
        types = [repr(jax.typeof(leaf)) for leaf in leaves]
        key = pickle.dumps((_environment(), function.__qualname__, optimised, static, tree, types))
        path = folder / f"{hashlib.sha256(key).hexdigest()}.gz"
        try:
            return _load(path)(*arguments, **keywords)
        except (OSError, EOFError, zlib.error):
            compiled = jitted.lower(*arguments, **keywords, **static).compile()  # type: ignore[attr-defined]
        # Not every program can be stored, such as one that has already run.
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            stored = gzip.compress(pickle.dumps(serialize(compiled)), 1)
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(stored)
            Path(file.name).replace(path)
        return compiled(*arguments, **keywords)

    return call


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
def _load(path: Path) -> Callable[..., Any]:
    code, inputs, outputs = pickle.loads(gzip.decompress(path.read_bytes()))
    # Lowering is what sets up LAPACK for a compiled program.
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2, dtype=np.float32))
    return deserialize_and_load(code, inputs, outputs, execution_devices=jax.devices()[:1])
