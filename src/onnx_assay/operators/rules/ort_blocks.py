"""ONNX Runtime's operators on weights of a few bits, with a scale for each block."""

from onnx_assay.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT64, UINT8
from onnx_assay.core.primitives import (
    absolute,
    broadcast_to,
    constant,
    convert,
    flip,
    full,
    inexact,
    iota,
    normal_axis,
    reduce_max,
    require,
    reshape,
    select,
    slice_axis,
    take,
    with_size,
)
from onnx_assay.core.sizes import Size, ceil_quotient, product
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.meanings import SignedIndex
from onnx_assay.operators.operands import (
    chosen,
    flat,
    handled,
    number,
    require_shape,
    whole_quotient,
)
from onnx_assay.operators.registry import operator
from onnx_assay.operators.rules.ort_fused import ORT
from onnx_assay.operators.rules.packing import digits_of
from onnx_assay.operators.rules.products import biased, matmul, swap_last
from onnx_assay.operators.rules.reductions import euclidean_norm

# What the sixteen codes of bitsandbytes' two formats stand for.
_FP4 = [
    sign * size for sign in (1, -1) for size in (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
]
_NF4 = [
    *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
]


def _codes(octets: Tensor, bits: int) -> Tensor:
    """Each byte of the last axis as its codes, the lowest bits first."""
    return digits_of(octets, 2**bits, 8 // bits)


def _unpacked(packed: Tensor, rows: Size, bits: int, count: Size) -> Tensor:
    """The first `count` codes of each row of bytes."""
    octets = reshape(packed, (rows, whole_quotient(product(packed.shape), rows, "the packed size")))
    return slice_axis(_codes(octets, bits), 1, 0, count)


@operator("MatMulNBits", domain=ORT, quantised=True)
def matmul_few_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    handled("bits", bits, 2, 4, 8)
    handled("weight_prepacked", weight_prepacked, 0)
    roundoffs = {0: 0.0, 1: 0.0, 2: FLOAT16.roundoff, 3: BFLOAT16.roundoff, 4: 1 / 254}
    roundoff = chosen("accuracy_level", accuracy_level, roundoffs)
    require(block_size > 0, f"block_size must be positive, and is {block_size}")
    blocks = ceil_quotient(K, block_size)
    if zeros is None:
        zeros = full((N, blocks), 2 ** (bits - 1), UINT8)
    elif zeros.dtype is UINT8:
        zeros = _unpacked(zeros, N, bits, blocks)
    block = iota(K) / block_size if groups is None else groups
    scale, zero = (
        take(convert(reshape(x, (N, blocks)), a.dtype), block, 1) for x in (scales, zeros)
    )
    weights = swap_last((convert(_unpacked(b, N, bits, K), a.dtype) - zero) * scale)
    y = matmul(a, weights)

    def rounding_of_a() -> Tensor:
        # The accuracy level lets a kernel round A, to steps that its largest element sets.
        spread = reduce_max(absolute(a), [-1], keepdims=True) * flat(euclidean_norm(weights, [0]))
        return spread * (roundoff / a.dtype.roundoff / 2)

    y = inexact(y, absolute=rounding_of_a) if roundoff > a.dtype.roundoff else y
    return y if bias is None else biased(y, bias, K)


@operator("MatMulBnb4", domain=ORT, quantised=True)
def matmul_by_codebook(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,  # It changes only what a kernel caches.
) -> Tensor:
    require(block_size > 0, f"block_size must be positive, and is {block_size}")
    require_shape(flat(b), "B", ceil_quotient(N * K, 2))
    require_shape(flat(scales), "absmax", ceil_quotient(N * K, block_size))
    book = convert(constant(chosen("quant_type", quant_type, {0: _FP4, 1: _NF4}), FLOAT32), a.dtype)
    high_first = flip(_codes(reshape(b, (product(b.shape), 1)), 4), 1)
    codes = slice_axis(flat(high_first), 0, 0, N * K)
    weights = take(book, convert(codes, INT64), 0) * take(flat(scales), iota(N * K) / block_size, 0)
    weights = reshape(weights, (N, K))
    return matmul(a, swap_last(weights) if transB else weights)


@operator("GatherBlockQuantized", domain=ORT, quantised=True)
def gather_few_bits(
    data: Tensor,
    indices: SignedIndex,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Tensor:
    packed = data.dtype is UINT8
    if packed:
        handled("bits", bits, 2, 4, 8)
        data = _codes(data, bits)
        if zeros is not None:
            zeros = slice_axis(_codes(zeros, bits), -1, 0, scales.shape[-1])
    gathered, axis = (normal_axis(each, data.rank) for each in (gather_axis, quantize_axis))
    require(block_size >= 0, f"block_size must not be negative, and is {block_size}")
    size, rows = data.shape[axis], data.shape[gathered]
    blocks = with_size(data.shape, axis, ceil_quotient(size, block_size) if block_size else 1)
    block = iota(size) / block_size if block_size else full((size,), 0, INT64)
    indices = convert(indices, INT64)
    inside = (indices >= -number(rows)) & (indices < number(rows))
    indices = select(inside, indices, 0)

    def for_each_element(parameter: Tensor) -> Tensor:
        """Rows are picked first, so that no scale or zero point is spread over the whole table."""
        parameter = broadcast_to(parameter, blocks)
        if axis == gathered:
            return take(parameter, take(block, indices, 0), axis)
        moved = axis + (indices.rank - 1 if axis > gathered else 0)
        return take(take(parameter, indices, gathered), block, moved)

    middle = 2 ** (bits - 1) if packed else 0
    zero = middle if zeros is None else convert(for_each_element(zeros), FLOAT32)
    levels = convert(take(data, indices, gathered), FLOAT32) - zero
    y = convert(levels * convert(for_each_element(scales), FLOAT32), scales.dtype)
    # Unlike Gather, it answers an index out of range with zeros.
    return select(reshape(inside, (*inside.shape, *[1] * (data.rank - 1 - gathered))), y, 0)
