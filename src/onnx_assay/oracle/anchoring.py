"""A noisy walk that judges each value a subject shows, and goes on from the subject's copy."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import onnx

from onnx_assay.core.dtypes import FLOAT32, Data, DType
from onnx_assay.core.tensor import Array, Value
from onnx_assay.operators import Scope, Step, to_value
from onnx_assay.oracle.gaps import UNKNOWN, TolerantWalk
from onnx_assay.oracle.judging import Judgement, judge
from onnx_assay.oracle.lanes import Noisy, finite_part, is_crisp
from onnx_assay.oracle.noisy import NoisyReading
from onnx_assay.oracle.tolerance import QUICK, Stage, Tolerance

# A value that could not be judged finely is no anchor, or a defect in it would be taken for right.
# After this many in a row one is taken all the same, so that the layers behind it are judged.
_PATIENCE = 8


@dataclass(frozen=True)
class Past:
    """What happened on the way to a value since the last anchor."""

    doubt: str | None = None
    drawn: bool = False
    """Its own node drew it at random."""
    passed_over: int = 0
    odd: frozenset[str] = field(default_factory=frozenset)
    """Shown values that failed and were not taken."""
    random: bool = False
    """It is a draw, or follows from one that was not taken from the subject."""

    def excuse(self, found: Judgement) -> Judgement:
        """A few lanes do not bound a random value. Only its range, and a sample, can convict it."""
        wrong = found.mismatch
        if self.random and wrong and wrong.symptom == "value" and wrong.bound is None:
            return Judgement(resolution=math.inf)
        return found


_CLEAN = Past()


class AnchoredWalk(TolerantWalk):
    """A trusting walk takes even a value that fails, so that one defect fails one value.

    A sceptical one does not, and so shows whether the later values follow from the right one.
    """

    reading: NoisyReading

    def __init__(
        self,
        stage: Stage,
        tolerance: Tolerance,
        shown: Mapping[str, Any],
        *,
        given: Mapping[str, DType | None],
        hidden: Container[str] = (),
        sceptical: bool = False,
    ) -> None:
        super().__init__(NoisyReading(stage, tolerance))
        self._shown, self._given, self._sceptical = shown, given, sceptical
        self._hidden, self._tolerance = hidden, tolerance
        self.renamed: set[str] = set()
        """Values that are shown with what the next node makes of them, as after a fusion."""
        self.judgements: dict[str, Judgement] = {}
        self.pasts: dict[str, Past] = {}
        """Of each value as it was judged."""
        self.anchored: dict[str, DType | None] = {}
        """With the type that the model gives each."""

    def value(self, name: str, scope: Scope) -> Value:
        if name in self._given:
            main = scope
            while main.parent is not None:
                main = main.parent
            if name not in main.values:
                main.values[name] = self._anchor(self._shown[name], self._given[name], None)
        return super().value(name, scope)

    def apply(
        self, step: Step, arguments: Sequence[Value | None], scope: Scope
    ) -> Sequence[Value | None]:
        if scope.parent is None:
            self.reading.tolerance = self._tolerance.at(next(iter(step.outputs), ""))
        results = super().apply(step, arguments, scope)
        if scope.parent is not None:
            return results
        past, results = self._past_of(step), list(results)
        if self._sceptical and results[0] is not None and results[0] is not UNKNOWN:
            for name in past.odd.intersection(step.inputs):
                found = judge(results[0], self._shown[name], QUICK, self.reading.tolerance)
                if not found.mismatch and not found.is_coarse:
                    self.renamed.add(name)
        for index, name in enumerate(step.outputs):
            if name and past is not _CLEAN:
                self.pasts[name] = past
            if name and name in self._shown and name not in self._hidden:
                results[index] = self._meet(name, cast(Value, results[index]), past)
        return results

    def _past_of(self, step: Step) -> Past:
        reading = self.reading
        names = [name for name in step.reads if name in self.pasts and name not in self.anchored]
        if not names and not reading.doubt and not reading.drew:
            return _CLEAN
        pasts = [self.pasts[name] for name in names]
        odd = [name for name in names if name in self.judgements and self.judgements[name].mismatch]
        own = reading.doubt and f"at {step.label}, {reading.doubt}"
        past = Past(
            next(filter(None, (past.doubt for past in pasts)), own),
            reading.drew,
            max((self.pasts[n].passed_over + (n in self.judgements) for n in names), default=0),
            frozenset(odd).union(*(past.odd for past in pasts)) if self._sceptical else frozenset(),
            reading.drew or any(past.random for past in pasts),
        )
        reading.doubt, reading.drew = None, False
        return past

    def _meet(self, name: str, value: Value, past: Past) -> Value:
        seen, reading = self._shown[name], self.reading
        if value is UNKNOWN:
            self.anchored[name] = None
            return to_value(seen, onnx.TypeProto())
        seen = reading.tolerance.as_declared(seen, value)
        judgement = past.excuse(judge(value, seen, reading.stage, reading.tolerance))
        self.judgements[name], mismatch = judgement, judgement.mismatch
        coarse = judgement.is_coarse
        if not isinstance(value, Array) or (mismatch and mismatch.symptom == "dtype"):
            take = False
        elif mismatch is None:
            take = not value.settled and (not coarse or past.drawn or past.passed_over >= _PATIENCE)
        elif past.doubt:
            take = isinstance(seen, np.ndarray)
        else:
            take = mismatch.symptom == "value" and not self._sceptical
        if not take:
            if mismatch or coarse:
                self.pasts[name] = past
            return value
        if past.drawn:  # Any draw is right, so there is nothing here to resolve.
            self.judgements[name] = replace(judgement, resolution=None)
        assert isinstance(value, Array)
        if judgement.excused and value.dtype.is_continuous and not np.isfinite(seen).all():
            self.pasts[name] = past
            return self._finite_anchor(seen, value)
        self.anchored[name] = value.dtype
        return self._anchor(seen, value.dtype, value if mismatch is None else None)

    def _anchor(self, seen: Any, dtype: DType | None, ours: Array | None) -> Value:
        seen = seen if dtype is None else np.asarray(seen, dtype.numpy)
        anchor = to_value(seen, onnx.TypeProto())
        if not isinstance(anchor, Array) or not anchor.dtype.is_continuous:
            return anchor
        tolerance = self.reading.tolerance
        roundoff = tolerance.roundoff(anchor.dtype)
        if roundoff <= FLOAT32.roundoff or (ours is not None and is_crisp(ours)):
            return anchor
        # The subject may go on with a wider value than the one that it shows.
        underflow = tolerance.underflow(anchor.dtype)
        lost = underflow if ours is None else np.minimum(np.abs(ours.data), underflow)
        error = np.abs(anchor.data) * roundoff + lost
        return Noisy(anchor, (), finite_part(error.astype(anchor.dtype.storage)))

    def _finite_anchor(self, seen: Data, ours: Array) -> Value:
        """Keep our own value where the subject overflowed, since it may have a wider one too."""
        anchor = cast(Array, self._anchor(seen, ours.dtype, ours))
        finite = np.isfinite(anchor.data)
        lanes = zip(self.reading.lanes_of(anchor), self.reading.lanes_of(ours), strict=True)
        exact = Array(np.where(finite, anchor.data, ours.data), ours.dtype)
        mixed = [np.where(finite, theirs, own) for theirs, own in lanes]
        mixed[-1], mixed[0] = (
            np.where(finite, mixed[-1], exact.data),
            np.where(finite, mixed[0], seen),
        )
        return Noisy(exact, [lane.astype(ours.dtype.storage) for lane in mixed])
