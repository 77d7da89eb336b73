import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import cbslice_jax as cb
from cbslice_jax import cli
from cbslice_jax.cli import finding
from tests.fixtures.toys import ERRORS, plain_report, toys, write_csv, write_npz


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_npz(tmp_path / "toys.npz")
    return lambda line: (cli.main(line.split()), *capsys.readouterr())


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_discover_prints_and_writes_what_audit_finds(run, tmp_path):
    code, out, _ = run("discover toys.npz --out out")
    assert (code, out) == (0, f"{plain_report()}\n")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "report.html",
        "assignments.csv",
        "slices.json",
        "model",
    }
    table = pd.read_csv("out/assignments.csv")
    assert list(table) == ["row", "slice", "confidence"]
    assert table["row"].tolist() == list(range(ERRORS))
    np.testing.assert_array_equal(table["slice"], plain_report().assignment[:ERRORS])
    np.testing.assert_array_equal(table["confidence"].astype("float32"), plain_report().confidence[:ERRORS])


def test_a_table_without_a_head(run, tmp_path):
    write_csv(tmp_path / "toys.csv")
    assert run("discover toys.csv --out out --head-inputs hard --seed 3")[0] == 0
    findings = json.loads((tmp_path / "out" / "slices.json").read_text())
    assert findings["stand_in"]["agreement"] == 1
    assert {found["cause"] for found in findings["slices"]} == {"head", "concepts"}


def test_flags_choose_the_settings(run, monkeypatch):
    configs = []
    monkeypatch.setattr(finding, "audit", lambda key, config, **_: configs.append(config) or plain_report())
    for flags in ("--paper", "--paper --slices 4", "--slices 4"):
        assert run(f"discover toys.npz --out out {flags}")[0] == 0
    assert configs == [cb.Config.paper(), cb.Config.paper(num_slices=4), cb.Config(num_slices=4)]


def test_no_errors_is_a_success(run, tmp_path):
    write_npz(tmp_path / "toys.npz", labels=toys()["predictions"])
    code, out, _ = run("discover toys.npz --out out")
    assert code == 0
    assert "no errors to slice" in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("discover bad.npz --out out", "1-based"),
        ("discover missing.npz --out out", "not a file"),
        ("discover toys.npz --out out --head-inputs logits", "inputs should be"),
        ("discover toys.npz --out out --head out/report.html", "save it as one of .npz, .safetensors"),
        ("discover toys.npz --out out/model", "did not write"),
        ("discover toys.npz --out .", "give a folder inside it"),
        ("discover toys.npz --out new/..", "give a folder inside it"),
        ("assign out toys.npz --out new/../toys.npz", "did not write it"),
        ("assign out toys.npz --out toys.npz", "did not write it"),
        ("assign out toys.npz --out out/assignments.csv", "inside the saved report"),
        ("assign nowhere toys.npz --out new.csv", "not a saved report"),
    ],
)
def test_bad_input_exits_2_and_changes_nothing(run, tmp_path, line, message):
    write_npz(tmp_path / "bad.npz", labels=toys()["labels"] + 1)
    plain_report().save("out")
    before = snapshot(tmp_path)
    code, out, err = run(line)
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert message in err
    assert snapshot(tmp_path) == before


def test_assign_in_a_new_process_on_three_devices(tmp_path):
    plain_report().save(tmp_path / "out")
    table = pd.read_csv(write_csv(tmp_path / "toys.csv")).filter(like="logit:").iloc[:, ::-1]
    table.assign(id=range(400)).to_csv(tmp_path / "new.csv", index=False)
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("JAX_", "XLA_"))}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3", "XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, "-m", "cbslice_jax.cli", "assign", "out", "new.csv", "--out", "slices.csv"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("Slice 0: ")
    result = pd.read_csv(tmp_path / "slices.csv")
    assert result["id"].tolist() == result["row"].tolist() == list(range(400))
    np.testing.assert_array_equal(result["slice"], plain_report().assign(toys()["concept_logits"]).assignment)


def test_the_command_keeps_its_program_in_a_private_folder(tmp_path):
    write_npz(tmp_path / "toys.npz")
    command = [sys.executable, "-m", "cbslice_jax.cli", "discover", "toys.npz", "--out", "out"]
    environment = {key: value for key, value in os.environ.items() if "CACHE" not in key}
    subprocess.run(command, cwd=tmp_path, env=environment | {"XDG_CACHE_HOME": str(tmp_path)}, check=True)
    assert any(entry.name.startswith("jit__run") for entry in (tmp_path / "cbslice-jax").iterdir())
    assert (tmp_path / "cbslice-jax").stat().st_mode & 0o777 == 0o700


def test_a_classifier_without_concepts_is_audited_assigned_and_compared(run):
    labels, site = np.arange(400) % 2, np.where(np.arange(400) < 80, "B", "A")
    chances = np.where((labels == 1) != (site == "B"), 0.4, 0.1)
    pd.DataFrame({"label": labels, "probability": chances, "meta:site": site}).to_csv("a.csv", index=False)
    code, out, _ = run("discover a.csv --out out --threshold 0.3")
    assert (code, "site is B" in out) == (0, True)
    assert run("assign out a.csv --out new.csv")[0] == 0
    np.testing.assert_array_equal(pd.read_csv("new.csv")["slice"] >= 0, site == "B")
    assert run("compare out a.csv --out change --threshold 0.3 --fail-if-worse")[0] == 0
