import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_shortcut_recurs_in_four_seeds_and_appears_as_they_train():
    found = runpy.run_path(str(EXAMPLES / "seeds.py"))["main"]()
    assert sorted("not water" in each["rule"] for each in found if "water" in each["rule"]) == [False, True]
    assert all(each["causes"] == {"CONCEPTS"} and min(each["appears"]) > 0 for each in found)
