"""Private helpers: blocks of rows, devices, shapes, numerics and Flax callables."""
