"""The `cbslice` command."""

import argparse
import functools
import io
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from cbslice_jax import __version__
from cbslice_jax.cli import finding, fixing
from cbslice_jax.io.text import printable, shorten

BAD_INPUT, INTERRUPTED = 2, 130
LONGEST_MESSAGE = 700


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    status = None
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    _use_compilation_cache()
    try:
        status = options.run(options)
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
    return status or 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cbslice", description="Find where a concept bottleneck model fails, and why."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    finding.add_commands(commands)
    fixing.add_commands(commands)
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
