"""How a correct kernel for a primitive may stray from the exact result.

These are statements only. The noisy reading acts on them, and the traced one derives the error
radius of a folded constant from them. `u` is the unit roundoff of the result's type.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from onnx_assay.core.dtypes import Data

Bounds: TypeAlias = tuple[float, float]
"""The least and the greatest value that a function takes."""


@dataclass(frozen=True)
class Exact:
    """Not at all: it moves, picks or negates elements."""


@dataclass(frozen=True)
class Rounded:
    """By one rounding, `u·|y|`. A kernel may leave out one that only `narrows` its operand."""

    narrows: bool = False


@dataclass(frozen=True)
class Approximate:
    """By `u·(relative·|y| + absolute)`, and perhaps always in one direction.

    A callable `relative` takes the primitive's own arguments. An `explosive` function turns a
    noise near 1 in its operand into an error of any size.
    """

    relative: float | Callable[..., Data | float]
    absolute: float = 0
    explosive: bool = False


@dataclass(frozen=True)
class Summed:
    """As a sum of products, taken in any order.

    Both functions take the primitive's own arguments. `count` is the number of terms. `terms`
    yields them in order, in blocks whose first axis counts terms and whose other axes are the
    result's. The primitive must be linear in each float operand, and its other operands only place
    the terms. Otherwise `squares` bounds the sum of the squared terms.
    """

    count: Callable[..., int]
    terms: Callable[..., Iterator[Data]] | None = None
    squares: Callable[..., Data] | None = None


@dataclass(frozen=True)
class Step:
    """It jumps, so noise in an operand can move the result by a whole step.

    The jump lies where the operands cross a `level` or each other, where they `meet`, or where
    the `order` along the axis named by the parameter `axis` changes.
    """

    at: Literal["level", "meet", "order"] = "level"


@dataclass(frozen=True)
class Drawn:
    """It is random, with this standard deviation."""

    deviation: float


@dataclass(frozen=True)
class Unordered:
    """It returns its operand in any order along the axis named by the parameter `axis`."""


Rounding: TypeAlias = Exact | Rounded | Approximate | Summed | Step | Drawn | Unordered
