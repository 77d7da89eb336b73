"""The loaders, on small folders in each data set's layout."""

import numpy as np
import pandas as pd
import pytest

from cbslice_jax.demo.mnist_sum import Recipe
from experiments.data import cebab, celeba, corruptions, cub, digits, metashift, minilm, waterbirds
from experiments.data.features import ImageFiles


def members(data):
    return {name: np.flatnonzero(rows).tolist() for name, rows in data.groups.items()}


def test_mnist_sum_has_the_papers_size_and_keeps_source_digits_apart(mnist_folder):
    data = digits.load(mnist_folder, np.random.default_rng(0), Recipe())
    assert data.is_train.sum() == (~data.is_train).sum() == 3775
    assert (data.inputs.max(axis=(1, 2, 3)) == np.where(data.is_train, 255, 200)).all()
    assert [rows[~data.is_train].sum() for rows in data.groups.values()] == [25, 25, 25]


@pytest.mark.parametrize("name", ["rotate", "blur", "patch", "noise", "invert"])
def test_a_hidden_corruption_changes_one_digit_of_its_group_and_nothing_else(mnist_folder, name):
    rng = np.random.default_rng(0)
    clean = digits.load(mnist_folder, rng, Recipe((0, 1, 2), 10, {}, {}))
    data = digits.corrupt(clean, rng, [digits.Hidden(getattr(corruptions, name), 1.0, right=2, total=3)])
    changed = (data.inputs != clean.inputs).any(axis=(1, 3))
    (group,) = data.groups.values()
    assert (changed.any(axis=1) == group).all()
    assert not changed[:, :28].any()
    assert group.sum() == 10
    assert not data.is_train[group].any()
    by_pair = digits.label_by_pair(data)
    assert {by_pair.class_names[label] for label in by_pair.labels[group]} == {"1-left, 2-right"}


def test_cebab_tells_unmentioned_aspects_from_unannotated_ones(cebab_folder):
    data = cebab.with_patterns(cebab.load(cebab_folder), [("food negative", "positive")])
    assert data.labels.tolist() == [0, 1] * 3
    np.testing.assert_array_equal(data.concepts[0], [1, 0, 0, 0, *[np.nan] * 4])
    assert members(data) == {"food negative, positive review": [1, 3, 5]}
    assert data.thin(np.random.default_rng(0), train=0.0).is_train.tolist() == [True] + [False] * 4


def test_cub_gives_each_photograph_its_species_concepts(cub_folder):
    data = cub.load(cub_folder)
    assert (data.concepts == np.eye(2)[data.labels]).all()
    assert np.bincount(data.labels[data.is_train]).tolist() == [12, 12]


def test_waterbirds_reads_scenes_and_joins_test_to_validation(cub_folder, tmp_path):
    scenes = [
        "/o/ocean/1.jpg",
        "/b/bamboo_forest/1.jpg",
        "/l/lake/natural/1.jpg",
        "/f/forest/broadleaf/1.jpg",
    ]
    files = ["001.Black_footed_Albatross/a.jpg"] * 2 + ["004.Groove_billed_Ani/b.jpg"] * 2
    table = {"img_filename": files, "y": [1, 1, 0, 0], "split": [0, 1, 2, 0], "place": [1, 0, 1, 0]}
    pd.DataFrame(table | {"place_filename": scenes}).to_csv(tmp_path / "metadata.csv", index_label="img_id")
    data = waterbirds.load(tmp_path, cub_folder)
    assert data.concept_names == ["hooked", "black", "bamboo_forest", "forest", "lake", "ocean"]
    assert data.concepts[2].tolist() == [0, 1, 0, 0, 1, 0]
    assert data.is_train.tolist() == [True, False, False, True]
    assert members(data) == {"landbird on water": [2], "waterbird on land": [1]}


def test_pasted_birds_show_the_label_in_the_middle_and_the_place_around_it(cub_folder, tmp_path):
    data = waterbirds.load(waterbirds.build_from_cub(cub_folder, tmp_path / "pasted"), cub_folder)
    is_blue = np.asarray(ImageFiles(data.inputs, 16))[..., 2] > 127
    assert (is_blue[:, 8, 8] == data.labels).all()
    assert (is_blue[:, 0, 0] == data.concepts[:, data.concept_names.index("water")]).all()
    assert [rows[~data.is_train].sum() for rows in data.groups.values()] == [12, 12]


@pytest.mark.parametrize("suffix", ["txt", "csv"])
def test_celeba_reads_both_layouts(tmp_path, suffix):
    attributes = "1.jpg -1  1 -1\n2.jpg  1  1 -1\n3.jpg -1 -1 -1\n4.jpg  1 -1  1\n"
    partition = "1.jpg 0\n2.jpg 1\n3.jpg 1\n4.jpg 2\n"
    if suffix == "txt":
        attributes = "4\nBlond_Hair Male Wearing_Lipstick \n" + attributes
    else:
        attributes = "image_id,Blond_Hair,Male,Wearing_Lipstick\n" + attributes.replace("  ", " ").replace(
            " ", ","
        )
        partition = "image_id,partition\n" + partition.replace(" ", ",")
    (tmp_path / f"list_attr_celeba.{suffix}").write_text(attributes)
    (tmp_path / f"list_eval_partition.{suffix}").write_text(partition)
    data = celeba.load(tmp_path)
    assert data.concept_names == ["Blond_Hair", "Wearing_Lipstick"]
    assert data.labels.tolist() == [1, 1, 0]
    assert data.is_train.tolist() == [True, False, False]
    assert data.inputs[0] == str(tmp_path / "img_align_celeba" / "1.jpg")
    assert members(data) == {"women without lipstick": [2], "blond men": [1]}


def test_metashift_adds_the_place_to_the_users_concepts(tmp_path):
    file = tmp_path / "annotations.csv"
    file.write_text("image,label,place,split,furry\na.jpg,cat,outdoor,train,1\nb.jpg,dog,indoor,val,\n")
    data = metashift.load(tmp_path, file)
    np.testing.assert_array_equal(data.concepts, [[1, 0, 1], [np.nan, 1, 0]])
    assert members(data) == {"outdoor cats": [0], "indoor dogs": [1]}
    file.write_text(file.read_text().replace("dog", "fox"))
    with pytest.raises(ValueError, match="column `label`"):
        metashift.load(tmp_path, file)


@pytest.mark.slow
def test_minilm_places_paraphrases_together_whatever_the_padding():
    texts = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium. " * 8]
    embeddings = minilm.embed(texts)
    assert embeddings[0] @ embeddings[1] > 0.6 > 0.3 > embeddings[0] @ embeddings[2]
    np.testing.assert_allclose(minilm.embed(texts[:1])[0], embeddings[0], atol=1e-5)
