"""ONNX Runtime's mixtures of experts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnx_assay.core.dtypes import FLOAT32, INT32, UINT8
from onnx_assay.core.primitives import (
    absolute,
    argsort,
    convert,
    dot,
    equal,
    full,
    iota,
    maximum,
    minimum,
    reduce_sum,
    require,
    reshape,
    select,
    slice_axis,
    take_along,
    unspecified,
    unsqueeze,
)
from onnx_assay.core.sizes import Size, ceil_quotient, product, same_shape, shape_text
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.operands import (
    between,
    equal_parts,
    handled,
    part,
    require_rank,
    require_shape,
    whole_quotient,
    widened,
)
from onnx_assay.operators.registry import operator
from onnx_assay.operators.rules.activations import gelu, softmax, swish
from onnx_assay.operators.rules.ort_blocks import (
    INT8_ROUNDOFF,
    codes_in,
    packed_product,
    require_block_size,
)
from onnx_assay.operators.rules.ort_fused import ORT
from onnx_assay.operators.rules.products import biased, swap_last

_JITTER = 0.01  # Of the sparse mixer. Phi-3.5-MoE was trained with it, and kernels fix it.
# The text says only "gelu". Kernels use the form with tanh.
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": lambda x: maximum(x, 0),
    "relu2": lambda x: maximum(x, 0) * maximum(x, 0),
    "gelu": lambda x: gelu(x, approximate="tanh"),
    "geglu": lambda x: gelu(x, approximate="tanh"),
    "silu": swish,
    "identity": lambda x: x,
}


@dataclass(frozen=True)
class _Layer:
    """One linear layer of every expert."""

    shape: tuple[Size, ...]
    """Experts, outputs and inputs."""
    product: Callable[[Tensor, int], Tensor]
    bias: Tensor | None

    def require(self, name: str, *shape: Size) -> None:
        require(
            same_shape(self.shape, shape),
            lambda: f"{name} must hold {shape_text(shape)} weights, not {shape_text(self.shape)}",
        )
        if self.bias is not None:
            require_shape(self.bias, f"the bias of {name}", *shape[:2])

    def __call__(self, x: Tensor, expert: int) -> Tensor:
        y = self.product(x, expert)
        return y if self.bias is None else biased(y, part(self.bias, 0, expert), self.shape[2])


def _sparse_shares(logits: Tensor, order: Tensor, k: int) -> Tensor:
    """Each pick has its share among the experts that are left and lie within the jitter of it."""
    shares, left, experts = full(logits.shape, 0, logits.dtype), logits, iota(logits.shape[1])
    for rank in range(k):
        pick = slice_axis(order, 1, rank, 1)
        best = take_along(logits, pick, 1)
        far = (best - logits) / maximum(absolute(logits), best) > 2 * _JITTER
        shares = select(equal(experts, pick), softmax(select(far, -math.inf, left), axis=1), shares)
        left = select(equal(experts, pick), -math.inf, left)
    return shares


def _routed(
    logits: Tensor, weights: Tensor | None, k: int, normalise: int, sparse: int
) -> tuple[Tensor, Tensor]:
    """Whether each token goes to each expert, and with what share."""
    order = argsort(logits, 1, descending=True)
    picks = unsqueeze(slice_axis(order, 1, 0, k), 2)
    picked = reduce_sum(convert(equal(picks, iota(logits.shape[1])), INT32), [1]) > 0
    if weights is None:
        weights = _sparse_shares(logits, order, k) if sparse else softmax(logits, axis=1)
    shares = select(picked, weights, 0)
    if normalise and not sparse:
        shares = shares / reduce_sum(shares, [1], keepdims=True)
    if k < logits.shape[1]:
        # The text breaks no tie. Kernels rank after the softmax, which makes a near tie a real one.
        best, last, missed = (
            take_along(logits, slice_axis(order, 1, i, 1), 1) for i in (0, k - 1, k)
        )
        shares = unspecified(shares, last - missed <= (best - last + 1) * (4 * FLOAT32.roundoff))
    return picked, shares


def _mixture(
    x: Tensor,
    logits: Tensor,
    layers: Sequence[_Layer],
    weights: Tensor | None,
    *,
    k: int = 1,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
) -> Tensor:
    handled("activation_type", activation_type, "swiglu", *_ACTIVATIONS)
    handled("swiglu_fusion", swiglu_fusion, 0, 1, 2)
    handled("normalize_routing_weights", normalize_routing_weights, 0, 1)
    handled("use_sparse_mixer", use_sparse_mixer, 0, 1)
    handled("swiglu_limit_after_activation", swiglu_limit_after_activation, 0, 1)
    require_rank(x, "the input", 2, 3)
    first, second, *third = layers
    tokens, hidden, (experts, _, inner) = product(x.shape[:-1]), x.shape[-1], second.shape
    gated = activation_type in ("swiglu", "geglu")
    fused = gated and swiglu_fusion > 0
    require(not gated or fused != bool(third), "a gate needs swiglu_fusion or FC3, and not both")
    require(activation_type != "geglu" or fused, "geglu needs swiglu_fusion")
    first.require("FC1", experts, 2 * inner if fused else inner, hidden)
    second.require("FC2", experts, hidden, inner)
    for layer in third:
        layer.require("FC3", experts, inner, hidden)
    for name, given in (("router_probs", logits), ("router_weights", weights)):
        if given is not None:
            require_shape(given, name, tokens, experts)
    require(k > 0 and k <= experts, f"k must lie in [1, {experts}], and is {k}")

    def swiglu(gate: Tensor, up: Tensor) -> Tensor:
        if swiglu_limit < math.inf:
            up = between(up, -swiglu_limit, swiglu_limit)
            gate = gate if swiglu_limit_after_activation else minimum(gate, swiglu_limit)
        gate = swish(gate, alpha=activation_alpha)
        gate = minimum(gate, swiglu_limit) if swiglu_limit_after_activation else gate
        return gate * (up + activation_beta if activation_beta else up)

    def hidden_layer(rows: Tensor, expert: int) -> Tensor:
        gate, ups = first(rows, expert), [layer(rows, expert) for layer in third]
        if fused and swiglu_fusion == 1:
            gate, *ups = (slice_axis(gate, 1, start, inner, 2) for start in (0, 1))
        elif fused:
            gate, *ups = equal_parts(gate, 1, 2)
        if activation_type == "swiglu":
            return swiglu(gate, ups[0])
        gate = _ACTIVATIONS[activation_type](gate)
        return gate * ups[0] if ups else gate

    weights = None if weights is None else widened(weights)
    picked, shares = _routed(
        widened(logits), weights, k, normalize_routing_weights, use_sparse_mixer
    )
    rows = reshape(x, (tokens, hidden))
    y = full(rows.shape, 0, shares.dtype)
    for expert in range(int(experts)):
        answer = widened(second(hidden_layer(rows, expert), expert))
        share, used = (slice_axis(each, 1, expert, 1) for each in (shares, picked))
        y = y + share * select(used, answer, 0)
    return reshape(convert(y, x.dtype), x.shape)


def _plain_layer(weights: Tensor, bias: Tensor | None) -> _Layer:
    require_rank(weights, "the experts' weights", 3)
    return _Layer(weights.shape, lambda x, i: dot(x, swap_last(part(weights, 0, i))), bias)


@operator("MoE", domain=ORT, also=_mixture)
def mixture_of_experts(
    x: Tensor,
    logits: Tensor,
    weights1: Tensor,
    bias1: Tensor | None,
    weights2: Tensor,
    bias2: Tensor | None = None,
    weights3: Tensor | None = None,
    bias3: Tensor | None = None,
    **options: Any,
) -> Tensor:
    given = (weights1, bias1), (weights2, bias2), (weights3, bias3)
    layers = [_plain_layer(weights, bias) for weights, bias in given if weights is not None]
    return _mixture(x, logits, layers, None, **options)


def _packed_layer(
    codes: Tensor,
    scales: Tensor | None,
    zeros: Tensor | None,
    bias: Tensor | None,
    bits: int,
    block_size: int,
    accuracy_level: int,
) -> _Layer:
    handled("expert_weight_bits", bits, 2, 4, 8)
    require_rank(codes, "the experts' weights", 3)
    require(scales is not None, "quantised experts need their scales")
    assert scales is not None
    experts, columns, octets = codes.shape
    depth = octets * (8 // bits)
    blocks = whole_quotient(depth, block_size, "a row of weights") if block_size else 1
    # Without blocks, the zero points of neighbouring columns share a byte.
    shape = (experts, columns, blocks) if block_size else (experts, columns)
    require_shape(scales, "the experts' scales", *shape)
    if zeros is not None:
        require(zeros.dtype is UINT8, "the experts' zero points must be bytes")
        require_shape(zeros, "the zero points", *shape[:-1], ceil_quotient(shape[-1] * bits, 8))
        zeros = reshape(codes_in(zeros, bits, shape[-1]), (experts, columns, blocks))
    factors = reshape(scales, (experts, columns, blocks))
    codes = reshape(codes, (experts, columns, blocks, whole_quotient(octets, blocks, "a row")))
    # The text lets blocks of 8 bits round the activations at any level, and those of 4 bits at
    # level 4. It is silent on 2 bits, whose kernel looks sums up in tables of 8 bits.
    rounds = block_size > 0 and (
        bits == 8 or accuracy_level == 4 or (bits == 2 and accuracy_level != 1)
    )

    def multiplied(x: Tensor, expert: int) -> Tensor:
        own = part(codes, 0, expert), convert(part(factors, 0, expert), x.dtype)
        zero = None if zeros is None else part(zeros, 0, expert)
        return packed_product(x, *own, zero, bits, INT8_ROUNDOFF if rounds else 0)

    return _Layer((experts, columns, depth), multiplied, bias)


@operator("QMoE", domain=ORT, also=_mixture, quantised=True)
def quantised_mixture_of_experts(
    x: Tensor,
    logits: Tensor,
    codes1: Tensor,
    scales1: Tensor | None,
    bias1: Tensor | None,
    codes2: Tensor,
    scales2: Tensor | None = None,
    bias2: Tensor | None = None,
    codes3: Tensor | None = None,
    scales3: Tensor | None = None,
    bias3: Tensor | None = None,
    zeros1: Tensor | None = None,
    zeros2: Tensor | None = None,
    zeros3: Tensor | None = None,
    router_weights: Tensor | None = None,
    *float_scales: Tensor | None,  # Only the formats of floats read these.
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    block_size: int = 0,
    accuracy_level: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    **options: Any,
) -> Tensor:
    handled("quant_type", quant_type, "int")
    handled("weights_prepacked", weights_prepacked, -1, 0)  # On the CPU both mean plain rows.
    if block_size:
        require_block_size(block_size)
    given = (
        (codes1, scales1, zeros1, bias1, fc1_expert_weight_bits),
        (codes2, scales2, zeros2, bias2, fc2_expert_weight_bits),
        (codes3, scales3, zeros3, bias3, fc3_expert_weight_bits),
    )
    layers = [
        _packed_layer(
            codes, scales, zeros, bias, bits or expert_weight_bits, block_size, accuracy_level
        )
        for codes, scales, zeros, bias, bits in given
        if codes is not None
    ]
    return _mixture(x, logits, layers, router_weights, **options)
