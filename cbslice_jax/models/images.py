"""The pixel convention that the image backbones share."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped


def unit_pixels(images: Shaped[Array, "*batch height width channels"], channels: int) -> Float[Array, "..."]:
    """Scales uint8 pixels to [0, 1]. Floats are taken to be scaled already."""
    if images.ndim < 3 or images.shape[-1] != channels:
        raise ValueError(
            f"images must have shape [batch, height, width, {channels}], got {images.shape}. "
            "Move PyTorch's channel axis last with images.permute(0, 2, 3, 1)."
        )
    if images.dtype == jnp.uint8:
        return images.astype(jnp.float32) / 255
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise ValueError(f"images must be uint8, or floats in [0, 1], got {images.dtype}. Cast them to one.")
    return images
