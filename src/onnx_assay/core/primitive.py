"""The declaration of a primitive, which is all that any reading knows of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from onnx_assay.core.dtypes import Data, DType
from onnx_assay.core.reading import current_reading
from onnx_assay.core.rounding import Bounds, Exact, Rounding
from onnx_assay.core.sizes import Size
from onnx_assay.core.tensor import PRIMITIVES, Array, Operand, Scalar, Tensor

Inferred: TypeAlias = tuple[DType, tuple[Size | None, ...]]
"""A result's type and shape. `None` is a size that depends on the data."""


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
        return current_reading().emit(self, tensors, parameters)


def constant(elements: Any, dtype: DType) -> Tensor:
    """A literal of a rule: a number, nested lists or an array. Floats keep all their digits."""
    data = np.asarray(elements, dtype=np.float64 if dtype.is_float else dtype.storage)
    return Array(data, dtype, settled=True)


def as_tensor(operand: Tensor | Scalar, dtype: DType) -> Tensor:
    return operand if isinstance(operand, Tensor) else constant(operand, dtype)
