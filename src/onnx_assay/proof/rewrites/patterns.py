"""Small questions that rewrites ask of instructions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.instructions import Instruction, Literal
from onnx_assay.core.sizes import Size, known
from onnx_assay.core.tensor import Tensor
from onnx_assay.proof.constants import count

REDUCTIONS = ("reduce_sum", "reduce_product", "reduce_max", "reduce_min")
_READ = 2**16  # Elements. Rewrites do not look into a larger constant.


def equal_sizes(left: Sequence[Size], right: Sequence[Size]) -> bool:
    if left is right:
        return True
    pairs = zip(left, right, strict=False)
    return len(left) == len(right) and all(a is b or known(a == b) for a, b in pairs)


def is_one(size: Size) -> bool:
    return known(size == 1)


def is_readable(item: Instruction) -> bool:
    return isinstance(item, Literal) and count(item) <= _READ


def certain(item: Instruction) -> Data | None:
    """The elements of a small constant that no rounding went into."""
    if isinstance(item, Literal) and is_readable(item) and item.read().radius is None:
        return item.read().data
    return None


def is_all(item: Instruction, value: Any) -> bool:
    data = certain(item)
    if data is None or data.dtype == object:
        return False
    return not data.size or (data.item(0) == value and not np.count_nonzero(data != value))


def again(item: Instruction, *operands: Tensor, **parameters: Any) -> Tensor:
    """The same primitive on other operands, and with some parameters changed."""
    assert item.primitive is not None
    return item.primitive(*operands, **{**item.parameters, **parameters})
