"""Parses a command line, runs it, and turns failures into messages."""

import argparse
import io
import os
import sys
from pathlib import Path

from cbslice_jax import __version__
from cbslice_jax._report.text import printable, shorten
from cbslice_jax.cli import finding, fixing

BAD_INPUT, INTERRUPTED = 2, 130
LONGEST_MESSAGE = 700


def run(options: argparse.Namespace) -> int:
    status = None
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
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


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cbslice", description="Find where a classifier fails, and why.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    finding.add_commands(commands)
    fixing.add_commands(commands)
    return parser


def paths(options: argparse.Namespace) -> list[Path]:
    return [value for value in vars(options).values() if isinstance(value, Path)]
