"""Files of classifiers without concepts, read with the command's options."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from cbslice_jax._inputs.arguments import check_arguments
from cbslice_jax._inputs.files import delimited
from cbslice_jax.cli import command
from cbslice_jax.cli.options import read_input

RNG = np.random.default_rng(0)
VECTORS, LABELS = np.float32(RNG.normal(size=(30, 12)).round(3)), np.arange(30) % 3
CHANCES = softmax(3 * np.eye(3)[LABELS] + RNG.normal(size=(30, 3)), 1).round(4)
CLASSES, ANIMALS = {"label": LABELS, "prediction": CHANCES.argmax(1)}, np.array(["cat", "dog", "eel"])
PLAIN = "class,predicted,site\ncat,cat,A\ndog,cat,B\ndog,dog,label\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(table, line="", name="a.csv", **dialect):
        if isinstance(table, str):
            Path(name).write_text(table)
        elif name.endswith("npz"):
            np.savez(name, **table)
        elif name.endswith("parquet"):
            pd.DataFrame(table).to_parquet(name)
        else:
            pd.DataFrame(table).to_csv(name, index=False, **dialect)
        options = command.parser().parse_args(["discover", name, "--out", "out", *shlex.split(line)])
        return read_input(options.input, options)

    return read


def spread(template, array, names=None):
    columns = zip(names or range(array.shape[1]), array.T, strict=True)
    return dict(sorted(((template.format(name), column) for name, column in columns), reverse=True))


@pytest.mark.parametrize("title", ["", "Results\n\n", "Run 3, of May, by Ann\n"])
@pytest.mark.parametrize("separator", ",;\t|")
def test_a_label_a_prediction_and_metadata_are_enough(read, title, separator):
    found = read(title + PLAIN.replace(",", separator), "--label class --prediction predicted --meta site")
    assert (found["concept_logits"], list(found["metadata"])) == (None, ["site"])
    assert check_arguments(**found).data.is_error.tolist() == [False, True, False]


EMBEDDINGS = {
    "a.csv": ({"embeddings": VECTORS.tolist()}, ""),
    "numpy.csv": ({"clip": list(VECTORS)}, "--embeddings clip"),
    "numbered.csv": (spread("emb_{}", VECTORS), "--embeddings 'emb_*'"),
    "a.parquet": ({"embeddings": list(VECTORS)}, ""),
    "a.npz": ({"embeddings": VECTORS}, ""),
    "other.npz": ({"clip": VECTORS, "embeddings": VECTORS[:, :2]}, "--embeddings clip"),
    "beside.csv": ({}, "--embeddings e.npy"),
}


@pytest.mark.parametrize("name", EMBEDDINGS)
def test_embeddings_in_each_form(read, name, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1000)
    np.save("e.npy", VECTORS)
    columns, line = EMBEDDINGS[name]
    found = read(CLASSES | columns, f"{line} --label label --prediction prediction", name)
    np.testing.assert_array_equal(check_arguments(**found).data.rows.embeddings, VECTORS)


def test_an_npy_file_is_never_unpickled(read):
    np.save("e.npy", np.array([{}] * 30))
    with pytest.raises(ValueError, match="never unpickled"):
        read(CLASSES, "--embeddings e.npy")


PROBABILITIES = {
    "lists": ({"label": LABELS, "probabilities": CHANCES.tolist()}, ""),
    "numbers": ({"label": LABELS} | spread("p_{}", CHANCES), "--probabilities 'p_*'"),
    "numbers from 1": ({"label": LABELS + 1} | spread("p{}", CHANCES, [1, 2, 3]), "--probabilities 'p*'"),
    "names": ({"label": ANIMALS[LABELS]} | spread("p_{}", CHANCES, list(ANIMALS)), "--probabilities 'p_*'"),
}


@pytest.mark.parametrize("case", PROBABILITIES)
def test_probabilities_meet_their_own_classes(read, case):
    rows = check_arguments(**read(*PROBABILITIES[case])).data.rows
    assert (rows.labels.tolist(), rows.predictions.tolist()) == (LABELS.tolist(), CHANCES.argmax(1).tolist())


def test_probabilities_follow_the_class_names(read):
    Path("classes.txt").write_text("eel\ncat\ndog")
    table, line = PROBABILITIES["names"]
    found = read(table, f"{line} --class-names classes.txt")
    np.testing.assert_array_equal(found["probabilities"], CHANCES[:, [2, 0, 1]])


@pytest.mark.parametrize("column", ["prediction", "probability"])
@pytest.mark.parametrize("dialect", [{}, {"sep": ";", "decimal": ","}], ids=["points", "commas"])
def test_one_probability_with_a_threshold(read, column, dialect):
    found = read({"label": [0, 1, 1], column: [0.25, 0.4, 1]}, "--threshold 0.3", **dialect)
    assert (found["probabilities"].tolist(), found["threshold"]) == ([0.25, 0.4, 1], 0.3)
    assert not check_arguments(**found).data.is_error.any()


def test_predictions_in_an_archive_may_be_probabilities(read):
    found = read({"labels": [0, 1], "predictions": [0.25, 0.75]}, name="a.npz")
    assert (found["probabilities"].tolist(), "predictions" in found) == ([0.25, 0.75], False)


def test_classes_named_by_fractions_stay_classes(read):
    assert "probabilities" not in read("label,prediction\n0,0.5\n0.5,0.5\n")


def test_a_confidence_is_not_taken_for_a_probability(read, capsys):
    found = read({"label": 0, "prediction": [0, 1, 0, 1], "probability": [0.9, 0.8, 0.6, 0.7]})
    assert "probabilities" not in found
    assert "Not used: the probability" in capsys.readouterr().err


def test_phrases_in_the_input_or_beside_it(read):
    phrases = {"phrases": ["in fog", "at night"], "phrase_embeddings": VECTORS[:2]}
    np.savez("p.npz", **phrases)
    for found in (read(CLASSES, "--phrases p.npz"), read(phrases, name="a.npz")):
        assert list(found["phrases"]) == ["in fog", "at night"]
        np.testing.assert_array_equal(found["phrases"]["at night"], VECTORS[1])
    with pytest.raises(ValueError, match="no phrase_embeddings"):
        read({"phrases": ["in fog"]}, name="a.npz")


@pytest.mark.parametrize(
    ("columns", "name", "advice"),
    [
        (spread("emb_{}", np.abs(VECTORS)), "a.csv", "fit: --embeddings 'emb_*'"),
        ({"features": list(VECTORS)}, "a.parquet", "fit: --embeddings features"),
        (spread("c{}_logit", VECTORS), "a.csv", "fit: --logits 'c*_logit'"),
        (spread("p_{}", CHANCES), "a.csv", "fit: --probabilities 'p_*'"),
        (spread("old_{}", VECTORS) | spread("new_{}", VECTORS), "a.csv", "may hold concept outputs"),
        ({"c_hat": VECTORS}, "a.npz", "'c_hat' may hold concept outputs"),
    ],
)
def test_unused_outputs_are_pointed_out(read, capsys, columns, name, advice):
    read(CLASSES | columns, name=name)
    assert advice in capsys.readouterr().err


REFUSED = {
    "no label column.* fit: --prediction predicted --label class": (PLAIN, ""),
    "nor a prediction.* fit: --probabilities y_score": ("label,y_score\n0,0.25\n1,0.5\n", ""),
    "no header names the concepts": ("label,prediction,true:red\n0,0,1\n", ""),
    "line 3, column 'probability' holds '1.5'": ("label,probability\n0,0.5\n1,1.5\n", ""),
    "line 3, column 'embeddings' holds a list of 1": ("label,prediction,embeddings\n0,0,1 2\n0,0,1\n", ""),
    "line 3, column 'embeddings' holds 'nan'": ("label,prediction,embeddings\n0,0,1 2\n0,0,1 nan\n", ""),
    "hold 'n/a' at row 1": ("label,prediction\nno,0.25\nyes,n/a\nyes,0.75\n", ""),
    "matches only 'p_cat'": ("label,p_cat\ncat,0.5\n", "--probabilities 'p_*'"),
    "and also 'eye'": ("label,prediction,e0,e1,eye\n0,0,1,2,3\n", "--embeddings 'e*'"),
    "line 3 opens a quote": ('label,prediction,text\na,a,x\na,b,"tall\na,a,y\n', ""),
    "line 3, column 'true:s' holds 'c'": (
        "label,prediction,logit:s=a,logit:s=b,true:s\n0,0,1,2,a\n0,0,1,2,c",
        "",
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_table_is_explained(read, message):
    with pytest.raises(ValueError, match=message):
        read(*REFUSED[message])


def test_a_column_of_names_annotates_a_group(read):
    Path("train.csv").write_text("true:red,true:shape\n1,square\n")
    logits = spread("logit:{}", VECTORS[:3, :3], ["shape=square", "shape=disc", "red"])
    table = {"label": 0, "prediction": 0, "true:shape": ["disc", "", "Square"], "true:red": 1} | logits
    found = read(table, "--exclusive --training train.csv")
    assert found["concept_names"] == ["shape=square", "shape=disc", "red"]
    np.testing.assert_array_equal(found["concepts"], [[0, 1, 1], [np.nan, np.nan, 1], [1, 0, 1]])
    assert found["training_concepts"].tolist() == [[1, 0, 1]]


def test_concept_and_class_probabilities_are_told_apart(read, capsys):
    assert read(CLASSES | spread("p_{}", CHANCES), "--probs 'p_*'")["concept_logits"].shape == (30, 3)
    with pytest.raises(SystemExit):
        read(CLASSES, "--prob x")
    assert "could match --probs, --probabilities" in capsys.readouterr().err
