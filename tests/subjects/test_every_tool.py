"""What holds for each runtime and each transform alike."""

import numpy as np
import onnx
import pytest

from onnx_assay import models
from onnx_assay.subjects import SubjectUnsupported, resolve
from tests.known_cases import needs
from tests.systems import needs_links


def each(*specs):
    return pytest.mark.parametrize("spec", [pytest.param(s, marks=needs(s)) for s in specs])


each_runtime = each("ort", "onnx-reference", "openvino", "tract", "tvm", "iree", "opencv")
HEADER = '<ir_version: 8, opset_import: ["" : 18, "nobody" : 1]>'


@each(
    *("ort", "onnx-reference", "openvino", "tract", "tract,shapes=static"),
    *("tvm", "tvm:c", "tvm,mode=compiled", "tvm,shapes=static"),
    *("iree", "iree,shapes=static", "opencv"),
)
def test_names_free_sizes_scalars_and_shapes_survive(spec):
    model = models.load(f"""{HEADER}
        g (float[?] "b:0", float[?] "a/1", float unused, float k)
        => (float[?] "z/1", int64[1] size, float[?] minus, float square) {{
        "z/1" = Mul("a/1", k)  size = Shape("b:0")  minus = Neg("b:0")  square = Mul(k, k)
    }}""")
    for count in (3, 2):
        given = {"k": 2, "a/1": [1], "b:0": [5] * count, "unused": 0}
        outputs = resolve(spec).run(model, models.conform_inputs(given, model))
        lists = {name: value.tolist() for name, value in outputs.items()}
        assert lists == {"z/1": [2], "size": [count], "minus": [-5] * count, "square": 4}
        assert outputs["size"].dtype == np.int64


@each("ort", "onnx-reference")
def test_an_optional_comes_back_as_what_it_holds(spec, inputs):
    model = models.load(f"""{HEADER}
        g (float[3] x) => (optional(float[3]) y, optional(seq(float[3])) z) {{
        y = Optional(x)  items = SequenceConstruct(x)  z = Optional(items)
    }}""")
    outputs = resolve(spec).run(model, inputs)
    assert outputs["y"].tolist() == [1, 2, 3]
    assert [item.tolist() for item in outputs["z"]] == [[1, 2, 3]]


@each_runtime
def test_an_unknown_operator_is_unsupported(spec, inputs):
    model = models.load(f"{HEADER} g (float[3] x) => (float[3] y) {{ y = nobody.Knows(x) }}")
    with pytest.raises(SubjectUnsupported):
        resolve(spec).run(model, inputs)


@each("iree")
def test_a_type_that_is_said_to_be_unhandled_is_unsupported(spec):
    model = models.load(f"{HEADER} g () => (seq(float[]) y) {{ y = SequenceEmpty() }}")
    with pytest.raises(SubjectUnsupported, match="unhandled"):
        resolve(spec).run(model, {})


@each_runtime
def test_intermediate_values_can_be_observed(spec, inputs):
    model = models.load(f"{HEADER} g (float[3] x) => (float[3] y) {{ t = Neg(x) y = Add(t, t) }}")
    observed = {name: v.tolist() for name, v in resolve(spec).observe(model, inputs).items()}
    assert observed == {"t": [-1, -2, -3], "y": [-2, -4, -6]}


@pytest.fixture(params=["file", "memory", pytest.param("cache", marks=needs_links)])
def external(request, tmp_path):
    """`y = x * 2` with its weights in a file: as loaded, as changed, and behind a cache's links."""
    proto = onnx.parser.parse_model(
        f"{HEADER} g (float[1] x) => (float[512] y) {{ y = Mul(x, w) }}"
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.full(512, 2, np.float32), "w"))
    folder = tmp_path / "snapshots" / "main"
    folder.mkdir(parents=True)
    onnx.save(proto, folder / "model.onnx", save_as_external_data=True, location="model.data")
    if request.param == "cache":
        (tmp_path / "blobs").mkdir()
        for index, file in enumerate(list(folder.iterdir())):
            file.symlink_to(file.rename(tmp_path / "blobs" / str(index)))
    model = models.load(folder / "model.onnx")
    return model.with_proto(model.proto) if request.param == "memory" else model


@each_runtime
def test_a_runtime_finds_external_data(spec, external):
    handle, inputs = resolve(spec), {"x": np.array([3], np.float32)}
    assert handle.run(external, inputs)["y"].tolist() == [6] * 512
    assert handle.observe(external, inputs)["y"].tolist() == [6] * 512


def test_an_optimised_graph_shares_its_sources_external_data(external):
    assert resolve("ort").optimized(external).files() == external.files() - {external.path}


@each("onnxslim", "onnxsim", "onnxoptimizer", "onnxscript", "onnx-inliner", "onnx-convert:19")
def test_a_transform_keeps_external_data_external(spec, external):
    result = models.validate(resolve(spec).apply(external))
    assert result.has_external_data
    assert resolve("ort").run(result, {"x": np.array([3], np.float32)})["y"].tolist() == [6] * 512


@pytest.mark.parametrize(
    ("spec", "kind", "body"),
    [
        pytest.param(spec, kind, body, marks=needs(spec))
        for spec, kind, body in [
            ("ort", "double", "y = RNN <hidden_size = 1> (x, x, x)"),
            ("ort", "float", 's = Shape(x) y = Resize <exclude_outside = 1> (x, "", "", s)'),
            ("tract", "double", "y = HardSwish(x)"),
            (
                "tract",
                "float",
                "s = Squeeze(x) q = QuantizeLinear(x, s) y = Cast <to = 1> (q)",
            ),
            ("tract", "int64", "axes = ReduceMax <keepdims = 0> (x) y = ReduceProd(x, axes)"),
            ("tract", "uint32", "y = ReduceSum(x)"),
            ("tvm", "float", "wide = Flatten(x) y = LRN <size = 1> (wide)"),
            ("tvm", "int64", "y = Pow(x, x)"),
            ("tvm", "int64", "y = ReduceL2(x)"),
            ("openvino", "float", "y = GlobalLpPool(x)"),
        ]
    ],
)
def test_a_limit_that_the_tool_states_is_unsupported(spec, kind, body):
    model = models.load(f"{HEADER} g ({kind}[N,1,1] x) => ({kind}[] y) {{ {body} }}")
    with pytest.raises(SubjectUnsupported):
        resolve(spec).run(model, models.conform_inputs({"x": [[[1]]]}, model))


@each("tract,shapes=static")
def test_pinned_sizes_do_not_clash_with_the_shapes_of_inner_values(spec, inputs):
    text = "g (float[N] x) => (float[N] y) <float[N] t> { t = Abs(x) y = Neg(t) }"
    assert resolve(spec).run(models.load(HEADER + text), inputs)["y"].tolist() == [-1, -2, -3]


def test_a_conversion_that_the_older_opset_cannot_hold_is_unsupported():
    model = models.load("""<ir_version: 9, opset_import: ["" : 19]>
        g (float[2] x) => (float[4] y) <int64[2] p = {1, 1}> { y = Pad <mode = "wrap"> (x, p) }""")
    with pytest.raises(SubjectUnsupported):
        resolve("onnx-convert:18").apply(model)
