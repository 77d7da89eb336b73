import os
import runpy
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_shortcut_recurs_in_four_seeds_and_appears_as_they_train():
    found = runpy.run_path(str(EXAMPLES / "seeds.py"))["main"]()
    assert sorted("not water" in each["rule"] for each in found if "water" in each["rule"]) == [False, True]
    assert all(each["causes"] == {"CONCEPTS"} and min(each["appears"]) > 0 for each in found)


def test_a_whole_run_stays_sharded_and_its_checkpoint_opens_on_other_devices(tmp_path):
    slices, restored = runpy.run_path(str(EXAMPLES / "sharded.py"))["main"](tmp_path / "saved")
    assert slices.assignment.sharding.shard_shape((1024,)) == (128,)
    assert restored.rules.terms(0) == [(1, True), (2, True), (3, True)]
    chex.assert_trees_all_equal(restored, jax.tree.map(np.asarray, slices))
    script = (
        "import sys, cbslice_jax as cb; from orbax.checkpoint import v1 as ocp;"
        "slicer = cb.from_state(ocp.load(sys.argv[1])['slices']).slicer;"
        "import numpy as np; print(cb.covers(slicer, np.ones((2, 4)), np.ones((2, 4)))[:, 0])"
    )
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3"}
    printed = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "saved"], env=environment, text=True
    )
    assert printed.split() == ["[", "True", "True]"]
