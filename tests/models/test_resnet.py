import jax
import numpy as np
import pytest
from flax import nnx
from safetensors.numpy import save_file

from cbslice_jax.models import CBM, ResNet18, encode, train


@pytest.fixture(scope="module")
def weights():
    """Random arrays with the names and shapes of PyTorch's ResNet-18."""
    rng, weights = np.random.default_rng(0), {}

    def add(conv, norm, *shape):
        weights[f"{conv}.weight"] = rng.random(shape, np.float32).astype(np.float16)
        for name in ("weight", "bias", "running_mean", "running_var"):
            weights[f"{norm}.{name}"] = rng.random(shape[0], np.float32)

    add("conv1", "bn1", 64, 3, 7, 7)
    inputs = 64
    for layer, width in enumerate((64, 128, 256, 512), start=1):
        for block in (f"layer{layer}.0", f"layer{layer}.1"):
            add(f"{block}.conv1", f"{block}.bn1", width, inputs, 3, 3)
            add(f"{block}.conv2", f"{block}.bn2", width, width, 3, 3)
            if inputs != width:
                add(f"{block}.downsample.0", f"{block}.downsample.1", width, inputs, 1, 1)
            inputs = width
    return weights


def test_loads_a_folder_in_pytorch_layout(weights, tmp_path):
    save_file(weights, tmp_path / "model.safetensors")
    model = ResNet18.pretrained(tmp_path)
    block = model.layer2[0]
    assert block.conv1.kernel[0, 2, 5, 7] == weights["layer2.0.conv1.weight"][7, 5, 0, 2]
    np.testing.assert_array_equal(block.downsample[1].var[...], weights["layer2.0.downsample.1.running_var"])
    assert block.bn1.use_running_average
    assert jax.eval_shape(model, np.zeros((2, 50, 70, 3), np.uint8)).shape == (2, 512)


@pytest.mark.parametrize("name", ["layer1.0.conv1.weight", "layer1.2.conv1.weight"])
def test_refuses_another_architecture(weights, tmp_path, name):
    save_file(weights | {name: np.zeros((64, 64, 1, 1), np.float32)}, tmp_path / "other.safetensors")
    with pytest.raises(ValueError, match=f"not a ResNet-18.*{name}"):
        ResNet18.pretrained(tmp_path / "other.safetensors")


@pytest.mark.parametrize("name", ["", "missing", "resnet18.pth"])
def test_refuses_what_is_not_a_weights_file(tmp_path, name):
    (tmp_path / "resnet18.pth").write_bytes(b"PK, not safetensors")
    with pytest.raises(ValueError, match=r"Give a \.safetensors file"):
        ResNet18.pretrained(tmp_path / name)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(224, 224), (75, 101)])
def test_features_match_pytorch(size):
    pytest.importorskip("torch")
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    from benchmarks.networks import torch_resnet

    coarse = np.random.default_rng(0).integers(0, 256, (4, 28, 28, 3), dtype=np.uint8)
    images = coarse.repeat(8, axis=1).repeat(8, axis=2)[:, : size[0], : size[1]]
    expected = torch_resnet(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")), images)
    assert expected.max() > 1
    np.testing.assert_allclose(encode(ResNet18.pretrained(), images), expected, rtol=0, atol=1e-3)


@pytest.mark.slow
def test_fine_tuning_changes_the_backbone_and_lowers_the_loss():
    concepts = np.random.default_rng(0).integers(0, 2, (32, 3))
    images = np.broadcast_to((255 * concepts).astype(np.uint8)[:, None, None], (32, 32, 32, 3))
    model = CBM(ResNet18.pretrained(), 3, 2, inputs="logits", rngs=nnx.Rngs(0))
    before = model.encoder.backbone.conv1.kernel[...]
    losses = train(jax.random.key(0), model, images, concepts, concepts[:, 0], epochs=40)["joint"]
    assert losses[-1] < losses[0] / 2
    assert (model.encoder.backbone.conv1.kernel[...] != before).any()
