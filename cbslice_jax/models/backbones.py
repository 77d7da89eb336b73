"""Small backbones: modules from a batch of inputs to `out_features` features."""

from collections.abc import Sequence
from itertools import pairwise

import jax
from flax import nnx
from jaxtyping import Array, Float, Shaped

from cbslice_jax.models.images import unit_pixels


class MLP(nnx.Module):
    """ReLU layers over feature vectors, such as a frozen network's embeddings.

    Args:
        in_features: The length of an input vector.
        hidden: The width of each layer. With `()`, the features pass through unchanged.
        dropout: The dropout rate after each layer.
        rngs: Random streams for the weights and for dropout.
    """

    def __init__(
        self, in_features: int, hidden: Sequence[int] = (256,), *, dropout: float = 0.0, rngs: nnx.Rngs
    ) -> None:
        widths = (in_features, *hidden)
        self.layers = nnx.List([nnx.Linear(a, b, rngs=rngs) for a, b in pairwise(widths)])
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        self.out_features = widths[-1]

    def __call__(self, features: Float[Array, "*batch inputs"]) -> Float[Array, "*batch features"]:
        for layer in self.layers:
            features = self.dropout(jax.nn.relu(layer(features)))
        return features


class SmallCNN(nnx.Module):
    """The paper's MNIST-Sum network: two 5×5 stride-3 convolutions, 2×2 max-pool, dropout, a dense layer.

    Args:
        image_shape: (height, width, channels), at least 26 pixels a side. Pixels are uint8, or in [0, 1].
        out_features: The width of the dense layer.
        dropout: The dropout rate before the dense layer.
        rngs: Random streams for the weights and for dropout.
    """

    def __init__(
        self, image_shape: Sequence[int], out_features: int = 256, *, dropout: float = 0.25, rngs: nnx.Rngs
    ) -> None:
        if len(image_shape) != 3 or min(image_shape[:2]) < 26:
            raise ValueError(
                f"image_shape must be (height, width, channels) with sides of 26 or more, got {image_shape}."
            )
        height, width, self.channels = image_shape
        self.conv1 = nnx.Conv(self.channels, 32, (5, 5), strides=3, padding="VALID", rngs=rngs)
        self.conv2 = nnx.Conv(32, 64, (5, 5), strides=3, padding="VALID", rngs=rngs)
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        self.dense = nnx.Linear(_pooled(height) * _pooled(width) * 64, out_features, rngs=rngs)
        self.out_features = out_features

    def __call__(
        self, images: Shaped[Array, "batch height width channels"]
    ) -> Float[Array, "batch features"]:
        maps = jax.nn.relu(self.conv1(unit_pixels(images, self.channels)))
        maps = self.dropout(nnx.max_pool(jax.nn.relu(self.conv2(maps)), (2, 2), (2, 2)))
        return jax.nn.relu(self.dense(maps.reshape(*maps.shape[:-3], -1)))


def _pooled(side: int) -> int:
    """The length of an image's side after both convolutions and the pooling."""
    for _ in range(2):
        side = (side - 5) // 3 + 1
    return side // 2
