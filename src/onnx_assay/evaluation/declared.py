"""Running a model as a plain runtime would: each node exact, and rounded to its declared type."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from onnx_assay.core.dtypes import nearest
from onnx_assay.core.primitive import Primitive, compute
from onnx_assay.core.reading import Reading
from onnx_assay.core.rounding import Approximate, Exact, Rounded, Rounding
from onnx_assay.core.tensor import Array, Tensor, Value
from onnx_assay.evaluation.exact import feeds_of
from onnx_assay.evaluation.gaps import UNKNOWN, TolerantWalk
from onnx_assay.operators import Plan, Scope, Step, from_value


@dataclass(frozen=True)
class DeclaredRun:
    outputs: dict[str, Any]
    """Without those that depend on a node with no rule."""
    shown: dict[str, Any]
    overflows: list[Step]
    """Nodes whose result is finite, and too large for its type."""
    gaps: dict[Step, str]
    types: dict[tuple[Plan, str], Tensor]
    """Each tensor's type and shape, by its graph and name."""


def run_as_declared(
    plan: Plan, inputs: Mapping[str, Any], wanted: Container[str] = ()
) -> DeclaredRun:
    """Raises NodeError if the model does not accept the inputs."""
    walk = _DeclaredWalk(wanted)
    values = walk.run(plan, feeds_of(plan, inputs))
    outputs = {name: from_value(value) for name, value in values.items() if value is not UNKNOWN}
    return DeclaredRun(outputs, walk.shown, list(walk.overflows), walk.gaps, walk.types)


def first_overflow(plan: Plan, inputs: Mapping[str, Any]) -> Step | None:
    """The first node in which a result, or a step on the way to it, is too large for its type."""
    walk = _DeclaredWalk((), within_nodes=True)
    walk.run(plan, feeds_of(plan, inputs))
    return next(iter(walk.overflows), None)


class _Watchful(Reading):
    def __init__(self, within_nodes: bool) -> None:
        self.overflowed = False
        self._within_nodes = within_nodes

    def emit(
        self, primitive: Primitive, operands: Sequence[Any], parameters: Mapping[str, Any]
    ) -> Tensor:
        y = compute(primitive, operands, parameters)
        if y.dtype.is_continuous and not isinstance(primitive.rounding, Exact):
            if _can_overflow_at_once(primitive.rounding, y) and np.isinf(y.data).any():
                sound = all(np.isfinite(x.data).all() and x.data.all() for x in operands[1:])
                self.overflowed |= sound and bool(np.isfinite(operands[0].data).all())
            elif self._within_nodes:
                self.overflowed |= _is_too_large(y)
        return y


def _can_overflow_at_once(rounding: Rounding, y: Array) -> bool:
    """Whether the exact reading itself gives infinity where the result is only large."""
    if isinstance(rounding, Rounded):
        return rounding.narrows or y.settled or y.dtype.bits == 64
    return isinstance(rounding, Approximate) and rounding.explosive


def _is_too_large(tensor: Array) -> bool:
    rounded = nearest(tensor.data, tensor.dtype)
    return bool(np.isinf(rounded).any() and (np.isinf(rounded) & np.isfinite(tensor.data)).any())


def _is_mask(value: Value | None) -> bool:
    """The least value of a type stands for minus infinity, so adding to it loses nothing."""
    is_float = isinstance(value, Array) and value.dtype.is_continuous
    return is_float and bool((cast(Array, value).data == cast(Array, value).dtype.lowest).any())


class _DeclaredWalk(TolerantWalk):
    reading: _Watchful

    def __init__(self, wanted: Container[str], *, within_nodes: bool = False) -> None:
        super().__init__(_Watchful(within_nodes))
        self._wanted, self._within_nodes = wanted, within_nodes
        self.shown: dict[str, Any] = {}
        self.overflows: dict[Step, None] = {}
        self.types: dict[tuple[Plan, str], Tensor] = {}

    def apply(
        self, step: Step, arguments: Sequence[Value | None], scope: Scope
    ) -> Sequence[Value | None]:
        results = list(super().apply(step, arguments, scope))
        at_once, self.reading.overflowed = self.reading.overflowed, False
        for index, (name, result) in enumerate(zip(step.outputs, results, strict=False)):
            if isinstance(result, Array) and result.dtype.is_continuous:
                rounded = nearest(result.data, result.dtype)
                results[index] = Array(rounded, result.dtype, result.settled)
                if rounded is not result.data or at_once:
                    at_once = at_once and (self._within_nodes or bool(np.isinf(rounded).any()))
                    if (at_once or _is_too_large(result)) and not any(map(_is_mask, arguments)):
                        self.overflows[step] = None
            if isinstance(result, Array):
                kind = self.types[scope.plan, name] = Tensor()
                kind.dtype, kind.shape = result.dtype, result.shape
            if scope.parent is None and name in self._wanted and result is not UNKNOWN:
                self.shown[name] = from_value(results[index])  # type: ignore[arg-type]
        return results
