"""Attention and rotary embeddings, against ONNX Runtime and against the text of their schemas."""

from itertools import product

import numpy as np
import pytest
from onnx import TensorProto

from onnx_assay.core.answers import answering
from onnx_assay.operators import NodeError
from tests.operators.support import (
    ORT,
    assert_agrees_where_defined,
    assert_close,
    f32,
    floats,
    i32,
    i64,
    on_oracle,
    on_rules,
    on_runtime,
    one_node,
)

_TABLES = np.cos(floats(24, 8)), np.sin(floats(24, 8))
_OPTIONAL = "cos", "sin", "positions", "bias", "sinks", "k_scale", "v_scale"
_OPTIONAL += "q_norm", "k_norm", "query_lengths"


def grouped(length, held, ends, total, *, added=None, packed=False, past=None, **settings):
    """Four heads of 16 that share two, in a batch of one sample for each of `ends`."""
    batch, added = len(ends), length if added is None else added
    q, k, v = floats(batch, length, 64), *(floats(batch, added, 32, seed=seed) for seed in (1, 2))
    new = [np.concatenate([q, k, v], 2), None, None] if packed else [q, k, v]
    past = past or [None if held is None else floats(batch, 2, held, 16, seed=s) for s in (3, 4)]
    if settings.get("do_rotary"):
        settings = dict(zip(("cos", "sin"), _TABLES, strict=True)) | settings
    more = [settings.pop(name, None) for name in _OPTIONAL]
    inputs = *new, *past, i32(ends) - 1, i32(total), *more
    settings = {"outputs": 3, "num_heads": 4, "kv_num_heads": 2} | settings
    return one_node("GroupQueryAttention", *inputs, domain=ORT, **settings)


CALLS = {
    "prompt": (5, None, [5, 5], 5),
    "padded prompt": (5, 0, [5, 2], 5),
    "step": (1, 6, [7, 4], 7),
    "chunk": (3, 4, [7], 7),
    "prompt in a buffer": (4, 12, [4, 3], 4),
    "step in a buffer": (1, 12, [3, 9], 9),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_grouped_attention_with_any_options(call):
    random, (length, _, ends, total) = np.random.default_rng(call[3]), call
    choices = [
        {"packed": True},
        {"scale": 0.4},
        {"softcap": 1.5},
        {"local_window_size": 3},
        {"smooth_softmax": 1},
        {"sinks": floats(4)},
        {"bias": floats(1, 4, length, total)},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1},
        {"do_rotary": 1, "positions": random.integers(12, size=(len(ends), length))},
        {"qk_output": 1, "outputs": 4},
        {"qk_output": 2, "outputs": 4},
    ]
    mixtures = [
        {key: value for each in choices if random.random() < 0.4 for key, value in each.items()}
        for _ in range(6)
    ]
    for settings in [*choices, *mixtures, {"causal": 0}]:
        assert_agrees_where_defined(*grouped(*call, **settings))


@pytest.mark.parametrize("call", [(1, 5, [5, 3], 5), (3, 7, [7], 7), (3, 3, [3, 3], 3)])
@pytest.mark.parametrize("settings", [{}, {"do_rotary": 1, "local_window_size": 2}])
def test_with_no_new_keys_the_queries_are_the_last_tokens_of_the_past(call, settings):
    assert_agrees_where_defined(*grouped(*call, added=0, **settings))


@pytest.mark.parametrize("settings", [{}, {"positions": i64([[9, 2, 5], [1, 1, 7], [0, 3, 4]])}])
@pytest.mark.parametrize("total", [3, 10])
def test_padded_chunks_are_appended_without_their_padding(total, settings):
    ends = [3, 2, 1] if total == 3 else [7, 2, 5]
    lengths = i32([3, 1, 0])
    sample = grouped(3, 10, ends, total, query_lengths=lengths, do_rotary=1, **settings)
    assert_agrees_where_defined(*sample)


@pytest.mark.parametrize(("capacity", "length"), list(product([3, 5], [1, 2, 7])))
def test_a_windowed_cache_drops_its_oldest_tokens(capacity, length):
    for total in range(length, length + 8):
        settings = {"local_window_size": 3, "do_rotary": 1, "bias": floats(1, 1, length, total)}
        sample = grouped(length, capacity, [total], total, sliding_window_cache=1, **settings)
        assert_agrees_where_defined(*sample)


@pytest.mark.parametrize(("bits", "kind"), list(product([4, 8], ["PER_TENSOR", "PER_CHANNEL"])))
def test_a_quantised_cache(bits, kind):
    codes = np.random.default_rng(0).integers(256, size=(2, 1, 2, 4, 2 * bits))
    scale = (f32([1]) if kind == "PER_TENSOR" else 1 + abs(floats(1, 2, 1, 16))) * 3 / 2**bits
    settings = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    past = list(codes.astype(np.int8 if bits == 8 else np.uint8))
    sample = grouped(2, 4, [6], 6, past=past, k_scale=scale, v_scale=scale * 2, **settings)
    assert_agrees_where_defined(*sample)


def test_the_norms_of_queries_and_keys_come_before_the_rotation():
    weights = {"q_norm": floats(16), "k_norm": floats(16, seed=1)}
    fused = grouped(3, 0, [3], 3, do_rotary=1, qk_norm_epsilon=0.5, k_norm_epsilon=2.0, **weights)
    model, feeds = grouped(3, 0, [3], 3, do_rotary=1)
    for name, weight, epsilon in zip(("x0", "x1"), weights.values(), (0.5, 2), strict=True):
        heads = feeds[name].reshape(1, 3, -1, 16)
        heads = heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * weight
        feeds[name] = heads.reshape(1, 3, -1)
    assert_close(on_oracle(*fused), on_oracle(model, feeds))


def test_what_lies_in_padding_does_not_reach_a_real_token():
    model, feeds = grouped(4, 6, [4, 2], 4)
    clean = on_oracle(model, feeds)[0]
    for name in ("x0", "x1", "x2"):
        feeds[name][1, 2:] = np.nan
    feeds["x3"][:], feeds["x4"][:] = np.nan, np.inf
    assert_close(on_oracle(model, feeds)[0][:, :2], clean[:, :2])


def multi_head(*inputs, outputs=1, **attributes):
    model, feeds = one_node(
        "MultiHeadAttention", *inputs, domain=ORT, outputs=outputs, num_heads=2, **attributes
    )
    for scores in model.graph.output[3:]:  # Its type does not follow from the inputs.
        scores.type.tensor_type.elem_type = TensorProto.FLOAT
    return model, feeds


_QKV = [floats(2, 3, 16, seed=seed) for seed in range(3)]
_PAST = [floats(2, 2, 6, 8, seed=seed) for seed in range(2)]
_PROJECTION = _QKV[0], floats(16, 48) / 4, floats(48)


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize(
    "mask",
    [
        None,
        i32([9, 4]),
        i32([9, 4, 0, 3, 6, 0, 9, 18]),
        i32(floats(2, 9) > -1),
        i32(floats(2, 3, 9) > -1),
    ],
)
def test_attention_over_a_past_with_each_form_of_mask(mask, unidirectional):
    bias, settings = floats(1, 2, 3, 9), {"unidirectional": unidirectional, "scale": 0.3}
    inputs = *_QKV, floats(48), mask, bias, *_PAST
    assert_agrees_where_defined(*multi_head(*inputs, outputs=4, **settings))
    inputs = *_PROJECTION, mask, np.stack(_PAST)
    sample = one_node("Attention", *inputs, domain=ORT, num_heads=2, outputs=2, **settings)
    assert_agrees_where_defined(*sample)


@pytest.mark.parametrize(("length", "beams"), [(1, False), (3, False), (1, True)])
def test_multi_head_attention_in_a_shared_buffer(length, beams):
    origins = i32([[[1, 0, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1]]]) if beams else None
    inputs = *(x[:, :length] for x in _QKV), None, None, None, *_PAST, i32([3]), origins
    assert_agrees_where_defined(*multi_head(*inputs, outputs=3, unidirectional=1))


def test_packed_inputs_of_multi_head_attention_mean_what_separate_ones_do():
    expected, heads = on_oracle(*multi_head(*_QKV)), [x.reshape(2, 3, 2, 8) for x in _QKV]
    assert_close(on_oracle(*multi_head(np.stack(heads, 3))), expected)
    assert_close(on_oracle(*multi_head(_QKV[0], np.stack(heads[1:], 3))), expected)


def projected(*inputs, num_heads=2, **attributes):
    return one_node("Attention", *inputs, domain=ORT, num_heads=num_heads, **attributes)


def test_a_shared_buffer_and_a_square_mask_mean_what_their_used_parts_do():
    square, past = i32(floats(2, 1, 6, 6) > -1), np.stack(_PAST)
    y, present = on_oracle(
        *projected(*_PROJECTION, square[:, 0, 2:5, :5], past[:, :, :, :2], outputs=2)
    )
    inputs = *_PROJECTION, square, past, None, i32([2])
    found = on_oracle(*projected(*inputs, past_present_share_buffer=1, outputs=2))
    assert_close([found[0], found[1][:, :, :, :5]], [y, present])


@pytest.mark.parametrize("width", [0, 32])
def test_attention_rotates_halves_at_base_10000_from_the_end_of_its_past(width):
    x, weights, past = floats(1, 3, 8), floats(8, 192) / 3, floats(2, 1, 1, 4, 64)
    half = (width or 64) // 2
    angles = np.arange(4, 7)[:, None] * 10000.0 ** (-np.arange(half) / half)
    q, k, v = np.split(x @ weights, 3, -1)
    for part in (q, k):
        pairs = (part[..., :half] + 1j * part[..., half : 2 * half]) * np.exp(1j * angles)
        part[..., : 2 * half] = np.concatenate([pairs.real, pairs.imag], -1)
    plain = one_node(
        "MultiHeadAttention", q, k, v, None, None, None, *past, domain=ORT, num_heads=1
    )
    fused = projected(
        x, weights, None, None, past, num_heads=1, do_rotary=1, rotary_embedding_dim=width
    )
    assert_close(on_oracle(*fused), on_oracle(*plain))


def rotary(*inputs, **attributes):
    return one_node("RotaryEmbedding", *inputs, domain=ORT, **attributes)


def both_answers(sample):
    with answering() as answers:
        first = on_oracle(*sample)
    with answering(list(answers.asked)):
        return first, on_oracle(*sample)


def test_a_cache_wider_than_the_rotation_is_read_by_its_rows_or_as_narrower_ones():
    inputs, settings = (
        (floats(1, 2, 16), i64([[1, 3]])),
        {"num_heads": 1, "rotary_embedding_dim": 8},
    )
    wide = rotary(*inputs, *_TABLES, **settings)
    first, second = both_answers(wide)
    assert_close(
        first, on_runtime(*rotary(*inputs, *(x[:, :4].copy() for x in _TABLES), **settings))
    )
    assert_close(second, on_runtime(*wide))


def test_the_scale_of_a_rotation_is_ignored_or_applied():
    sample = rotary(_QKV[0], i64([2]), *_TABLES, scale=3.0)
    first, second = both_answers(sample)
    assert_close([first, second], [on_runtime(*sample), [3 * first[0]]])


def test_a_negative_cap_is_none_or_its_size():
    plain, capped = (on_oracle(*grouped(3, 0, [3], 3, softcap=cap)) for cap in (0.0, 0.5))
    assert_close(both_answers(grouped(3, 0, [3], 3, softcap=-0.5)), [plain, capped])


def test_with_more_keys_than_queries_either_end_may_line_up():
    inputs = _QKV[0][:, :2], *_QKV[1:]
    masks = [i32([np.tri(2, 3, offset)] * 2) for offset in (1, 0)]
    expected = [on_runtime(*multi_head(*inputs, None, mask)) for mask in masks]
    assert_close(both_answers(multi_head(*inputs, unidirectional=1)), expected)


def sparse(length, ends, total, **settings):
    starts = i32([[0, 1, 3, 5, 8], [0, 1, 3, 6, 9]])
    columns = i32([[0, 0, 1, 1, 2, 1, 2, 3, 0], [0, 0, 1, 0, 1, 2, 0, 2, 3]])
    new = floats(2, length, 64), *(floats(2, length, 32, seed=seed) for seed in (1, 2))
    pasts = (floats(2, 2, 64, 16, seed=seed) for seed in (3, 4))
    inputs = (
        *new,
        *pasts,
        starts,
        columns,
        i32(total),
        i32(ends),
        floats(64, 8),
        floats(64, 8, seed=1),
    )
    settings |= {"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 16}
    return one_node("SparseAttention", *inputs, domain=ORT, outputs=3, **settings)


@pytest.mark.parametrize("call", [(60, [60, 60], 60), (1, [55, 55], 55), (1, [33, 33], 33)])
@pytest.mark.parametrize("settings", [{}, {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.1}])
def test_attention_over_some_blocks(call, settings):
    assert_agrees_where_defined(*sparse(*call, **settings), shared={"y1": "x3", "y2": "x4"})


def test_each_sample_attends_over_its_own_blocks():
    """ONNX Runtime 1.32 is wrong for a sample that is shorter than the longest."""
    (y, *_), shared = on_oracle(*sparse(1, [55, 33], 55)), {"y1": "x3", "y2": "x4"}
    for sample, end in enumerate([55, 33]):
        assert_close(y[sample], on_runtime(*sparse(1, [end, end], end), shared)[0][sample])


@pytest.mark.parametrize(("layout", "interleaved", "size"), list(product([0, 1], [0, 1], [16, 20])))
def test_each_pair_takes_one_of_three_positions(layout, interleaved, size):
    inputs = floats(2, 3, 2 * size), np.random.default_rng(0).integers(24, size=(3, 2, 3)), *_TABLES
    settings = {"mrope_section": [5, 2, 1], "mrope_layout": layout, "interleaved": interleaved}
    settings["scale"] = 1.0 + interleaved
    sample = one_node(
        "MRotaryEmbedding", *inputs, domain=ORT, num_heads=2, rotary_embedding_dim=16, **settings
    )
    assert_agrees_where_defined(*sample)


_Q, _K, _V = floats(1, 1, 2, 4), floats(1, 1, 3, 4), floats(1, 1, 3, 4, seed=1)


def standard(*more, opset=24, **attributes):
    return one_node("Attention", _Q, _K, _V, *more, opset=opset, **attributes)


def test_a_mask_of_one_key_broadcasts_in_opset_23_and_is_padded_from_24_on():
    mask = np.ones((2, 1), bool)
    assert_close(on_oracle(*standard(mask, opset=23)), on_oracle(*standard(opset=23)))
    assert_close(on_oracle(*standard(mask))[0], _V[:, :, [0, 0]])
    assert_close(on_oracle(*standard(np.array(True))), on_oracle(*standard()))


_ROW, _WORDS = floats(16), (floats(5, 16), floats(4, 16), None)
FORBIDDEN = {
    "a short mask in opset 23": standard(floats(2, 2), opset=23),
    "a mask shorter than a sample": standard(floats(2, 2), None, None, i64([3])),
    "pasts of two lengths": standard(None, _K, _V[:, :, :2]),
    "heads that the attribute denies": standard(q_num_heads=2, kv_num_heads=2),
    "positions for one sample of two": one_node(
        "RotaryEmbedding", floats(2, 1, 3, 16), *_TABLES, i64([[0, 1, 2]]), opset=23
    ),
    "an odd head": one_node(
        "RotaryEmbedding",
        floats(1, 1, 1, 17),
        *_TABLES,
        i64([[0]]),
        opset=23,
        rotary_embedding_dim=16,
    ),
    "a negative position": rotary(_QKV[0], i64([[0, 1, -1]] * 2), *_TABLES),
    "positions that run past the table": rotary(_QKV[0], i64([22]), *_TABLES),
    "one position for a row": rotary(_QKV[0], i64([[1], [2]]), *_TABLES),
    "a narrow table": rotary(floats(1, 1, 3, 32), i64([0]), *_TABLES),
    "a total that is neither kind of cache": grouped(3, 4, [5], 5),
    "a total past the cache": grouped(1, 4, [5], 9),
    "a sample longer than the total": grouped(1, 4, [6], 5),
    "more keys than queries": grouped(2, 0, [3], 3, added=3),
    "an empty sample": grouped(3, 0, [0], 3),
    "a later chunk longer than its sample": grouped(3, 4, [2], 7),
    "a later chunk in a batch": grouped(3, 4, [7, 7], 7),
    "a table shorter than the total": grouped(1, 30, [3], 30, do_rotary=1),
    "a bias as long as the buffer": grouped(3, 6, [3], 3, bias=floats(1, 1, 3, 6)),
    "one position for a prompt": grouped(3, 0, [3], 3, do_rotary=1, positions=i64([[0]])),
    "a sink for one head of four": grouped(3, 0, [3], 3, sinks=floats(1)),
    "more valid queries than tokens": grouped(3, 6, [1], 6, query_lengths=i32([2])),
    "no room for the padding": grouped(3, 6, [5], 6, query_lengths=i32([1])),
    "a window past the cache": grouped(1, 2, [2], 2, sliding_window_cache=1, local_window_size=3),
    "a mask for one sample of two": multi_head(*_QKV, None, i32([[1, 1, 1]])),
    "a mask that holds a 2": multi_head(*_QKV, None, i32([[1, 1, 2]] * 2)),
    "a length past the keys": multi_head(*_QKV, None, i32([3, 4])),
    "starts in a padding mask": multi_head(*_QKV, None, i32([3, 3, 0, 0])),
    "a bias for one query": multi_head(*_QKV, None, None, floats(1, 1, 1, 3)),
    "a full buffer": multi_head(*_QKV, None, None, None, *_PAST, i32([4])),
    "a mask of three numbers": projected(*_PROJECTION, i32([1, 1, 1])),
    "a skip for one token": one_node(
        "SkipLayerNormalization", _QKV[0], floats(2, 1, 16), _ROW, domain=ORT
    ),
    "a gamma of one element": one_node(
        "SkipSimplifiedLayerNormalization", *_QKV[:2], floats(1), domain=ORT
    ),
    "a bias of one element": one_node("BiasGelu", _QKV[0], floats(1), domain=ORT),
    "a negative word": one_node(
        "EmbedLayerNormalization", i32([[-1]]), None, *_WORDS, _ROW, _ROW, domain=ORT, outputs=2
    ),
}


@pytest.mark.parametrize("sample", FORBIDDEN.values(), ids=FORBIDDEN)
def test_what_a_schema_forbids_is_invalid(sample):
    with pytest.raises(NodeError):
        on_rules(*sample)
