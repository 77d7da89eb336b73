"""Small backbones: modules from a batch of inputs to `out_features` features."""

from collections.abc import Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Shaped

from cbslice_jax.models.images import check_images, unit_pixels

_KERNEL, _STRIDE = 5, 3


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
        if len(image_shape) != 3 or min(image_shape[:2]) < _field(1):
            raise ValueError(
                f"image_shape must be (height, width, channels) with sides of {_field(1)} or more, "
                f"got {image_shape}."
            )
        self.image_shape = tuple(image_shape)
        height, width, channels = image_shape
        self.conv1 = _PatchConv(channels, 32, rngs)
        self.conv2 = _PatchConv(32, 64, rngs)
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        self.dense = nnx.Linear(_pooled(height) * _pooled(width) * 64, out_features, rngs=rngs)
        self.out_features = out_features

    def __call__(
        self, images: Shaped[Array, "batch height width channels"]
    ) -> Float[Array, "batch features"]:
        check_images(images, self.image_shape)
        height, width = map(_pooled, self.image_shape[:2])
        # Pooling drops an odd last row or column, so the pixels that only reach those are skipped.
        pixels = unit_pixels(images[:, : _field(height), : _field(width)])
        maps = jax.nn.relu(self.conv2(jax.nn.relu(self.conv1(pixels))))
        pooled = maps.reshape(len(maps), height, 2, width, 2, -1).max(axis=(2, 4))
        return jax.nn.relu(self.dense(self.dropout(pooled.reshape(len(maps), -1))))


class _PatchConv(nnx.Module):
    """An unpadded convolution as one matrix product over patches, whose gradient a CPU finds 3× sooner."""

    def __init__(self, in_channels: int, out_channels: int, rngs: nnx.Rngs) -> None:
        self.linear = nnx.Linear(_KERNEL * _KERNEL * in_channels, out_channels, rngs=rngs)

    def __call__(self, maps: Float[Array, "batch h w inputs"]) -> Float[Array, "batch h2 w2 outputs"]:
        def patch(image: Array, top: Array, left: Array) -> Array:
            size = (_KERNEL, _KERNEL, image.shape[-1])
            return jax.lax.dynamic_slice(image, (top, left, 0), size, allow_negative_indices=False).ravel()

        tops, lefts = (np.arange(0, side - _KERNEL + 1, _STRIDE) for side in maps.shape[1:3])
        patches = jnp.vectorize(patch, signature="(h,w,c),(),()->(p)")
        rows = patches(maps[:, None, None], tops[None, :, None], lefts[None, None, :])
        return self.linear(rows.reshape(-1, rows.shape[-1])).reshape(*rows.shape[:-1], -1)


def _pooled(side: int) -> int:
    """The length of an image's side after both convolutions and the pooling."""
    for _ in range(2):
        side = (side - _KERNEL) // _STRIDE + 1
    return side // 2


def _field(pooled: int) -> int:
    """The number of pixels along a side that this many pooled values depend on."""
    side = 2 * pooled
    for _ in range(2):
        side = (side - 1) * _STRIDE + _KERNEL
    return side
