"""Sets up JAX for a process that compiles one large program and runs it once. The library never does this."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

import jax

SMALL_INPUT_BYTES = 2 * 10**7
"""Below this, optimising the program for a CPU takes longer than it saves."""


def set_up(inputs: Iterable[Path]) -> None:
    sizes = [path.stat().st_size for path in inputs if path.is_file()]
    if sizes and max(sizes) < SMALL_INPUT_BYTES and jax.default_backend() == "cpu":
        jax.config.update("jax_disable_most_optimizations", True)
    if jax.config.values["jax_compilation_cache_dir"] is None and (folder := _cache_folder()):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _cache_folder() -> Path | None:
    """The user's own folder. Compiled programs are code, so nobody else may be able to write there."""
    with contextlib.suppress(OSError, RuntimeError):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cbslice-jax")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        if not hasattr(os, "getuid") or folder.stat().st_uid == os.getuid():
            return folder
    return None
