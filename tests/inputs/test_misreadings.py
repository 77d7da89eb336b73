"""Inputs that are easily misread, each with its right value or its refusal."""

import shlex
import tracemalloc

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from safetensors.numpy import save_file

import cbslice_jax as cb
from cbslice_jax._inputs import values
from cbslice_jax._inputs.classes import class_indices, find_classes, read_column
from cbslice_jax._inputs.dataset import align, check_dataset
from cbslice_jax._inputs.files.columns import Naming
from cbslice_jax._inputs.files.heads import read_model_head, read_npz_head
from cbslice_jax._inputs.files.reading import read_audit_arguments, read_rows

RNG = np.random.default_rng(0)
LOGITS, WEIGHT = np.float32(RNG.normal(0, 4, (200, 12)).round(2)), np.float32(RNG.normal(size=(12, 4)))
LABELS, TRUTH = (LOGITS @ WEIGHT).argmax(1), RNG.integers(2, size=(200, 12))
ALPHABETICAL, NAMES = sorted(range(12), key=str), list("qwertyuiopas")


def frame(template, array, order=range(12)):
    return pd.DataFrame({template.format(number): array[:, number] for number in order})


def read_text(tmp_path, text):
    (tmp_path / "a.tsv").write_text(text)
    return read_rows(tmp_path / "a.tsv")


@pytest.mark.parametrize(
    ("names", "weight"), [(NAMES, WEIGHT), (None, WEIGHT), (None, WEIGHT[ALPHABETICAL])], ids=range(3)
)
def test_numbered_columns_meet_their_own_weights(tmp_path, names, weight):
    frame("c{}", LOGITS, ALPHABETICAL).assign(label=LABELS).to_csv(tmp_path / "a.csv", index=False)
    np.savez(tmp_path / "head.npz", head_weight=weight, head_inputs="logits")
    naming = Naming(patterns={"logit": "c*"}, concept_names=names)
    arguments = read_audit_arguments(tmp_path / "a.csv", naming=naming, head_path=tmp_path / "head.npz")
    del arguments["metadata"], arguments["image_folder"]
    data = check_dataset(**arguments)
    place = data.concept_names.index(names[10] if names else "10")
    np.testing.assert_array_equal(data.rows.logits[:, place], LOGITS[:, 10])
    np.testing.assert_array_equal(data.head.weight[place], WEIGHT[10])
    assert not data.is_error.any()


def test_a_function_that_takes_numbered_columns_in_another_order_is_refused():
    head, names = cb.Head(lambda row: row @ WEIGHT, inputs="logits"), [f"c{i}" for i in ALPHABETICAL]
    with pytest.raises(ValueError, match="'c11' stands before 'c2'"):
        check_dataset(head, LOGITS[:, ALPHABETICAL], None, LABELS, concept_names=names)


def test_numbered_columns_of_frames_get_their_names_by_number():
    logits, concepts = frame("c{}", LOGITS, ALPHABETICAL), pd.DataFrame(TRUTH, columns=NAMES).iloc[:, ::-1]
    found = align(None, NAMES, frame("t{}", TRUTH, ALPHABETICAL), concept_logits=logits, concepts=concepts)
    np.testing.assert_array_equal(found["concept_logits"], LOGITS)
    np.testing.assert_array_equal(found["concepts"], TRUTH)
    np.testing.assert_array_equal(found["training_concepts"], TRUTH)


def test_numbered_layers_run_in_the_order_of_their_numbers(tmp_path):
    first, second = np.ones((12, 8), np.float32), np.ones((8, 12), np.float32)
    save_file({"net.2.weight": first, "net.10.weight": second}, tmp_path / "a.safetensors")
    stored = read_model_head(tmp_path / "a.safetensors", 12, (), can_check=True)
    assert (stored["head_weight"].shape, "head_hidden_weight" in stored) == ((12, 8), False)


@pytest.mark.parametrize("cell", ["1,5;-2,25", "[1,5 -2,25]", "[1,5, -2,25]", "1,5|-2,25", "1.5,-2.25"])
def test_decimal_commas_in_a_list(tmp_path, cell):
    arrays = read_text(tmp_path, f"label\tconcept_logits\tconcepts\n0\t{cell}\t1,0\n")
    assert (arrays["concept_logits"].tolist(), arrays["concepts"].tolist()) == ([[1.5, -2.25]], [[1, 0]])


def test_commas_as_both_mark_and_separator_are_refused(tmp_path):
    with pytest.raises(ValueError, match="decimal marks or separators"):
        read_text(tmp_path, "label\tconcept_logits\n0\t1,5,-2,25\n")


def refusal(tmp_path, *parts, **options):
    pd.concat(parts, axis=1).to_csv(tmp_path / "a.csv", index=False, **options)
    with pytest.raises(ValueError, match="no header names") as error:
        read_rows(tmp_path / "a.csv")
    listing, _, proposal = str(error.value).partition("fit: ")
    words = shlex.split(proposal)
    return listing, dict(zip(words[::2], words[1::2], strict=True))


OUTPUTS, HARD = frame("c{}_logit", LOGITS), np.int32(LOGITS > 0)
PROPOSALS = {
    "hard outputs": ([OUTPUTS, frame("c{}_pred", HARD)], {"--logits": "c*_logit"}),
    "hard outputs named like annotations": ([OUTPUTS, frame("attr_{}", HARD)], {"--logits": "c*_logit"}),
    "hard outputs and annotations": (
        [OUTPUTS, frame("c{}_hard", HARD), frame("c{}_gt", TRUTH)],
        {"--logits": "c*_logit", "--true": "c*_gt"},
    ),
    "two models": ([frame("old_logit_{}", LOGITS), frame("new_logit_{}", LOGITS)], {}),
    "a pattern that catches more": ([frame("c{}", LOGITS), pd.DataFrame({"city": ["Rome"] * 200})], {}),
    "a confidence": (
        [pd.DataFrame({"pred_confidence": RNG.random(200), "y": LABELS, "y_hat": LABELS})],
        {"--label": "y", "--prediction": "y_hat"},
    ),
}


@pytest.mark.parametrize("case", PROPOSALS)
@pytest.mark.parametrize("dialect", [{}, {"sep": ";", "decimal": ","}], ids=["points", "commas"])
def test_only_what_is_certain_is_proposed(tmp_path, case, dialect):
    parts, expected = PROPOSALS[case]
    assert refusal(tmp_path, *parts, **dialect)[1] == expected


def test_a_data_row_is_not_taken_for_the_header(tmp_path):
    notes = pd.DataFrame({"y": "text", "note": ["a; b; c; d, label"] * 200})
    listing, options = refusal(tmp_path, notes, frame("{}", LOGITS))
    assert "'y', 'note', '0', '1'" in listing
    assert options == {"--label": "y"}
    listing, options = refusal(tmp_path, notes, OUTPUTS, header=False)
    assert ("seems to have no header" in listing, options) == (True, {})


def tensors(array):
    return pa.FixedShapeTensorArray.from_numpy_ndarray(np.ascontiguousarray(array))


def test_arrow_tensor_columns(tmp_path):
    pixels = RNG.integers(256, size=(200, 4, 4, 3), dtype=np.uint8)
    columns = {
        "concept_logits": LOGITS,
        "concepts": TRUTH[:, None],
        "label": LABELS[:, None],
        "image": pixels,
    }
    path = tmp_path / "a.parquet"
    pyarrow.parquet.write_table(pa.table({name: tensors(each) for name, each in columns.items()}), path)
    arrays = read_rows(path)
    np.testing.assert_array_equal(arrays["concept_logits"], LOGITS)
    np.testing.assert_array_equal(arrays["concepts"], TRUTH)
    np.testing.assert_array_equal(arrays["labels"].astype(int), LABELS)
    np.testing.assert_array_equal(np.stack(arrays["images"]), pixels)
    pyarrow.parquet.write_table(pa.table({"concept_logits": tensors(LOGITS.reshape(200, 6, 2))}), path)
    with pytest.raises(ValueError, match="flat list of numbers"):
        read_rows(path)


def test_a_column_of_vectors_in_python():
    arrow = tensors(LOGITS)
    for column in (arrow, pa.chunked_array([arrow]), pd.Series(list(LOGITS))):
        np.testing.assert_array_equal(values.check_logits(column), LOGITS)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_fp8_weights(tmp_path, dtype):
    weight, scale = np.ascontiguousarray(WEIGHT.T).astype(dtype), np.float32([[1], [2], [3], [4]])
    path, expected = tmp_path / "a.safetensors", weight.astype(np.float32).T
    for extra, factor in (({}, 1), ({"fc.weight_scale": scale}, scale.T)):
        save_file({"fc.weight": weight, "fc.bias": np.ones(4, np.float32)} | extra, path)
        np.testing.assert_array_equal(read_model_head(path, 12, (), False)["head_weight"], expected * factor)
    save_file({"fc.weight": weight, "fc.weight_scale_inv": scale}, path)
    with pytest.raises(ValueError, match="dequantised"):
        read_model_head(path, 12, ["fc"], False)
    np.savez(tmp_path / "a.npz", head_weight=weight)
    with pytest.raises(ValueError, match="8-bit floats"):
        values.to_float32(read_npz_head(tmp_path / "a.npz", None, 12)["head_weight"], "head_weight")


@pytest.mark.parametrize("dtype", ["Int64", "Float32", "boolean", "string", "int64[pyarrow]"])
def test_the_values_of_nullable_columns(dtype):
    column = pd.Series([1, None, 0], dtype="Int64").astype(dtype)
    for given in (column.values, pd.DataFrame({"a": column, "b": column}).values):
        np.testing.assert_array_equal(values.check_annotations(given, "concepts")[:, 0], [1, np.nan, 0])
    assert read_column(column.dropna().values, "labels", 2).as_numbers().tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"row 1 .* needs a class"):
        read_column(column.values, "labels", 3)


def test_one_long_cell_takes_only_its_own_room():
    long = "x" * 20_000
    tracemalloc.start()
    read_column(["cat"] * 1999 + [long], "labels", 2000)
    values.check_names([*map(str, range(1999)), long], "concept_names")
    with pytest.raises(ValueError, match="at row 999"):
        values.check_annotations([["yes", "no"]] * 999 + [["no", long]], "concepts")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6


@pytest.mark.parametrize("codes", [[0, 1, 3, 4], [1, 2, 3, 4], [-1, 0, 1, 2], [0, 2, 1, 7]])
@pytest.mark.parametrize("dtype", [int, float, str])
def test_a_head_whose_classes_are_named_by_numbers(codes, dtype):
    truth = LABELS[LABELS < 3]
    for labels in (np.array(codes)[truth], truth):
        column = read_column(labels.astype(dtype), "labels", len(truth))
        classes = find_classes(column, None, codes, truth, 4)
        np.testing.assert_array_equal(class_indices(column, classes, truth), truth)


def test_a_class_in_the_gap_is_refused():
    column = read_column(np.array([0, 1, 3, 2])[LABELS], "labels", 200)
    outputs = LABELS % 3
    with pytest.raises(ValueError, match=r"'2' .* not among the 4 classes"):
        class_indices(column, find_classes(column, None, [0, 1, 3, 4], outputs, 4), outputs)


def test_without_a_head_labels_and_predictions_are_read_alike():
    labels, predictions = read_column([0, 1, 3, 4], "labels", 4), read_column([0, 1, 3, 3], "predictions", 4)
    classes = find_classes(labels, predictions, [0, 1, 3, 4], None, None)
    assert class_indices(predictions, classes).tolist() == [0, 1, 2, 2]


def test_new_names_do_not_turn_class_numbers_into_indices(tmp_path):
    np.savez(tmp_path / "a.npz", concept_logits=LOGITS, labels=np.array([0, 1, 3])[LABELS % 3])
    np.savez(tmp_path / "head.npz", head_weight=WEIGHT, head_inputs="logits", class_names=[0, 1, 3, 4])
    (tmp_path / "classes.txt").write_text("a\nb\nc\nd\n")
    with pytest.raises(ValueError, match="named by numbers"):
        read_audit_arguments(
            tmp_path / "a.npz", head_path=tmp_path / "head.npz", class_names_path=tmp_path / "classes.txt"
        )


def test_numbered_columns_whose_order_the_labels_do_not_show_are_refused():
    head, names = cb.LinearHead(WEIGHT, inputs="logits"), [f"c{i}" for i in ALPHABETICAL]
    with pytest.raises(ValueError, match="labels do not show"):
        check_dataset(head, LOGITS[:, ALPHABETICAL], None, np.arange(200) % 4, concept_names=names)


def test_a_row_whose_words_match_a_pattern_is_not_the_header(tmp_path):
    (tmp_path / "a.csv").write_text('label,text,c0,c1\ncat,"a cat, cow, calf, cub, colt, crab",1.5,-2\n')
    arrays = read_rows(tmp_path / "a.csv", Naming(patterns={"logit": "c*"}))
    assert arrays["concept_logits"].tolist() == [[1.5, -2]]


def test_long_nullable_integers_stay_exact():
    column = pd.Series([10**17 + 1, None], dtype="Int64")
    for given in (column, column.values):
        first, second = values.check_column(given, "ids", 2).tolist()
        assert (str(first), np.isnan(second)) == (str(10**17 + 1), True)
