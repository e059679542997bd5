"""How ONNX Runtime's attention for decoders lays out and stores its cache."""

from dataclasses import dataclass

from onnx_assay.core.dtypes import FLOAT32, INT4, INT8, INT32, UINT8, DType
from onnx_assay.core.primitives import (
    broadcast_to,
    constant,
    convert,
    inexact,
    iota,
    maximum,
    pad,
    reduce_sum,
    require,
    reshape,
    select,
    take_along,
    unsqueeze,
    with_size,
)
from onnx_assay.core.sizes import Size, product
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.operands import handled, number, whole_quotient
from onnx_assay.operators.rules.attention import joined
from onnx_assay.operators.rules.casting import to_float
from onnx_assay.operators.rules.packing import digits_of
from onnx_assay.operators.rules.quantisation import to_levels


def rows_at(x: Tensor, sources: Tensor) -> Tensor:
    """Rows of [batch, heads, length, size] by [batch, 1, count, 1]. Row `length` is zeros."""
    rows = pad(x, 0, (0, 0, 0, 0), (0, 0, 1, 0))
    return take_along(rows, broadcast_to(sources, with_size(x.shape, 2, sources.shape[2])), 2)


def appended(past: Tensor, new: Tensor, start: Tensor, end: Tensor, count: Size) -> Tensor:
    """`count` rows: the past up to each sample's `start`, then `new` up to its `end`, then zeros.

    What lies in padding, even a NaN, must not reach the real tokens.
    """
    both, slots = joined(past, new, "the past"), unsqueeze(iota(count), 1)
    sources = select(slots < start, slots, slots - start + number(past.shape[2]))
    return rows_at(both, select(slots < end, sources, number(both.shape[2])))


def evicted(tokens: Tensor, capacity: Size, window: int) -> Tensor:
    """How many of so many tokens a windowed cache has dropped. It frees all its slack at once."""
    slack = number(capacity - window + 1)
    return (maximum(tokens - number(capacity), 0) + slack - 1) / slack * slack


@dataclass(frozen=True)
class Storage:
    """The type in which a cache holds keys or values, and its scale if that is a quantised one."""

    dtype: DType
    scale: Tensor | None

    def stored(self, x: Tensor) -> Tensor:
        if self.scale is None:
            return x
        # Kernels multiply by the scale's reciprocal.
        ratio = inexact(convert(x, FLOAT32) / self.scale, relative=2)
        if self.dtype.is_float:
            return to_float(ratio, self.dtype, 1)
        if self.dtype is INT8:
            return to_levels(ratio, constant(0, INT8))
        codes = convert(to_levels(ratio, constant(0, INT4)), INT32) + 8
        pairs = reshape(codes, (*x.shape[:3], whole_quotient(x.shape[3], 2, "a head"), 2))
        return convert(reduce_sum(pairs * constant([1, 16], INT32), [4]), UINT8)

    def read(self, x: Tensor, dtype: DType) -> Tensor:
        if self.scale is None:
            return x
        levels = convert(digits_of(x, 16, 2), FLOAT32) - 8 if self.dtype is UINT8 else x
        return convert(convert(levels, FLOAT32) * self.scale, dtype)


def storage_of(
    past: Tensor | None, new: Tensor, scale: Tensor | None, kind: str, bits: int
) -> Storage:
    handled("the quant_type", kind, "NONE", "PER_TENSOR", "PER_CHANNEL")
    if kind == "NONE":
        require(past is None or past.dtype is new.dtype, f"the past must be {new.dtype}")
        return Storage(new.dtype, None)
    handled("kv_cache_bit_width", bits, 4, 8)
    dtype = (UINT8 if bits == 4 else INT8) if past is None else past.dtype
    require(dtype.bits == 8 and (dtype is UINT8) == (bits == 4), f"{dtype} holds no {bits} bits")
    require(scale is not None, "a quantised cache needs its scale")
    assert scale is not None
    shape = (1, 1, 1, 1) if kind == "PER_TENSOR" else (1, new.shape[1], 1, new.shape[3])
    require(product(scale.shape) == product(shape), f"a scale {kind} cannot be {scale}")
    return Storage(dtype, convert(reshape(scale, shape), FLOAT32))
