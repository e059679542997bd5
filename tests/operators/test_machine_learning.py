"""ai.onnx.ml, against ONNX Runtime and scikit-learn."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnx_assay import AssayError
from tests.operators.support import (
    ML,
    assert_close,
    assert_runtime_agrees,
    f32,
    floats,
    i64,
    model_of,
    on_oracle,
    on_rules,
    on_runtime,
    one_node,
    texts,
)

_X = np.concatenate([floats(20, 2), f32([[0.5, -0.25], [np.nan, 1], [0, np.nan]])])
_NODES = {
    "nodes_treeids": [0, 0, 0, 0, 0, 4, 4, 4, 5],
    "nodes_nodeids": [0, 1, 2, 3, 4, 0, 2, 1, 0],
    "nodes_modes": [
        "BRANCH_LEQ",
        "BRANCH_GT",
        "LEAF",
        "LEAF",
        "LEAF",
        "BRANCH_LT",
        "LEAF",
        "LEAF",
        "LEAF",
    ],
    "nodes_featureids": [0, 1, 0, 0, 0, 1, 0, 0, 0],
    "nodes_values": [0.5, -0.25, 0, 0, 0, -0.25, 0, 0, 0.0],
    "nodes_truenodeids": [1, 3, 0, 0, 0, 1, 0, 0, 0],
    "nodes_falsenodeids": [2, 4, 0, 0, 0, 2, 0, 0, 0],
    "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 1, 0, 0, 0],
}


def _votes(kind, ids, weights=(0.3, -1.5, 0.7, 0.25, 0.9, 0.1)):
    lists = [0, 0, 0, 4, 4, 5], [2, 3, 4, 1, 2, 0], ids, list(weights)
    names = (f"{kind}_{name}" for name in ("treeids", "nodeids", "ids", "weights"))
    return _NODES | dict(zip(names, lists, strict=True))


def _node(op, version, *inputs, **attributes):
    return op, version, one_node(op, *inputs, opset=version, domain=ML, **attributes)


def _on_map(op, table, key_type, **attributes):
    values = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [])
    x = helper.make_value_info("x", helper.make_map_type_proto(key_type, values))
    node = helper.make_node(op, ["x"], ["y"], domain=ML, **attributes)
    return op, 1, (model_of([node], [x], ["y"], {"": 22, ML: 1}), {"x": table})


def _reals(count, seed=0):
    return floats(count, seed=seed).tolist()


_REGRESSOR = _votes("target", [0, 1, 0, 1, 0, 1]) | {"n_targets": 2, "base_values": [1.0, 2.0]}
_CLASSIFIER = _votes("class", [0, 1, 2, 1, 0, 2]) | {
    "classlabels_strings": ["a", "b", "c"],
    "outputs": 2,
}
_BINARY = {"classlabels_int64s": [0, 1], "outputs": 2}
_SVM = {"kernel_params": [0.5, 1.0, 3.0], "support_vectors": _reals(8)}
_THREE = _SVM | {
    "vectors_per_class": [1, 2, 1],
    "coefficients": _reals(8, 1),
    "rho": _reals(3),
    "classlabels_ints": [3, 5, 7],
    "outputs": 2,
}
_TWO = _SVM | {
    "vectors_per_class": [2, 2],
    "coefficients": _reals(4),
    "rho": [0.1],
    "classlabels_ints": [3, 5],
    "outputs": 2,
}
_FINITE = _X[:20]

SAMPLES = [
    _on_map("CastMap", {3: 1.5, 1: 2.5}, onnx.TensorProto.INT64),
    _on_map(
        "CastMap",
        {3: 1.5, 1: 2.5},
        onnx.TensorProto.INT64,
        map_form="SPARSE",
        max_map=5,
        cast_to="TO_INT64",
    ),
    _on_map(
        "DictVectorizer",
        {"b": 1.5, "z": 2.5},
        onnx.TensorProto.STRING,
        string_vocabulary=["z", "a", "b"],
    ),
    _node("ArrayFeatureExtractor", 1, floats(4), i64([[2], [0]])),
    _node("CategoryMapper", 1, texts(["b", "x"]), cats_strings=["a", "b"], cats_int64s=[4, 9]),
    _node("CategoryMapper", 1, i64([[9, 1]]), cats_strings=["a", "b"], cats_int64s=[4, 9]),
    _node("FeatureVectorizer", 1, floats(2, 3), floats(2, 1), inputdimensions=[2, 2]),
    _node("Imputer", 1, _X, imputed_value_floats=[7.0, 8.0], replaced_value_float=np.nan),
    _node("Imputer", 1, i64([[1, 0]]), imputed_value_int64s=[7]),
    _node("LabelEncoder", 1, texts(["b", "x"]), classes_strings=["a", "b"]),
    _node("LabelEncoder", 2, f32([2, 1.5, 3]), keys_floats=[1.5, 2.0], values_int64s=[5, 6]),
    _node("LinearRegressor", 1, _FINITE, coefficients=_reals(6), intercepts=_reals(3), targets=3),
    *(
        _node(
            "LinearClassifier",
            1,
            _FINITE,
            coefficients=_reals(6),
            intercepts=_reals(3),
            classlabels_ints=[3, 5, 7],
            post_transform=name,
            outputs=2,
        )
        for name in ("NONE", "SOFTMAX", "LOGISTIC")
    ),
    *(
        _node("Normalizer", 1, np.concatenate([_FINITE, f32([[0, 0]])]), norm=name)
        for name in ("MAX", "L1", "L2")
    ),
    _node("OneHotEncoder", 1, f32([[4, 2, 9.5]]), cats_int64s=[9, 4]),
    _node("OneHotEncoder", 1, texts(["a", "x"]), cats_strings=["b", "a"]),
    _node("Scaler", 1, _FINITE, offset=[1.0, 2.0], scale=[3.0, 4.0]),
    *(
        _node(
            "SVMRegressor",
            1,
            _FINITE,
            **_SVM,
            n_supports=4,
            coefficients=_reals(4),
            rho=[0.1],
            kernel_type=name,
        )
        for name in ("LINEAR", "POLY", "RBF", "SIGMOID")
    ),
    _node(
        "SVMRegressor",
        1,
        _FINITE,
        coefficients=_reals(2),
        rho=[0.1],
        one_class=1,
        kernel_params=[0.0] * 3,
    ),
    _node("SVMClassifier", 1, _FINITE, **_THREE, kernel_type="RBF"),
    _node(
        "SVMClassifier",
        1,
        _FINITE,
        **_THREE,
        kernel_type="RBF",
        prob_a=_reals(3, 1),
        prob_b=_reals(3, 2),
    ),
    _node("SVMClassifier", 1, _FINITE, **_TWO, kernel_type="POLY"),
    _node("SVMClassifier", 1, _FINITE, **_TWO, prob_a=[-1.0], prob_b=[0.2]),
    *(
        _node("TreeEnsembleRegressor", version, _X, **_REGRESSOR, aggregate_function=name)
        for version in (1, 3)
        for name in ("SUM", "AVERAGE", "MIN", "MAX")
    ),
    *(
        _node("TreeEnsembleClassifier", version, _X, **_CLASSIFIER, post_transform=name)
        for version in (1, 3)
        for name in ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
    ),
    _node(
        "TreeEnsembleClassifier",
        3,
        _X,
        **_votes("class", [0] * 6, [0.3, 0.1, 0, 0.2, 0.4, 0.05]),
        **_BINARY,
    ),
    _node(
        "TreeEnsembleClassifier",
        3,
        _X,
        **_votes("class", [0] * 6),
        **_BINARY,
        post_transform="LOGISTIC",
        base_values=[-0.3],
    ),
    _node("TreeEnsembleClassifier", 5, _X, **_CLASSIFIER),
    _node("TreeEnsembleRegressor", 5, _X, **_REGRESSOR),
    _node("ZipMap", 1, floats(2, 2), classlabels_strings=["a", "b"]),
]


@pytest.mark.parametrize(
    ("name", "version", "sample"), SAMPLES, ids=[sample[0] for sample in SAMPLES]
)
def test_an_operator_agrees_with_onnx_runtime(name, version, sample):
    model, feeds = sample
    older = onnx.ModelProto.FromString(model.SerializeToString())
    older.opset_import[1].version = min(version, 3)  # Opset 5 deprecates them, and changes nothing.
    assert_close(on_rules(model, feeds), on_runtime(older, feeds))


def test_probit_is_the_normal_quantile():
    model, feeds = one_node(
        "LinearRegressor", f32([[0.975]]), domain=ML, coefficients=[1.0], post_transform="PROBIT"
    )
    assert on_oracle(model, feeds)[0].item() == pytest.approx(1.959964, rel=1e-5)


def test_a_double_threshold_keeps_its_digits():
    splits = numpy_helper.from_array(np.array(_NODES["nodes_values"]) - 1e-12)
    attributes = _REGRESSOR | {"nodes_values": None, "nodes_values_as_tensor": splits}
    assert_runtime_agrees(
        *one_node("TreeEnsembleRegressor", _X.astype(float), domain=ML, opset=3, **attributes)
    )


def test_a_tree_with_a_cycle_is_refused():
    attributes = _REGRESSOR | {"nodes_truenodeids": [1, 0, 0, 0, 0, 1, 0, 0, 0]}
    with pytest.raises(AssayError, match="must not have a cycle"):
        on_oracle(*one_node("TreeEnsembleRegressor", _X, domain=ML, **attributes))
