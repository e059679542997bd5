"""Combinations of attributes that the node cases leave out, against ONNX Runtime and PyTorch."""

from itertools import product

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.operators.support import (
    assert_close,
    assert_runtime_agrees,
    f32,
    floats,
    i32,
    i64,
    levels,
    on_oracle,
    one_node,
)

IMAGE = floats(2, 4, 7, 8)
PLACEMENTS = [
    {"pads": [1, 0, 2, 1]},
    {"strides": [2, 3], "pads": [0, 1, 1, 1]},
    {"dilations": [2, 1], "strides": [1, 2]},
    {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
    {"auto_pad": "SAME_LOWER", "strides": [2, 1]},
    {"auto_pad": "VALID", "strides": [2, 2]},
]


@pytest.mark.parametrize(("placement", "group"), list(product(PLACEMENTS, [1, 2, 4])))
def test_convolutions(placement, group):
    assert_runtime_agrees(
        *one_node("Conv", IMAGE, floats(8, 4 // group, 3, 2), floats(8), group=group, **placement)
    )
    assert_runtime_agrees(
        *one_node(
            "ConvTranspose", IMAGE, floats(4, 2, 3, 3), floats(2 * group), group=group, **placement
        )
    )


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_depthwise_convolutions(placement):
    assert_runtime_agrees(*one_node("Conv", IMAGE, floats(4, 1, 3, 2), group=4, **placement))


@pytest.mark.parametrize("output_shape", [[13, 15], [14, 16], [15, 17], [16, 18]])
def test_the_output_shape_of_a_transposed_convolution(output_shape):
    assert_runtime_agrees(
        *one_node(
            "ConvTranspose", IMAGE, floats(4, 1, 3, 3), strides=[2, 2], output_shape=output_shape
        )
    )


@pytest.mark.parametrize(("placement", "ceil_mode"), list(product(PLACEMENTS[:5], [0, 1])))
def test_pools(placement, ceil_mode):
    window = {"kernel_shape": [3, 2], "ceil_mode": ceil_mode, **placement}
    for flag in (0, 1):
        assert_runtime_agrees(*one_node("MaxPool", IMAGE, outputs=2, storage_order=flag, **window))
        assert_runtime_agrees(*one_node("AveragePool", IMAGE, count_include_pad=flag, **window))
        assert_runtime_agrees(*one_node("LpPool", IMAGE, p=flag + 2, **window))


@pytest.mark.parametrize(
    "transform",
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"],
)
@pytest.mark.parametrize(
    "options",
    [
        *(
            {"nearest_mode": name}
            for name in ("floor", "ceil", "round_prefer_ceil", "round_prefer_floor")
        ),
        {"mode": "linear"},
        {"mode": "cubic"},
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
    ],
)
def test_resizing(transform, options):
    for target in ([f32([1, 1, 2, 0.75])], [f32([1, 1, 1.7, 3])], [None, i64([2, 4, 14, 1])]):
        assert_runtime_agrees(
            *one_node(
                "Resize", IMAGE, None, *target, coordinate_transformation_mode=transform, **options
            )
        )


def test_a_resized_length_follows_float32():
    assert on_oracle(*one_node("Resize", floats(10), None, f32([0.7])))[0].shape == (7,)


@pytest.mark.parametrize(
    ("op", "gates", "options"),
    [
        ("RNN", 1, {"activations": ["Relu", "Softsign"]}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1, "clip": 0.5}),
        ("LSTM", 4, {"clip": 0.5}),
        ("LSTM", 4, {"input_forget": 1}),
        (
            "LSTM",
            4,
            {
                "activations": ["HardSigmoid", "LeakyRelu", "Tanh"] * 2,
                "activation_alpha": [0.1, 0.2, 0.3, 0.4],
                "activation_beta": [0.5, 0.6],
            },
        ),
    ],
)
def test_recurrent_layers_in_both_directions_over_ragged_batches(op, gates, options):
    weights = floats(2, gates * 3, 2), floats(2, gates * 3, 3), floats(2, gates * 6)
    states = (
        [floats(2, 3, 3), floats(2, 3, 3, seed=1), floats(2, 9)]
        if op == "LSTM"
        else [floats(2, 3, 3)]
    )
    inputs = floats(4, 3, 2), *weights, i32([4, 1, 3]), *states
    assert_runtime_agrees(
        *one_node(
            op,
            *inputs,
            opset=14,
            outputs=3 if op == "LSTM" else 2,
            hidden_size=3,
            direction="bidirectional",
            **options,
        )
    )


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_padding_that_also_crops(mode):
    assert_runtime_agrees(*one_node("Pad", floats(5, 6), i64([2, -1, -1, 3]), opset=19, mode=mode))


@pytest.mark.parametrize(
    ("mode", "padding", "align"),
    list(product(["linear", "nearest", "cubic"], ["zeros", "border", "reflection"], [0, 1])),
)
def test_grid_sampling_agrees_with_pytorch(mode, padding, align):
    torch = pytest.importorskip("torch")
    grid, name = floats(2, 5, 6, 2) * 2, mode if mode == "nearest" else f"bi{mode}"
    expected = torch.nn.functional.grid_sample(
        torch.tensor(IMAGE), torch.tensor(grid), name, padding, bool(align)
    )
    sample = one_node(
        "GridSample", IMAGE, grid, mode=mode, padding_mode=padding, align_corners=align
    )
    assert_close(on_oracle(*sample), [expected.numpy()])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,bjk,kl->lbi", [(2, 3, 4), (2, 4, 5), (5, 2)]),
        ("iji,j", [(3, 2, 3), (2,)]),
        ("...a,...aB", [(2, 1, 3), (1, 4, 3, 2)]),
        ("ab,cb->", [(2, 1), (4, 3)]),
        (",i->i", [(), (3,)]),
    ],
)
def test_einsum_agrees_with_numpy(equation, shapes):
    inputs = [floats(*shape) for shape in shapes]
    assert_close(
        on_oracle(*one_node("Einsum", *inputs, equation=equation)),
        [np.asarray(np.einsum(equation, *inputs))],
    )


@pytest.mark.parametrize("length", [5, 8, 11])
def test_one_sided_transforms_agree_with_numpy(length):
    x = floats(2, 8, 2)
    spectrum = np.fft.rfft(x[..., 0], length)
    forward = on_oracle(*one_node("DFT", x[..., :1], i64(length), onesided=1))
    assert_close(forward, [f32(np.stack([spectrum.real, spectrum.imag], -1))])
    backward = on_oracle(*one_node("DFT", x, i64(length), onesided=1, inverse=1))
    assert_close(backward, [f32(np.fft.irfft(x[..., 0] + 1j * x[..., 1], length))[..., None]])


def test_a_signal_without_its_last_axis_is_real():
    assert_runtime_agrees(*one_node("STFT", floats(2, 20), i64(3), floats(8), i64(8)))


@pytest.mark.parametrize(
    ("name", "elements", "size"),
    [
        ("q4_0", 32, 18),
        ("q4_1", 32, 20),
        ("q5_0", 32, 22),
        ("q5_1", 32, 24),
        ("q8_0", 32, 34),
        ("q8_1", 32, 36),
        ("q2_k", 256, 84),
        ("q3_k", 256, 110),
        ("q4_k", 256, 144),
        ("q5_k", 256, 176),
        ("q6_k", 256, 210),
        ("q8_k", 256, 292),
        ("iq4_nl", 32, 18),
        ("iq4_xs", 256, 136),
        ("tq2_0", 256, 66),
        ("q1_0", 128, 18),
        ("q2_0", 64, 18),
        ("mxfp4", 32, 17),
    ],
)
def test_packed_formats_agree_with_the_reference(name, elements, size):
    payload = levels(np.uint8, 3 * size) * 2 + (levels(np.uint8, 3 * size, seed=1) & 1)
    model, feeds = one_node(
        "DequantizePacked", payload, opset=29, format=f"gguf:{name}", shape=[3, elements]
    )
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, feeds)
    assert_close(on_oracle(model, feeds), expected, atol=0)
