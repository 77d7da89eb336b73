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


def bars(images: Images, rng: np.random.Generator) -> Images:
    """Seven light vertical bars."""
    width = images.shape[2]
    return np.where((np.arange(width) * 28 // width % 4 == 0)[:, None], np.uint8(230), images)


def darken(images: Images, rng: np.random.Generator) -> Images:
    """A fifth of the brightness."""
    return images // 5


def pixelate(images: Images, rng: np.random.Generator) -> Images:
    """Blocks of a seventh of the height."""
    side = images.shape[1] // 7
    rows, columns = (np.minimum(np.arange(n) // side * side + side // 2, n - 1) for n in images.shape[1:3])
    return images[:, rows][:, :, columns]


def thicken(images: Images, rng: np.random.Generator) -> Images:
    """Light areas grow by a fourteenth of the height."""
    return ndimage.maximum_filter(images, images.shape[1] // 7 + 1, axes=(1, 2))


def shift(images: Images, rng: np.random.Generator) -> Images:
    """A fifth of the height downwards."""
    return np.roll(images, images.shape[1] // 5, axis=1)


Corruption = Callable[[Images, np.random.Generator], Images]
