import pytest

from cbslice_jax._report import advice, answers
from cbslice_jax._report.titles import titles


def pattern(share, *keywords):
    return {
        "rule": None,
        "size": 100,
        "num_labels": 1,
        "confusions": [{"label": "cat", "prediction": "dog", "size": share}],
        "keywords": [
            {"concept": name, "predicted": True, "false_negatives": 0, "false_positives": 0}
            for name in keywords
        ],
        **{name: [] for name in ("words", "metadata", "misreadings")},
    }


def test_no_two_titles_are_alike_or_differ_only_by_mostly():
    assert titles(
        [pattern(100, "fur", "collar"), pattern(60, "fur", "grass"), pattern(100), pattern(70)]
    ) == [
        "cat predicted as dog, where fur scores high and collar scores high",
        "mostly cat predicted as dog, where fur scores high and grass scores high",
        "cat predicted as dog",
        "mostly cat predicted as dog, in another way (2)",
    ]


LOST = {"verdict": "worse", "title": "dark", "rows": 9, "errors_after": 9, "broken": 9}


@pytest.mark.parametrize(
    ("fixed", "broken", "verdict", "slices", "start"),
    [
        (130, 0, "better", [], "Yes"),
        (10, 50, "worse", [{"verdict": "better"}], "No: it is worse overall"),
        (130, 9, "better", [LOST], "Better overall, but one group now always fails: dark"),
        (20, 30, "unclear", [{"verdict": "better"}], "Partly"),
        (5, 1, "unclear", [], "Too few rows to tell"),
        (0, 0, "unclear", [], "Nothing changed"),
    ],
)
def test_a_comparison_has_a_plain_answer(fixed, broken, verdict, slices, start):
    findings = {"fixed": fixed, "broken": broken, "verdict": verdict, "slices": slices, "undecided": False}
    assert answers.answer(findings)[1].startswith(start)


def test_examples_are_advised_only_where_there_are_some():
    found = {
        "cause": "unclear",
        "reason": "mixed",
        "repaired": 0.5,
        "confirmed": True,
        "rests_on_stand_in": False,
    }
    with_some, without = (
        advice.explanation(found, {"concept_names": ["a"], "has_examples": has})[1] for has in (True, False)
    )
    assert "Look at the examples" in with_some
    assert "Look at" not in without and "--image" in without
