"""Samples of versions that no node case fits: (operator, version, model and feeds, outputs).

The outputs are worked out from the text. None stands for ONNX Runtime's.
"""

import numpy as np
import onnx

from tests.operators.support import f32, floats, i64, one_node


def _node(op, version, *inputs, gives=None, **attributes):
    opset = attributes.pop("opset", version)
    return op, version, one_node(op, *inputs, opset=opset, **attributes), gives


def _text(op, version, graph, gives=None, opset=None, **feeds):
    header = f'<ir_version: 10, opset_import: ["" : {opset or version}]> '
    return op, version, (onnx.parser.parse_model(header + graph), feeds), gives


_SEQUENCES = """g (float[2] a, float[2] b, int64 at)
    => (float[2] item, int64 count, float[2, 2] joined, int64 none) {
    three = SequenceConstruct (a, b, a)
    item = SequenceAt (three, at)
    two = SequenceErase (three, at)
    count = SequenceLength (two)
    joined = ConcatFromSequence <axis = 1, new_axis = 1> (two)
    empty = SequenceEmpty ()
    none = SequenceLength (empty)
}"""
_OPTIONALS = """g (float[2] a) => (float[2] content, bool has) {
    some = Optional (a)
    content = OptionalGetElement (some)
    nothing = Optional <type = float[2]> ()
    has = OptionalHasElement (nothing)
}"""
_LOOP = """g (int64 n, bool go, float[1] x) => (float[1] last, float[3, 1] all) {
    last, all = Loop (n, go, x) <body = b (int64 i, bool c, float[1] v)
        => (bool d, float[1] w, float[1] row) {
        d = Identity (c)
        w = Add (v, v)
        row = Identity (v)
    }>
}"""
_PAIR, _IMAGE = f32([[[[1, 2]]]]), floats(2, 3, 6, 7)
_BOXES = f32([[0, 0, 5, 4], [1.3, 0.6, 9, 3.5], [3, 3, 3, 3]])
_ROIS = np.concatenate([f32([[0], [1], [1]]), _BOXES], 1)

BY_HAND = [
    _node(
        "Add",
        6,
        f32([[1, 2], [3, 4]]),
        f32([10, 20]),
        broadcast=1,
        axis=0,
        gives=[f32([[11, 12], [23, 24]])],
    ),
    _node(
        "BatchNormalization",
        1,
        _PAIR,
        f32([3]),
        f32([1]),
        f32([1]),
        f32([4]),
        epsilon=0.0,
        is_test=1,
        consumed_inputs=[0, 0, 0, 1, 1],
        gives=[f32([[[[1, 2.5]]]])],
    ),
    _node(
        "BatchNormalization",
        7,
        _IMAGE,
        *(abs(floats(3, 6, 7, seed=i)) for i in range(4)),
        spatial=0,
    ),
    _node("Cast", 1, f32([1.7, -1.7]), to="INT64", gives=[i64([1, -1])]),
    _node("DepthToSpace", 1, floats(1, 8, 2, 3), blocksize=2, opset=7),
    _node(
        "GroupNormalization",
        18,
        f32([[[1], [3], [0], [8]]]),
        f32([1, 2]),
        f32([0, 1]),
        num_groups=2,
        epsilon=0.0,
        gives=[f32([[[-1], [1], [-1], [3]]])],
    ),
    _node("LpPool", 1, f32([[[3, -4, 0]]]), kernel_shape=[2], p=2.0, gives=[f32([[[5, 4]]])]),
    _node("MaxRoiPool", 1, _IMAGE, _ROIS, pooled_shape=[2, 3], spatial_scale=0.9, opset=7),
    _node(
        "MaxRoiPool",
        22,
        f32([[[[1, 5, 2, 3]]]]),
        f32([[0, 0, 0, 3, 0]]),
        pooled_shape=[1, 2],
        gives=[f32([[[[5, 3]]]])],
    ),
    _node("Pad", 1, f32([1, 2]), paddings=[1, 0], value=7.0, gives=[f32([7, 1, 2])]),
    _node("PRelu", 6, f32([[[-1, 1], [-1, 1]]]), f32([2, 3]), gives=[f32([[[-2, 1], [-3, 1]]])]),
    _node("Reshape", 1, f32([[1, 2]]), shape=[-1, 1], gives=[f32([[1], [2]])]),
    _node("Resize", 10, _IMAGE, f32([1, 1, 2, 1.5])),
    _node("Resize", 10, _IMAGE, f32([1, 1, 0.6, 1.5]), mode="linear"),
    _node("Resize", 11, _IMAGE, f32([]), f32([]), i64([2, 3, 4, 9]), mode="cubic"),
    _node(
        "Resize",
        11,
        _IMAGE,
        f32([]),
        f32([1, 1, 0.5, 2]),
        coordinate_transformation_mode="tf_half_pixel_for_nn",
    ),
    _node("RoiAlign", 10, _IMAGE, _BOXES, i64([0, 1, 1]), output_height=2, output_width=3),
    _node("Scatter", 11, f32([1, 2, 3]), i64([-1]), f32([9]), gives=[f32([1, 2, 9])]),
    _node("Tile", 1, f32([[1, 2]]), f32(2), f32(1), gives=[f32([[1, 2, 1, 2]])]),
    _node("TopK", 1, floats(3, 5), k=2, outputs=2, opset=7),
    _node("Upsample", 1, _PAIR, height_scale=1.0, width_scale=2.0, gives=[f32([[[[1, 1, 2, 2]]]])]),
    _node("Upsample", 7, _IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode="linear"),
    _node("Upsample", 10, _PAIR, f32([1, 1, 1, 2]), gives=[f32([[[[1, 1, 2, 2]]]])]),
    _text("Loop", 1, _LOOP, opset=7, n=i64(3), go=np.array(True), x=f32([1])),
    _text("Optional", 15, _OPTIONALS, a=floats(2)),
    _text("Optional", 28, _OPTIONALS, gives=[floats(2), False], a=floats(2)),
    *(
        _text(op, 11, _SEQUENCES, a=f32([1, 2]), b=f32([3, 4]), at=i64(-3))
        for op in (
            "ConcatFromSequence",
            "SequenceAt",
            "SequenceConstruct",
            "SequenceEmpty",
            "SequenceErase",
            "SequenceLength",
        )
    ),
]
