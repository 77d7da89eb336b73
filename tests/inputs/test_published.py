"""Files as people publish them, each of which must give the clean file's arrays."""

import shlex

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file
from scipy.special import softmax

import cbslice_jax as cb
from cbslice_jax.cli import command
from cbslice_jax.cli.options import read_input

RNG = np.random.default_rng(0)
LOGITS, CONCEPTS = np.float32(RNG.normal(0, 3, (30, 3)).round(3)), RNG.integers(2, size=(30, 3))
NAMES, CLASSES = ["red", "round", "large"], {"y_true": np.arange(30) % 3, "y_pred": np.arange(30) % 2}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "names.txt").write_text("\n".join(NAMES))

    def read(line):
        options = command.parser().parse_args(["discover", "--out", "out", *shlex.split(line)])
        return read_input(options.input, options)

    return read


def columns(template, values, names=NAMES):
    return {template.format(name): column for name, column in zip(names, values.T, strict=True)}


LAYOUTS = {
    "suffixes.csv": columns("{}_logit", LOGITS) | columns("{}_gt", CONCEPTS),
    "numbered.csv": columns("c{}", LOGITS, range(3)) | columns("c{}_true", CONCEPTS, range(3)),
    "lists.csv": {"outputs": LOGITS.tolist(), "attributes": CONCEPTS.tolist()},
    "numpy.csv": {"outputs": list(LOGITS), "attributes": list(CONCEPTS)},
    "lists.parquet": {"outputs": list(LOGITS), "attributes": list(CONCEPTS)},
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_proposed_options_read_the_file(read, name, capsys):
    table = pd.DataFrame(CLASSES | LAYOUTS[name] | {"site": "A"})
    table.to_parquet(name) if name.endswith("parquet") else table.to_csv(name, index=False)
    with pytest.raises(ValueError, match="These options seem to fit") as refusal:
        read(name)
    found = read(f"{name} {str(refusal.value).split('fit: ')[1]} --concept-names names.txt")
    np.testing.assert_array_equal(found["concept_logits"], LOGITS)
    np.testing.assert_array_equal(found["concepts"], CONCEPTS)
    assert (found["concept_names"], list(map(int, found["labels"]))) == (NAMES, CLASSES["y_true"].tolist())
    assert "Not used: 'site'" in capsys.readouterr().err


def test_metadata_scores_and_keys_by_other_names(read):
    np.savez("a.npz", sims=LOGITS, **CLASSES, **{"meta:age": np.arange(30), "site": ["A"] * 30})
    found = read("a.npz --scores sims --label y_true --prediction y_pred --meta site")
    assert (found["stand_in_inputs"], set(found["metadata"])) == ("scores", {"age", "site"})
    with pytest.raises(ValueError, match="--label 'truth' matches nothing"):
        read("a.npz --label truth")


def test_a_groups_probabilities_stay_a_softmax(read):
    probabilities = softmax(np.float64(LOGITS), 1)
    pd.DataFrame({"label": 0, "prediction": 1} | columns("prob:kind={}", probabilities)).to_csv(
        "a.csv", index=False
    )
    found = read("a.csv --exclusive")
    assert found["concept_groups"] == [0, 0, 0]
    np.testing.assert_allclose(softmax(found["concept_logits"], 1), probabilities, rtol=1e-4)


def test_a_shortened_list_is_refused(read):
    pd.DataFrame({"label": 0, "prediction": 1, "concept_logits": ["[1.5 2.5 -1]", "[1.5 ...]"]}).to_csv(
        "a.csv", index=False
    )
    with pytest.raises(ValueError, match=r"line 3.*list of 2"):
        read("a.csv")


def test_a_head_is_found_inside_a_whole_model(read):
    shapes = {"backbone.fc": (8, 20), "concepts": (3, 8), "head.0": (8, 3), "head.2": (4, 8)}
    tensors = {
        f"{name}.{part}": np.float32(RNG.normal(size=shape[: 1 + (part == "weight")]))
        for name, shape in shapes.items()
        for part in ("weight", "bias")
    }
    save_file(tensors, "model.safetensors")
    hidden = (LOGITS @ tensors["head.0.weight"].T + tensors["head.0.bias"]).clip(0)
    expected = hidden @ tensors["head.2.weight"].T + tensors["head.2.bias"]
    np.savez("a.npz", concept_logits=LOGITS, labels=CLASSES["y_true"], predictions=expected.argmax(1))
    head = read("a.npz --head model.safetensors --head-inputs logits")["head"]
    np.testing.assert_allclose(cb.class_logits(head, LOGITS), expected, rtol=1e-4, atol=1e-4)

    np.savez("a.npz", concept_logits=LOGITS, labels=CLASSES["y_true"])
    with pytest.raises(ValueError, match=r"Try --head-layers head\.0 head\.2"):
        read("a.npz --head model.safetensors --head-inputs logits")
