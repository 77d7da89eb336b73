"""Shortens a first call, which compiling dominates. JAX refuses all of this inside another `jit`."""

import contextlib
import functools
import gc
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from jax.stages import Lowered

T = TypeVar("T")

OLD_EMITTERS = {"xla_cpu_use_fusion_emitters": False}

Stages = Mapping[Callable[..., Any], bool]
"""Functions, and whether to optimise each. All get the same arguments, and then the previous one's result."""


@functools.cache
def quick_jit(function: Callable[..., Any], optimised: bool, *static: str) -> Any:
    """`jax.jit`, with several times less compilation on a CPU. Unoptimised code runs up to 8× slower."""
    if jax.default_backend() != "cpu":
        return jax.jit(function, static_argnames=static)
    options = {
        "xla_backend_optimization_level": int(
            optimised and not jax.config.values["jax_disable_most_optimizations"]
        ),
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_parallel_codegen_split_count": min(os.cpu_count() or 1, 32),
        "xla_cpu_prefer_vector_width": 512,
    }
    options |= OLD_EMITTERS if _has_old_emitters() else {}
    return jax.jit(function, static_argnames=static, compiler_options=options)


@functools.cache
def _has_old_emitters() -> bool:
    """Later releases of XLA have dropped them, and refuse the option."""
    try:
        jax.jit(lambda x: x, compiler_options=OLD_EMITTERS).lower(np.float32(0)).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def compile_stages(
    stages: Stages, arguments: Sequence[Any], static: dict[str, Any], finish: Callable[[Lowered], T]
) -> Iterator[T]:
    """Yields `finish` of each lowered stage. XLA compiles one while Python traces the next."""
    with ThreadPoolExecutor(len(stages)) as threads:
        pending, earlier = [], list[Any]()
        with without_collecting():
            for stage, optimised in stages.items():
                jitted = quick_jit(stage, optimised, *static)
                pending.append(threads.submit(finish, jitted.lower(*arguments, *earlier, **static)))
                earlier = [jitted.eval_shape(*arguments, *earlier, **static)]
        yield from (each.result() for each in pending)


def run_stages(stages: Stages, *arguments: Any, **static: Any) -> Any:
    """The last stage's result. Each starts as soon as it is compiled."""
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return chain((functools.partial(stage, **static) for stage in stages), arguments)
    # Called through `jit`, which finds the compiled program, and compiles another if devices differ.
    compiled = compile_stages(stages, arguments, static, Lowered.compile)
    ready = (quick_jit(*stage, *static) for stage, _ in zip(stages.items(), compiled, strict=True))
    return chain((functools.partial(stage, **static) for stage in ready), arguments)


def chain(stages: Iterable[Callable[..., Any]], arguments: Sequence[Any]) -> Any:
    earlier: list[Any] = []
    for stage in stages:
        earlier = [stage(*arguments, *earlier)]
    return earlier[0]


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """Pauses Python's cycle collector, whose fruitless searches take a third of the time of tracing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
