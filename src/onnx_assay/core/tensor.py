"""The values that rules take and return."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from onnx_assay.core.dtypes import Data, DType, dtype_of
from onnx_assay.core.sizes import Shape, shape_text

Scalar: TypeAlias = bool | int | float | str

PRIMITIVES: dict[str, Callable[..., "Tensor"]] = {}
"""Every declared primitive, by name."""


def _operator(name: str, *, swapped: bool = False) -> Callable[["Tensor", "Operand"], "Tensor"]:
    if swapped:
        return lambda self, other: PRIMITIVES[name](other, self)
    return lambda self, other: PRIMITIVES[name](self, other)


class Tensor:
    """A type and a shape. What else it holds is the reading's business, never a rule's."""

    __slots__ = ("dtype", "shape")
    __array_ufunc__ = None  # Lets `numpy_scalar * tensor` reach `__rmul__`.

    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    __add__ = _operator("add")
    __radd__ = _operator("add", swapped=True)
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", swapped=True)
    __mul__ = _operator("multiply")
    __rmul__ = _operator("multiply", swapped=True)
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", swapped=True)
    __lt__ = _operator("less")
    __gt__ = _operator("less", swapped=True)
    __le__ = _operator("less_equal")
    __ge__ = _operator("less_equal", swapped=True)
    __and__ = _operator("bit_and")
    __or__ = _operator("bit_or")
    __xor__ = _operator("bit_xor")

    def __neg__(self) -> "Tensor":
        return PRIMITIVES["negate"](self)

    def __invert__(self) -> "Tensor":
        return PRIMITIVES["bit_not"](self)

    def __bool__(self) -> bool:
        raise TypeError("a rule cannot branch on a tensor: use select, branch or numbers")

    def __repr__(self) -> str:
        return f"{self.dtype}{shape_text(self.shape)}"


Operand: TypeAlias = Tensor | Scalar


class Array(Tensor):
    """A tensor whose elements are known.

    Floats are held in float64, or in float32 while that loses nothing.

    A *settled* array follows from constants and sizes alone, by steps that IEEE 754 rounds in one
    way. It is rounded to float32 where that is its type, since exporters mean `int(10 * 0.7f)` to
    be 7.
    """

    __slots__ = ("data", "settled")

    def __init__(self, data: Data, dtype: DType, settled: bool = False) -> None:
        self.data = data
        self.dtype = dtype
        self.shape = data.shape
        self.settled = settled

    @staticmethod
    def of(data: Data, *, settled: bool = False) -> "Array":
        """Take in a numpy array of any element type."""
        dtype = dtype_of(data.dtype)
        return Array(np.asarray(data, dtype=dtype.storage), dtype, settled)

    def declared(self) -> Data:
        """The elements in the declared type."""
        with np.errstate(all="ignore"):
            return self.data.astype(self.dtype.numpy, copy=False)


@dataclass(frozen=True)
class TensorList:
    """A sequence of tensors, or of maps. `dtype` is known even when it is empty."""

    items: tuple[Any, ...]
    dtype: DType | None


@dataclass(frozen=True)
class Maybe:
    """An optional value."""

    content: "Value | None"


@dataclass(frozen=True)
class Table:
    """A map, as two tensors of rank 1."""

    keys: Tensor
    values: Tensor


Value: TypeAlias = Tensor | TensorList | Maybe | Table
