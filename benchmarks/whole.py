"""Whole discovery on real cases: as a compiled function, and as a process."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import jax

import cbslice_jax as cb
from benchmarks import baseline
from benchmarks.startup import command_seconds, python
from benchmarks.timing import Comparison, Timing, measure
from experiments.case import Case

PEER = "published procedure"


def discovery(cases: Sequence[Path]) -> Iterator[Comparison]:
    timings: dict[str, list[Timing]] = {"peer": [], "default": [], "paper": [], "audit": []}
    key, errors = jax.random.key(0), 0
    for path in cases:
        case = Case.load(path).outputs
        arguments = case.head, case.concept_logits, case.concepts, case.labels
        on_device = jax.device_put(arguments)
        works = {
            "default": partial(jax.jit(cb.discover), key, *on_device),
            "paper": partial(jax.jit(cb.discover), key, *on_device, config=cb.Config.paper()),
            "audit": partial(cb.audit, key, *arguments),
        }
        timings["peer"].append(measure(partial(baseline.discover, case._asdict()), repeats=0))
        for name, work in works.items():
            timings[name].append(measure(work, budget=1))

        theirs, ours = timings["peer"][-1].result, timings["paper"][-1].result
        assert set(theirs["concepts"].tolist()) == set(
            ours.selection.concepts[ours.selection.active].tolist()
        )
        errors += len(theirs["assignment"])
        print(
            f"{path.stem}: loss {ours.diagnostics.losses.total[-1]:.1f}, PyTorch's {theirs['loss']:.1f};",
            *(f"{name} {times[-1].best:.3f} s" for name, times in timings.items()),
            file=sys.stderr,
        )

    peer = [timing.best for timing in timings.pop("peer")]
    print(f"The baseline takes {sum(peer) / errors:.3f} s an error.", file=sys.stderr)
    names = {"default": "`discover`", "paper": "`discover`, `Config.paper()`", "audit": "`audit`"}
    for name, work in names.items():
        first, best = (geometric_mean(timing[field] for timing in timings[name]) for field in (0, 1))
        yield Comparison(
            f"{work}, geometric mean of {len(cases)} cases", PEER, geometric_mean(peer), best, first
        )


def command(cases: Sequence[Path]) -> Iterator[Comparison]:
    def count_errors(path: Path) -> int:
        return int(Case.load(path).outputs.errors.sum())

    for path in dict.fromkeys([min(cases, key=count_errors), max(cases, key=count_errors)]):
        with tempfile.TemporaryDirectory() as scratch:
            peer = measure(
                partial(python, "-m", "benchmarks.baseline", path, f"{scratch}/out.csv"), repeats=0
            )
        for cache, seconds in zip(("empty", "warm"), command_seconds("discover", path), strict=True):
            work = f"`cbslice discover`, `{path.stem}`, {cache} cache"
            yield Comparison(work, "the same, as a process", peer.best, seconds)
