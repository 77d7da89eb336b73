from importlib.resources import files

import numpy as np
import pytest

from cbslice_jax.demo.mnist_sum import Recipe, build_mnist_sum, packaged_splits

# Each source image is filled with 100 plus its digit, so that pixels tell which digit they show.
DIGIT_LABELS = np.arange(10).repeat(3)
DIGITS = np.broadcast_to((100 + DIGIT_LABELS).astype(np.uint8)[:, None, None], (30, 28, 28))


def test_images_concepts_labels_and_groups_agree():
    recipe = Recipe(
        (1, 4, 7), rows_per_pair=20, rare_pairs={(7, 1): 3}, red_shares={(4, 4): 0.75, (1, 7): 1.0}
    )
    data = build_mnist_sum(np.random.default_rng(0), DIGITS, DIGIT_LABELS, recipe)
    left, right = (data.images[:, 0, column, 0] - 100 for column in (0, 55))
    red = ~data.images[..., 1:].any(axis=(1, 2, 3))

    for row, concepts in enumerate(data.concepts):
        named = {name for name, value in zip(data.concept_names, concepts, strict=True) if value}
        assert named == {f"{left[row]}-left", f"{right[row]}-right", *["red"] * int(red[row])}
    np.testing.assert_array_equal(data.labels, left + right)
    assert red.sum() == 15 + 20
    assert data.group_names == ["rare (7, 1)", "white (4, 4)"]
    np.testing.assert_array_equal(data.groups == 0, (left == 7) & (right == 1))
    np.testing.assert_array_equal(data.groups == 1, (left == 4) & (right == 4) & ~red)


def test_packaged_splits_follow_the_paper_and_share_no_digit():
    splits = packaged_splits(np.random.default_rng(0))
    for split in splits:
        assert split.images.shape == (3775, 28, 56, 3)
        assert split.group_names[:3] == ["rare (2, 2)", "white (1, 1)", "red (0, 3)"]
        assert np.bincount(split.groups + 1).tolist()[1:4] == [25, 25, 25]
    assert [split.group_names[3:] for split in splits] == [[], ["blurred"]]
    train, validation = (
        {half.tobytes() for image in split.images[..., 0] for half in np.hsplit(image, 2)} for split in splits
    )
    assert not train & validation


def test_packaged_digits_are_small_and_credited():
    package = files("cbslice_jax.demo")
    assert len(package.joinpath("mnist_digits.npz").read_bytes()) < 2_000_000
    assert "CC BY-SA 3.0" in package.joinpath("mnist_digits.txt").read_text()


def test_bad_recipes_are_refused():
    with pytest.raises(ValueError, match="may only use digits"):
        Recipe(digits=(0, 1))
    with pytest.raises(ValueError, match="red_shares must lie"):
        Recipe(red_shares={(1, 1): 90})
    with pytest.raises(ValueError, match="holds no 1"):
        build_mnist_sum(np.random.default_rng(0), DIGITS[:3], DIGIT_LABELS[:3])
