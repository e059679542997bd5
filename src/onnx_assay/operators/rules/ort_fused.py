"""The fusions that ONNX Runtime's optimisers write, made of the rules that they fuse."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import FLOAT32, INT32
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
from onnx_assay.operators.meanings import Index, Mask
from onnx_assay.operators.operands import (
    between,
    chosen,
    handled,
    require_broadcast,
    require_least_rank,
    require_rank,
    require_shape,
    scaled,
)
from onnx_assay.operators.registry import Call, operator
from onnx_assay.operators.rules.activations import NAMED_ACTIVATIONS, gelu, swish
from onnx_assay.operators.rules.convolutions import conv
from onnx_assay.operators.rules.gathering import bounded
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


def _plus_row(x: Tensor, row: Tensor | None, name: str) -> Tensor:
    if row is None:
        return x
    require_least_rank(x, "the input", 1)
    require_shape(row, name, x.shape[-1])
    return x + row


@operator("Gelu", "BiasGelu", domain=ORT)
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(_plus_row(x, bias, "the bias"))


@operator("FastGelu", domain=ORT)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(_plus_row(x, bias, "the bias"), approximate="tanh")


@operator("QuickGelu", domain=ORT)
def quick_gelu(x: Tensor, *, alpha: float = float(np.float32(1.702))) -> Tensor:
    return swish(x, alpha=alpha)


def _skipped(x: Tensor, skip: Tensor, bias: Tensor | None, *rows: Tensor | None) -> Tensor:
    """The sum that is normalised. Only the batch of `skip` broadcasts."""
    require_rank(x, "the input", 2, 3)
    require_rank(skip, "skip", 2, x.rank)
    require_shape(skip, "skip", *skip.shape[:-2], *x.shape[-2:])
    require_broadcast(skip, "skip", x.shape)
    _require_rows(x, *rows)
    return _plus_row(x, bias, "the bias") + skip


def _require_rows(x: Tensor, *rows: Tensor | None) -> None:
    for name, row in zip(("gamma", "beta"), rows, strict=False):
        if row is not None:
            require_shape(row, name, x.shape[-1])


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
    both = _skipped(x, skip, bias, gamma, beta)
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
    both = _skipped(x, skip, bias, gamma)
    # RMSNormalization has the inverse deviation as its second output.
    y, *inverse = rms_norm(both, gamma, epsilon=epsilon, call=Call(23, call.outputs[::2]))
    mean = full((*x.shape[:-1], 1), 0, FLOAT32)  # It does not centre.
    return [y, mean, inverse[0] if inverse else None, both]


@operator("EmbedLayerNormalization", domain=ORT)
def embed_layer_norm(
    ids: Index,
    segment_ids: Index | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Mask | None = None,
    positions: Index | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    handled("mask_index_type", mask_index_type, 0, 1)
    require_rank(ids, "input_ids", 2)
    require((segment_ids is None) == (segments is None), "segment ids and embeddings go together")
    for name, given in (("segment_ids", segment_ids), ("the mask", mask)):
        if given is not None:
            require_shape(given, name, *ids.shape)
    if positions is not None:
        require_shape(positions, "position_ids", *positions.shape[:1], ids.shape[1])
        require_broadcast(positions, "position_ids", ids.shape)

    def embedded(table: Tensor, rows: Tensor) -> Tensor:
        require_rank(table, "an embedding", 2)
        require_shape(table, "an embedding", table.shape[0], words.shape[1])
        return take(table, bounded(rows, table.shape[0] - 1), 0)

    both = embedded(words, ids)
    if segments is not None and segment_ids is not None:
        both = both + embedded(segments, segment_ids)
    both = both + embedded(places, iota(ids.shape[1]) if positions is None else positions)
    _require_rows(both, gamma, beta)
    y = layer_norm(both, gamma, beta, epsilon=epsilon, call=Call(17, ("y",)))[0]
    if mask is None:
        return [y, full(ids.shape[:1], 0, INT32), both]
    return [y, reduce_sum(convert(equal(mask, 1), INT32), [1]), both]
