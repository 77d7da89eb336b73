"""The arguments that commands share."""

import argparse
from pathlib import Path

from experiments.baselines import BASELINES
from experiments.case import Case

HERE = Path(__file__).parent


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text)


def case_folder(text: str) -> dict[str, Case]:
    """The cases in a folder, by name."""
    cases = {path.stem: Case.load(path) for path in sorted(folder(text).glob("*.npz"))}
    if not cases:
        raise argparse.ArgumentTypeError(f"{text} holds no .npz file")
    return cases


def suites(text: str) -> dict[str, dict[str, Case]]:
    """A folder's cases with and without their annotations, and those in its subfolder `hidden`."""
    cases = case_folder(text)
    blind = {name: case.without_annotations() for name, case in cases.items()}
    hidden = {"Hidden causes": case_folder(f"{text}/hidden")} if Path(text, "hidden").is_dir() else {}
    return {"Annotated": cases, "No annotations": blind, **hidden}


def parser(description: str | None) -> argparse.ArgumentParser:
    """A parser with the folder for caches."""
    result = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    result.add_argument("--work", type=Path, default=HERE / "work", help="caches and trained cases")
    return result


def table_parser(description: str | None, *, seeds: int, baselines: bool = True) -> argparse.ArgumentParser:
    """A parser for a command that publishes a table."""
    result = parser(description)
    result.add_argument("--results", type=Path, default=HERE / "results", help="JSON, tables and plots")
    result.add_argument(
        "--docs", type=Path, default=HERE.parent / "docs/experiments.md", help="the page to refresh"
    )
    result.add_argument("--seeds", type=positive, default=seeds, help="how many seeds")
    if baselines:
        result.add_argument(
            "--baselines",
            nargs="+",
            choices=BASELINES,
            default=list(BASELINES),
            metavar="NAME",
            help="which to run",
        )
    return result
