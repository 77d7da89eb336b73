import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import cbslice_jax as cb
from tests.fixtures.planted import planted
from tests.fixtures.toys import (
    CLASSES,
    CONCEPTS,
    ERRORS,
    LARGE_RED_BALLS,
    SHINY_BLUE_BOXES,
    audited,
    main_slice,
    plain_report,
    toys,
)

FORMAT_1 = Path(__file__).parents[2] / "fixtures" / "format_1"
NEW = toys(seed=1)


def assert_groups_return_to_their_slices(report, assignment):
    for rows in (LARGE_RED_BALLS, SHINY_BLUE_BOXES):
        assert np.isin(assignment[rows], report.assignment[rows]).mean() >= 0.9
    assert main_slice(report, LARGE_RED_BALLS) != main_slice(report, SHINY_BLUE_BOXES)


def test_a_loaded_report_is_the_saved_one(tmp_path):
    report = audited(ids=[f"toy {row}" for row in range(400)], images=np.zeros((400, 4, 4), np.uint8))
    report.save(tmp_path / "first")
    loaded = cb.load(tmp_path / "first")
    loaded.save(tmp_path / "second")
    assert (
        loaded.to_dict() == report.to_dict() == json.loads((tmp_path / "first" / "slices.json").read_text())
    )
    for name in ("report.html", "assignments.csv"):
        assert (tmp_path / "first" / name).read_bytes() == (tmp_path / "second" / name).read_bytes()
    assert not any(bytes(tmp_path) in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    np.testing.assert_array_equal(loaded.assignment, report.assignment)
    np.testing.assert_array_equal(loaded.assign(NEW["concept_logits"]), report.assign(NEW["concept_logits"]))


def test_format_1_still_loads_and_assigns():
    report = cb.load(FORMAT_1)
    assert main_slice(report, LARGE_RED_BALLS)["cause"] == "head"
    assert "red ball" in report.to_html()
    assert_groups_return_to_their_slices(report, report.assign(NEW["concept_logits"]).assignment)


@pytest.mark.parametrize("known", ["all", "logits", "concepts", "labels"])
@pytest.mark.parametrize("version", [1, 2])
def test_older_formats_assign_as_their_release_did_even_when_saved_again(version, known, tmp_path):
    cb.load(FORMAT_1.with_name(f"format_{version}_planted")).save(tmp_path / "again")
    logits, concepts, labels, _ = planted(1, 300)
    given = concepts if known in ("all", "concepts") else None, labels if known in ("all", "labels") else None
    assignment, confidence = cb.load(tmp_path / "again").assign(logits, *given)
    with np.load(FORMAT_1.with_name(f"format_{version}_assigned.npz")) as released:
        np.testing.assert_array_equal(assignment, released[known])
        np.testing.assert_allclose(confidence, released[f"{known}_confidence"], atol=1e-3)


@pytest.mark.parametrize("version", [2, 3])
def test_later_formats_still_load_cover_and_assign(version):
    report = cb.load(FORMAT_1.with_name(f"format_{version}"))
    covered = report.covers(NEW["concept_logits"], NEW["concepts"], NEW["labels"])
    assert sorted(covered.sum(0)) == [20, 30]
    assert "red ball" in report.to_html() and not cb.compare(report, plain_report()).got_worse
    assert report.mask("red and round and large").sum() == 20
    new = report.assign(NEW["concept_logits"], NEW["concepts"], NEW["labels"])
    assert_groups_return_to_their_slices(report, new.assignment)


def test_a_newer_format_is_refused_by_name(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "out")
    (folder / "slices.json").write_text('{"format_version": 99}')
    with pytest.raises(ValueError, match="format_version 99"):
        cb.load(folder)


def test_a_damaged_or_missing_folder_is_refused(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "out")
    shutil.rmtree(folder / "model" / "state")
    with pytest.raises(ValueError, match="is damaged"):
        cb.load(folder)
    with pytest.raises(ValueError, match="not a saved report"):
        cb.load(tmp_path)


@pytest.mark.parametrize("known", [(), ("labels",), ("concepts", "labels")])
def test_new_rows_go_to_their_slices(known):
    assignment, _ = plain_report().assign(NEW["concept_logits"], **{key: NEW[key] for key in known})
    assert_groups_return_to_their_slices(plain_report(), assignment)
    assert not known or (assignment[ERRORS:] == -1).all()


def test_concepts_and_classes_are_matched_by_name():
    expected = plain_report().assign(NEW["concept_logits"], NEW["concepts"], NEW["labels"])
    logits, concepts = (np.c_[NEW[key][:, ::-1], np.ones(400)] for key in ("concept_logits", "concepts"))
    names = {"concept_names": [*map(str.upper, CONCEPTS[::-1]), "extra"], "class_names": CLASSES[::-1]}
    np.testing.assert_array_equal(
        plain_report().assign(logits, concepts, 3 - NEW["labels"], **names), expected
    )
    with pytest.raises(ValueError, match="lacks 1 of the 6 concepts, such as 'shiny'"):
        plain_report().assign(NEW["concept_logits"][:, :5], concept_names=CONCEPTS[:5])
    with pytest.raises(ValueError, match="found on 6 concepts"):
        plain_report().assign(logits)


def test_a_row_like_no_slice_gets_none():
    assignment, confidence = plain_report().assign(np.full((1, 6), -80.0))
    assert (assignment.tolist(), confidence.tolist()) == ([-1], [0])


def test_a_class_that_the_audit_never_saw_gets_no_slice():
    ids = np.array([10, 20, 30, 40])
    numbered = {key: ids[toys()[key]] for key in ("labels", "predictions")}
    report = audited(head=None, stand_in_inputs="hard", class_names=None, **numbered)
    assignment, _ = report.assign(NEW["concept_logits"][:2], labels=[40, 50], predictions=[30, 30])
    assert assignment.tolist() == [main_slice(report, LARGE_RED_BALLS)["rank"], -1]


@pytest.mark.parametrize("name", ["runs[2]", "a\\b", "why?*"])
def test_any_path_will_do(tmp_path, name):
    plain_report().save(tmp_path / name / "new")
    assert cb.load(tmp_path / name / "new").to_dict() == plain_report().to_dict()
    old = cb.load(shutil.copytree(FORMAT_1, tmp_path / name / "old"))
    assert old.to_dict() == cb.load(FORMAT_1).to_dict()


def test_format_1_as_it_was_left_under_brackets(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "out")
    (folder / "model/state/manifest.ocdbt").unlink()
    shutil.rmtree(folder / "model/state/d")
    np.testing.assert_array_equal(cb.load(folder).assignment, cb.load(FORMAT_1).assignment)
    plain_report().save(folder)


def test_labels_without_a_head_need_predictions():
    report = audited(head=None, stand_in_inputs="hard")
    rows = NEW["concept_logits"], NEW["concepts"], NEW["labels"]
    with pytest.raises(ValueError, match="Give predictions"):
        report.assign(*rows)
    assert (report.assign(*rows, predictions=NEW["predictions"]).assignment[ERRORS:] == -1).all()
