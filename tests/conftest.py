import os
import tempfile
from pathlib import Path

import jax
import pytest

# The tests' inputs are small, so compiling is nearly all of their time. Their subprocesses inherit this.
CACHE = tempfile.TemporaryDirectory()
SETTINGS = {
    "jax_disable_most_optimizations": True,
    "jax_compilation_cache_dir": os.environ.get("JAX_COMPILATION_CACHE_DIR", CACHE.name),
}
for name, value in SETTINGS.items():
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)

# Sharding tests need these before JAX first touches a device; other tests use the first one.
jax.config.update("jax_num_cpu_devices", 8)


@pytest.fixture(autouse=True, scope="module")
def release_programs():
    """Each compiled program holds memory maps, and Linux allows a process 65,530 of them."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
