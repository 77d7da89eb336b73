import csv
import re
from types import SimpleNamespace

import numpy as np
import pytest

from cbslice_jax import demo
from cbslice_jax.demo.mnist_sum import MnistSum, packaged_splits
from cbslice_jax.demo.walkthrough import planted_groups


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_each_planted_group_is_the_majority_of_a_top_ten_slice(seed, tmp_path, capsys):
    demo.run(tmp_path / "out", seed)
    printed = capsys.readouterr().out

    _, validation = packaged_splits(np.random.default_rng(seed))
    with (tmp_path / "out" / "assignments.csv").open() as file:
        rows, slices = np.array([(int(line["row"]), int(line["slice"])) for line in csv.DictReader(file)]).T
    groups = validation.groups[rows]
    for group, name in enumerate(validation.group_names):
        assert (groups == group).sum() >= 10
        ranks = [
            rank for rank in range(10) if (groups[slices == rank] == group).sum() > (slices == rank).sum() / 2
        ]
        shown = re.search(rf"{re.escape(name)} +\d+ of \d+ +(\d+)", printed)
        assert int(shown[1]) in ranks
    assert printed.count("\nbetter ") >= 2
    assert len(printed.splitlines()) <= 48
    assert "data:image/" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_table_also_shows_a_group_that_was_missed():
    groups, labels = np.array([0, 0, 0, 1, 1, -1]), np.zeros(6, int)
    data = MnistSum(None, None, labels, groups, [], [], ["found", "missed"])
    slices = [{"rank": rank, "size": 3, "cause": "head", "rule": rule} for rank, rule in enumerate("ab")]
    report = SimpleNamespace(
        predictions=np.array([1, 1, 1, 1, 0, 1]),
        assignment=np.array([1, 1, 0, -1, -1, 1]),
        to_dict=lambda: {"slices": slices},
    )
    assert [re.split(" {2,}", line) for line in planted_groups(data, report).splitlines()[1:]] == [
        ["found", "3 of 3", "1", "2 of 3", "The head", "b"],
        ["missed", "1 of 2", "none"],
    ]
