"""The pixel convention that the image backbones share: channels last, and uint8 or floats in [0, 1]."""

from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped


def check_images(images: Shaped[Array, "..."], image_shape: Sequence[int | str]) -> None:
    """Refuses anything but a batch of images of this shape, where a name stands for any size."""
    sizes = zip(image_shape, images.shape[1:], strict=False)
    if images.ndim != 4 or any(isinstance(wanted, int) and wanted != size for wanted, size in sizes):
        raise ValueError(
            f"images must have shape [batch, {', '.join(map(str, image_shape))}], got {images.shape}. "
            "Channels come last: for PyTorch's layout, use images.permute(0, 2, 3, 1)."
        )
    if images.dtype != jnp.uint8 and not jnp.issubdtype(images.dtype, jnp.floating):
        raise ValueError(f"images must be uint8, or floats in [0, 1], got {images.dtype}. Cast them to one.")


def unit_pixels(images: Shaped[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Scales uint8 pixels to [0, 1]. Floats are taken to be scaled already."""
    return images.astype(jnp.float32) / 255 if images.dtype == jnp.uint8 else images
