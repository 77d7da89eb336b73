"""The `cbslice` command."""

import argparse
import functools
import io
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, get_args

import jax
import numpy as np

from cbslice_jax.auditing.values import check_column
from cbslice_jax.core.config import Config
from cbslice_jax.core.heads import Inputs
from cbslice_jax.io.assignments import assignments_csv, replaceable_csv
from cbslice_jax.io.folder import replace_file, replaceable, resolve
from cbslice_jax.io.inputs import read_audit_arguments, read_rows
from cbslice_jax.io.text import count, printable, shorten
from cbslice_jax.report import audit, load
from cbslice_jax.report.page import page_template

BAD_INPUT, INTERRUPTED = 2, 130
MAX_SLICES = 1000
LONGEST_MESSAGE = 700


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    _use_compilation_cache()
    try:
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough; files are written before printing.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError) as error:
        print(f"cbslice: {shorten(printable(str(error)), LONGEST_MESSAGE)}", file=sys.stderr)
        return BAD_INPUT
    except MemoryError:
        print("cbslice: the input does not fit in memory: use fewer rows.", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def _whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"give a whole number from {least} to {most}")
        return int(text)

    return parse


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cbslice", description="Find where a concept bottleneck model fails, and why."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        subparser.set_defaults(run=run)
        return subparser

    demo, discover, assign = (
        command("demo", _demo),
        command("discover", _discover),
        command("assign", _assign),
    )
    demo.add_argument("--out", type=Path, default="cbslice-demo", metavar="DIR", help="default: cbslice-demo")

    discover.add_argument("input", type=Path, metavar="INPUT", help="an .npz, CSV, TSV or Parquet file")
    discover.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="new, empty or an earlier report"
    )
    discover.add_argument("--head", type=Path, metavar="FILE", help="a linear head as .npz or .safetensors")
    discover.add_argument("--head-inputs", choices=get_args(Inputs), help="what the head consumes")
    discover.add_argument("--class-names", type=Path, metavar="FILE", help="a .txt file, in the head's order")
    discover.add_argument("--training", type=Path, metavar="FILE", help="the training set's annotations")
    discover.add_argument(
        "--slices", type=_whole_number(1, MAX_SLICES), metavar="N", help="default: automatic"
    )
    discover.add_argument("--paper", action="store_true", help="use the published procedure and settings")
    for each in (demo, discover):
        each.add_argument(
            "--seed", type=_whole_number(0, 2**32 - 1), default=0, metavar="N", help="default: 0"
        )

    assign.add_argument("folder", type=Path, metavar="DIR", help="the output of discover")
    assign.add_argument(
        "input", type=Path, metavar="INPUT", help="new rows; annotations and labels are optional"
    )
    assign.add_argument("--out", type=Path, required=True, metavar="FILE.csv", help="gets one line per row")
    return parser


def _use_compilation_cache() -> None:
    """Keeps compiled programs between runs, unless the user has set up JAX's cache in another way."""
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] is not None or not settings["jax_enable_compilation_cache"]:
        return
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cbslice-jax")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        warnings.showwarning = functools.partial(_drop_damaged_entry, folder, warnings.showwarning)


def _drop_damaged_entry(folder: Path, show: Callable[..., None], message: Warning | str, *rest: Any) -> None:
    """JAX never rewrites an entry that it cannot read, and would warn of it for ever."""
    if not (match := re.match(r"Error reading persistent compilation cache entry for '(\w+)'", str(message))):
        return show(message, *rest)
    for entry in folder.glob(f"{match[1]}-*-cache"):
        entry.unlink(missing_ok=True)


def _demo(options: argparse.Namespace) -> None:
    """Train a small model on real digits, and find the failures planted in it."""
    from cbslice_jax import demo

    replaceable(options.out)
    demo.run(options.out, options.seed)


def _discover(options: argparse.Namespace) -> None:
    """Find, explain and test the error slices in a model's validation outputs."""
    replaceable(options.out)
    arguments = read_audit_arguments(
        options.input,
        head_path=options.head,
        head_inputs=options.head_inputs,
        class_names_path=options.class_names,
        training_path=options.training,
    )
    changes = {} if options.slices is None else {"num_slices": options.slices}
    config = Config.paper(**changes) if options.paper else Config(**changes)
    # The bits of jax.random.key(seed), without the compilation that making it would cost.
    key = jax.random.wrap_key_data(
        jax.device_put(np.array([0, options.seed], np.uint32)), impl="threefry2x32"
    )
    with ThreadPoolExecutor(1) as background:
        # What saving needs is loaded while XLA compiles.
        background.submit(page_template)
        report = audit(key, config=config, **arguments)
    report.save(options.out)
    print(report)
    print(f"\nFull report: {printable(str(options.out / 'report.html'))}", file=sys.stderr)


def _assign(options: argparse.Namespace) -> None:
    """Put new rows into the slices of an earlier run."""
    if resolve(options.folder) in resolve(options.out).parents:
        raise ValueError(f"{options.out} is inside the saved report: write it somewhere else.")
    replaceable_csv(options.out)
    report, arrays = load(options.folder), read_rows(options.input)
    known = {
        key: arrays.get(key) for key in ("concepts", "labels", "predictions", "concept_names", "class_names")
    }
    assignment, confidence = report.assign(arrays["concept_logits"], **known)
    rows = len(assignment)
    ids = check_column(arrays["ids"], "ids", rows).tolist() if "ids" in arrays else None
    replace_file(replaceable_csv(options.out), assignments_csv(np.arange(rows), assignment, confidence, ids))
    slices = report.to_dict()["slices"]
    for found, size in zip(slices, np.bincount(assignment + 1, minlength=len(slices) + 1)[1:], strict=True):
        if size:
            print(f"Slice {found['rank']}: {count(size, 'row')} ({printable(found['rule'])})")
    print(f"No slice: {count((assignment < 0).sum(), 'row')}")


if __name__ == "__main__":
    sys.exit(main())
