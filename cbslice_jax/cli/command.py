"""Parses a command line, runs it, and turns failures into messages."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import jax

from cbslice_jax import __version__
from cbslice_jax.auditing.programs import FOLDER
from cbslice_jax.cli import finding, fixing
from cbslice_jax.io.text import printable, shorten

BAD_INPUT, INTERRUPTED = 2, 130
LONGEST_MESSAGE = 700


def run(argv: Sequence[str] | None) -> int:
    options = _parser().parse_args(argv)
    status = None
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    unset = FOLDER.set(_cache_folder())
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
    finally:
        FOLDER.reset(unset)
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


def _cache_folder() -> Path | None:
    """The user's own folder for compiled programs, unless JAX's cache is set up or turned off."""
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] is not None or not settings["jax_enable_compilation_cache"]:
        return None
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cbslice-jax")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
    except (OSError, RuntimeError):
        return None
    return folder if not hasattr(os, "getuid") or folder.stat().st_uid == os.getuid() else None
