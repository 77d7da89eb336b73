"""ResNet-18 (He et al. 2016), with its layers named as in timm's and torchvision's weight files."""

from os import PathLike
from pathlib import Path
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Shaped
from safetensors import SafetensorError
from safetensors.numpy import load_file

from cbslice_jax.models.images import check_images, unit_pixels

_WEIGHTS_FILE = "model.safetensors"
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
_TORCH_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


def _conv(inputs: int, outputs: int, size: int, stride: int, rngs: nnx.Rngs) -> nnx.Conv:
    # PyTorch pads both sides alike; "SAME" does not at stride 2.
    return nnx.Conv(inputs, outputs, (size, size), stride, padding=size // 2, use_bias=False, rngs=rngs)


def _norm(features: int, rngs: nnx.Rngs) -> nnx.BatchNorm:
    return nnx.BatchNorm(features, momentum=0.9, rngs=rngs)


class _Block(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        stride = 1 if inputs == outputs else 2
        self.conv1, self.bn1 = _conv(inputs, outputs, 3, stride, rngs), _norm(outputs, rngs)
        self.conv2, self.bn2 = _conv(outputs, outputs, 3, 1, rngs), _norm(outputs, rngs)
        self.downsample = nnx.List(
            [] if stride == 1 else [_conv(inputs, outputs, 1, stride, rngs), _norm(outputs, rngs)]
        )

    def __call__(self, maps: Float[Array, "batch h w inputs"]) -> Float[Array, "batch h2 w2 outputs"]:
        residual = self.bn2(self.conv2(jax.nn.relu(self.bn1(self.conv1(maps)))))
        for layer in self.downsample:
            maps = layer(maps)
        return jax.nn.relu(maps + residual)


class ResNet18(nnx.Module):
    """A backbone from RGB images of any size to 512 features.

    Pixels are uint8, or floats in [0, 1]: the ImageNet normalisation happens inside.

    Args:
        rngs: Random streams for the weights. `ResNet18.pretrained()` loads ImageNet's.
    """

    out_features = 512

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        self.conv1, self.bn1 = _conv(3, 64, 7, 2, rngs), _norm(64, rngs)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nnx.List([_Block(inputs, outputs, rngs), _Block(outputs, outputs, rngs)])
            for inputs, outputs in [(64, 64), (64, 128), (128, 256), (256, 512)]
        )

    def __call__(self, images: Shaped[Array, "batch height width 3"]) -> Float[Array, "batch 512"]:
        check_images(images, ("height", "width", 3))
        pixels = unit_pixels(images)
        mean, std = (jnp.array(v, pixels.dtype, ndmin=pixels.ndim) for v in (_IMAGENET_MEAN, _IMAGENET_STD))
        maps = jax.nn.relu(self.bn1(self.conv1((pixels - mean) / std)))
        maps = nnx.max_pool(maps, (3, 3), (2, 2), padding=((1, 1), (1, 1)))
        for block in (*self.layer1, *self.layer2, *self.layer3, *self.layer4):
            maps = block(maps)
        return maps.mean(axis=(-3, -2))

    @classmethod
    def pretrained(cls, source: str | PathLike[str] = "timm/resnet18.a1_in1k") -> Self:
        """Loads PyTorch weights, and returns the network in inference mode.

        Args:
            source: A `.safetensors` file, a folder that holds `model.safetensors`, or the name of a
                Hugging Face model (which needs the `hub` extra).
        """
        weights = _read_weights(source)

        def load(path: tuple[str | int, ...], variable: nnx.Variable) -> nnx.Variable:
            name = ".".join(map(str, (*path[:-1], _TORCH_NAMES.get(str(path[-1]), path[-1]))))
            value = weights.pop(name, np.empty(0))
            if value.ndim == 4:
                value = value.transpose(2, 3, 1, 0)  # [out, in, height, width] → [height, width, in, out]
            if value.shape != variable.shape:
                raise ValueError(
                    f"source {str(source)!r} is not a ResNet-18: {name} is missing or misshapen."
                )
            return variable.replace(jax.device_put(value.astype(np.float32)))

        graph, shapes = nnx.split(nnx.eval_shape(lambda: cls(rngs=nnx.Rngs(0))))
        model = nnx.merge(graph, nnx.map_state(load, shapes))
        # A ResNet-34 holds every ResNet-18 layer, and more.
        if extra := [n for n in weights if n.startswith("layer") and not n.endswith("num_batches_tracked")]:
            raise ValueError(f"source {str(source)!r} is not a ResNet-18: it also has {min(extra)}.")
        model.eval()
        return model


def _read_weights(source: str | PathLike[str]) -> dict[str, np.ndarray]:
    path = Path(source)
    is_hub_name = isinstance(source, str) and source.count("/") == 1 and not source.startswith(("/", "."))
    if path.is_dir():
        path /= _WEIGHTS_FILE
    elif is_hub_name and not path.exists() and path.suffix != ".safetensors":
        try:
            from huggingface_hub import hf_hub_download
        except ImportError as error:
            raise ImportError(f"Downloading {source} needs: pip install 'cbslice-jax[hub]'") from error
        path = Path(hf_hub_download(str(source), _WEIGHTS_FILE))
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise ValueError(
            f"source: cannot read {path} ({error}). Give a .safetensors file, a folder that holds "
            f"{_WEIGHTS_FILE}, or a Hugging Face name such as 'timm/resnet18.a1_in1k'."
        ) from error
