import jax

# Sharding tests need these before JAX first touches a device; other tests use the first one.
jax.config.update("jax_num_cpu_devices", 8)
