"""The declaration of a primitive, which is all that any reading knows of it, and its result."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, cast

import numpy as np

from onnx_assay.core.dtypes import FLOAT32, Data, DType
from onnx_assay.core.errors import NoRuleError
from onnx_assay.core.limits import enforce
from onnx_assay.core.rounding import Approximate, Bounds, Drawn, Exact, Rounding, Summed, Unordered
from onnx_assay.core.sizes import Size, shape_text
from onnx_assay.core.tensor import PRIMITIVES, Array, Operand, Scalar, Tensor

Inferred: TypeAlias = tuple[DType, tuple[Size | None, ...]]
"""A result's type and shape. `None` is a size that depends on the data."""

_MOST_AXES = 32  # What the iterators of numpy take.
_SMALL = 2**17  # Elements. Smaller tensors are not held against the limit, to save the look-up.


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    """Operands are positional tensors. Parameters are hashable keywords, and may hold sizes.

    `infer` takes tensors, states what it requires of them, and gives the result's type and shape.
    `compute` and `undefined` take numpy arrays. `compute` must work in the precision that it is
    given, which is float64 for the exact value and float32 for a noisy lane.
    """

    name: str
    infer: Callable[..., Inferred]
    compute: Callable[..., Data]
    rounding: Rounding = field(default_factory=Exact)
    undefined: Callable[..., Data | bool] | None = None
    """Where in the result the standard gives no value."""
    elementwise: bool = False
    commutative: bool = False
    overflows: bool = False
    """An integer result may leave its type's range, and is then undefined."""
    silent_on_nan: bool = False
    """What a NaN operand gives is undefined."""
    bounds: Bounds | None = None
    """The function's range. A result outside it is no matter of rounding."""

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Operand, **parameters: Any) -> Tensor:
        """Apply it in the current reading. A Python number takes the last tensor's type."""
        tensors: Any = operands
        for operand in operands:
            if not isinstance(operand, Tensor):
                dtype = [item.dtype for item in operands if isinstance(item, Tensor)][-1]
                tensors = tuple(as_tensor(item, dtype) for item in operands)
                break
        reading = ACTIVE.get()
        return (reading.emit if reading else compute)(self, tensors, parameters)


class Emitter(Protocol):
    def emit(
        self, primitive: Primitive, operands: Sequence[Tensor], parameters: Mapping[str, Any]
    ) -> Tensor: ...


ACTIVE: ContextVar[Emitter | None] = ContextVar("reading", default=None)
"""The current reading. Without one, a primitive is computed exactly."""


def infer(primitive: Primitive, operands: Sequence[Array], parameters: Mapping[str, Any]) -> DType:
    """Check a primitive's operands, and the size of its result."""
    dtype, shape = primitive.infer(*operands, **parameters)
    if len(shape) > _MOST_AXES:
        raise NoRuleError(f"a tensor has {len(shape)} axes, and at most {_MOST_AXES} are handled")
    elements = math.prod([cast(int, size) for size in shape if size is not None])
    if elements > _SMALL:
        what = f"a tensor of shape {shape_text(shape)} would take {8 * elements} bytes"
        enforce("tensor_bytes", 8 * elements, what)
    return dtype


def compute(
    primitive: Primitive, operands: Sequence[Array], parameters: Mapping[str, Any]
) -> Array:
    """A primitive's exact result."""
    dtype, rounding = infer(primitive, operands, parameters), type(primitive.rounding)
    arrays = [operand.data for operand in operands]
    if rounding is not Exact and rounding is not Unordered:
        arrays = _widened(arrays, primitive.elementwise)
    data = np.asarray(primitive.compute(*arrays, **parameters))
    if not dtype.is_float:
        data = data.astype(dtype.storage, copy=False)
    settled = rounding is not Drawn and all(operand.settled for operand in operands)
    if settled and dtype.is_float and rounding is not Exact:
        settled = dtype.bits >= 32 and rounding is not Approximate and rounding is not Summed
        if settled and dtype is FLOAT32:
            data = data.astype(np.float32)
    return Array(data, dtype, settled)


def _widened(arrays: list[Data], elementwise: bool) -> list[Data]:
    if elementwise and len(arrays) == 2 and arrays[0].dtype.kind == arrays[1].dtype.kind == "f":
        # numpy widens the other operand as it goes, without a copy.
        if arrays[0].itemsize == 8 or arrays[1].itemsize == 8:
            return arrays
        if arrays[0].size < arrays[1].size:
            return [arrays[0].astype(np.float64), arrays[1]]
        return [arrays[0], arrays[1].astype(np.float64)]
    return [array.astype(np.float64) if array.dtype == np.float32 else array for array in arrays]


def constant(elements: Any, dtype: DType) -> Tensor:
    """A literal of a rule: a number, nested lists or an array. Floats keep all their digits."""
    data = np.asarray(elements, dtype=np.float64 if dtype.is_float else dtype.storage)
    return Array(data, dtype, settled=True)


def as_tensor(operand: Tensor | Scalar, dtype: DType) -> Tensor:
    return operand if isinstance(operand, Tensor) else constant(operand, dtype)
