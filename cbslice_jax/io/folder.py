"""Replaces an output folder or file in one step, and never one that holds somebody else's work."""

import contextlib
import ctypes
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

MANIFEST = "model/written.json"
# File browsers leave these behind merely by showing a folder.
BROWSER_FILES = frozenset({".DS_Store", "Thumbs.db"})
AT_FDCWD, RENAME_EXCHANGE = -100, 2


def _contents(folder: Path) -> Iterator[str]:
    for path in folder.rglob("*"):
        if path.name not in BROWSER_FILES:
            yield path.relative_to(folder).as_posix()


def check_replaceable(folder: Path) -> None:
    """Raises unless the folder is new, empty, or holds only what an earlier run wrote."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise ValueError(f"{folder} is a file: give a new or empty folder.")
    if folder.samefile(".") or os.path.ismount(folder):
        raise ValueError(f"{folder} is in use or mounted, so it cannot be replaced: give a folder inside it.")
    try:
        ours = {*json.loads((folder / MANIFEST).read_text(encoding="utf-8")), MANIFEST}
    except (OSError, ValueError, TypeError):
        ours = set()
    for name in _contents(folder):
        if name not in ours:
            raise ValueError(
                f"{folder} holds {name!r}, which cbslice did not write, and saving replaces the whole "
                "folder. Give a new or empty folder."
            )


def _sibling(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")


@contextlib.contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """Yields an empty folder, which takes the place of `folder` once the block has ended without error."""
    check_replaceable(folder)
    target = folder.resolve()
    staging = _sibling(target)
    staging.mkdir()
    try:
        if target.exists():
            shutil.copymode(target, staging)
        yield staging
        (staging / MANIFEST).write_text(json.dumps(sorted(_contents(staging))), encoding="utf-8")
        check_replaceable(folder)
        if not target.exists():
            staging.rename(target)
        elif not _exchange(staging, target):
            _replace_in_two_steps(staging, target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders atomically, where the system can: `rename` cannot replace a folder with files."""
    if os.name != "posix":
        return False
    libc = ctypes.CDLL(None)
    one, other = os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        return libc.renameat2(AT_FDCWD, one, AT_FDCWD, other, RENAME_EXCHANGE) == 0
    return hasattr(libc, "renamex_np") and libc.renamex_np(one, other, RENAME_EXCHANGE) == 0


def _replace_in_two_steps(staging: Path, target: Path) -> None:
    old = target.rename(staging.with_suffix(".old"))
    try:
        staging.rename(target)
    except BaseException:
        old.rename(target)
        raise
    shutil.rmtree(old)


def replace_file(path: Path, text: str) -> None:
    target = path.resolve()
    staging = _sibling(target)
    try:
        staging.write_text(text, encoding="utf-8", newline="")
        if target.exists():
            shutil.copymode(target, staging)
        staging.replace(target)
    finally:
        staging.unlink(missing_ok=True)
