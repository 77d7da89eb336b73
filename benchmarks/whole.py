"""Whole discovery on real cases: as a compiled function, and as a process."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean

import jax
import numpy as np

import cbslice_jax as cb
from benchmarks import baseline
from benchmarks.timing import Comparison, Timing, measure

PEER = "published procedure"


def discovery(cases: Sequence[Path]) -> Iterator[Comparison]:
    timings: dict[str, list[Timing]] = {"peer": [], "default": [], "paper": [], "audit": []}
    key, errors = jax.random.key(0), 0
    for path in cases:
        case = dict(np.load(path))
        head = cb.LinearHead(case["head_weight"], case["head_bias"], inputs=str(case["head_inputs"]))
        arguments = head, case["concept_logits"], case["concepts"], case["labels"]
        on_device = jax.device_put(arguments)
        works = {
            "default": lambda on_device=on_device: cb.discover(key, *on_device),
            "paper": lambda on_device=on_device: cb.discover(key, *on_device, config=cb.Config.paper()),
            "audit": lambda arguments=arguments: cb.audit(key, *arguments),
        }
        timings["peer"].append(measure(lambda case=case: baseline.discover(case), repeats=0))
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
    rows = {
        "default": ("`discover`", 100),
        "paper": ("`discover`, `Config.paper()`", 30),
        "audit": ("`audit`", None),
    }
    for name, (work, target) in rows.items():
        first, best = (geometric_mean(timing[field] for timing in timings[name]) for field in (0, 1))
        yield Comparison(
            f"{work}, geometric mean of {len(cases)} cases", PEER, geometric_mean(peer), best, first, target
        )


def command(cases: Sequence[Path]) -> Iterator[Comparison]:
    def count_errors(path: Path) -> int:
        with np.load(path) as case:
            return int((case["labels"] != case["predictions"]).sum())

    def run(*arguments: object, cache: str = "") -> None:
        environment = os.environ | {"XDG_CACHE_HOME": cache}
        subprocess.run(
            [sys.executable, "-m", *map(str, arguments)], check=True, capture_output=True, env=environment
        )

    smallest = min(cases, key=lambda path: path.stat().st_size)
    for path in dict.fromkeys([smallest, min(cases, key=count_errors), max(cases, key=count_errors)]):
        with tempfile.TemporaryDirectory() as scratch:
            ours = "cbslice_jax.cli", "discover", path, "--out", f"{scratch}/out"
            theirs = "benchmarks.baseline", path, f"{scratch}/out.csv"
            peer = measure(lambda theirs=theirs: run(*theirs), repeats=1).best
            cold = measure(
                lambda ours=ours, scratch=scratch: run(*ours, cache=tempfile.mkdtemp(dir=scratch)), repeats=1
            ).best
            warm = measure(lambda ours=ours, scratch=scratch: run(*ours, cache=scratch), repeats=2).best
        work = f"`cbslice discover`, `{path.stem}`"
        yield Comparison(
            f"{work}, empty cache", f"{PEER}, as a process", peer, cold, None, 2 if path == smallest else None
        )
        yield Comparison(f"{work}, warm cache", f"{PEER}, as a process", peer, warm, None, None)
