import subprocess
import sys

import pytest

from cbslice_jax.io import folder
from cbslice_jax.io.folder import replacing_folder


def write(target, text, then=lambda: None):
    with replacing_folder(target) as staging:
        (staging / "model").mkdir()
        (staging / "report.html").write_text(text)
        then()


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_folder_is_replaced_whole(tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(folder, "_exchange", lambda *_: False)
    write(tmp_path / "out", "old")
    (tmp_path / "out" / ".DS_Store").touch()
    write(tmp_path / "out", "new")
    assert (tmp_path / "out" / "report.html").read_text() == "new"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_failed_write_leaves_the_old_folder(tmp_path):
    write(tmp_path / "out", "old")
    with pytest.raises(ZeroDivisionError):
        write(tmp_path / "out", "new", then=lambda: 1 / 0)
    assert (tmp_path / "out" / "report.html").read_text() == "old"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


KILLED = """
import os, runpy, sys, pathlib
replacing_folder = runpy.run_path(sys.argv[1])["replacing_folder"]
steps = iter(range(int(sys.argv[3])))
def die_at_step(frame, event, arg):
    if frame.f_code.co_filename == sys.argv[1]:
        if next(steps, None) is None:
            os._exit(9)
        return die_at_step
sys.settrace(die_at_step)
with replacing_folder(pathlib.Path(sys.argv[2])) as staging:
    (staging / "model").mkdir()
    (staging / "report.html").write_text("new")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot swap folders in one step")
def test_a_killed_write_leaves_the_old_folder_or_the_new_one(tmp_path):
    seen = []
    for step in range(0, 1000, 2):
        write(tmp_path / "out", "old")
        command = [sys.executable, "-I", "-S", "-c", KILLED, folder.__file__, tmp_path / "out", str(step)]
        code = subprocess.run(command).returncode
        seen.append((tmp_path / "out" / "report.html").read_text())
        if code != 9:
            break
    assert (code, seen[0], seen[-2]) == (0, "old", "new")


@pytest.mark.parametrize("name", ["notes.txt", "model/notes.txt"])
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
