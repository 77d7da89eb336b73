"""Concept bottleneck models in Flax NNX, and their training.

    model = CBM(SmallCNN((28, 56, 3), rngs=rngs), num_concepts=9, num_classes=7, inputs="hard", rngs=rngs)
    train(key, model, images, concepts, labels, scheme="sequential", epochs=20)
    slices = cb.discover(key, model.head, encode(model.encoder, val_images), val_concepts, val_labels)

Names load on first use, so `encode` runs a plain function without importing Flax.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cbslice_jax.models.backbones import MLP, SmallCNN
    from cbslice_jax.models.cbm import CBM, ConceptEmbeddingModel
    from cbslice_jax.models.encoding import encode
    from cbslice_jax.models.resnet import ResNet18
    from cbslice_jax.models.training import train

__all__ = ["CBM", "MLP", "ConceptEmbeddingModel", "ResNet18", "SmallCNN", "encode", "train"]

_MODULES = {
    "CBM": "cbm",
    "ConceptEmbeddingModel": "cbm",
    "MLP": "backbones",
    "ResNet18": "resnet",
    "SmallCNN": "backbones",
    "encode": "encoding",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
