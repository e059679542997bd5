"""Mixtures of experts, against ONNX Runtime and against the text of their schemas."""

from itertools import product

import numpy as np
import pytest

from onnx_assay.operators import NodeError
from tests.operators.support import (
    ORT,
    assert_close,
    assert_runtime_agrees,
    defined_parts,
    f32,
    floats,
    octets,
    on_oracle,
    on_runtime,
    one_node,
)
from tests.operators.test_allowances import passes

X, LOGITS = floats(2, 3, 32), floats(6, 4)
GATED = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLAMPED = GATED | {"activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 0.8}


def plain(x=X, logits=LOGITS, first=None, third=(), **settings):
    width = 128 if settings.get("swiglu_fusion") else 64
    first = first or (floats(4, width, 32) / 6, floats(4, width))
    inputs = x, logits, *first, floats(4, 32, 64, seed=1) / 8, floats(4, 32), *third
    return one_node("MoE", *inputs, domain=ORT, **settings)


def quantised(bits=4, size=0, zeros=False, weights=None, **settings):
    def layer(columns, depth):
        shape = (4, columns, depth // size) if size else (4, columns)
        points = octets(*shape[:-1], -(-shape[-1] * bits // 8), seed=2) if zeros else None
        scales = (1 + abs(floats(*shape))) / 2**bits / 4
        return octets(4, columns, depth * bits // 8), scales, floats(4, columns), points

    (*first, zeros1), (*second, zeros2) = layer(128, 32), layer(32, 64)
    inputs = X, LOGITS, *first, *second, None, None, None, zeros1, zeros2, None, weights
    stored = [index for index, x in enumerate(inputs[:14]) if index > 1 and x is not None]
    settings = CLAMPED | {"k": 2, "expert_weight_bits": bits} | settings
    blocks = {"block_size": size} if size else {}
    return one_node("QMoE", *inputs, domain=ORT, stored=stored, **blocks, **settings)


@pytest.mark.parametrize(
    "settings",
    [*({"activation_type": x} for x in ("relu", "gelu", "silu", "identity")), GATED, CLAMPED],
)
def test_each_activation_with_each_routing(settings):
    for k, normalise in product([1, 2, 4], [0, 1]):
        assert_runtime_agrees(*plain(k=k, normalize_routing_weights=normalise, **settings))


@pytest.mark.parametrize(("bits", "size", "zeros"), list(product([2, 4, 8], [0, 16, 32], [0, 1])))
def test_each_width_of_quantised_experts(bits, size, zeros):
    for level in (0, 4):
        sample = quantised(bits, size, zeros, normalize_routing_weights=1, accuracy_level=level)
        (seen,) = on_runtime(*sample)
        assert passes(sample, seen)
        assert not passes(sample, seen[:, ::-1])


@pytest.mark.parametrize(("bits", "level"), [(4, 0), (2, 1)])
def test_activations_may_not_be_rounded_where_the_level_forbids_it(bits, level):
    sample = quantised(bits, 32, accuracy_level=level)
    (exact,) = on_oracle(*sample)
    assert passes(sample, exact) and not passes(sample, exact + floats(*exact.shape) / 500)


@pytest.mark.parametrize("normalise", [0, 1])
def test_other_weights_than_the_router_s_may_mix_the_experts(normalise):
    weights = abs(floats(6, 4, seed=1))
    assert_runtime_agrees(*quantised(weights=weights, normalize_routing_weights=normalise))


def test_quantised_experts_normalise_their_shares_only_if_asked():
    """ONNX Runtime 1.32 always does, though its MoE heeds the attribute."""
    shares = np.exp(LOGITS) / np.exp(LOGITS).sum(1, keepdims=True)
    assert_close(on_oracle(*quantised()), on_runtime(*quantised(weights=shares)))


def test_the_three_layouts_of_a_gate_mean_the_same():
    weights, bias = floats(4, 128, 32) / 6, floats(4, 128)
    gate, up = ((weights[:, start::2], bias[:, start::2]) for start in (0, 1))
    expected = on_runtime(*plain(**CLAMPED))
    joined = [np.concatenate(pair, 1) for pair in zip(gate, up, strict=True)]
    assert_close(on_oracle(*plain(first=joined, **CLAMPED | {"swiglu_fusion": 2})), expected)
    assert_close(
        on_oracle(*plain(first=gate, third=up, **CLAMPED | {"swiglu_fusion": 0})), expected
    )


def _silu(x):
    return x / (1 + np.exp(-x))


@pytest.mark.parametrize(
    ("settings", "formula"),
    [
        ({"activation_type": "relu2"}, lambda gate, up: np.maximum(gate, 0) ** 2),
        (
            {"activation_type": "geglu", "swiglu_fusion": 2},
            lambda g, up: g * (1 + np.tanh(0.7978846 * (g + 0.044715 * g**3))) / 2 * up,
        ),
        (
            GATED | {"swiglu_fusion": 2, "swiglu_limit": 0.5, "swiglu_limit_after_activation": 1},
            lambda gate, up: np.minimum(_silu(gate), 0.5) * np.clip(up, -0.5, 0.5),
        ),
    ],
)
def test_the_activations_that_the_processor_lacks_follow_their_formulas(settings, formula):
    x, eye = floats(3, 4), np.eye(4, dtype=np.float32)
    first = np.concatenate([eye, eye[::-1]]) if "swiglu_fusion" in settings else eye
    sample = one_node("MoE", x, floats(3, 1), first[None], None, eye[None], domain=ORT, **settings)
    assert_close(on_oracle(*sample), [formula(x, x[:, ::-1])])


def test_the_sparse_mixer_shares_only_among_close_experts():
    logits, x, eye = f32([[2, 1.99, 1, 0], [3, 0, 1, -1]]), floats(2, 1), np.ones((4, 1, 1), "f")
    inputs = x, logits, eye, None, eye * f32([1, 10, 100, 1000])[:, None, None]
    sample = one_node(
        "MoE", *inputs, domain=ORT, k=2, use_sparse_mixer=1, activation_type="identity"
    )
    assert_close(on_oracle(*sample), [x * f32([[1 / (1 + np.exp(-0.01)) + 10], [101]])])


def test_only_a_tie_for_the_last_place_is_open():
    logits = f32([[1, 1, 0, -1], [2, 1, 1, 0], [2, 1, 0.999, 0], [0, 0, 0, 0]])
    (defined,) = defined_parts(*plain(floats(4, 32), logits, k=2))
    assert defined.all(1).tolist() == defined.any(1).tolist() == [True, False, True, False]


@pytest.mark.parametrize(
    "sample",
    [
        plain(k=5),
        plain(logits=floats(2, 4)),
        plain(activation_type="swiglu"),
        plain(first=(floats(4, 32, 64), None)),
        quantised(size=8),
    ],
)
def test_what_the_schemas_forbid_is_invalid(sample):
    with pytest.raises(NodeError):
        on_oracle(*sample)
