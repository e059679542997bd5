"""The fusions that ONNX Runtime's optimisers write, made of the rules that they fuse."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import INT32
from onnx_assay.core.errors import NoRuleError
from onnx_assay.core.primitives import (
    convert,
    equal,
    full,
    iota,
    move_axis,
    reduce_sum,
    require,
    take,
)
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.meanings import Index
from onnx_assay.operators.operands import (
    between,
    chosen,
    handled,
    require_broadcast,
    require_rank,
    scaled,
)
from onnx_assay.operators.registry import Call, operator
from onnx_assay.operators.rules.activations import NAMED_ACTIVATIONS, gelu, swish
from onnx_assay.operators.rules.convolutions import conv
from onnx_assay.operators.rules.normalisation import layer_norm, rms_norm
from onnx_assay.operators.rules.products import gemm, matmul, swap_last

ORT = "com.microsoft"


def _activated(y: Tensor, name: str, parameters: Mapping[str, float]) -> Tensor:
    if not name:
        return y
    function, defaults = chosen("activation", name.lower(), NAMED_ACTIVATIONS)
    return function(y, **{key: parameters.get(key, value) for key, value in defaults.items()})


@operator("FusedConv", domain=ORT, also=conv)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **placement: Any,
) -> Tensor:
    y = conv(x, w, bias, **placement)
    y = y if addend is None else y + addend
    if activation == "Clip":
        require(len(activation_params) == 2, "Clip needs two activation_params")
        return between(y, *activation_params)
    return _activated(y, activation, dict(zip(("alpha", "beta"), activation_params, strict=False)))


@operator("FusedGemm", domain=ORT, also=gemm)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **options: Any,
) -> Tensor:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    parameters = {key: value for key, value in given.items() if value is not None}
    return _activated(gemm(a, b, c, **options), activation, parameters)


@operator("FusedMatMul", "TransposeMatMul", domain=ORT)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, last: int, batch: int) -> Tensor:
        x = move_axis(x, 0, -2) if batch else x
        return swap_last(x) if last and x.rank > 1 else x

    return scaled(matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)), alpha)


@operator("Gelu", "BiasGelu", domain=ORT)
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(x if bias is None else x + bias)


@operator("FastGelu", domain=ORT)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(x if bias is None else x + bias, approximate="tanh")


@operator("QuickGelu", domain=ORT)
def quick_gelu(x: Tensor, *, alpha: float = float(np.float32(1.702))) -> Tensor:
    return swish(x, alpha=alpha)


def _skipped(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    require_broadcast(skip, "skip", x.shape)
    return (x if bias is None else x + bias) + skip


@operator("SkipLayerNormalization", domain=ORT)
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    call: Call,
) -> list[Tensor | None]:
    both = _skipped(x, skip, bias)
    y, *statistics = layer_norm(both, gamma, beta, epsilon=epsilon, call=call)
    return [y, *statistics, both]


@operator("SkipSimplifiedLayerNormalization", domain=ORT)
def skip_rms_norm(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    call: Call,
) -> list[Tensor | None]:
    if any(call.outputs[1:3]):
        raise NoRuleError("the rule does not give the statistics that training saves")
    both = _skipped(x, skip, bias)
    return [rms_norm(both, gamma, epsilon=epsilon, call=call)[0], None, None, both]


@operator("EmbedLayerNormalization", domain=ORT)
def embed_layer_norm(
    ids: Index,
    segment_ids: Index | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    positions: Index | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    handled("mask_index_type", mask_index_type, 0, 1)
    require_rank(ids, "input_ids", 2)
    require((segment_ids is None) == (segments is None), "segment ids and embeddings go together")
    both = take(words, ids, 0)
    if segments is not None and segment_ids is not None:
        both = both + take(segments, segment_ids, 0)
    both = both + take(places, iota(ids.shape[1]) if positions is None else positions, 0)
    y = layer_norm(both, gamma, beta, epsilon=epsilon, call=Call(17, ("y",)))[0]
    if mask is None:
        return [y, full(ids.shape[:1], 0, INT32), both]
    return [y, reduce_sum(convert(equal(mask, 1), INT32), [1]), both]
