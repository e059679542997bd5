"""ONNX Runtime's convolution and linear attention with a state, against its kernels."""

from itertools import product

import numpy as np
import pytest

from tests.operators.support import (
    ORT,
    assert_close,
    assert_runtime_agrees,
    floats,
    on_oracle,
    on_runtime,
    one_node,
)


def convolution(x, past=None, **settings):
    inputs = x, floats(6, 1, 3), floats(6), past
    return one_node("CausalConvWithState", *inputs, domain=ORT, outputs=2, **settings)


def linear(length=3, heads=(2, 2, 2), past=None, rule="gated_delta", **settings):
    q, k, v = (floats(2, 3, 4 * count, seed=i)[:, :length] / 2 for i, count in enumerate(heads))
    decay = -abs(floats(2, 3, heads[2]))[:, :length] if "gated" in rule else None
    beta = abs(floats(2, 3, heads[2], seed=1))[:, :length] / 2 if "delta" in rule else None
    settings |= {"q_num_heads": heads[0], "kv_num_heads": heads[2], "update_rule": rule}
    inputs = q, k, v, past, decay, beta
    return one_node("LinearAttention", *inputs, domain=ORT, outputs=2, **settings)


@pytest.mark.parametrize(("length", "dilation"), list(product([1, 5], [1, 2])))
def test_a_convolution_in_each_layout(length, dilation):
    settings = {"dilation": dilation, "activation": "silu"}
    assert_runtime_agrees(*convolution(floats(2, 6, length), **settings))
    assert_runtime_agrees(
        *convolution(floats(2, 6, length), floats(2, 6, 2 * dilation), **settings)
    )
    last = floats(2, length, 2, 3), floats(2, 2 * dilation, 2, 3, seed=1)
    assert_runtime_agrees(*convolution(*last, channels_last=1, **settings))


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize("heads", [(2, 2, 2), (4, 2, 2), (2, 4, 4), (2, 2, 4)])
def test_linear_attention_with_each_rule_and_grouping(rule, heads):
    assert_runtime_agrees(*linear(heads=heads, past=floats(2, heads[2], 4, 4), rule=rule))


@pytest.mark.parametrize("window", [2, 5])
@pytest.mark.parametrize(
    ("layer", "state"),
    [
        (lambda n, past, **more: convolution(floats(2, 6, 3)[..., :n], past, **more), (2, 6, 2)),
        (lambda n, past, **more: linear(n, past=past, **more), (2, 2, 4, 4)),
    ],
)
def test_a_window_holds_the_states_after_the_last_tokens(layer, state, window):
    past = floats(window, *state)
    each = [on_runtime(*layer(length, past[-1])) for length in (1, 2, 3)]
    states = np.stack([np.zeros(state, "f")] * window + [found[1] for found in each])
    assert_close(on_oracle(*layer(3, past, state_window=window)), [each[-1][0], states[-window:]])
