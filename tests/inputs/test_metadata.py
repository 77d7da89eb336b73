import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter

import cbslice_jax as cb
from cbslice_jax._inputs.metadata.columns import Untyped
from cbslice_jax._inputs.metadata.facts import check_metadata, choose_tests, run_tests
from tests.fixtures.signs import ROWS, audit, f1, fog, signs


def clinic(seed):
    rng = np.random.default_rng(seed)
    idle = {f"idle {n}": rng.integers(2, size=ROWS) for n in range(9)} | {
        f"kind {n}": rng.choice(list("xyz"), ROWS) for n in range(9)
    }
    return pd.DataFrame({"site": rng.choice(list("ABCDEF"), ROWS), "age": rng.integers(20, 91, ROWS)} | idle)


def test_a_failure_at_one_site_above_one_age(tmp_path):
    data, table = signs(), clinic(0)
    rows = ((table.site == "F") & (table.age > 70)).to_numpy()
    data["concept_logits"][rows] = signs(1)["concept_logits"][rows]
    report = audit(data, metadata=table)
    found = report.to_dict()["slices"][0]
    assert (found["rule"], found["confirmed"], found["rule_rows"]) == (
        "site is F and age above 70",
        True,
        rows.sum(),
    )
    report.save(tmp_path / "out")
    loaded, other = cb.load(tmp_path / "out"), clinic(1)
    np.testing.assert_array_equal(loaded.mask(0, metadata=other), (other.site == "F") & (other.age > 70))
    again = loaded.assign(*(data[key] for key in ("concept_logits", "concepts", "labels")), metadata=table)
    np.testing.assert_array_equal(again.assignment, report.assignment)
    with pytest.raises(ValueError, match="needs metadata 'age'"):
        loaded.training_weights(data["concepts"], data["labels"], metadata=other[["site"]])


def test_idle_columns_are_rarely_confirmed():
    reports = [audit(signs(seed), metadata=clinic(0)).to_dict() for seed in range(20)]
    assert sum(any(found["confirmed"] for found in report["slices"]) for report in reports) <= 1


def test_a_blurred_slice_is_called_blurred():
    images = (
        np.random.default_rng(0).integers(256, size=(ROWS, 12, 12)) * np.linspace(0.2, 1, ROWS)[:, None, None]
    )
    images[::25] = gaussian_filter(images[::25], 1, axes=(1, 2))
    data = fog(signs(), np.s_[::25])
    score, found = f1(audit(data, images=np.uint8(images)), data, np.s_[::25])
    assert score > 0.9
    assert found["metadata"][0]["text"].startswith("sharpness at most")


def outcomes(values):
    columns = check_metadata({"x": values}, None, len(values))
    tests = choose_tests(columns)
    return dict(
        zip((test["holds"] for test in tests), run_tests(tests, columns, len(values)).T.tolist(), strict=True)
    )


def test_missing_values_match_nothing_and_outer_spaces_do_not_count():
    assert outcomes(["NA", " NA", "na", "EU", "", None] * 5)["x is NA"][:6] == [1, 1, 0, 0, -1, -1]
    ages = list(range(20, 90))
    assert outcomes([*ages, np.nan]) == outcomes([*(f"{age},0" for age in ages), "NA"])
    assert outcomes([*ages, np.nan])["x above 70"] == [0] * 51 + [1] * 19 + [-1]


def test_dates_are_ordered_however_they_come():
    days = pd.date_range("2024-01-01", periods=101)
    assert outcomes(pd.Series(days)) == outcomes(days.strftime("%Y-%m-%d").tolist())
    assert outcomes(pd.Series(days))["x after 2024-01-21"] == [0] * 21 + [1] * 80


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"x": [f"p{n}" for n in range(ROWS)]}, "2,000 categories, and the limit is 500"),
        ({str(n): np.zeros(ROWS) for n in range(101)}, "101 columns"),
        ({"x": [*range(ROWS - 1), "90+"]}, "holds numbers, but also '90\\+'"),
        ({"x": [1, 2]}, "metadata 'x' has shape"),
    ],
)
def test_limits_and_mistakes_are_named(metadata, message):
    with pytest.raises(ValueError, match=message):
        audit(signs(), metadata=metadata)


def test_a_measure_names_a_failure_that_leaves_no_trace_in_the_logits():
    data, is_dark = signs(), np.arange(ROWS) % 20 == 0
    data["concept_logits"][is_dark] = signs(1)["concept_logits"][is_dark]
    images = (
        np.random.default_rng(0).integers(256, size=(ROWS, 8, 8)) * np.where(is_dark, 0.2, 1)[:, None, None]
    )
    score, found = f1(audit(data, images=np.uint8(images)), data, is_dark)
    assert score > 0.8 and found["confirmed"]
    assert {"brightness", "contrast"} & {each["column"] for each in found["metadata"]}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["1,200", "950"], "thousands"),
        (["1.200,5", "950,25"], "thousands"),
        (["1 200.5", "950"], "thousands"),
        (["10/01/2024", "11/02/2024"], "2024-12-31"),
        (["10 Jan 2024", "1 Feb 2024"], "2024-12-31"),
    ],
)
def test_ambiguous_numbers_and_dates_are_refused(words, cause):
    with pytest.raises(ValueError, match=cause):
        check_metadata({"x": words}, None, 2)


@pytest.mark.parametrize("words", [["1,200", "0,5"], ["1.200", "0.5"], ["2024/02/01", "2024/01/31"]])
def test_clear_numbers_and_dates_are_ordered(words):
    columns = check_metadata({"x": Untyped(np.array(words * 5))}, None, 10)
    tests = choose_tests(columns)
    assert [1, 0] * 5 in run_tests(tests, columns, 10).T.tolist()
    assert not any(test["kind"] == "category" for test in tests)
