"""Operators on quantised tensors."""

from onnx_assay.core.dtypes import FLOAT32, INT8, INT32, UINT8, DType
from onnx_assay.fuzz.generation.draft import Draft, Named
from onnx_assay.fuzz.generation.proposals import axis
from onnx_assay.fuzz.generation.recipes.layers import kernel_of, right_factor
from onnx_assay.fuzz.generation.recipes.registry import Proposal, recipe

BYTES = (UINT8, INT8)


def scale_and_zero(draft: Draft, dtype: DType, shape: tuple[int, ...] = ()) -> tuple[Named, Named]:
    scales = draft.numbers.choice([0.02, 0.05, 0.125, 0.3, 1.0], shape)
    zeros = draft.numbers.choice([0, 0, 3, 100, 128] if dtype is UINT8 else [0, 0, 3, -128], shape)
    return draft.constant(scales, FLOAT32), draft.constant(zeros, dtype)


def _per_tensor_or_axis(draft: Draft, x: Named, dtype: DType) -> Proposal:
    along = axis(draft, x.rank) if x.rank and draft.opset >= 13 and draft.chance(0.3) else None
    scale, zero = scale_and_zero(draft, dtype, () if along is None else (x.shape[along],))
    return {"operands": [x, scale, zero if draft.chance(0.8) else None], "axis": along}


@recipe("QuantizeLinear", dtypes=(FLOAT32,))
def quantize(draft: Draft, x: Named) -> Proposal:
    return _per_tensor_or_axis(draft, x, draft.pick(*BYTES))


@recipe("DequantizeLinear", dtypes=BYTES)
def dequantize(draft: Draft, x: Named) -> Proposal:
    return _per_tensor_or_axis(draft, x, x.dtype)


def _zero_points(draft: Draft, *operands: Named) -> list[Named | None]:
    return [draft.pick(None, scale_and_zero(draft, x.dtype)[1]) for x in operands]


def _scaled(draft: Draft, x: Named, weights: Named) -> list[Named]:
    first, second, result = (scale_and_zero(draft, item.dtype) for item in (x, weights, x))
    return [x, *first, weights, *second, *result]


@recipe("MatMulInteger", ranks=(2, 3))
def matmul_integer(draft: Draft, x: Named) -> Proposal:
    weights = draft.operand(right_factor(draft, x), draft.pick(*BYTES))
    return {"operands": [x, weights, *_zero_points(draft, x, weights)]}


@recipe("QLinearMatMul", ranks=(2, 3))
def qlinear_matmul(draft: Draft, x: Named) -> Proposal:
    return {"operands": _scaled(draft, x, draft.operand(right_factor(draft, x), x.dtype))}


@recipe("ConvInteger", ranks=(3, 4))
def conv_integer(draft: Draft, x: Named) -> Proposal:
    group, shape = kernel_of(draft, x)
    weights = draft.operand(shape, x.dtype)
    operands = [x, weights, *_zero_points(draft, x, weights)]
    return {"operands": operands, "group": group, "kernel_shape": None}


@recipe("QLinearConv", ranks=(3, 4))
def qlinear_conv(draft: Draft, x: Named) -> Proposal:
    group, shape = kernel_of(draft, x)
    bias = draft.weights(shape[:1], INT32) if draft.chance(0.5) else None
    operands = [*_scaled(draft, x, draft.weights(shape, x.dtype)), bias]
    return {"operands": operands, "group": group, "kernel_shape": None}
