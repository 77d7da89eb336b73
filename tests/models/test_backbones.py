import jax
import numpy as np
import pytest
from flax import nnx

from cbslice_jax.models import MLP, SmallCNN, encode

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 28, 56, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def cnn():
    return SmallCNN((28, 56, 3), rngs=nnx.Rngs(0))


@jax.default_matmul_precision("highest")
def test_small_cnn_matches_ordinary_convolutions_over_the_whole_image(cnn):
    maps = IMAGES.astype(np.float32) / 255
    for layer in (cnn.conv1.linear, cnn.conv2.linear):
        kernel = layer.kernel[...].reshape(5, 5, maps.shape[-1], -1)
        maps = jax.lax.conv_general_dilated(
            maps, kernel, (3, 3), "VALID", None, None, ("NHWC", "HWIO", "NHWC")
        )
        maps = np.maximum(np.asarray(maps) + np.asarray(layer.bias[...]), 0)
    pooled = nnx.max_pool(maps, (2, 2), (2, 2)).reshape(3, -1)
    expected = np.maximum(cnn.dense(pooled), 0)
    np.testing.assert_allclose(encode(cnn, IMAGES), expected, atol=1e-5)
    np.testing.assert_allclose(encode(cnn, IMAGES / 255), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (IMAGES.transpose(0, 3, 1, 2), "Channels come last"),
        (IMAGES[:, :, :50], r"\[batch, 28, 56, 3\]"),
        (IMAGES.astype(np.int32), "uint8"),
    ],
)
def test_small_cnn_refuses_other_images(cnn, images, message):
    with pytest.raises(ValueError, match=message):
        encode(cnn, images)


def test_small_cnn_refuses_a_shape_that_pools_to_nothing():
    with pytest.raises(ValueError, match="26 or more"):
        SmallCNN((25, 56, 3), rngs=nnx.Rngs(0))


def test_mlp_without_layers_passes_features_through(task):
    mlp = MLP(4, (), rngs=nnx.Rngs(0))
    assert mlp.out_features == 4
    np.testing.assert_array_equal(encode(mlp, task.inputs), task.inputs)
