"""Walking on past a node that has no rule."""

from collections.abc import Sequence

from onnx_assay.core.reading import Reading
from onnx_assay.core.tensor import Maybe, Value
from onnx_assay.operators import Scope, Step, UnjudgedNode, Walk

UNKNOWN: Value = Maybe(None)
"""Stands for what such a node gives, and for all that follows from it. Compare with `is`."""


class TolerantWalk(Walk):
    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self.gaps: dict[Step, str] = {}

    def apply(
        self, step: Step, arguments: Sequence[Value | None], scope: Scope
    ) -> Sequence[Value | None]:
        if scope.parent is not None:  # A gap in a subgraph leaves its whole node unknown.
            return super().apply(step, arguments, scope)
        if not self.gaps or all(scope.values.get(name) is not UNKNOWN for name in step.reads):
            try:
                return super().apply(step, arguments, scope)
            except UnjudgedNode as gap:
                self.gaps[gap.step] = str(gap)
        return [UNKNOWN] * len(step.outputs)
