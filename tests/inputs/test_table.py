import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cbslice_jax._inputs.files import archive, delimited, table
from cbslice_jax._inputs.files.reading import read_rows

CLEAN = """\
label,prediction,logit:red,logit:round,true:red,true:round,text
cat,cat,1.5,-2.25,1,0,a cat
dog,cat,-1.125,3.5,0,1,café
None,dog,2,0.5,1,,NA
"""
HEADER, *LINES = CLEAN.splitlines()
SEMICOLONS = CLEAN.replace(",", ";")

SAVED_AS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": "\n".join(f'"{line}"' for line in CLEAN.splitlines())
    .replace(",", '","')
    .replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "title rows": "Prob: run 3, label\n\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "other letter case": CLEAN.replace("label,prediction,logit", "Label,PREDICTION,Logit").replace(
        "true:red", "TRUE:Red"
    ),
    "empty rows": "\n".join([HEADER, LINES[0], "", "  ", ",,,,,,", *LINES[1:], ",,,,,,", ""]),
    "spaces": CLEAN.replace(",", ", "),
    "names padded with NULs": CLEAN.replace("logit:red", "logit:red\0\0"),
    "extra columns": "\n".join(f"x,{line}," for line in CLEAN.splitlines()),
    "words": CLEAN.replace(",1,0,", ",Yes,no,").replace(",0,1,", ",FALSE,TRUE,").replace(",,", ",n/a,"),
    "typographic minus": CLEAN.replace("-", "−"),
    "annotations in another order": "\n".join(
        ",".join(np.array(line.split(","))[[5, 0, 1, 2, 3, 4, 6]]) for line in CLEAN.splitlines()
    ),
}


def read(tmp_path, text, name="rows.csv"):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return read_rows(tmp_path / name)


def assert_is_clean(arrays):
    np.testing.assert_array_equal(arrays["concept_logits"], [[1.5, -2.25], [-1.125, 3.5], [2, 0.5]])
    np.testing.assert_array_equal(arrays["concepts"], [[1, 0], [0, 1], [1, np.nan]])
    assert arrays["concept_names"] == ["red", "round"]
    assert list(arrays["labels"]) == ["cat", "dog", "None"]
    assert list(arrays["predictions"]) == ["cat", "cat", "dog"]
    assert list(arrays["texts"]) == ["a cat", "café", "NA"]


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    assert_is_clean(read(tmp_path, SAVED_AS[form]))


def test_a_table_of_many_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    text = "\n".join([HEADER, *[*LINES, " "] * 50])
    np.testing.assert_array_equal(read(tmp_path, text)["concept_logits"][:, 0], [1.5, -1.125, 2] * 50)
    with pytest.raises(ValueError, match="line 202, column 'logit:red'"):
        read(tmp_path, text + "\ncat,cat,x,1,1,1,")


def test_parquet(tmp_path, monkeypatch):
    (tmp_path / "rows.csv").write_text(CLEAN, encoding="utf-8")
    frame = pd.read_csv(tmp_path / "rows.csv", keep_default_na=False, na_values=[""])
    frame = frame.astype({"label": "category", "true:red": bool, "true:round": "Int8"})
    frame.assign(embedding=[[1], [2], [3]]).to_parquet(tmp_path / "rows.parquet")
    assert_is_clean(read_rows(tmp_path / "rows.parquet"))
    with pytest.raises(ValueError, match="truncated"):
        read(tmp_path, (tmp_path / "rows.parquet").read_bytes()[:-30], "cut.parquet")
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 50)
    with pytest.raises(ValueError, match="past the limit"):
        read_rows(tmp_path / "rows.parquet")


def test_parquet_with_whole_numbers_and_gaps_over_several_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "BATCH_ROWS", 2)
    columns = {"prob:red": pa.array([0, 1, 1], pa.uint8()), "true:red": pa.array([1, None, 0], pa.int8())}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "rows.parquet")
    arrays = read_rows(tmp_path / "rows.parquet")
    assert (arrays["concept_logits"][:, 0] > 0).tolist() == [False, True, True]
    np.testing.assert_array_equal(arrays["concepts"][:, 0], [1, np.nan, 0])


def test_parquet_with_binary_columns(tmp_path):
    key, png = uuid.UUID(int=2**127 + 5), b"\x89PNG"
    for images in ([png], [{"bytes": png, "path": None}]):
        columns = {"logit:a": [2.0], "id": pa.array([key.bytes], pa.uuid()), "image": images}
        pyarrow.parquet.write_table(pa.table(columns), tmp_path / "rows.parquet")
        arrays = read_rows(tmp_path / "rows.parquet")
        assert (arrays["ids"].tolist(), arrays["images"].tolist()) == ([str(key)], [png])


def test_an_index_that_pandas_keeps_in_the_metadata(tmp_path):
    frame = pd.DataFrame({"logit:a": [2.0, -1.0]}, pd.RangeIndex(10, 14, 2, name="id"))
    frame.to_parquet(tmp_path / "rows.parquet")
    assert read_rows(tmp_path / "rows.parquet")["ids"].tolist() == ["10", "12"]


def test_probabilities_become_logits(tmp_path):
    logits = read(tmp_path, "label,prob:a\n0,0\n0,0.75\n1,1.0000000000000002\n")["concept_logits"]
    np.testing.assert_allclose(logits[:, 0], [-np.inf, np.log(3), np.inf], rtol=1e-6)


REFUSED = {
    "is empty": "",
    "no rows": HEADER + "\n",
    "no header names the concepts": "a,b\n1,2\n",
    "not UTF-8": CLEAN.encode("cp1252"),
    "line 4 has 3 cells .* truncated": CLEAN[:-12],
    "logit:round has no true:round; true:ronud has no logit:ronud": CLEAN.replace("true:round", "true:ronud"),
    "mixes logit: and prob:": CLEAN.replace("logit:red", "prob:red"),
    "'logit:red' appears twice": CLEAN.replace("logit:round", "logit:red"),
    r"line 2, column 'prob:red' holds '1.5'. Probabilities lie within": CLEAN.replace("logit:", "prob:"),
    "line 3, column 'logit:round' holds '#DIV/0!'": CLEAN.replace("3.5", "#DIV/0!"),
    "line 3, column 'logit:round' holds 'NaN'": CLEAN.replace("3.5", "NaN"),
    "line 3, column 'logit:round' holds ''": CLEAN.replace("3.5", ""),
    "line 3, column 'true:red' holds 'maybe'": CLEAN.replace(",0,1,", ",maybe,1,"),
    "one decimal mark": SEMICOLONS.replace("3.5", "1,234"),
    "line 2 opens a quote": CLEAN.replace("a cat", '"a cat'),
    "on line 3 opens a quote": 'logit:a\ttrue:a\ttext\n1\tyes\tfine\n2\tno\t"Great film\n3\tno\tfine\n',
    "cell on line 2 opens a quote": 'label,text,logit:a\ncat,"tall,1\ndog,about 5",2\n',
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_table_is_explained(tmp_path, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, REFUSED[message])


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    rows=st.lists(
        st.tuples(st.floats(width=32, allow_nan=False), st.text('ab ,;"\n\té')), min_size=1, max_size=5
    ),
    dialect=st.sampled_from([(",", "."), (";", ","), ("\t", "."), (",", ",")]),
)
def test_what_pandas_writes_is_read_back(tmp_path_factory, rows, dialect):
    frame = pd.DataFrame(rows, columns=["logit:a", "text"])
    arrays = read(tmp_path_factory.getbasetemp(), frame.to_csv(sep=dialect[0], decimal=dialect[1]))
    assert arrays["concept_logits"][:, 0].tolist() == [number for number, _ in rows]
    assert arrays["texts"].tolist() == [text.strip() for _, text in rows]
