"""Changing the element type of numbers."""

from typing import Any

import numpy as np

from onnx_assay.core.dtypes import BOOL, Data, DType
from onnx_assay.core.primitive import Inferred, Primitive
from onnx_assay.core.primitives.elementwise import equal
from onnx_assay.core.reading import require
from onnx_assay.core.rounding import Rounded, Step
from onnx_assay.core.tensor import Tensor


def _retyped(x: Tensor, *, to: DType, **_: Any) -> Inferred:
    return to, x.shape


def _carry(x: Data, *, to: DType) -> Data:
    if to.is_float:
        return x if x.dtype.kind == "f" else x.astype(to.storage)
    return x.astype(to.numpy).astype(to.storage, copy=False)


def _nearest(x: Data, *, to: DType) -> Data:
    if x.dtype.kind != "f" and to.bits < 32:
        x = x.astype(np.float64)
    return x.astype(to.numpy).astype(to.storage, copy=False)


def _out_of_range(x: Data, *, to: DType) -> Any:
    whole = np.trunc(x)
    return ~((whole >= to.lowest) & (whole < float(to.highest + 1)))


def _truncate(x: Data, *, to: DType) -> Data:
    # What is out of range is undefined. It wraps here, as it does in most runtimes. In a type of
    # under 8 bits it is what ml_dtypes gives, as in ONNX's own tests.
    if to.bits < 8:
        return _carry(x, to=to)
    return _carry(x.astype(np.uint64 if to.highest >= 2**63 else np.int64), to=to)


def _reinterpret(x: Data, *, source: DType, to: DType) -> Data:
    return x.astype(source.numpy).view(to.numpy).astype(to.storage)


_CARRY = Primitive("convert", _retyped, _carry, elementwise=True)
_NARROW = Primitive("narrow", _retyped, _nearest, Rounded(narrows=True), elementwise=True)
_SNAP = Primitive("snap", _retyped, _nearest, Step(), elementwise=True)
_TRUNCATE = Primitive(
    "truncate", _retyped, _truncate, Step(), undefined=_out_of_range, elementwise=True
)
_WHOLE = Primitive("whole", _retyped, _truncate, undefined=_out_of_range, elementwise=True)
_BITCAST = Primitive("bitcast", _retyped, _reinterpret, Step(), elementwise=True)


def holds_every(source: DType, target: DType) -> bool:
    """Whether every value of one numeric type is also a value of the other."""
    if source.is_float:
        finer = target.roundoff <= source.roundoff and target.underflow <= source.underflow
        return source is target or (
            target.is_continuous and finer and target.highest >= source.highest
        )
    if target.is_float:
        return target.is_continuous and source.highest * target.roundoff <= 1
    return target.lowest <= source.lowest and target.highest >= source.highest


def convert(x: Tensor, to: DType) -> Tensor:
    """Floats round to nearest and do not saturate, or truncate to integers. Integers wrap."""
    if x.dtype is to:
        return x
    if to is BOOL:
        return ~equal(x, 0)
    if to.is_integer:
        return (_TRUNCATE if x.dtype.is_float else _CARRY)(x, to=to)
    if holds_every(x.dtype, to):
        return _CARRY(x, to=to)
    return (_NARROW if to.is_continuous else _SNAP)(x, to=to)


def as_integers(x: Tensor, to: DType) -> Tensor:
    """Floats that a step has already made whole. Unlike `convert`, this is no second step."""
    return _WHOLE(x, to=to)


def bitcast(x: Tensor, to: DType) -> Tensor:
    require(x.dtype.bits == to.bits, f"{x.dtype} and {to} differ in width")
    return _BITCAST(x, source=x.dtype, to=to)
