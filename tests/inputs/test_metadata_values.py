"""A value keeps its identity and its units, whatever type it comes in."""

import datetime
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from cbslice_jax._core.rules.rules import Rules
from cbslice_jax._inputs.files.columns import Naming
from cbslice_jax._inputs.files.table import read_table
from cbslice_jax._inputs.metadata.columns import Untyped
from cbslice_jax._inputs.metadata.facts import check_metadata, choose_tests, run_tests
from cbslice_jax._inputs.vocabulary import Vocabulary
from cbslice_jax._report.new_rows import Assigner
from cbslice_jax._report.rule_rows import rows_of
from cbslice_jax._report.storage import format_2

AGES = np.arange(18, 90).repeat(5)
MINUTES = pd.date_range("2025-03-01", periods=288, freq="5min")
HOURS = pd.date_range("2025-03-01", periods=24 * 30, freq="h")
MONTHS = pd.period_range("2024-01", periods=6, freq="M").repeat(5)
STAYS = pd.to_timedelta(np.arange(200), "h")


def untyped(cells):
    return Untyped(np.array([str(cell) for cell in cells], object))


def columns(values):
    return check_metadata({"x": values}, None, len(values))


def outcomes(values, later=None):
    """The outcomes of the tests chosen on `values`, by their text."""
    tests, later = choose_tests(columns(values)), values if later is None else later
    table = run_tests(tests, columns(later), len(later))
    assert len({test["holds"] for test in tests}) == len(tests)
    return {test["holds"]: results for test, results in zip(tests, table.T.tolist(), strict=True)}


@pytest.mark.parametrize("given_as", [list, np.array, pd.Series, pd.Categorical, pa.array, untyped])
@pytest.mark.parametrize(
    "pair",
    [
        ["3.1", "3.10"],
        ["3.9", "3.10"],
        ["1", "01"],
        ["A", "a"],
        [356938035643801, 356938035643802],
        [2**60, 2**60 + 1],
    ],
)
def test_values_that_look_alike_stay_apart(pair, given_as):
    assert outcomes(given_as(pair * 5)) == {f"x is {pair[0]}": [1, 0] * 5, f"x is {pair[1]}": [0, 1] * 5}
    assert outcomes(given_as(pair * 5), given_as(pair[1:]))[f"x is {pair[0]}"] == [0]


@pytest.mark.parametrize("given_as", [lambda codes: codes.astype(str), pd.Categorical])
def test_declared_codes_have_no_thresholds(given_as):
    assert set(outcomes(given_as(AGES))) == {f"x is {age}" for age in range(18, 90)}


@pytest.mark.parametrize(
    "kinds",
    [
        [[True, False], [1, 0], [1.0, 0.0], ["true", "false"], ["yes", "no"], ["1", "0"]],
        [[7, 12], [7.0, 12.0], ["7", "12"], ["07", "12"]],
        [
            [0.1, 0.7],
            np.float32([0.1, 0.7]),
            np.float32([0.1, 0.7]).astype(float),
            np.float16([0.1, 0.7]),
            ["0.1", "0.7"],
        ],
    ],
)
def test_equivalent_types_pick_the_same_rows(kinds):
    for first in kinds:
        audited = np.tile(first, 5)
        for later in (np.tile(each, 5) for each in kinds):
            if not (audited.dtype.kind == later.dtype.kind == "U" and "07" in (audited[0], later[0])):
                assert outcomes(audited, later) == outcomes(audited), (audited, later)


@pytest.mark.parametrize(
    ("audited", "later"),
    [
        (["3.1", "3.10"] * 5, [3.1]),
        (["north", "south"] * 5, [0, 1]),
        (["maybe", "no", "yes"] * 5, [0, 1, 2]),
        (AGES, ["young", "old"]),
        (AGES, ["17", "90+"]),
        (STAYS, [3, 4]),
        (HOURS, [20250301]),
        (HOURS, MONTHS),
        ([2**60, 2**60 + 1] * 5, [float(2**60)]),
    ],
)
def test_a_type_that_cannot_be_compared_is_refused(audited, later):
    with pytest.raises(ValueError, match="give the column"):
        outcomes(audited, later)


def test_categories_that_match_nothing_are_pointed_out():
    model = Assigner(None, None, ["red"], None, (0, 0), choose_tests(columns(["F", "M"] * 5)))
    with pytest.warns(UserWarning, match="none of the audit's values"):
        rows_of([Rules.one(-1, [(1, True)])], model, None, None, None, {"x": ["female", "male"]})


TIMES = [
    (MONTHS, "x is 2024-06", MONTHS == "2024-06"),
    (MONTHS, "x after 2024-03", MONTHS > "2024-03"),
    (STAYS, "x above 4 days", STAYS > "4D"),
    (MINUTES, "x from 2025-03-01 21:00", MINUTES.hour >= 21),
    (MINUTES.time, "x from 21:00", MINUTES.hour >= 21),
    (HOURS, "x from 21:00", HOURS.hour >= 21),
    (HOURS.tz_localize("Asia/Tokyo"), "x from 21:00", HOURS.hour >= 21),
    (HOURS, "x after 2025-03-20", HOURS >= "2025-03-21"),
    (pd.Categorical(AGES), "x is 30", AGES == 30),
    (pd.array([2**60, 2**60 + 1, None] * 5), f"x is {2**60}", np.tile([1, 0, -1], 5)),
]


@pytest.mark.parametrize(("values", "text", "expected"), TIMES)
def test_units_are_kept_in_python_and_in_files(values, text, expected, tmp_path):
    table = pd.DataFrame({"label": 0, "logit:a": 2.0, "meta:x": values})
    table.to_parquet(tmp_path / "in.parquet")
    table.to_csv(tmp_path / "in.csv", index=False)
    parquet, csv = (
        read_table(tmp_path / name, Naming({}, {}, [], None), ())["meta:x"]
        for name in ("in.parquet", "in.csv")
    )
    forms = [values, pd.Series(values), parquet]
    if not isinstance(values, pd.Categorical):  # A list or a CSV file cannot say that numbers are codes.
        forms += [list(values), csv]
    for audited in forms:
        for later in (values, csv):
            assert outcomes(audited, later)[text] == list(expected)


def test_another_zone_or_a_finer_period_picks_the_same_rows():
    local = HOURS.tz_localize("Asia/Tokyo")
    assert outcomes(local, local.tz_convert("UTC")) == outcomes(local)
    assert outcomes(MONTHS, MONTHS.to_timestamp()) == outcomes(MONTHS)
    assert outcomes(STAYS, [datetime.timedelta(hours=n) for n in range(200)]) == outcomes(STAYS)


@pytest.mark.parametrize("given_as", [untyped, list, lambda cells: [str(cell) for cell in cells]])
def test_a_word_among_numbers_is_a_category_of_its_own(given_as):
    found = outcomes(given_as([*AGES.tolist(), *["declined"] * 90, *[""] * 5]))
    assert found["x above 70"] == [*(AGES > 70), *[-1] * 95]
    assert found["x is declined"] == [0] * 360 + [1] * 90 + [-1] * 5
    assert found["x is missing"] == [0] * 450 + [1] * 5
    assert outcomes(given_as([*AGES.tolist(), *["declined"] * 90]), [80])["x is declined"] == [0]


def test_a_placeholder_leaves_numbers_ordered():
    assert outcomes([*map(str, AGES), "?"]) == outcomes([*AGES, np.nan])


@pytest.mark.parametrize("unit", ["Y", "Q", "W", "h"])
def test_periods_may_come_back_as_text(unit):
    periods = pd.period_range("2020-01-01", periods=4, freq=unit).repeat(5)
    assert outcomes(periods, untyped(periods)) == outcomes(periods)


@pytest.mark.parametrize("dtype", ["Int64", "Float32", "boolean", "string", "category", "int64[pyarrow]"])
def test_nullable_values_may_be_missing(dtype):
    found = outcomes(pd.Series([1, 0, None] * 5, dtype="Int64").astype(dtype).values)
    assert found["x is missing"] == [0, 0, 1] * 5
    assert [1, 0, -1] * 5 in found.values()


def test_the_word_missing_is_not_a_missing_value():
    found = outcomes(["missing", None] * 5)
    assert found == {'x is "missing"': [1, -1] * 5, "x is missing": [0, 1] * 5}


@pytest.mark.parametrize("day", ["31.03.25", "31-03-25", "03-31-25", "31-Mar-25", "31.03.25 21:00"])
def test_dates_with_short_years_are_refused(day):
    with pytest.raises(ValueError, match="2024-12-31"):
        columns(untyped([day, "pending"]))


def test_one_long_value_takes_only_its_own_room():
    values = ["a"] * 5000 + ["1" * 20_000]
    tracemalloc.start()
    outcomes(values), outcomes(untyped(values))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6


def test_every_rule_is_read_back_from_its_text_and_its_terms():
    concepts = ["black", "white", "black and white", "not black", "Black", "x is A", "label is 1", "and"]
    tests = choose_tests(columns(["A", "a", "not A", "A and white", "missing", None] * 5))
    vocabulary = Vocabulary(["1", "1 and black"], concepts, tests)
    terms = [(fact, holds) for fact in range(len(concepts) + len(tests)) for holds in (True, False)]
    for label in (-1, 0, 1):
        for chosen in [(term,) for term in terms] + [(one, other) for one in terms for other in terms]:
            found = vocabulary.describe(Rules.one(label, chosen))
            for rule in (vocabulary.read(found), vocabulary.parse(found["rule"])):
                assert (rule.label[0], set(rule.terms())) == (label, set(chosen))


def test_an_ambiguous_text_is_refused():
    vocabulary = Vocabulary(["0"], ["black", "white", "black and white", "salt and pepper", "Ab", "aB"], [])
    for text in ("black and white", "ab"):
        with pytest.raises(ValueError, match="ambiguous"):
            vocabulary.parse(text)
    assert vocabulary.parse("Salt and pepper and not white").terms() == [(3, True), (1, False)]


def test_tests_of_format_2_pick_the_rows_that_they_did():
    def run(relation, value, later):
        test = {"column": "x", "relation": relation, "value": value, "holds": "x", "fails": "not x"}
        slices = [{"rule_terms": [{"concept": "x", "present": True}]}]
        findings = format_2.upgrade_findings(
            {"concept_names": ["red"], "metadata_tests": [test], "slices": slices}
        )
        assert findings["slices"][0]["rule_terms"][0]["fact"] == 1
        return run_tests(findings["metadata_tests"], columns(later), len(later))[:, 0].tolist()

    assert run("is", "A", ["A", "a", "b", None]) == [1, 1, 0, -1]
    assert run("above", 70.0, ["70", "71", "NA"]) == [0, 1, -1]
    assert run("after", "2024-01-21", ["2024-01-21 23:00", "2024-01-22"]) == [0, 1]
