"""Replaces an output folder or file in one step, and never deletes a file that somebody else wrote.

A path is resolved once, so the place that is checked is the place that is written. An old folder is then
emptied file by file, of what its manifest lists.
"""

import contextlib
import ctypes
import json
import os
import secrets
import shutil
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

REPORT_MANIFEST = "model/written.json"
# File browsers leave these behind merely by showing a folder.
BROWSER_FILES = frozenset({".DS_Store", "Thumbs.db"})
AT_FDCWD, RENAME_EXCHANGE = -100, 2


def resolve(path: Path) -> Path:
    """The place that a path names, without links or `..`."""
    target = Path(os.path.realpath(path))
    if any(part.is_symlink() for part in (target, *target.parents)):
        raise ValueError(f"{path} leads through a loop of links: give another path.")
    return target


def _contents(folder: Path) -> dict[str, Path]:
    """Everything in a folder by its relative name, children before their parents. Links are not followed."""
    paths = (Path(root, name) for root, *kinds in os.walk(folder, topdown=False) for k in kinds for name in k)
    return {path.relative_to(folder).as_posix(): path for path in paths}


def _checksum(path: Path) -> int | None:
    return zlib.crc32(path.read_bytes()) if path.is_file() else None


def _written(folder: Path, manifest: str) -> set[str]:
    """What an earlier run wrote there, and nobody has changed since."""
    try:
        listed = json.loads((folder / manifest).read_text(encoding="utf-8"))
        # Format 1 lists names without checksums.
        sums = (listed if isinstance(listed, dict) else dict.fromkeys(listed)) | {manifest: None}
    except OSError, ValueError, TypeError:
        return set()
    return {
        name
        for name, path in _contents(folder).items()
        if name in sums and not path.is_symlink() and (sums[name] is None or sums[name] == _checksum(path))
    }


def replaceable(folder: Path, manifest: str = REPORT_MANIFEST) -> Path:
    """The resolved folder. Raises unless it is new, empty, or holds only what an earlier run wrote."""
    target = resolve(folder)
    if not target.exists():
        return target
    if not target.is_dir():
        raise ValueError(f"{folder} is a file: give a new or empty folder.")
    if any(target.samefile(each) for each in (Path.cwd(), *Path.cwd().parents)) or target.is_mount():
        raise ValueError(f"{folder} is in use or mounted, so it cannot be replaced: give a folder inside it.")
    ours = _written(target, manifest)
    for name, path in _contents(target).items():
        if name not in ours and path.name not in BROWSER_FILES:
            raise ValueError(
                f"{folder} holds {name!r}, which cbslice did not write or somebody has changed, and saving "
                "replaces the whole folder. Give a new or empty folder."
            )
    return target


def _sibling(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")


@contextlib.contextmanager
def _one_writer(parent: Path) -> Iterator[None]:
    """The processes of a distributed job may all save to one place."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):  # Not every file system has locks.
                stack.callback(os.close, handle := os.open(parent, os.O_RDONLY))
                fcntl.flock(handle, fcntl.LOCK_EX)
        yield


def write_folder(folder: Path, files: dict[str, bytes], manifest: str = REPORT_MANIFEST) -> None:
    """Puts a folder of these files in the place of `folder`."""
    staging = _sibling(target := resolve(folder))
    with _one_writer(target.parent):
        replaceable(target, manifest)
        _stage(staging, files, manifest)
        if not target.exists():
            staging.rename(target)
            return
        shutil.copymode(target, staging)
        old = staging if _exchange(staging, target) else _replace_in_two_steps(staging, target)
        _retire(old, target, manifest)


def _stage(staging: Path, files: dict[str, bytes], manifest: str) -> None:
    folders = {parent.as_posix(): None for name in (*files, manifest) for parent in Path(name).parents[:-1]}
    sums = folders | {name: zlib.crc32(content) for name, content in files.items()}
    staging.mkdir()
    try:
        for name, content in (files | {manifest: json.dumps(sums).encode()}).items():
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_bytes(content)
    except BaseException:
        shutil.rmtree(staging)
        raise


def _retire(old: Path, new: Path, manifest: str) -> None:
    """Deletes our files from the old folder, and moves any others, however they got there, to the new one."""
    ours = _written(old, manifest)
    for name, path in _contents(old).items():
        if path.is_dir() and not path.is_symlink():
            path.rmdir()
        elif name in ours:
            path.unlink()
        else:
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            path.replace(new / name)
    old.rmdir()


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders atomically, where the system can: `rename` cannot replace a folder with files."""
    if os.name != "posix":
        return False
    libc = ctypes.CDLL(None)
    one, other = os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        return libc.renameat2(AT_FDCWD, one, AT_FDCWD, other, RENAME_EXCHANGE) == 0
    return hasattr(libc, "renamex_np") and libc.renamex_np(one, other, RENAME_EXCHANGE) == 0


def _replace_in_two_steps(staging: Path, target: Path) -> Path:
    old = target.rename(staging.with_suffix(".old"))
    try:
        staging.rename(target)
    except BaseException:
        old.rename(target)
        raise
    return old


def replace_file(target: Path, text: str) -> None:
    """Writes a file at a resolved path."""
    staging = _sibling(target)
    try:
        staging.write_text(text, encoding="utf-8", newline="")
        if target.exists():
            shutil.copymode(target, staging)
        staging.replace(target)
    finally:
        staging.unlink(missing_ok=True)
