"""ONNX Runtime's own operators, against its kernels."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from onnx_assay.core.errors import NoRuleError
from onnx_assay.operators.registry import RULES
from tests.operators.support import (
    ORT,
    assert_close,
    assert_runtime_agrees,
    f32,
    floats,
    i32,
    i64,
    levels,
    on_oracle,
    on_runtime,
    one_node,
)
from tests.operators.test_attention import sparse
from tests.operators.test_experts import plain, quantised
from tests.operators.test_hybrid_layers import convolution, linear

U8, I8 = np.uint8, np.int8
_X, _IMAGE, _FILTERS = floats(2, 3, 16), floats(1, 2, 5, 5), floats(3, 2, 3, 3)
_ROW = [floats(16, seed=seed) for seed in range(3)]
_PROJECTION, _MASK = (floats(16, 48) / 4, floats(48)), i32([[1, 1, 1], [1, 1, 0]])
_QKV = [floats(2, 3, 16, seed=seed) for seed in range(3)]
_PAST = [floats(2, 2, 4, 8, seed=seed) for seed in range(2)]
_ANGLES = np.cos(floats(12, 8)), np.sin(floats(12, 8))
_IN, _OUT = (f32(0.05), U8(60)), (f32(0.04), U8(100))
_BYTES, _OCTETS = levels(U8, 1, 2, 4, 6), (np.arange(96) * 37 % 256).astype(U8)


def _node(op, *inputs, **attributes):
    return pytest.param(one_node(op, *inputs, domain=ORT, **attributes), id=op)


def _grouped(length, past, last, total, *more, **attributes):
    q, k, v = floats(2, length, 32), floats(2, length, 16), floats(2, length, 16, seed=1)
    cache = [floats(2, 1, past, 16, seed=seed) if past else None for seed in range(2)]
    inputs = q, k, v, *cache, i32(last), i32(total), *more
    return _node(
        "GroupQueryAttention", *inputs, num_heads=2, kv_num_heads=1, outputs=3, **attributes
    )


def _nibbles(*shape):
    return (levels(I8, *shape) // 8).astype(ml_dtypes.int4)


def _gathered(data, scales, *zeros, **attributes):
    indices, stored = i64([[3, -4, 1], [99, 2, -1]]), [0, 2, 3][: 2 + len(zeros)]
    inputs = data, indices, scales, *zeros
    return _node("GatherBlockQuantized", *inputs, stored=stored, block_size=16, **attributes)


def _quantised_softmax():
    sample = _node("QLinearSoftmax", _BYTES, *_IN, f32(1 / 256), U8(0), stored=[1])
    sample.values[0][0].graph.node[0].attribute.append(helper.make_attribute("opset", 13))
    return sample


FLOAT_SAMPLES = [
    _node(
        "Tokenizer",
        np.array(["a bc", "d"], object),
        mark=1,
        mincharnum=1,
        pad_value="#",
        separators=[" "],
    ),
    _node("FusedConv", _IMAGE, _FILTERS, floats(3), activation="Relu", pads=[1, 0, 1, 0]),
    _node(
        "FusedConv",
        _IMAGE,
        _FILTERS,
        None,
        floats(1, 3, 3, 3),
        activation="Clip",
        activation_params=[-1.0, 2.0],
    ),
    _node("FusedConv", _IMAGE, _FILTERS, activation="HardSigmoid", activation_params=[0.1, 0.4]),
    _node(
        "FusedGemm",
        floats(2, 4),
        floats(3, 4),
        floats(3),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.2,
    ),
    _node("FusedMatMul", floats(2, 4, 3), floats(5, 4), transA=1, transB=1, alpha=0.5),
    _node(
        "FusedMatMul",
        floats(3, 2, 6, 4),
        floats(5, 2, 6, 4),
        transBatchA=1,
        transBatchB=1,
        transB=1,
    ),
    _node("TransposeMatMul", floats(4, 3), floats(4, 5), transA=1),
    _node("Gelu", _X),
    _node("BiasGelu", _X, _ROW[0]),
    _node("FastGelu", _X, _ROW[0]),
    _node("QuickGelu", _X),
    _node("SkipLayerNormalization", _X, _QKV[1], *_ROW, outputs=["y", "", "", "sum"]),
    _node(
        "SkipSimplifiedLayerNormalization",
        _X,
        _QKV[1],
        *_ROW[:2],
        epsilon=0.1,
        outputs=["y", "", "", "sum"],
    ),
    _node(
        "EmbedLayerNormalization",
        i32([[4, 0, 2], [1, 1, 3]]),
        _MASK,
        floats(5, 16),
        floats(4, 16),
        floats(2, 16),
        *_ROW[:2],
        _MASK,
        outputs=3,
    ),
    *(
        _node("Attention", _X, *_PROJECTION, mask, num_heads=2)
        for mask in (None, _MASK, i32([3, 2]), i32([3, 3, 1, 0]))
    ),
    _node(
        "Attention",
        _X,
        *_PROJECTION,
        None,
        np.stack(_PAST),
        num_heads=2,
        unidirectional=1,
        scale=0.2,
        outputs=2,
    ),
    _node("Attention", _X, *_PROJECTION, None, None, floats(1, 2, 3, 3), num_heads=2),
    _node("Attention", _X, *_PROJECTION, num_heads=2, qkv_hidden_sizes=[12, 12, 24]),
    _node("MultiHeadAttention", *_QKV, floats(48), _MASK, floats(2, 1, 3, 3), num_heads=2),
    _node(
        "MultiHeadAttention",
        *_QKV,
        None,
        None,
        None,
        *_PAST,
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    _node("MultiHeadAttention", _X, *_PAST, num_heads=2),
    _node("RotaryEmbedding", floats(2, 3, 32), i64([[0, 1, 2], [5, 6, 9]]), *_ANGLES),
    _node(
        "RotaryEmbedding",
        floats(2, 2, 3, 20),
        i64([4]),
        *_ANGLES,
        interleaved=1,
        rotary_embedding_dim=16,
        num_heads=2,
    ),
    _node(
        "MRotaryEmbedding",
        _X,
        i64(levels(U8, 3, 2, 3) % 12),
        *_ANGLES,
        mrope_section=[4, 2, 2],
        num_heads=1,
    ),
    _node("GatedAdd", *_QKV[:2], floats(2, 3, 1)),
    _node("GatedRMSNorm", _X, floats(4), _QKV[1], epsilon=0.1),
    _node("GatedRMSNorm", _X, floats(16), _QKV[1], activation="sigmoid"),
    _node("LinearAttentionGate", _X, *_ROW[:2], _QKV[1], outputs=2),
    pytest.param(convolution(floats(2, 6, 3)), id="CausalConvWithState"),
    pytest.param(linear(), id="LinearAttention"),
    pytest.param(plain(k=2), id="MoE"),
    pytest.param(quantised(normalize_routing_weights=1), id="QMoE"),
    _grouped(3, 0, [2, 2], 3),
    _grouped(5, 0, [4, 4], 5, local_window_size=2, softcap=2.0),
    _grouped(1, 4, [4, 4], 5, *_ANGLES, do_rotary=1),
    _grouped(1, 4, [4, 4], 5, None, None, None, floats(2, 1, 1, 5), floats(2)),
    _node(
        "MatMulIntegerToFloat",
        levels(U8, 2, 4),
        levels(I8, 4, 3),
        f32(0.1),
        f32([1, 2, 3]),
        U8(9),
        I8([1, 0, 2]),
        floats(3),
    ),
    _node("DynamicQuantizeMatMul", _X, levels(I8, 16, 3), f32(0.01), I8(0), floats(3)),
    _node(
        "QAttention",
        levels(U8, 2, 3, 16),
        levels(I8, 16, 48),
        floats(48),
        f32(0.02),
        f32(0.01),
        _MASK,
        U8(64),
        I8(0),
        num_heads=2,
    ),
    _node(
        "QGemm",
        levels(U8, 2, 4),
        *_IN,
        levels(I8, 3, 4),
        f32(0.1),
        I8(0),
        i32([5, 6, 7]),
        transB=1,
        alpha=0.5,
    ),
    _node("DequantizeLinear", np.uint16([0, 60000]), f32(0.5), np.uint16(7)),
    _node(
        "MatMulNBits", floats(2, 40), levels(U8, 3, 3, 8) * 2, floats(9), K=40, N=3, block_size=16
    ),
    _node(
        "MatMulNBits",
        floats(2, 40),
        levels(U8, 3, 3, 8),
        floats(3, 3),
        levels(U8, 3, 2),
        None,
        floats(3),
        K=40,
        N=3,
        block_size=16,
    ),
    _node(
        "MatMulNBits",
        floats(2, 32),
        levels(U8, 3, 1, 32),
        floats(3, 1) / 50,
        K=32,
        N=3,
        block_size=32,
        bits=8,
    ),
    *(
        _node(
            "MatMulBnb4",
            floats(2, 33),
            _OCTETS[:50],
            floats(7),
            K=33,
            N=3,
            block_size=16,
            quant_type=kind,
        )
        for kind in (0, 1)
    ),
    _gathered(_OCTETS[:96].reshape(4, 24), floats(4, 3)),
    _gathered(_OCTETS[:96].reshape(4, 24), floats(4, 3), _OCTETS[9:17].reshape(4, 2)),
    _gathered(_OCTETS[:96].reshape(4, 24), floats(4, 2), _OCTETS[9:17].reshape(4, 2), bits=8),
    _gathered(_OCTETS[:32].reshape(4, 8), floats(4, 2), bits=2),
    _gathered(_nibbles(4, 20), floats(4, 2), _nibbles(4, 2)),
    _gathered(_nibbles(20, 4), floats(2, 4), quantize_axis=0, gather_axis=1),
    _gathered(_nibbles(20, 4), floats(2, 4), _nibbles(2, 4), quantize_axis=0),
    _node(
        "QEmbedLayerNormalization",
        i32([[4, 0, 2], [1, 1, 3]]),
        _MASK,
        *(levels(U8, *shape, 16) for shape in ([5], [4], [2], [], [])),
        _MASK,
        *f32([0.1, 0.2, 0.3, 0.01, 0.02]),
        *U8([60, 50, 40, 30, 20]),
        outputs=2,
    ),
]
LEVEL_SAMPLES = [
    _quantised_softmax(),
    _node("QuantizeLinear", _X, f32(0.001), np.int16(7)),
    _node("QGemm", levels(U8, 2, 4), *_IN, levels(I8, 4, 3), f32(0.01), I8(0), None, *_OUT),
    _node("QLinearAdd", _BYTES, *_IN, levels(U8, 6), *_OUT, *_OUT),
    _node("QLinearMul", _BYTES, *_IN, levels(U8, 6), *_OUT, *_OUT),
    _node("QLinearSigmoid", _BYTES, *_IN, f32(1 / 256), U8(0)),
    _node("QLinearLeakyRelu", _BYTES, *_IN, *_OUT, alpha=0.3),
    _node("QLinearAveragePool", _BYTES, *_IN, *_OUT, kernel_shape=[2, 2], channels_last=1),
    _node("QLinearGlobalAveragePool", _BYTES, *_IN, *_OUT),
    _node("QLinearConcat", *_OUT, _BYTES, *_IN, _BYTES, *_OUT, axis=1),
    _node("QLinearWhere", _BYTES > 64, _BYTES, *_IN, _BYTES, *_OUT, *_OUT),
    _node(
        "QLinearConv",
        _BYTES,
        *_IN,
        levels(I8, 3, 6, 2, 2),
        f32(0.002),
        I8(0),
        *_OUT,
        channels_last=1,
    ),
    _node("NhwcMaxPool", _BYTES, kernel_shape=[2, 2]),
]
# Its kernel needs past and present in one buffer, so another test compares them.
SHARING_SAMPLES = [pytest.param(sparse(1, [5, 3], 5), id="SparseAttention")]
EIGHT_BIT_SAMPLES = [
    _node(
        "DynamicQuantizeLSTM",
        floats(5, 3, 16),
        levels(dtype, 2, 16, 32),
        levels(dtype, 2, 8, 32),
        floats(2, 64),
        i32([5, 2, 4]),
        floats(2, 3, 8) / 2,
        floats(2, 3, 8, seed=1),
        floats(2, 24) / 4,
        *(abs(floats(*shape)) / 200, np.full(shape, zero, dtype)) * 2,
        hidden_size=8,
        direction="bidirectional",
        outputs=3,
    )
    for dtype, zero, shape in ((U8, 60, [2]), (I8, 0, [2, 32]))
]


@pytest.mark.parametrize("sample", FLOAT_SAMPLES)
def test_a_float_result_agrees(sample):
    assert_runtime_agrees(*sample)


@pytest.mark.parametrize("sample", LEVEL_SAMPLES)
def test_a_quantised_result_agrees_but_for_ties(sample):
    (ours,), (theirs,) = on_oracle(*sample), on_runtime(*sample)
    assert_close(ours, theirs, rtol=0, atol=1)
    assert (ours == theirs).mean() >= 0.8


@pytest.mark.parametrize("sample", EIGHT_BIT_SAMPLES)
def test_a_result_of_activations_in_eight_bits_agrees_to_their_step(sample):
    assert_runtime_agrees(*sample, atol=0.02)


@pytest.mark.parametrize("op", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_the_norms_that_it_saves_in_old_opsets_agree(op):
    assert_runtime_agrees(*one_node(op, _X, _ROW[0], opset=11, epsilon=0.1))


def test_every_rule_has_a_sample():
    samples = FLOAT_SAMPLES + LEVEL_SAMPLES + SHARING_SAMPLES + EIGHT_BIT_SAMPLES
    sampled = {sample.id for sample in samples}
    assert {name for domain, name in RULES if domain == ORT} == sampled


@pytest.mark.parametrize(
    ("inputs", "attributes", "cause"),
    [
        ([_X, _X, _X], {}, "too many positional arguments"),
        ([None, _X], {}, "its input 'x' is left out"),
        ([_X], {"flavour": 1}, "does not handle the attribute 'flavour'"),
    ],
)
def test_a_node_that_its_rule_does_not_fit_is_not_judged(inputs, attributes, cause):
    with pytest.raises(NoRuleError, match=cause):
        on_oracle(*one_node("FastGelu", *inputs, domain=ORT, **attributes))
