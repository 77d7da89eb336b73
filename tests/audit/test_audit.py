import jax
import numpy as np
import pytest
from flax import nnx

import cbslice_jax as cb
from tests.fixtures.toys import (
    BIAS,
    CONCEPTS,
    ERRORS,
    LARGE_RED_BALLS,
    SHINY_BLUE_BOXES,
    WEIGHT,
    assert_finite,
    audited,
    main_slice,
    plain_report,
    toys,
)

PER_ROW = ("concept_logits", "concepts", "labels", "predictions")


def only(rows):
    return {key: toys()[key][rows] for key in PER_ROW}


def assert_finds_both_faults(report):
    assert_finite(report)
    head, encoder = main_slice(report, LARGE_RED_BALLS), main_slice(report, SHINY_BLUE_BOXES)
    assert (head["label"], head["prediction"], head["cause"]) == ("red ball", "red box", "head")
    assert (encoder["label"], encoder["prediction"], encoder["cause"]) == (
        "blue box",
        "blue ball",
        "concepts",
    )
    assert head["confirmed"]
    assert encoder["confirmed"]


def test_both_planted_faults_are_found_and_explained():
    report = plain_report()
    assert_finds_both_faults(report)
    assert (report.assignment[ERRORS:] == -1).all()
    assert report.to_dict()["accuracy"] == 350 / 400
    assert "large" in main_slice(report, LARGE_RED_BALLS)["rule"]


def test_a_rule_can_be_recounted_from_its_terms():
    data = toys()
    for found in plain_report().to_dict()["slices"]:
        names = np.array(data["class_names"])[data["labels"]]
        rows = (names == found["rule_label"]) | (found["rule_label"] is None)
        for term in found["rule_terms"]:
            rows &= data["concepts"][:, CONCEPTS.index(term["concept"])] == term["present"]
        assert found["error_rate"] == (data["labels"] != data["predictions"])[rows].mean()
        assert found["coverage"] == rows[plain_report().assignment == found["rank"]].mean()


def test_a_rare_combination_is_counted_in_the_training_annotations():
    training = np.concatenate([toys(1)["concepts"][ERRORS:], toys(1)["concepts"][:3]])
    report = audited(training_concepts=training)
    combination = main_slice(report, LARGE_RED_BALLS)["combination"]
    assert combination == {
        "terms": ["red", "round", "large"],
        "rows": 20,
        "same_label": 20,
        "training_rows": 3,
    }
    assert "in 3 of 353 training rows" in " ".join(str(report).split())
    with pytest.raises(ValueError, match="training_concepts has shape"):
        audited(training_concepts=training[:, 1:])


def test_a_stand_in_finds_the_same_and_is_marked():
    report = audited(head=None, stand_in_inputs="hard")
    assert_finds_both_faults(report)
    assert all(found["rests_on_stand_in"] for found in report.to_dict()["slices"])
    assert "100% of 80 held-out rows" in " ".join(str(report).split())


def test_without_annotations_the_report_says_what_is_left_out():
    report = audited(concepts=None)
    assert_finite(report)
    assert "no concept annotations" in str(report)
    found = main_slice(report, LARGE_RED_BALLS)
    assert (found["label"], found["cause"], found["rule_terms"]) == ("red ball", "unclear", [])
    assert {keyword["actual"] for keyword in found["keywords"]} == {None}


def test_infinite_logits():
    logits = toys()["concept_logits"]
    logits[::3] *= np.inf
    assert_finds_both_faults(audited(concept_logits=logits))


def test_soft_annotations():
    assert_finds_both_faults(audited(concepts=0.2 + 0.6 * toys()["concepts"]))


def test_a_constant_concept():
    data = toys()
    data["concept_logits"][:, 5], data["concepts"][:, 5] = -4, 0
    report = audited(**data)
    assert_finite(report)
    assert main_slice(report, SHINY_BLUE_BOXES)["cause"] == "concepts"


def test_more_slices_asked_for_than_there_are_distinct_errors():
    report = audited(**only(np.r_[[0] * 20, [20] * 30, ERRORS:400]), config=cb.Config(num_slices=100))
    assert not any(found["confirmed"] for found in report.to_dict()["slices"]), "each is one row, copied"
    assert sorted(found["size"] for found in report.to_dict()["slices"]) == [20, 30]


def test_one_error():
    report = audited(**only(np.s_[ERRORS - 1 :]))
    assert_finite(report)
    assert report.to_dict()["errors"] == 1
    assert not any(found["confirmed"] for found in report.to_dict()["slices"])
    assert "1 error" in report.to_html()


def test_no_errors(tmp_path):
    report = audited(**only(np.s_[ERRORS:]))
    assert_finite(report)
    assert report.to_dict()["slices"] == []
    assert report.to_frame().empty
    report.save(tmp_path / "out")
    assert (tmp_path / "out" / "assignments.csv").read_text() == "row,slice,confidence\n"
    assert (cb.load(tmp_path / "out").assign(toys()["concept_logits"]).assignment == -1).all()


def test_only_errors():
    report = audited(**only(np.s_[:ERRORS]))
    assert_finite(report)
    assert report.to_dict()["accuracy"] == 0
    assert not any(found["confirmed"] for found in report.to_dict()["slices"])


def test_a_single_concept_offset_by_ten_thousand_with_a_scalar_head_and_context():
    rng = np.random.default_rng(0)
    centres, labels = (
        np.repeat([-1.0, 1.0, -3.0, 3.0], [150, 150, 50, 50]),
        np.repeat([-1, 1, 1, -1], [150, 150, 50, 50]),
    )
    logits = 10_000 + centres + rng.normal(0, 0.1, 400)
    head = cb.Head(lambda row, threshold: row[0] - threshold, inputs="logits")
    settings = {"context": np.full(400, 10_000.0), "config": cb.Config(num_slices=2)}
    report = cb.audit(jax.random.key(0), head, logits[:, None], None, labels, **settings)
    assert_finite(report)
    low, high = (main_slice(report, rows)["rank"] for rows in (slice(300, 350), slice(350, 400)))
    mixture = report.slicer.mixture
    np.testing.assert_allclose(mixture.means[[low, high], 0], [9_997, 10_003], atol=0.5)
    assert (mixture.variances[[low, high]] > 0).all()
    assert (mixture.variances[[low, high]] < 3).all()


def test_a_plain_function_is_audited_with_its_weights_of_the_moment():
    weights = {"now": WEIGHT}
    head = cb.Head(lambda row: row @ weights["now"] + BIAS, inputs="hard")
    before = audited(head=head)
    weights["now"] = 2 * WEIGHT
    after = audited(head=head)
    assert_finds_both_faults(after)
    expected = audited(head=cb.LinearHead(2 * WEIGHT, BIAS, inputs="hard"))
    ectp = [report.slicer.selection.class_ectp for report in (before, after, expected)]
    np.testing.assert_allclose(ectp[1], ectp[2], rtol=1e-3, atol=1e-5)
    assert not np.allclose(ectp[0], ectp[1], rtol=1e-3)


def test_the_frame_has_the_same_findings():
    frame, slices = plain_report().to_frame(), plain_report().to_dict()["slices"]
    for column in ("rank", "size", "rule", "cause", "p_value", "confirmed"):
        assert frame[column].tolist() == [found[column] for found in slices]


def test_progress_goes_to_stderr_and_only_when_wanted(capsys):
    audited()
    assert capsys.readouterr() == ("", "")
    audited(progress=True)
    assert "Finding slices among 50 errors" in capsys.readouterr().err


def test_a_report_keeps_the_head_as_it_was():
    layer = nnx.Linear(6, 4, rngs=nnx.Rngs(0))
    layer.kernel[...], layer.bias[...], weight = WEIGHT, BIAS, WEIGHT.copy()
    heads = nnx.Sequential(layer), lambda row: row @ weight + BIAS
    reports = [audited(head=cb.Head(head, inputs="hard")) for head in heads]
    layer.kernel[...] *= -1
    weight *= -1
    for report in reports:
        again = report.assign(*(toys()[key] for key in PER_ROW[:3]))
        np.testing.assert_array_equal(again.assignment, report.assignment)


def test_a_keywords_state_is_counted_over_members():
    data = toys()
    # The mean probability says present and the mean annotation absent, yet no member is misread.
    data["concepts"][SHINY_BLUE_BOXES, 4] = large = np.arange(30) < 12
    data["concept_logits"][SHINY_BLUE_BOXES, 4] = np.where(large, 6, -0.01)
    report = audited(**data | {"predictions": None})
    for found in report.to_dict()["slices"]:
        for keyword in found["keywords"]:
            place = report.assignment == found["rank"], CONCEPTS.index(keyword["concept"])
            seen, actual = data["concept_logits"][place] > 0, data["concepts"][place] > 0
            assert keyword["false_positives"] == np.mean(seen & ~actual)
            assert keyword["false_negatives"] == np.mean(~seen & actual)
    assert "large (false" not in str(report)


def test_a_report_says_when_it_had_no_room():
    report = audited(config=cb.Config(max_slices=1))
    assert report.to_dict()["diagnostics"]["status"] == ["FULL"]
    assert "larger max_slices" in " ".join(str(report).split())


def test_forty_groups_are_found_and_a_wrapped_step_changes_nothing():
    rng = np.random.default_rng(0)
    group, labels = rng.integers(200, size=4000), rng.integers(2, size=4000)
    concepts = np.float32(np.c_[labels, group[:, None] == np.arange(40)])
    logits = rng.normal(8 * concepts - 4)
    logits[group < 40, 0] *= -1
    rows, recipe = (
        (cb.LinearHead(np.eye(41, 1), inputs="logits"), logits, concepts, labels),
        cb.Config().recipe(),
    )
    wrapped = recipe._replace(
        explain=lambda *arguments: recipe.explain(*arguments), rank=lambda *arguments: recipe.rank(*arguments)
    )
    plain, other = (
        cb.audit(jax.random.key(0), *rows, config=config).to_dict()["slices"]
        for config in (cb.Config(), wrapped)
    )
    assert sum(found["confirmed"] and found["kind"] == "rule" for found in plain) == 40
    assert plain == other
