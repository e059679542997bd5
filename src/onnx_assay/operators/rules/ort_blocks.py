"""ONNX Runtime's operators on weights of a few bits, with a scale for each block."""

import math

from onnx_assay.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT64, UINT8
from onnx_assay.core.primitives import (
    absolute,
    broadcast_to,
    constant,
    convert,
    dot,
    dot_packed,
    flip,
    full,
    inexact,
    iota,
    maximum,
    normal_axis,
    reduce_max,
    require,
    reshape,
    select,
    shift_right,
    slice_axis,
    sqrt,
    stack,
    take,
    with_size,
)
from onnx_assay.core.sizes import Size, ceil_quotient, every, known, product, shape_text
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.meanings import Index, SignedIndex
from onnx_assay.operators.operands import (
    chosen,
    flat,
    handled,
    number,
    require_least_rank,
    require_rank,
    require_shape,
)
from onnx_assay.operators.registry import operator
from onnx_assay.operators.rules.gathering import bounded
from onnx_assay.operators.rules.ort_fused import ORT
from onnx_assay.operators.rules.products import biased, matmul, swap_last
from onnx_assay.operators.rules.slicing import pad_or_crop

# What the sixteen codes of bitsandbytes' two formats stand for.
_FP4 = [
    sign * size for sign in (1, -1) for size in (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
]
_NF4 = [
    *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
]


INT8_ROUNDOFF = 1 / 254


def codes_in(octets: Tensor, bits: int, count: Size | None = None) -> Tensor:
    """Each byte of the last axis as its codes, the lowest bits first. With `count`, so many."""
    if bits < 8:
        parts = [shift_right(octets, shift) & (2**bits - 1) for shift in range(0, 8, bits)]
        size = octets.shape[-1] * len(parts)
        octets = reshape(stack(parts, octets.rank), (*octets.shape[:-1], size))
    return octets if count is None else slice_axis(octets, -1, 0, count)


def require_block_size(size: int) -> None:
    require(
        size >= 16 and size.bit_count() == 1,
        f"block_size must be a power of 2 from 16 on, and is {size}",
    )


def packed_product(
    a: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor | None, bits: int, roundoff: float
) -> Tensor:
    """As `dot_packed`. A kernel may round `a` by `roundoff` of the largest element of its block."""
    zeros = constant(2 ** (bits - 1), UINT8) if zeros is None else zeros
    y = dot_packed(a, codes, scales, zeros, bits)
    blocks, size = codes.shape[1], codes.shape[2] * 8 // bits

    def rounding_of_a() -> Tensor:
        peaks = reduce_max(absolute(reshape(a, (a.shape[0], blocks, size))), [2])
        middle = convert(zeros, scales.dtype)
        reach = scales * maximum(middle, 2**bits - middle)
        # An even rounding has a deviation of 1/√3 of its most. Weights are about 0.4 of their
        # reach. To measure them would take as long as the product, and where all are at their
        # reach, the error is still 6 deviations short of a conviction.
        factor = 0.4 * math.sqrt(int(size) / 3) * roundoff / a.dtype.roundoff
        return sqrt(dot(peaks * peaks, swap_last(reach * reach))) * factor

    return inexact(y, absolute=rounding_of_a) if roundoff > a.dtype.roundoff else y


def _by_block(x: Tensor, name: str, rows: int, count: Size) -> Tensor:
    """Quantisers also write these flat."""
    require_shape(x, name, *([rows * count] if x.rank == 1 else [rows, count]))
    return reshape(x, (rows, count))


def _in_groups(
    a: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor | None, groups: Tensor, bits: int
) -> Tensor:
    """Each input feature names its block, so the weights are unpacked whole."""
    depth, (columns, blocks, octets) = a.shape[1], codes.shape
    require_rank(groups, "g_idx", 1)
    require(groups.shape[0] >= depth, lambda: f"g_idx, {groups}, must cover {depth} features")
    groups = bounded(slice_axis(groups, 0, 0, depth), blocks - 1)
    levels = convert(codes_in(reshape(codes, (columns, blocks * octets)), bits, depth), a.dtype)
    zero = 2 ** (bits - 1) if zeros is None else take(convert(zeros, a.dtype), groups, 1)
    return matmul(a, swap_last((levels - zero) * take(scales, groups, 1)))


@operator("MatMulNBits", domain=ORT, quantised=True)
def matmul_few_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Index | None = None,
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
    roundoffs = {0: 0.0, 1: 0.0, 2: FLOAT16.roundoff, 3: BFLOAT16.roundoff, 4: INT8_ROUNDOFF}
    roundoff = chosen("accuracy_level", accuracy_level, roundoffs)
    require_block_size(block_size)
    require_least_rank(a, "A", 1)
    require(N >= 0 and a.shape[-1] == K, lambda: f"cannot multiply {a} by weights of [{K},{N}]")
    rows, blocks = reshape(a, (product(a.shape[:-1]), K)), ceil_quotient(K, block_size)
    shape = (N, blocks, block_size * bits // 8)
    require_rank(b, "B", 3)
    require(
        every((size == wanted) | (size == 0) for size, wanted in zip(b.shape, shape, strict=True)),
        lambda: f"B must have the shape {shape_text(shape)}, and is {b}",
    )
    if known(product(b.shape) == 0):  # The projection is left out.
        y = full((rows.shape[0], N), 0, a.dtype)
    else:
        scales = convert(_by_block(scales, "the scales", N, blocks), a.dtype)
        if zeros is not None and zeros.dtype is UINT8:
            zeros = _by_block(zeros, "the zero points", N, ceil_quotient(blocks * bits, 8))
            zeros = codes_in(zeros, bits, blocks)
        elif zeros is not None:
            zeros = convert(_by_block(zeros, "the zero points", N, blocks), a.dtype)
        if groups is None:
            rows = pad_or_crop(rows, [0, 0], [0, blocks * block_size - K])
            y = packed_product(rows, b, scales, zeros, bits, roundoff)
        else:
            y = _in_groups(rows, b, scales, zeros, groups, bits)
    y = reshape(y, (*a.shape[:-1], N))
    if bias is None:
        return y
    require_shape(bias, "the bias", N)
    return biased(y, bias, K)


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
    high_first = flip(codes_in(reshape(b, (product(b.shape), 1)), 4), 1)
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
    gathered, axis = (normal_axis(each, data.rank) for each in (gather_axis, quantize_axis))
    per_byte = 8 // bits if packed else 1
    require(not packed or gathered == 0, "bytes are gathered along axis 0")
    require(per_byte == 1 or axis != gathered, "packed rows cannot be blocks along gather_axis")
    require(zeros is None or not data.dtype.is_float, "floats take no zero points")
    if block_size or not data.dtype.is_float:
        require_block_size(block_size)
    shape = (*data.shape[:-1], data.shape[-1] * per_byte)
    size, rows = shape[axis], shape[gathered]
    blocks = with_size(shape, axis, ceil_quotient(size, block_size) if block_size else 1)
    require_rank(scales, "the scales", data.rank)
    require_shape(scales, "the scales", *with_size(scales.shape, axis, blocks[axis]))
    require_shape(scales, "the scales", *(scales.shape if data.dtype.is_float else blocks))
    block = iota(size) / block_size if block_size else full((size,), 0, INT64)
    indices = convert(indices, INT64)
    inside = (indices >= -number(rows)) & (indices < number(rows))
    indices = select(inside, indices, 0)

    def picked(table: Tensor, count: Size) -> Tensor:
        """Rows are picked first, so that nothing is unpacked or spread over the whole table."""
        found = take(table, indices, gathered)
        return codes_in(found, bits, count) if per_byte > 1 else found

    def for_each_element(table: Tensor, *, coded: bool) -> Tensor:
        if axis == gathered:
            return take(table, take(block, indices, 0), axis)
        found = picked(table, blocks[-1]) if coded else take(table, indices, gathered)
        return take(found, block, axis + (indices.rank - 1 if axis > gathered else 0))

    levels = convert(picked(data, shape[-1]), FLOAT32)
    if zeros is not None:
        require_shape(zeros, "the zero points", *blocks[:-1], ceil_quotient(blocks[-1], per_byte))
        levels = levels - convert(for_each_element(zeros, coded=True), FLOAT32)
    elif packed:
        levels = levels - 2 ** (bits - 1)
    factors = convert(for_each_element(broadcast_to(scales, blocks), coded=False), FLOAT32)
    y = convert(levels * factors, scales.dtype)
    # Unlike Gather, it answers an index out of range with zeros.
    return select(reshape(inside, (*inside.shape, *[1] * (data.rank - 1 - gathered))), y, 0)
