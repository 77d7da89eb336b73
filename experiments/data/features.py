"""Image files as a lazy array, and cached features from frozen networks."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from sklearn.preprocessing import StandardScaler

from cbslice_jax import models
from experiments.cache import cached
from experiments.data import minilm
from experiments.data.corruptions import Images
from experiments.data.dataset import Dataset

RESNET = "timm/resnet18.a1_in1k"


@dataclass(frozen=True)
class ImageFiles:
    """Acts as a uint8 array of square centre crops, and reads files only when it is converted."""

    paths: np.ndarray
    size: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.paths), self.size, self.size, 3)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: np.ndarray | slice) -> "ImageFiles":
        return replace(self, paths=self.paths[rows])

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> Images:
        return np.array([self._read(path) for path in self.paths], dtype)

    def _read(self, path: str) -> np.ndarray:
        with Image.open(path) as image:
            return np.asarray(ImageOps.fit(image.convert("RGB"), (self.size, self.size)))


def image_features(images: ImageFiles | Images, work: Path, weights: str = RESNET) -> np.ndarray:
    """The 512 features of a frozen ResNet-18."""
    key = ("\n".join(images.paths), images.size) if isinstance(images, ImageFiles) else images
    return cached(
        work / "features", (weights, key), lambda: models.encode(models.ResNet18.pretrained(weights), images)
    )


def text_features(texts: np.ndarray, work: Path) -> np.ndarray:
    """The 384 features of a frozen MiniLM."""
    return cached(work / "features", "\n".join(texts), lambda: minilm.embed(texts))


def with_features(data: Dataset, features: np.ndarray) -> Dataset:
    """Replaces the inputs by features, standardised on the training rows."""
    return replace(data, inputs=StandardScaler().fit(features[data.is_train]).transform(features))
