"""Inputs work as people save them, or get a message that names the cause."""

import io
import zipfile

import ml_dtypes
import numpy as np
import pytest

from onnx_assay import models
from onnx_assay.core.errors import InputError, LimitError

ONE = models.load("g (float[N,2] x) => (float[N,2] y) { y = Neg(x) }")
TWO = models.load("""g (float[N,2] "net/x:0", int64[N] ids) => (float[N,2] y) {
    y = Gather("net/x:0", ids)
}""")


def described(values):
    return {name: (value.dtype.name, value.tolist()) for name, value in values.items()}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("named", [True, False])
def test_arrays_in_default_types_fit_by_name_or_by_position(save, named, tmp_path):
    arrays = {"net/x:0": np.array([[0.5, 2]]), "ids": np.array([0], np.int32)}
    save(tmp_path / "in.npz", *(() if named else arrays.values()), **(arrays if named else {}))
    assert described(models.read_inputs(tmp_path / "in.npz", TWO)) == {
        "net/x:0": ("float32", [[0.5, 2]]),
        "ids": ("int64", [0]),
    }


@pytest.mark.parametrize(
    "array",
    [np.array([[1, 2]]), np.array([1.0, 2.0]), np.array([[1, 2]], ">f4")],
    ids=["integers", "no batch axis", "big-endian"],
)
def test_a_single_array_is_the_only_input(array, tmp_path):
    np.save(tmp_path / "in.npy", array)
    assert described(models.read_inputs(tmp_path / "in.npy", ONE)) == {"x": ("float32", [[1, 2]])}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ['{\r\n"x": [[1, "-inf"]]\r\n}', "[[1e0, -Infinity]]"])
def test_json_is_read_however_it_was_saved(text, encoding, tmp_path):
    path = tmp_path / "mes données.JSON"
    path.write_bytes(text.encode(encoding))
    assert described(models.read_inputs(path, ONE)) == {"x": ("float32", [[1, -np.inf]])}


def test_large_integers_keep_their_last_digit():
    assert models.conform_inputs({"ids": [2**62 + 1]}, TWO)["ids"].tolist() == [2**62 + 1]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"id": [0]}, "no input 'id'. Its inputs: 'net/x:0', 'ids'"),
        ({"arr_0": [0]}, "1 unnamed arrays were given for the 2 inputs"),
        ({"ids": [0.5]}, "holds 0.5, which its type int64 cannot hold"),
        ({"ids": [2**63]}, "cannot hold"),
        ({"ids": ["one"]}, "holds 'one', which is not a number"),
        ({"ids": [None]}, "holds None, which is not a number"),
        ({"net/x:0": [[1e300, 0]]}, "float32 cannot hold"),
        ({"net/x:0": [[1, 2], [3]]}, "not a rectangular array"),
        ({"net/x:0": [[1, 2, 3]]}, r"shape \[1,3\], and the model takes \[N,2\]"),
        ([[0]], "a dict by name"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(given, words):
    with pytest.raises(InputError, match=words):
        models.conform_inputs(given, TWO)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("in.json", b'{"x": [[1, 2]],}', "line 1 column"),
        ("in.json", b'{"x": [[1, 2]], "x": [[3, 4]]}', "'x' is given twice"),
        ("in.json", b"", "damaged"),
        ("in.npz", b"PK\x03\x04", "damaged"),
        ("in.npy", b"", "damaged"),
        ("in.csv", b"1,2", "inputs are a .npz"),
    ],
)
def test_a_bad_file_is_named(name, content, words, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{words}"):
        models.read_inputs(tmp_path / name, ONE)


def test_a_pickled_array_is_never_loaded(tmp_path):
    np.savez(tmp_path / "in.npz", x=np.array([[1, 2]], object))
    with pytest.raises(InputError, match="pickled objects, which are never loaded"):
        models.read_inputs(tmp_path / "in.npz", ONE)


def test_an_array_that_claims_terabytes_is_refused(tmp_path):
    header = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 2)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(tmp_path / "in.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(LimitError, match="tensor_bytes"):
        models.read_inputs(tmp_path / "in.npz", ONE)


def test_a_test_data_set_keeps_every_kind_of_value(tmp_path):
    model = models.load("""g (int4[3] n, string[1] s, seq(float[1]) q, optional(float[1]) o,
        optional(float[1]) empty, map(string, float) m) => (int4[3] y) { y = Identity(n) }""")
    given = {"n": [1, -8, 7], "s": ["é"], "q": [[1], [2]], "o": [3], "empty": None, "m": {"a": 4}}
    inputs = models.conform_inputs(given, model)
    models.write_test_data_set(tmp_path / "set", model, inputs, {"y": inputs["n"]})
    assert repr(models.read_inputs(tmp_path / "set", model)) == repr(inputs)


def test_outputs_load_with_numpy_alone(tmp_path):
    half = np.array([0.5], ml_dtypes.bfloat16)
    values = {"file": half, "a/b:0": np.array(["é"], object), "q": [half], "none": None}
    models.write_outputs(tmp_path / "out.npz", values)
    with np.load(tmp_path / "out.npz") as saved:
        lists = {name: array.tolist() for name, array in saved.items()}
    assert lists == {"file": [0.5], "a/b:0": ["é"], "q/0": [0.5]}
