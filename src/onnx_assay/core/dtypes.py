"""Element types, with the figures that rounding depends on."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

Data: TypeAlias = NDArray[Any]


class Kind(Enum):
    BOOL = "bool"
    SIGNED = "signed"
    UNSIGNED = "unsigned"
    FLOAT = "float"
    COMPLEX = "complex"
    STRING = "string"


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """One element type. There is one object for each, so `is` compares them."""

    name: str
    kind: Kind
    bits: int
    numpy: np.dtype[Any]
    """How a value of this type looks outside the oracle."""
    storage: np.dtype[Any]
    """The narrowest type that numpy can compute in and that holds every value."""
    lowest: float = 0
    highest: float = 0
    roundoff: float = 0.0
    """Half the gap between 1 and the next value."""
    underflow: float = 0.0
    """What one step may lose near zero."""

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()

    @cached_property
    def is_float(self) -> bool:
        return self.kind is Kind.FLOAT

    @cached_property
    def is_integer(self) -> bool:
        return self.kind is Kind.SIGNED or self.kind is Kind.UNSIGNED

    @property
    def is_continuous(self) -> bool:
        """Whether arithmetic rounds in it. Floats of up to 8 bits only store steps."""
        return self.kind is Kind.FLOAT and self.bits > 8


_BY_NUMPY: dict[np.dtype[Any], DType] = {}


def _declare(dtype: DType) -> DType:
    _BY_NUMPY[dtype.numpy] = dtype
    return dtype


def _plain(name: str, kind: Kind, scalar: DTypeLike, highest: int = 0) -> DType:
    dtype = np.dtype(scalar)
    return _declare(DType(name, kind, 8 * dtype.itemsize, dtype, dtype, 0, highest))


def _integer(scalar: Any) -> DType:
    info, dtype = ml_dtypes.iinfo(scalar), np.dtype(scalar)  # type: ignore[no-untyped-call]
    kind, byte = (Kind.SIGNED, np.int8) if info.min < 0 else (Kind.UNSIGNED, np.uint8)
    storage = dtype if info.bits >= 8 else np.dtype(byte)
    return _declare(DType(dtype.name, kind, info.bits, dtype, storage, info.min, info.max))


def _float(scalar: Any) -> DType:
    info, dtype = ml_dtypes.finfo(scalar), np.dtype(scalar)  # type: ignore[no-untyped-call]
    storage: np.dtype[Any] = np.dtype(np.float64 if info.bits == 64 else np.float32)
    # Kernels may flush the subnormals of the type that they compute in, which float16 is not.
    underflow = max(float(info.smallest_subnormal) / 2, float(np.finfo(storage).smallest_normal))
    figures = float(info.min), float(info.max), float(info.eps) / 2, underflow
    return _declare(DType(dtype.name, Kind.FLOAT, info.bits, dtype, storage, *figures))


BOOL = _plain("bool", Kind.BOOL, np.bool_, highest=1)
STRING = _plain("string", Kind.STRING, object)
COMPLEX64 = _plain("complex64", Kind.COMPLEX, np.complex64)
COMPLEX128 = _plain("complex128", Kind.COMPLEX, np.complex128)
INT2 = _integer(ml_dtypes.int2)
INT4 = _integer(ml_dtypes.int4)
INT8 = _integer(np.int8)
INT16 = _integer(np.int16)
INT32 = _integer(np.int32)
INT64 = _integer(np.int64)
UINT2 = _integer(ml_dtypes.uint2)
UINT4 = _integer(ml_dtypes.uint4)
UINT8 = _integer(np.uint8)
UINT16 = _integer(np.uint16)
UINT32 = _integer(np.uint32)
UINT64 = _integer(np.uint64)
FLOAT16 = _float(np.float16)
BFLOAT16 = _float(ml_dtypes.bfloat16)
FLOAT32 = _float(np.float32)
FLOAT64 = _float(np.float64)
FLOAT8_E4M3FN = _float(ml_dtypes.float8_e4m3fn)
FLOAT8_E4M3FNUZ = _float(ml_dtypes.float8_e4m3fnuz)
FLOAT8_E5M2 = _float(ml_dtypes.float8_e5m2)
FLOAT8_E5M2FNUZ = _float(ml_dtypes.float8_e5m2fnuz)
FLOAT8_E8M0FNU = _float(ml_dtypes.float8_e8m0fnu)
FLOAT6_E2M3FN = _float(ml_dtypes.float6_e2m3fn)
FLOAT6_E3M2FN = _float(ml_dtypes.float6_e3m2fn)
FLOAT4_E2M1FN = _float(ml_dtypes.float4_e2m1fn)

ALL_DTYPES = tuple(_BY_NUMPY.values())


def dtype_of(numpy_type: DTypeLike) -> DType:
    """The element type of a numpy type. Raises KeyError for one that a model cannot hold."""
    dtype = np.dtype(numpy_type)
    return STRING if dtype.kind in "UST" else _BY_NUMPY[dtype]


def nearest(data: Data, dtype: DType) -> Data:
    """Rounded to the type, and held in its storage."""
    return data.astype(dtype.numpy, copy=False).astype(dtype.storage, copy=False)
