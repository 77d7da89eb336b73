"""Changes to images that no concept describes."""

from collections.abc import Callable

import numpy as np
from jaxtyping import UInt8
from scipy import ndimage

Images = UInt8[np.ndarray, "rows height width channels"]


def rotate(images: Images, rng: np.random.Generator) -> Images:
    """A quarter turn of square images."""
    return np.rot90(images, axes=(1, 2))


def blur(images: Images, rng: np.random.Generator) -> Images:
    """A Gaussian blur as wide as an eighth of the height."""
    return ndimage.gaussian_filter(images, images.shape[1] / 8, axes=(1, 2))


def patch(images: Images, rng: np.random.Generator) -> Images:
    """A white square of half the height, near the centre."""
    side = images.shape[1] // 2
    patched = images.copy()
    for image in patched:
        top, left = rng.integers(side // 3, 2 * side // 3 + 1, size=2)
        image[top : top + side, left : left + side] = 255
    return patched


def noise(images: Images, rng: np.random.Generator) -> Images:
    """Gaussian noise of half the range."""
    return np.clip(images + rng.normal(0, 128, images.shape), 0, 255).astype(np.uint8)


def invert(images: Images, rng: np.random.Generator) -> Images:
    """The negative."""
    return 255 - images


Corruption = Callable[[Images, np.random.Generator], Images]
