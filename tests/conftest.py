import jax

# Sharding tests need these before JAX first touches a device; other tests use the first one.
jax.config.update("jax_num_cpu_devices", 8)
# The tests' inputs are small, so compiling is nearly all of their time.
jax.config.update("jax_disable_most_optimizations", True)
