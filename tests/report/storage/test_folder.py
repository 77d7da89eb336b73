import contextlib
import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cbslice_jax._report.storage import folder
from cbslice_jax._report.storage.assignments import replaceable_csv
from cbslice_jax._report.storage.folder import replace_file, write_folder


def write(target, text):
    write_folder(target, {"report.html": text.encode()})


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_folder_is_replaced_whole(tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(folder, "_exchange", lambda *_: False)
    write(tmp_path / "out", "old")
    (tmp_path / "out" / ".DS_Store").touch()
    write(tmp_path / "out", "new")
    assert (tmp_path / "out" / "report.html").read_text() == "new"
    assert (tmp_path / "out" / ".DS_Store").exists()
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_failed_write_leaves_the_old_folder(tmp_path):
    write(tmp_path / "out", "old")
    with pytest.raises(OSError):
        write_folder(tmp_path / "out", {"report.html": b"new", "x" * 300: b""})
    assert (tmp_path / "out" / "report.html").read_text() == "old"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


KILLED = """
import os, runpy, sys, pathlib
write_folder = runpy.run_path(sys.argv[1])["write_folder"]
steps = iter(range(int(sys.argv[3])))
def die_at_step(frame, event, arg):
    if frame.f_code.co_filename == sys.argv[1]:
        if next(steps, None) is None:
            os._exit(9)
        return die_at_step
sys.settrace(die_at_step)
write_folder(pathlib.Path(sys.argv[2]), {"report.html": b"new"})
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot swap folders in one step")
def test_a_killed_write_leaves_the_old_folder_or_the_new_one(tmp_path):
    seen = []
    for step in range(0, 2000, 5):
        write(tmp_path / "out", "old")
        command = [sys.executable, "-I", "-S", "-c", KILLED, folder.__file__, tmp_path / "out", str(step)]
        code = subprocess.run(command).returncode
        seen.append((tmp_path / "out" / "report.html").read_text())
        if code != 9:
            break
    assert (code, seen[0], seen[-2]) == (0, "old", "new")


@pytest.mark.parametrize("name", ["notes.txt", "model/notes.txt", "report.html"])
def test_other_peoples_files_are_never_replaced(tmp_path, name):
    write(tmp_path / "out", "old")
    (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(ValueError, match=f"holds '{name}', which cbslice did not write"):
        write(tmp_path / "out", "new")
    assert (tmp_path / "out" / name).read_text() == "mine"


def test_a_familiar_name_does_not_make_a_file_ours(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(ValueError, match="did not write"):
        write(tmp_path, "new")
    with pytest.raises(ValueError, match="is a file"):
        write(tmp_path / "report.html", "new")


def test_a_link_keeps_pointing_at_the_folder(tmp_path):
    (tmp_path / "real").mkdir(mode=0o700)
    (tmp_path / "link").symlink_to(tmp_path / "real")
    write(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real" / "report.html").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o700


def test_no_path_costs_the_user_a_file(tmp_path, monkeypatch):
    home = tmp_path / "a/b/c/home"
    mine = [home / "keep.csv", home / "thesis/keep.csv", home.parent / "keep.csv"]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    links = {"link": "thesis", "loop": "loop", "dangling": "nowhere/../thesis", "file": "keep.csv"}
    for name, target in links.items():
        (home / name).symlink_to(target)
    monkeypatch.chdir(home)
    written = 0
    for parts in itertools.product([".", "..", "new", "thesis", "keep.csv", *links], repeat=3):
        with contextlib.suppress(ValueError, OSError):
            write(Path(*parts), "ours")
            written += 1
        with contextlib.suppress(ValueError, OSError):
            replace_file(replaceable_csv(Path(*parts)), "row,slice,confidence\n")
        assert [path.read_text() for path in mine] == ["mine"] * 3, parts
        assert all((home / name).is_symlink() for name in links), parts
    assert written > 50


def test_a_file_that_arrives_during_the_swap_is_kept(tmp_path, monkeypatch):
    write(tmp_path / "out", "old")
    exchange = folder._exchange
    monkeypatch.setattr(folder, "_exchange", lambda *pair: (pair[1] / "late.txt").touch() or exchange(*pair))
    write(tmp_path / "out", "new")
    assert (tmp_path / "out" / "late.txt").exists()


def test_many_writers_may_save_to_one_place(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda text: write(tmp_path / "out", text), map(str, range(40))))
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
