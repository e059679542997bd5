"""A reading gives primitives their effect. This one computes at once; the others extend it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, TypeAlias, cast

import numpy as np

from onnx_assay.core.answers import Question, ask
from onnx_assay.core.dtypes import BOOL, INT64, Data, DType
from onnx_assay.core.errors import Violation
from onnx_assay.core.limits import enforce
from onnx_assay.core.primitive import ACTIVE, Primitive, compute
from onnx_assay.core.rounding import Bounds
from onnx_assay.core.sizes import Size, Truth, known, negated
from onnx_assay.core.tensor import PRIMITIVES, Array, Tensor, Value

Message: TypeAlias = str | Callable[[], str]
Allowance: TypeAlias = float | Callable[[], Tensor]
Branch: TypeAlias = Callable[[], list[Value]]
Iteration: TypeAlias = Callable[
    [Tensor, Tensor, list[Value]], tuple[Tensor, list[Value], list[Tensor]]
]
"""From (index, condition, carried values) to (condition, carried values, values to stack)."""

# Once glibc has freed a block this large, it keeps freed tensors for reuse instead of handing their
# pages back to the system. The block is never touched, so it costs nothing.
np.empty(31 * 2**20, np.uint8)


class Reading:
    """The exact reading: every operand is an `Array`, and floats compute in float64."""

    @contextmanager
    def active(self) -> Iterator[None]:
        token = ACTIVE.set(self)
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            ACTIVE.reset(token)

    def emit(
        self, primitive: Primitive, operands: Sequence[Tensor], parameters: Mapping[str, Any]
    ) -> Tensor:
        return compute(primitive, cast("Sequence[Array]", operands), parameters)

    def require(self, condition: Truth, message: Message) -> None:
        if not condition:
            raise Violation(message if isinstance(message, str) else message())

    def numbers(self, tensor: Tensor) -> Data:
        return cast(Array, tensor).data

    def sizes(self, tensor: Tensor) -> list[Size]:
        return [int(size) for size in self.numbers(tensor).ravel().tolist()]

    def from_sizes(self, sizes: Sequence[Size], dtype: DType) -> Tensor:
        return Array(np.array(sizes, dtype=dtype.storage), dtype, settled=True)

    def inexact(self, tensor: Tensor, relative: Allowance, absolute: Allowance) -> Tensor:
        return tensor

    def bounded(self, tensor: Tensor, bounds: Bounds) -> Tensor:
        return tensor

    def revealing(self, tensor: Tensor, rows: Callable[[], list[Data]]) -> None:
        pass

    def second_answer(self, question: Question) -> bool:
        return ask(question)

    def branch(self, condition: Tensor, then: Branch, otherwise: Branch) -> list[Value]:
        return then() if self.numbers(condition).item() else otherwise()

    def loop(
        self,
        trips: Tensor | None,
        condition: Tensor | None,
        carried: list[Value],
        iteration: Iteration,
        empty: Callable[[], list[Tensor]],
    ) -> tuple[list[Value], list[Tensor]]:
        last = math.inf if trips is None else self.numbers(trips).item()
        if condition is None and trips is not None:
            enforce("loop_iterations", int(last), f"the loop would run {last} times")
        going = Array(np.array(True), BOOL, settled=True) if condition is None else condition
        rows: list[list[Tensor]] = []
        for index in count():
            if index >= last or (condition is not None and not self.numbers(going).item()):
                break
            enforce("loop_iterations", index + 1, f"the loop is still going after {index} turns")
            counter = Array(np.array(index, np.int64), INT64, settled=True)
            going, carried, row = iteration(counter, going, carried)
            rows.append(row)
        return carried, [_stack(column) for column in zip(*rows, strict=True)] if rows else empty()


def _stack(tensors: Sequence[Tensor]) -> Tensor:
    rows = [PRIMITIVES["reshape"](tensor, shape=(1, *tensor.shape)) for tensor in tensors]
    return PRIMITIVES["concat"](*rows, axis=0)


_EXACT = Reading()


def current_reading() -> Reading:
    return cast(Reading, ACTIVE.get() or _EXACT)


def require(condition: Truth, message: Message) -> None:
    """State what a valid node needs: a check in a run, a fact or an obligation in a trace."""
    if condition is not True:
        current_reading().require(condition, message)


def numbers(tensor: Tensor) -> Data:
    """A tensor's elements, for one that steers a rule. A trace knows them only for a constant."""
    return current_reading().numbers(tensor)


def sizes_in(tensor: Tensor) -> list[Size]:
    """The elements of a small integer tensor, in order, as sizes. This traces."""
    return current_reading().sizes(tensor)


def integers_in(tensor: Tensor) -> list[int]:
    """The elements of a small integer tensor that must be numbers, such as axes."""
    return [int(size) for size in sizes_in(tensor)]


def from_sizes(sizes: Sequence[Size], dtype: DType = INT64) -> Tensor:
    """Sizes as an integer tensor of rank 1."""
    return current_reading().from_sizes(sizes, dtype)


def inexact(tensor: Tensor, *, relative: Allowance = 0, absolute: Allowance = 0) -> Tensor:
    """State that the usual kernels are off by `u·(relative·|y| + |absolute|)` more than the parts.

    Pass a function where the figure is a tensor: only the noisy reading calls it.
    """
    return current_reading().inexact(tensor, relative, absolute)


def bounded(tensor: Tensor, low: float = -math.inf, high: float = math.inf) -> Tensor:
    """State the function's range, which holds however inexact it is. It is a rule's last step."""
    return current_reading().bounded(tensor, (low, high))


def revealing(tensor: Tensor, rows: Callable[[], list[Data]]) -> None:
    """Name matrices whose rows, as values of this one, take the node through all its choices."""
    current_reading().revealing(tensor, rows)


def second_answer(question: Question, matters: Truth = True) -> bool:
    """Whether to give the second of two answers that the text allows. A subject may give either.

    `matters` is whether the two differ for this node. Where they may, the node does not trace.
    """
    return not known(negated(matters)) and current_reading().second_answer(question)


def branch(condition: Tensor, then: Branch, otherwise: Branch) -> list[Value]:
    return current_reading().branch(condition, then, otherwise)


def loop(
    trips: Tensor | None,
    condition: Tensor | None,
    carried: list[Value],
    iteration: Iteration,
    empty: Callable[[], list[Tensor]],
) -> tuple[list[Value], list[Tensor]]:
    """Run `iteration` up to `trips` times, and while the condition holds if one is given.

    Gives the last carried values and the stacked ones. `empty` makes the latter for no turn at all.
    """
    return current_reading().loop(trips, condition, carried, iteration, empty)
