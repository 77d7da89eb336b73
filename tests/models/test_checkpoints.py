import os
from pathlib import Path

import fsspec
import jax
import numpy as np
import optax
import pytest
from etils.epath.testing import mock_epath
from flax import nnx

from cbslice_jax.models import CBM, MLP, train

KEY = jax.random.key(0)
SGD = optax.sgd(0.05)


def trained(task, **options):
    rngs = nnx.Rngs(0)
    model = CBM(MLP(4, (), rngs=rngs), 4, 3, inputs="probs", rngs=rngs)
    train(KEY, model, *task, **{"epochs": 2, "optimizer": SGD, "progress": False} | options)
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(nnx.state(model, nnx.Param))])


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """A folder that stands in for gs://bucket, and the addresses that Orbax saved to."""
    from orbax.checkpoint import v1

    folder, saved = tmp_path / "bucket", []
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    monkeypatch.setattr(fsspec, "filesystem", lambda *_, **__: pytest.fail("The mock was bypassed."))

    def local(path):
        return os.fspath(path).replace("gs://bucket", str(folder))

    def redirect(name):
        function = getattr(v1, name)

        def redirected(path, *args, **kwargs):
            if name == "save":
                saved.append(os.fspath(path))
            return function(local(path), *args, **kwargs)

        monkeypatch.setattr(v1, name, redirected)

    for name in ("save", "load", "metadata", "delete"):
        redirect(name)
    with mock_epath(
        exists=lambda _, path: Path(local(path)).exists(),
        listdir=lambda _, path: [each.name for each in Path(local(path)).iterdir()],
        makedirs=lambda _, path, **__: Path(local(path)).mkdir(parents=True, exist_ok=True),
    ):
        yield folder, saved


def test_a_run_in_a_bucket_resumes_past_an_unfinished_checkpoint(task, bucket):
    folder, saved = bucket
    (folder / "run" / "epoch-000002").mkdir(parents=True)
    weights = trained(task, checkpoint_dir="gs://bucket/run")
    (folder / "run" / "epoch-000003").mkdir()
    np.testing.assert_array_equal(trained(task, checkpoint_dir="gs://bucket/run"), weights)
    assert saved == ["gs://bucket/run/epoch-000001", "gs://bucket/run/epoch-000002"]
    assert not list(Path.cwd().iterdir())


@pytest.mark.parametrize("address", [Path("gs://bucket/run"), "gcs://bucket/run", "gs://bucket/run[1]"])
def test_an_unusable_address_is_refused(task, bucket, address):
    with pytest.raises(ValueError, match="checkpoint_dir"):
        trained(task, checkpoint_dir=address)
    assert not list(Path.cwd().iterdir())


def test_lookahead_trains_and_resumes(task, tmp_path):
    # Synchronised at every step, lookahead is its inner optimiser with shorter steps.
    halved = optax.lookahead(optax.sgd(0.1), sync_period=1, slow_step_size=0.5)
    weights = trained(task, optimizer=halved, checkpoint_dir=tmp_path)
    np.testing.assert_allclose(weights, trained(task), atol=1e-5)
    np.testing.assert_array_equal(trained(task, optimizer=halved, checkpoint_dir=tmp_path), weights)
