"""Concept bottleneck models in Flax NNX, and their training.

    model = CBM(SmallCNN((28, 56, 3), rngs=rngs), num_concepts=9, num_classes=7, inputs="hard", rngs=rngs)
    train(key, model, images, concepts, labels, scheme="sequential", epochs=20)
    slices = cb.discover(key, model.head, encode(model.encoder, val_images), val_concepts, val_labels)

Names load on first use, so `encode` runs a plain function without importing Flax.
"""

lazy from cbslice_jax.models.backbones import MLP, SmallCNN
lazy from cbslice_jax.models.cbm import CBM, ConceptEmbeddingModel
lazy from cbslice_jax.models.encoding import encode
lazy from cbslice_jax.models.resnet import ResNet18
lazy from cbslice_jax.models.training import train

__all__ = ["CBM", "MLP", "ConceptEmbeddingModel", "ResNet18", "SmallCNN", "encode", "train"]
