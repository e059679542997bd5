"""Quantise pairs, alone and around the operators that they get merged with."""

from onnx_assay.core.dtypes import FLOAT32, INT32, UINT8
from onnx_assay.fuzz.generation.draft import Draft, Named
from onnx_assay.fuzz.generation.patterns.registry import activation, either_way, pattern, then
from onnx_assay.fuzz.generation.recipes.layers import kernel_of
from onnx_assay.fuzz.generation.recipes.quantised import (
    BYTES,
    code_type,
    scale_and_zero,
    signed_scale_and_zero,
)
from onnx_assay.models import onnx_type


def _pair(draft: Draft, x: Named, grid: tuple[Named, Named]) -> Named:
    return draft.node("DequantizeLinear", draft.node("QuantizeLinear", x, *grid), *grid)


@pattern(1, 2, 4, dtypes=(FLOAT32,), weight=2)
def quantise_pairs(draft: Draft, x: Named) -> None:
    dtype = code_type(draft)
    for _ in range(draft.pick(1, 2, 2)):
        x = _pair(draft, x, signed_scale_and_zero(draft, dtype))
    if draft.chance(0.4):
        then(draft, x, "Transpose", "Reshape", "Slice", "MaxPool", "Unsqueeze")


@pattern(1, 2, 4, dtypes=(FLOAT32,), weight=3)
def quantised_activation(draft: Draft, x: Named) -> None:
    """Quantisers give it a range that starts where it does, so that saturation can replace it."""
    dtype = code_type(draft)
    y = draft.node("Relu", x) if draft.chance(0.5) else activation(draft, x)
    scale, zero = signed_scale_and_zero(draft, dtype)
    _pair(draft, y, (scale, draft.constant(dtype.lowest, dtype) if draft.chance(0.7) else zero))


@pattern(2, 4, dtypes=BYTES, weight=3)
def quantised_operator(draft: Draft, x: Named) -> None:
    grid = signed_scale_and_zero(draft, x.dtype)
    y = draft.node("DequantizeLinear", x, *grid)

    def weights(*shape: int) -> Named:
        stored = draft.weights(shape, x.dtype)
        return draft.node("DequantizeLinear", stored, *scale_and_zero(draft, x.dtype))

    if draft.chance(0.5):
        moves = ("Transpose", "Reshape", "Gather", "Split", "MaxPool", "Resize", "Slice", "Abs")
        y = then(draft, y, *moves, "Softmax", "Sigmoid", "LeakyRelu", "AveragePool", "Relu")
    elif draft.chance(0.4):
        y = draft.node(draft.pick("Add", "Mul", "Concat"), y, weights(*y.shape), axis=0)
    elif y.rank == 2:
        y = draft.node(draft.pick("MatMul", "Gemm"), y, weights(y.shape[1], draft.size()))
    else:
        group, shape = kernel_of(draft, y)
        y = then(draft, y, "Conv", W=weights(*shape), B=None, group=group, kernel_shape=None)
    draft.node("QuantizeLinear", y, *draft.pick(grid, scale_and_zero(draft, x.dtype)))


@pattern(2, 3, dtypes=(FLOAT32,))
def dynamically_quantised_matmul(draft: Draft, x: Named) -> None:
    quantised, scale, zero = draft.results("DynamicQuantizeLinear", 3, x)
    weights = draft.weights((x.shape[-1], draft.size()), draft.pick(UINT8, *BYTES))
    step, centre = scale_and_zero(draft, weights.dtype)
    product = draft.node("MatMulInteger", quantised, weights, zero, centre)
    real = draft.node("Cast", product, to=onnx_type(FLOAT32))
    y = either_way(draft, "Mul", real, either_way(draft, "Mul", scale, step))
    if draft.chance(0.6):
        either_way(draft, "Add", y, draft.weights(y.shape[-1:], FLOAT32))


@pattern(3, 4, dtypes=BYTES)
def padded_integer_conv(draft: Draft, x: Named) -> None:
    y = then(draft, x, "Pad", pads=[0, 0, *[1] * (x.rank - 2)] * 2, axes=None)
    draft.node("Add", then(draft, y, "ConvInteger"), draft.weights((), INT32))


@pattern(2, 2, 3, 4, dtypes=(FLOAT32,), weight=2)
def statically_quantised_layer(draft: Draft, x: Named) -> None:
    """As quantisers write it: weights with a scale for each channel, and a bias in int32."""
    grid = scale_and_zero(draft, code_type(draft))
    y = _pair(draft, x, grid)
    operator = "Conv" if x.rank == 4 else draft.pick("MatMul", "Gemm") if x.rank == 2 else "MatMul"
    group, shape = kernel_of(draft, x) if x.rank == 4 else (None, (x.shape[-1], draft.size()))
    along = 0 if x.rank == 4 else 1
    stored = draft.weights(shape, draft.pick(*BYTES))
    each = (shape[along],) if draft.opset >= 13 and draft.chance(0.6) else ()
    scale, zero = scale_and_zero(draft, stored.dtype, each)
    operands = [y, draft.node("DequantizeLinear", stored, scale, zero, axis=along)]
    if operator != "MatMul" and draft.chance(0.7):
        step = draft.constant(scale.data * grid[0].data, FLOAT32)
        bias = draft.weights((shape[along],), INT32, "large")
        operands.append(draft.node("DequantizeLinear", bias, step, axis=0))
    y = draft.node(operator, *operands, group=group)
    y = activation(draft, y) if draft.chance(0.4) else y
    _pair(draft, y, scale_and_zero(draft, grid[1].dtype))
