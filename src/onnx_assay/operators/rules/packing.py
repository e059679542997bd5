"""Small codes packed into bytes and words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx_assay.core.dtypes import (
    FLOAT16,
    FLOAT32,
    INT8,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    DType,
)
from onnx_assay.core.primitives import (
    bitcast,
    concat,
    constant,
    convert,
    move_axis,
    reduce_sum,
    remainder,
    require,
    reshape,
    slice_axis,
    take,
    unspecified,
    unsqueeze,
)
from onnx_assay.core.sizes import ceil_quotient, product
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.operands import (
    chosen,
    equal_parts,
    repeat_each,
    require_shape,
    size_in,
    type_named,
    whole_quotient,
)
from onnx_assay.operators.registry import operator
from onnx_assay.operators.rules.gathering import bounded
from onnx_assay.operators.rules.products import swap_last
from onnx_assay.operators.rules.slicing import pad_or_crop


def _coding(bits: int | None, radix: int | None, group_size: int | None) -> tuple[int, int, int]:
    """The radix, the number of codes in a group, and the bits that a group takes."""
    if bits is not None:
        require(radix is None and group_size is None, "bits excludes radix and group_size")
        require(1 <= bits <= 8, f"bits must lie in [1, 8], and is {bits}")
        return 2**bits, 1, bits
    base, size = radix or 0, group_size or 0
    require(
        2 <= base <= 256 and 0 < size < 64 and base**size < 2**63,
        "it needs bits, or a radix in [2, 256] and a group_size whose power fits in int64",
    )
    return base, size, (base**size - 1).bit_length()


def digits_of(x: Tensor, radix: int, count: int) -> Tensor:
    """Replace each element of the last axis by its digits, the least significant first."""
    places = constant([radix**index for index in range(count)], x.dtype)
    digits = remainder(unsqueeze(x, -1) / places, radix) if radix <= x.dtype.highest else x
    return reshape(digits, (*x.shape[:-1], x.shape[-1] * count))


def _from_digits(x: Tensor, radix: int, count: int) -> Tensor:
    """The inverse of `digits_of`. Zeros fill the last number."""
    size = ceil_quotient(x.shape[-1], count)
    x = pad_or_crop(x, [0] * x.rank, [*[0] * (x.rank - 1), size * count - x.shape[-1]])
    places = constant([radix**index for index in range(count)], INT64)
    return reduce_sum(reshape(x, (*x.shape[:-1], size, count)) * places, [-1])


@operator("Pack")
def pack(
    x: Tensor,
    *,
    axis: int,
    output_type: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Tensor:
    base, size, width = _coding(bits, radix, group_size)
    dtype = type_named(output_type, UINT8)
    require(dtype in (UINT8, UINT32), f"output_type must be uint8 or uint32, and is {dtype}")
    groups = _from_digits(bounded(move_axis(x, axis, -1), base - 1), base, size)
    return move_axis(
        convert(_from_digits(digits_of(groups, 2, width), 2, dtype.bits), dtype), -1, axis
    )


@operator("Unpack")
def unpack(
    x: Tensor,
    count: Tensor,
    *,
    axis: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Tensor:
    base, size, width = _coding(bits, radix, group_size)
    words, length = move_axis(x, axis, -1), size_in(count, "count")
    used = ceil_quotient(length, size) * width
    require(
        (length >= 0) & (words.shape[-1] == ceil_quotient(used, x.dtype.bits)),
        lambda: f"axis {axis} of {x} does not hold exactly {length} codes",
    )
    stream = slice_axis(digits_of(convert(words, INT64), 2, x.dtype.bits), -1, 0, used)
    groups = _from_digits(stream, 2, width)
    codes = unspecified(
        digits_of(groups, base, size), repeat_each(groups >= base**size, x.rank - 1, size)
    )
    return move_axis(convert(slice_axis(codes, -1, 0, length), UINT8), -1, axis)


@dataclass(frozen=True)
class _Blocks:
    """Reads the fields of [blocks, bytes]. Each field comes as [blocks, elements]."""

    payload: Tensor

    def bytes(self, start: int, count: int) -> Tensor:
        return convert(slice_axis(self.payload, 1, start, count), INT32)

    def signed(self, start: int, count: int) -> Tensor:
        return convert(convert(self.bytes(start, count), INT8), INT32)

    def real(self, start: int, dtype: DType = FLOAT16) -> Tensor:
        count = dtype.bits // 8
        word = _from_digits(convert(self.bytes(start, count), INT64), 256, count)
        return convert(bitcast(convert(word, UINT16 if count == 2 else UINT32), dtype), FLOAT32)

    def codes(self, start: int, count: int, bits: int, run: int) -> Tensor:
        """Each run of bytes gives the lowest bits of them all, then the next bits, and so on."""
        rows, each = self.payload.shape[0], 8 // bits
        digits = reshape(
            digits_of(self.bytes(start, count), 2**bits, each), (rows, count // run, run, each)
        )
        return reshape(swap_last(digits), (rows, count * each))

    def six_bit_pairs(self) -> tuple[Tensor, Tensor]:
        """The eight scales and eight offsets that Q4_K and Q5_K keep in twelve bytes."""
        first, spare = self.bytes(4, 8), self.codes(12, 4, 4, 4)
        early, late = equal_parts(first & 63, 1, 2), equal_parts(first / 64 * 16 + spare, 1, 2)
        return concat([early[0], late[0]], 1), concat([early[1], late[1]], 1)


def _times(scale: Tensor, *factors: Tensor) -> Tensor:
    """A factor with fewer elements holds for a run of the next one's."""
    for factor in factors:
        spread = repeat_each(scale, 1, factor.shape[1] // scale.shape[1])
        scale = spread * convert(factor, FLOAT32)
    return scale


def _less_offsets(y: Tensor, offsets: Tensor) -> Tensor:
    return y - repeat_each(offsets, 1, y.shape[1] // offsets.shape[1])


def _with_six_bit_scales(b: _Blocks, codes: Tensor) -> Tensor:
    scales, offsets = b.six_bit_pairs()
    return _less_offsets(_times(b.real(0), scales, codes), _times(b.real(2), offsets))


def _five_bits(b: _Blocks, start: int) -> Tensor:
    return b.codes(start, 4, 1, 1) * 16 + b.codes(start + 4, 16, 4, 16)


def _nonlinear(codes: Tensor) -> Tensor:
    levels = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
    return take(constant(levels, INT32), codes, 0)


def _microscaled(b: _Blocks) -> Tensor:
    powers = constant([2.0 ** (exponent - 128) for exponent in range(256)], FLOAT32)
    doubled = [side * level for side in (1, -1) for level in (0, 1, 2, 3, 4, 6, 8, 12)]
    return _times(
        take(powers, b.bytes(0, 1), 0), take(constant(doubled, INT32), b.codes(1, 16, 4, 16), 0)
    )


# The elements and the bytes of a block, and how it is decoded.
_FORMATS: dict[str, tuple[int, int, Callable[[_Blocks], Tensor]]] = {
    "q4_0": (32, 18, lambda b: _times(b.real(0), b.codes(2, 16, 4, 16) - 8)),
    "q4_1": (32, 20, lambda b: _times(b.real(0), b.codes(4, 16, 4, 16)) + b.real(2)),
    "q5_0": (32, 22, lambda b: _times(b.real(0), _five_bits(b, 2) - 16)),
    "q5_1": (32, 24, lambda b: _times(b.real(0), _five_bits(b, 4)) + b.real(2)),
    "q8_0": (32, 34, lambda b: _times(b.real(0), b.signed(2, 32))),
    "q8_1": (32, 36, lambda b: _times(b.real(0), b.signed(4, 32))),
    "q2_k": (
        256,
        84,
        lambda b: _less_offsets(
            _times(b.real(80), b.bytes(0, 16) & 15, b.codes(16, 64, 2, 32)),
            _times(b.real(82), b.bytes(0, 16) / 16),
        ),
    ),
    "q3_k": (
        256,
        110,
        lambda b: _times(
            b.real(108),
            b.codes(96, 8, 4, 8) + b.codes(104, 4, 2, 4) * 16 - 32,
            b.codes(32, 64, 2, 32) + b.codes(0, 32, 1, 32) * 4 - 4,
        ),
    ),
    "q4_k": (256, 144, lambda b: _with_six_bit_scales(b, b.codes(16, 128, 4, 32))),
    "q5_k": (
        256,
        176,
        lambda b: _with_six_bit_scales(b, b.codes(48, 128, 4, 32) + b.codes(16, 32, 1, 32) * 16),
    ),
    "q6_k": (
        256,
        210,
        lambda b: _times(
            b.real(208),
            b.signed(192, 16),
            b.codes(0, 128, 4, 64) + b.codes(128, 64, 2, 32) * 16 - 32,
        ),
    ),
    "q8_k": (256, 292, lambda b: _times(b.real(0, FLOAT32), b.signed(4, 256))),
    "iq4_nl": (32, 18, lambda b: _times(b.real(0), _nonlinear(b.codes(2, 16, 4, 16)))),
    "iq4_xs": (
        256,
        136,
        lambda b: _times(
            b.real(0),
            b.codes(4, 4, 4, 1) + b.codes(2, 2, 2, 1) * 16 - 32,
            _nonlinear(b.codes(8, 128, 4, 16)),
        ),
    ),
    "tq2_0": (256, 66, lambda b: _times(b.real(64), b.codes(0, 64, 2, 32) - 1)),
    "q1_0": (128, 18, lambda b: _times(b.real(0), b.codes(2, 16, 1, 1) * 2 - 1)),
    "q2_0": (64, 18, lambda b: _times(b.real(0), b.codes(2, 16, 2, 1) - 1)),
    "mxfp4": (32, 17, _microscaled),
}


@operator("DequantizePacked", quantised=True)
def dequantise_packed(x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int) -> Tensor:
    formats = {f"gguf:{name}": layout for name, layout in _FORMATS.items()}
    elements, size, decode = chosen("format", format, formats)
    require(len(shape) > 0 and min(shape) >= 0, f"{list(shape)} is not a shape of rank 1 or more")
    count = product(shape[:-1]) * whole_quotient(shape[-1], elements, "the last size")
    require_shape(x, "the payload", count * size)
    y = reshape(decode(_Blocks(reshape(x, (count, size)))), shape)
    return convert(y, type_named(output_dtype, FLOAT32))
