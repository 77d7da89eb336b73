"""Options for XLA, which only the outermost `jit` can take."""

import jax

from cbslice_jax._core.support.blocks import on_cpu

HAS_OLDER_EMITTERS = jax.__version_info__ < (0, 11)
"""They compile a CPU's kernels twice as fast. Later releases have dropped them, and refuse the option."""
FEW_ROWS = 2**15
"""Beyond this many, the search for rules gains from being fully optimised."""


def quick_to_compile(rows: int) -> list[tuple[str, bool | int]]:
    """Options with which a program of many small kernels compiles sooner for a CPU, and runs as fast."""
    options: list[tuple[str, bool | int]] = []
    if on_cpu() and HAS_OLDER_EMITTERS:
        options.append(("xla_cpu_use_fusion_emitters", False))
    if on_cpu() and rows <= FEW_ROWS and not jax.config.values["jax_disable_most_optimizations"]:
        options.append(("xla_backend_optimization_level", 1))
    return options
