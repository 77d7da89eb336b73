"""Training the small CNN, and ResNet-18 inference."""

from collections.abc import Iterator, Mapping

import jax
import numpy as np
import optax
import torch
from flax import nnx
from huggingface_hub import hf_hub_download
from jaxtyping import Float, UInt8
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

import cbslice_jax as cb
from benchmarks.timing import Comparison, measure
from cbslice_jax.models import CBM, ResNet18, SmallCNN, train

ROWS, BATCH = 3775, 32


def cnn() -> Iterator[Comparison]:
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(ROWS, 28, 56, 3), dtype=np.uint8)
    concepts, labels = np.float32(rng.random((ROWS, 9)) < 0.25), rng.integers(7, size=ROWS)

    convolutions = nn.Conv2d(3, 32, 5, 3), nn.ReLU(), nn.Conv2d(32, 64, 5, 3), nn.ReLU(), nn.MaxPool2d(2)
    encoder = nn.Sequential(
        *convolutions, nn.Dropout(0.25), nn.Flatten(), nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 9)
    )
    head = nn.Linear(9, 7)
    torch_optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.01, momentum=0.9)
    pixels, targets, classes = (
        torch.tensor(images).permute(0, 3, 1, 2) / 255,
        torch.tensor(concepts),
        torch.tensor(labels),
    )

    def torch_epoch() -> None:
        for batch in torch.randperm(ROWS).split(BATCH):
            logits = encoder(pixels[batch])
            concept_loss = functional.binary_cross_entropy_with_logits(logits, targets[batch])
            torch_optimizer.zero_grad()
            (functional.cross_entropy(head(logits), classes[batch]) + concept_loss).backward()
            torch_optimizer.step()

    rngs, optimizer = nnx.Rngs(0), optax.sgd(0.01, momentum=0.9)
    model = CBM(SmallCNN(images.shape[1:], rngs=rngs), 9, 7, inputs="logits", rngs=rngs)
    settings = {"epochs": 1, "batch_size": BATCH, "optimizer": optimizer, "progress": False}
    peer, own = (
        measure(torch_epoch),
        measure(lambda: train(jax.random.key(0), model, images, concepts, labels, **settings)),
    )
    yield Comparison("An epoch of the small CNN, 3,775 images", "PyTorch", peer.best, own.best, own.first)


def torch_resnet(
    weights: Mapping[str, Tensor], images: UInt8[np.ndarray, "batch height width 3"]
) -> Float[np.ndarray, "batch 512"]:
    """ResNet-18's features in PyTorch's functional API."""

    def conv_norm(x: Tensor, conv: str, norm: str, stride: int) -> Tensor:
        kernel = weights[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return functional.batch_norm(
            x, *(weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        )

    x = (torch.tensor(images) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    x = functional.max_pool2d(conv_norm(x.permute(0, 3, 1, 2), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{layer}.{index}" for layer in (1, 2, 3, 4) for index in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = conv_norm(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1).relu()
        y = conv_norm(y, f"{block}.conv2", f"{block}.bn2", 1)
        x = (y + (conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x)).relu()
    return x.mean(dim=(2, 3)).numpy()


def resnet() -> Iterator[Comparison]:
    images = np.random.default_rng(0).integers(256, size=(BATCH, 224, 224, 3), dtype=np.uint8)
    weights, model = (
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")),
        ResNet18.pretrained(),
    )
    peer, own = (
        measure(lambda: torch_resnet(weights, images)),
        measure(lambda: cb.encode(model, images, progress=False)),
    )
    np.testing.assert_allclose(own.result, peer.result, atol=1e-3)
    yield Comparison(
        "ResNet-18, 32 images of 224 px", "PyTorch, channels last", peer.best, own.best, own.first
    )
