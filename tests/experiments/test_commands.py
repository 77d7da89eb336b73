"""The commands from arguments to tables, and the rules by which they score."""

import importlib
import pkgutil
import re
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx

import cbslice_jax as cb
import experiments
from cbslice_jax import models
from experiments import ablations, compare, evaluation, images, make_cases, new_rows, settings, sweep
from experiments.case import Case
from experiments.slicing import METRICS

PAGE = "Before\n<!-- cases -->\n{}<!-- end -->\nBetween\n<!-- other -->\nkept\n<!-- end -->\n"


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Arguments that keep a command out of the repository."""
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # Other tests share the compiled programs.
    monkeypatch.setattr(compare, "CONFIGS", {"CB-SLICE, default": cb.Config()})
    (tmp_path / "page.md").write_text(PAGE.format(""))
    names = {"work": "work", "results": "results", "docs": "page.md"}
    return [f"--{option}={tmp_path / name}" for option, name in names.items()]


@pytest.fixture
def case_folder(easy_case, tmp_path):
    easy_case.save(tmp_path / "cases" / "easy.npz")
    return str(tmp_path / "cases")


def read_scores(tmp_path, name):
    return pd.read_json(tmp_path / "results" / f"{name}.json", orient="split")


def test_compare_publishes_and_resumes(case_folder, folders, tmp_path, monkeypatch):
    arguments = [case_folder, *folders, "--seeds=1", "--baselines", "K-Means"]
    compare.main(arguments)
    scores = read_scores(tmp_path, "cases").query("suite == 'Annotated'").set_index("method")
    assert list(scores.index) == ["CB-SLICE, default", "K-Means"]
    assert scores.loc["CB-SLICE, default", "F1@10"] > 0.9
    table = "\n\n".join((tmp_path / "results" / "cases.md").read_text().split("\n\n")[:2]) + "\n"
    assert (tmp_path / "page.md").read_text() == PAGE.format(f"\n{table}\n")

    monkeypatch.setattr(cb, "audit", lambda *args, **kwargs: 1 / 0)
    compare.main(arguments)
    assert (tmp_path / "page.md").read_text() == PAGE.format(f"\n{table}\n")
    monkeypatch.setattr(evaluation, "CORE_VERSION", "changed")
    with pytest.raises(ZeroDivisionError):
        compare.main(arguments)


def test_a_folder_without_cases_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        compare.main([str(tmp_path)])
    assert "holds no .npz file" in capsys.readouterr().err


def test_a_group_counts_with_ten_errors_and_twice_the_others_error_rate(easy_case):
    rows = np.arange(400)
    planted = {"few": rows < 18, "failing": (rows >= 18) & (rows < 40), "diluted": rows >= 160}
    case = Case.from_planted(easy_case.outputs, planted)
    assert case.group_names.tolist() == ["failing"]
    assert ((case.groups == 0) == planted["failing"]).all()


def test_a_baseline_gets_one_setting_for_all_cases():
    scores = pd.DataFrame({"method": "m", "case": list("aabb"), "setting": list("xyxy")})
    scores[METRICS] = np.repeat([[1.0], [0.7], [0.1], [0.6]], 3, axis=1)
    assert evaluation.best_settings(scores)["setting"].tolist() == ["y", "y"]


@pytest.mark.parametrize(
    ("differences", "expected"),
    [([-0.2, -0.3], "worse"), ([0.2, 0.3], "better"), ([-0.3, 0.1], "no clear"), ([0.5], "no clear")],
)
def test_an_ablations_verdict_needs_two_standard_errors(differences, expected):
    assert ablations.verdict(pd.Series(differences)).startswith(expected)


def test_the_sweep_stops_each_case_where_its_own_loss_levels_off():
    scores = pd.DataFrame(
        {"case": list("aaabbb"), "slices": [2, 5, 10] * 2, "loss": [9, 1.5, 1, 300, 200, 100]}
    )
    level = sweep.where_level(sweep.with_scaled_loss(scores.assign(**dict.fromkeys(METRICS, 0.0))))
    assert list(level.index) == [("a", 5), ("b", 10)]


def test_ablations_score_every_configuration(case_folder, folders, tmp_path, monkeypatch):
    """Compiling them all would take minutes, so each is scored as the default."""
    seen, run = set(), evaluation.run_cbslice
    monkeypatch.setattr(
        evaluation, "run_cbslice", lambda config, *more: seen.add(config) or run(cb.Config(), *more)
    )
    ablations.main([case_folder, *folders, "--seeds=1"])
    assert len(seen) == len(ablations.PAPER)
    assert list(read_scores(tmp_path, "paper_ablations")["method"].unique()) == list(ablations.PAPER)


def test_traced_settings_take_effect_in_one_program(case_folder, folders, tmp_path, monkeypatch):
    changes = {settings.FULL: {}, "no rules": {"brevity": 1e9}}
    monkeypatch.setattr(settings, "CHANGES", changes)
    settings.main([case_folder, *folders])
    has_rules = read_scores(tmp_path, "settings").groupby("method")["Conditions in a rule"].count() > 0
    assert has_rules.to_dict() == {settings.FULL: True, "no rules": False}


def test_new_rows_are_scored_for_each_case(case_folder, folders, tmp_path):
    new_rows.main([case_folder, *folders])
    scores = read_scores(tmp_path, "new_rows")
    assert (scores["Jaccard index, shuffled and with another key"] == 1).all()
    assert scores["F1@10 of new errors, trained mixture"].between(0.5, 1).all()


@pytest.mark.slow
def test_the_sweep_scores_every_count(case_folder, folders, tmp_path):
    sweep.main([case_folder, *folders, "--seeds=1", "--slices", "2", "4"])
    assert read_scores(tmp_path, "sweep")["slices"].tolist() == [2, 4, 2, 4]


def test_make_cases_trains_a_model_that_fails_on_its_planted_group(mnist_folder, tmp_path):
    sources = [f"--{name}={mnist_folder}" for name in ("mnist", "cub", "cebab")]
    make_cases.main([*sources, f"--work={tmp_path}", "--only", "sum_small"])
    case = Case.load(tmp_path / "cases" / "sum_small.npz")
    assert case.group_names.tolist() == ["rotate on 1-left, 2-right"]
    assert (case.outputs.log_probs.argmax(axis=1) == case.outputs.predictions).all()


class CornerColour(nnx.Module):
    """Stands in for the ResNet: a backbone that sees the background and not the bird."""

    out_features = 3

    def __call__(self, pixels):
        return 4.0 * (pixels[:, 0, 0] > 127) - 2  # Thresholded, since JPEG leaks traces of the bird.


@pytest.mark.parametrize("mode", [[], ["--fine-tune"]], ids=["frozen", "fine-tuned"])
def test_the_image_pipeline_finds_birds_in_the_wrong_place(cub_folder, folders, tmp_path, monkeypatch, mode):
    monkeypatch.setattr(models.ResNet18, "pretrained", lambda weights: CornerColour())
    monkeypatch.setattr(images.waterbirds, "MINORITY_KEPT", 1.0)
    options = [
        "--size=16",
        "--seeds=1",
        "--epochs=100",
        "--schemes",
        "sequential",
        "--baselines",
        "HiBug2-style",
    ]
    images.main(["cub_waterbirds", str(cub_folder), *folders, *options, *mode])
    name = "cub_waterbirds_fine_tuned" if mode else "cub_waterbirds"
    assert (
        "landbird on water 12/12; waterbird on land 12/12"
        in (tmp_path / "results" / f"{name}.md").read_text()
    )
    assert (read_scores(tmp_path, name)[METRICS] == 1).all(axis=None)


def test_the_tutorial_runs(cub_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(models.ResNet18, "pretrained", CornerColour)
    monkeypatch.setenv("CUB", str(cub_folder))
    page, namespace = Path(__file__).parents[2] / "docs" / "tutorial.md", {}
    monkeypatch.chdir(tmp_path)
    for block in re.findall(r"^```py\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S):
        exec(block, namespace)
    assert capsys.readouterr().out.count("Accuracy goes from") == 2
    assert (tmp_path / "birds-weighted" / "comparison.json").exists()


def test_every_command_starts(capsys):
    modules = [
        importlib.import_module(f"experiments.{each.name}")
        for each in pkgutil.iter_modules(experiments.__path__)
    ]
    commands = [module.main for module in modules if hasattr(module, "main")]
    for main in commands:
        with pytest.raises(SystemExit, match="0"):
            main(["--help"])
    assert capsys.readouterr().out.count("usage:") == len(commands) > 10
