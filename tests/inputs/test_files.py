import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from cbslice_jax._inputs.arguments import check_arguments
from cbslice_jax._inputs.files import archive
from cbslice_jax._inputs.files.reading import read_audit_arguments
from tests.fixtures.toys import BIAS, CLASSES, CONCEPTS, WEIGHT, toys, write_csv, write_npz


def check(path, **options):
    return check_arguments(**read_audit_arguments(path, **options)).data


def test_npz_with_probabilities(tmp_path):
    logits = toys()["concept_logits"]
    path = write_npz(tmp_path / "a.npz", concept_logits=None, concept_probs=1 / (1 + np.exp(-logits)))
    np.testing.assert_allclose(check(path).rows.logits, logits, atol=1e-3)


def test_objects_are_never_unpickled(tmp_path):
    objects = np.array([{"a": 1}] * 400, object)
    with pytest.raises(ValueError, match=r"labels\.npy .* never unpickled"):
        check(write_npz(tmp_path / "a.npz", labels=objects))
    assert check(write_npz(tmp_path / "a.npz", notes=objects)).is_error.sum() == 50


@pytest.mark.parametrize(("kept", "message"), [(0, "is empty"), (3, "truncated"), (5000, "truncated")])
def test_truncated_archives(tmp_path, kept, message):
    path = write_npz(tmp_path / "a.npz")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=message):
        check(path)


def test_an_archive_that_unpacks_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 10**6)
    np.savez_compressed(tmp_path / "a.npz", concept_logits=np.zeros((1000, 1000)))
    assert (tmp_path / "a.npz").stat().st_size < 10**5
    with pytest.raises(ValueError, match="past the limit"):
        check(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"head_inputs": None}, "--head-inputs"),
        ({"head_inputs": "soft"}, "must be logits, probs, hard"),
        ({"head_weight": WEIGHT[:5]}, r"head_weight has shape \(5, 4\)"),
        ({"head_bias": BIAS[:3]}, "bias"),
        ({"head_weight": None}, "no head_weight"),
        ({"concept_logits": None}, "lacks the concept predictions"),
        ({"labels": None}, "labels are missing"),
    ],
)
def test_incomplete_archives(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        check(write_npz(tmp_path / "a.npz", **changes))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_a_table_with_a_pytorch_head(tmp_path, dtype):
    tensors = {"fc.weight": np.ascontiguousarray(WEIGHT.T, dtype), "fc.bias": BIAS.astype(dtype)}
    save_file(tensors, tmp_path / "head.safetensors")
    data = check(write_csv(tmp_path / "a.csv"), head_path=tmp_path / "head.safetensors", head_inputs="hard")
    np.testing.assert_array_equal(data.head.weight, WEIGHT)
    assert data.classes.names == CLASSES


def test_a_square_weight_follows_its_format(tmp_path):
    weight = np.random.default_rng(0).normal(size=(6, 6)).astype(np.float32)
    predictions = (toys()["concept_logits"] @ weight).argmax(axis=1)
    path = write_npz(tmp_path / "a.npz", predictions=predictions, class_names=None)
    for stored, right, wrong in ((weight, "npz", "safetensors"), (weight.T.copy(), "safetensors", "npz")):
        np.savez(tmp_path / "head.npz", weight=stored)
        save_file({"weight": stored}, tmp_path / "head.safetensors")
        head = check(path, head_path=tmp_path / f"head.{right}", head_inputs="logits").head
        np.testing.assert_array_equal(head.weight, weight)
        with pytest.raises(ValueError, match="transposed"):
            check(path, head_path=tmp_path / f"head.{wrong}", head_inputs="logits")


def test_only_a_lone_linear_layer_is_a_head(tmp_path):
    path, head = write_npz(tmp_path / "a.npz"), tmp_path / "head.safetensors"
    save_file({"0.weight": WEIGHT, "2.weight": WEIGHT}, head)
    with pytest.raises(ValueError, match="one linear layer"):
        check(path, head_path=head, head_inputs="hard")
    head.write_bytes(head.read_bytes()[:-9])
    with pytest.raises(ValueError, match="truncated"):
        check(path, head_path=head, head_inputs="hard")


def test_separate_files_are_matched_by_concept_name(tmp_path):
    np.savez(
        tmp_path / "head.npz", head_weight=WEIGHT[::-1], head_inputs="hard", concept_names=CONCEPTS[::-1]
    )
    (tmp_path / "train.csv").write_text(
        ",".join(f"true:{name}" for name in CONCEPTS[::-1]) + "\n1,0,0,0,0,0\n"
    )
    (tmp_path / "classes.txt").write_text("\r\n".join(CLASSES) + "\r\n\r\n")
    arguments = read_audit_arguments(
        write_csv(tmp_path / "a.csv"),
        head_path=tmp_path / "head.npz",
        training_path=tmp_path / "train.csv",
        class_names_path=tmp_path / "classes.txt",
    )
    np.testing.assert_array_equal(arguments["head"].weight, WEIGHT)
    assert arguments["training_concepts"].tolist() == [[0, 0, 0, 0, 0, 1]]
    assert arguments["class_names"] == CLASSES


def test_bfloat16_in_an_archive(tmp_path):
    logits = toys()["concept_logits"].astype(ml_dtypes.bfloat16)
    data = check(write_npz(tmp_path / "a.npz", concept_logits=logits))
    np.testing.assert_array_equal(data.rows.logits, logits.astype(np.float32))
