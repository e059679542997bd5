"""Computing a value from the anchors before it, at one stage.

An *anchor* is a subject's own copy of a value, which we go on from. A value's *segment* is the
nodes between it and the nearest anchors.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import onnx

from onnx_assay.core.dtypes import FLOAT32, Data, DType
from onnx_assay.core.tensor import Array, Value
from onnx_assay.evaluation import TolerantWalk
from onnx_assay.operators import Plan, Scope, Step, to_value
from onnx_assay.oracle.lanes import Noisy, finite_part, is_representable
from onnx_assay.oracle.noisy import NoisyReading
from onnx_assay.oracle.screen import Estimate, Screen
from onnx_assay.oracle.tolerance import Tolerance


@dataclass(frozen=True)
class Anchor:
    value: Value
    error: Data | None = None
    """For a narrow type, since the subject may go on with a wider value than it shows."""
    partial: bool = False
    """Some of it overflowed. Our own value stands there, as the subject may have a wider one."""


def anchor_at(seen: Any, dtype: DType | None, ours: Array | None, tolerance: Tolerance) -> Anchor:
    value = to_value(seen if dtype is None else np.asarray(seen, dtype.numpy), onnx.TypeProto())
    if not isinstance(value, Array) or not value.dtype.is_continuous:
        return Anchor(value)
    roundoff, underflow = tolerance.roundoff(value.dtype), tolerance.underflow(value.dtype)
    if roundoff <= FLOAT32.roundoff or (ours is not None and is_representable(ours)):
        return Anchor(value)
    lost = underflow if ours is None else np.minimum(np.abs(ours.data), underflow)
    error = np.abs(value.data) * roundoff + lost
    return Anchor(value, finite_part(error.astype(value.dtype.storage)))


class Segments(TolerantWalk):
    """It runs each node at most once, and only when a value that needs it is asked for."""

    reading: NoisyReading | Screen

    def __init__(
        self,
        reading: NoisyReading | Screen,
        plan: Plan,
        feeds: Mapping[str, Value],
        anchors: Mapping[str, Anchor],
        tolerance: Tolerance,
    ) -> None:
        super().__init__(reading)
        self._plan, self._anchors, self._tolerance = plan, anchors, tolerance
        self._scope = Scope(plan, dict(feeds), None)
        self._readers: Counter[str] = plan.readers.copy()
        self._done: set[Step] = set()
        self._taken: set[str] = set()
        self.doubts: dict[str, str] = {}
        self.random: dict[str, bool] = {}
        """Values that follow from a draw of ours, each with whether its own node drew it."""

    def evaluate(self, name: str) -> Value:
        with self.reading.active():
            for step in self._segment(name):
                self._run(step)
        return self.value(name, self._scope)

    def forget(self, name: str) -> None:
        self._scope.values.pop(name, None)

    def apply(
        self, step: Step, arguments: Sequence[Value | None], scope: Scope
    ) -> Sequence[Value | None]:
        results = super().apply(step, arguments, scope)
        for name, result in zip(step.outputs, results, strict=False):
            if isinstance(result, Estimate):
                result.is_reused = scope.plan.readers[name] > 1
        return results

    def _is_anchored(self, name: str) -> bool:
        return name in self._anchors and not self._anchors[name].partial

    def _segment(self, name: str) -> list[Step]:
        steps, waiting = [], [name]
        while waiting:
            step = self._plan.producers.get(waiting.pop())
            if step is not None and step not in self._done:
                self._done.add(step)
                steps.append(step)
                waiting += [read for read in step.reads if not self._is_anchored(read)]
        return sorted(steps, key=self._plan.positions.__getitem__)

    def _run(self, step: Step) -> None:
        scope, reading = self._scope, self.reading
        for name in step.reads:
            if name in self._anchors and name not in self._taken:
                self._taken.add(name)
                scope.values[name] = self._from_anchor(name)
        if isinstance(reading, NoisyReading):
            reading.tolerance = self._tolerance.at(next(iter(step.outputs), ""))
        arguments = [self.value(name, scope) if name else None for name in step.inputs]
        for name, result in zip(step.outputs, self.apply(step, arguments, scope), strict=False):
            if name and result is not None and not self._is_anchored(name):
                scope.values[name] = result
        if isinstance(reading, NoisyReading):
            self._pass_on_doubts(step, reading)
        for name in step.reads:
            self._readers[name] -= 1
            if not self._readers[name] and name not in self._plan.outputs:
                self.forget(name)

    def _pass_on_doubts(self, step: Step, reading: NoisyReading) -> None:
        reads = [name for name in step.reads if not self._is_anchored(name)]
        own = reading.doubt and f"at {step.label}, {reading.doubt}"
        if doubt := next((self.doubts[name] for name in reads if name in self.doubts), own):
            self.doubts.update(dict.fromkeys(filter(None, step.outputs), doubt))
        if reading.drew or any(name in self.random for name in reads):
            self.random.update(dict.fromkeys(filter(None, step.outputs), reading.drew))
        reading.doubt, reading.drew = None, False

    def _from_anchor(self, name: str) -> Value:
        anchor, reading = self._anchors[name], self.reading
        if anchor.error is None and not anchor.partial:
            return anchor.value
        theirs = Noisy(cast(Array, anchor.value), (), anchor.error)  # Each stage draws its lanes.
        if not anchor.partial or isinstance(reading, Screen):
            return theirs
        ours, finite = cast(Array, self._scope.values[name]), np.isfinite(theirs.data)
        exact = Array(np.where(finite, theirs.data, ours.data), ours.dtype)
        pairs = zip(reading.lanes_of(theirs), reading.lanes_of(ours), strict=True)
        lanes = [np.where(finite, *pair) for pair in pairs]
        lanes[0] = np.where(finite, lanes[0], theirs.data)
        lanes[-1] = np.where(finite, lanes[-1], exact.data)
        return Noisy(exact, [lane.astype(ours.dtype.storage) for lane in lanes])
