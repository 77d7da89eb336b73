import os
import tempfile

import jax

from cbslice_jax.cli.compiler import prefer_quick_compiling

# The tests' inputs are small, so compiling is nearly all of their time. Their subprocesses inherit this.
prefer_quick_compiling()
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
