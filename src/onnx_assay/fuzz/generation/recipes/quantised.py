"""Operators on quantised tensors."""

from onnx_assay.core.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, UINT16, DType
from onnx_assay.fuzz.generation.draft import Draft, Named
from onnx_assay.fuzz.generation.proposals import axis
from onnx_assay.fuzz.generation.recipes.layers import kernel_of, right_factor
from onnx_assay.fuzz.generation.recipes.registry import Proposal, recipe
from onnx_assay.fuzz.generation.recipes.shaping import resized

BYTES = (UINT8, INT8)


def code_type(draft: Draft) -> DType:
    return draft.pick(*(INT16, UINT16) if draft.opset >= 21 and draft.chance(0.25) else BYTES)


def scale_and_zero(draft: Draft, dtype: DType, shape: tuple[int, ...] = ()) -> tuple[Named, Named]:
    scales = draft.numbers.choice([0.02, 0.05, 0.125, 0.3, 1.0], shape)
    middle = (dtype.highest + 1) // 2
    zeros = draft.numbers.choice([0, 0, 3, dtype.lowest or middle, dtype.lowest or 100], shape)
    return draft.constant(scales, FLOAT32), draft.constant(zeros, dtype)


def signed_scale_and_zero(
    draft: Draft, dtype: DType, shape: tuple[int, ...] = ()
) -> tuple[Named, Named]:
    """A negative scale turns the order of the codes round, which rewrites tend to forget."""
    scale, zero = scale_and_zero(draft, dtype, shape)
    if draft.chance(0.15):
        scale = draft.constant(-scale.data, FLOAT32)
    return scale, zero


def _per_tensor_or_axis(draft: Draft, x: Named, dtype: DType) -> Proposal:
    along = axis(draft, x.rank) if x.rank and draft.opset >= 13 and draft.chance(0.3) else None
    shape: tuple[int, ...] = ()
    block = None
    if along is not None and draft.opset >= 21 and draft.chance(0.5):
        block = draft.pick(2, 4, 16)
        shape = resized(x.shape, along, -(-x.shape[along] // block))
    elif along is not None:
        shape = (x.shape[along],)
    scale, zero = signed_scale_and_zero(draft, dtype, shape)
    operands = [x, scale, zero if draft.chance(0.8) else None]
    return {"operands": operands, "axis": along, "block_size": block}


@recipe("QuantizeLinear", dtypes=(FLOAT32,))
def quantize(draft: Draft, x: Named) -> Proposal:
    return _per_tensor_or_axis(draft, x, code_type(draft))


@recipe("DequantizeLinear", dtypes=(*BYTES, INT16, UINT16))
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
