"""The stages of judging, in turn: a quick look at everything, then conviction of what it flags."""

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from onnx_assay.core.dtypes import Data, DType
from onnx_assay.core.errors import LimitError
from onnx_assay.core.tensor import Array, Value
from onnx_assay.operators import NodeError, Plan
from onnx_assay.oracle.anchoring import AnchoredWalk, Past
from onnx_assay.oracle.evidence import Assessment, Fault, Look, Showing, never_undone, standing
from onnx_assay.oracle.exact import feeds_of
from onnx_assay.oracle.gaps import UNKNOWN
from onnx_assay.oracle.judging import Judgement, judge
from onnx_assay.oracle.scoring import allowed_errors
from onnx_assay.oracle.tolerance import (
    CONVICTION,
    LAST_APPEAL,
    QUICK,
    Stage,
    Tolerance,
)

_MARGINAL = 200  # A quick score up to this may be cleared by more lanes.
_FUSED = (10, 3)  # Nodes that one kernel may stand for. Fewer are tried where noise blinds more.


class Oracle:
    """One model on one set of inputs. Walks that no subject shaped are kept for the next one."""

    def __init__(self, plan: Plan, inputs: Mapping[str, Any], tolerance: Tolerance) -> None:
        self.plan, self.inputs, self.tolerance = plan, inputs, tolerance
        self._walks: dict[Any, tuple[AnchoredWalk, dict[str, Value]]] = {}

    def assess(
        self,
        outputs: Mapping[str, Any],
        shown: Mapping[str, Any] | None = None,
        showing: Showing = Showing.AS_RUN,
    ) -> Assessment:
        """Raises NodeError if the model does not accept the inputs."""
        if shown is not None:
            anchored = self._assess_anchored(ChainMap(dict(outputs), shown), showing)  # type: ignore[arg-type]
            if anchored is not None:
                return anchored
        quick = self._alone(QUICK, self.plan.outputs, outputs)
        final = self._convict(
            quick, self._flagged(quick), lambda stage, names: self._alone(stage, names, outputs)
        )
        faults = _faults(final)
        return self._conclude(quick, final, faults[:1], faults[:1])

    def assess_inputs(self) -> Assessment:
        """For a subject that gave nothing. Raises NodeError if the model does not accept them."""
        walk, _ = self._walk_alone(QUICK, self.plan.outputs)
        return Assessment(gaps=walk.gaps, left_open=walk.reading.left_open)

    def allowances(self) -> dict[str, Data]:
        """How far rounding may move each element of the outputs that are tensors of numbers."""
        walk, values = self._walk_alone(CONVICTION, self.plan.outputs)
        return {
            name: allowed_errors(value, CONVICTION, self.tolerance)
            for name, value in values.items()
            if isinstance(value, Array)
            and value.data.dtype.kind in "biuf"
            and walk.pasts.get(name, Past()).doubt is None
        }

    def _walk_alone(
        self, stage: Stage, names: Collection[str]
    ) -> tuple[AnchoredWalk, dict[str, Value]]:
        key = stage, tuple(names)
        if key in self._walks:
            return self._walks[key]
        walk = AnchoredWalk(stage, self.tolerance, {}, given={})
        plan = self.plan.cone(names) if stage.thorough else self.plan
        values = walk.run(plan, feeds_of(self.plan, self.inputs))
        if walk.reading.repeatable:
            self._walks[key] = walk, values
        return walk, values

    def _alone(self, stage: Stage, names: Collection[str], outputs: Mapping[str, Any]) -> Look:
        walk, values = self._walk_alone(stage, names)
        known = {n: value for n, value in values.items() if value is not UNKNOWN and n in outputs}
        look = Look(walk, {})
        for name, value in known.items():
            found = judge(value, outputs[name], stage, self.tolerance.at(name))
            look.judgements[name] = look.past(name).excuse(found)
        return look

    def _anchored(
        self,
        stage: Stage,
        names: Collection[str],
        shown: Mapping[str, Any],
        given: Mapping[str, DType | None],
        *,
        hidden: Collection[str] = (),
        sceptical: bool = False,
    ) -> tuple[Look, bool]:
        """Also says whether the walk reached its end. A wrong anchor can make a node invalid."""
        walk = AnchoredWalk(
            stage, self.tolerance, shown, given=given, hidden=hidden, sceptical=sceptical
        )
        try:
            values = walk.run(self.plan.cone(names, given), feeds_of(self.plan, self.inputs))
        except (NodeError, LimitError):
            return Look(walk, walk.judgements), False
        for name, value in values.items():
            if name not in self.plan.producers and name in shown:
                walk.judgements[name] = judge(value, shown[name], stage, self.tolerance)
        return Look(walk, walk.judgements), True

    def _assess_anchored(self, shown: Mapping[str, Any], showing: Showing) -> Assessment | None:
        quick, complete = self._anchored(QUICK, self.plan.outputs, shown, {})
        given = quick.walk.anchored
        final = self._convict(
            quick,
            self._flagged(quick),
            lambda stage, names: self._anchored(stage, names, shown, given)[0],
        )
        for fault in _faults(final) if showing is Showing.ASIDE else ():
            appeal = self._from_further_back(fault, shown, given)
            if appeal is None:
                break
            final[fault.name] = appeal
        faults = _faults(final)
        outputs = [fault for fault in faults if fault.name in self.plan.outputs]
        hidden = None
        if len(outputs) < len(faults):
            after = self.plan.downstream(fault.name for fault in faults)
            before = {name: dtype for name, dtype in given.items() if name not in after}
            second, _ = self._anchored(QUICK, self.plan.outputs, shown, before, sceptical=True)
            later = (second.judgements.get(fault.name, Judgement()) for fault in faults[1:])
            if any(QUICK.threshold < found.score < _MARGINAL for found in later):
                second, _ = self._anchored(
                    CONVICTION, self.plan.outputs, shown, before, sceptical=True
                )
            hidden = never_undone(faults, second) if showing is Showing.NAMESAKES else None
            faults = standing(faults, second, self.plan.outputs, showing)
            if not faults:  # The first walk went on from values that it should not have.
                kept = {
                    name: found for name, found in quick.judgements.items() if name not in after
                }
                second.walk.anchored |= before
                quick, final = Look(second.walk, kept | second.judgements), {}
            outputs = [
                Fault(name, last.mismatch, last.score)
                for name in self.plan.outputs
                if (last := second.judgements.get(name))
                and last.mismatch
                and last.score > CONVICTION.threshold
            ]
        if not faults and not complete:
            return None
        found = self._conclude(quick, final, faults[:1], outputs[:1] if faults else [])
        return replace(found, undecided=found.undecided or hidden)

    def _from_further_back(
        self, fault: Fault, shown: Mapping[str, Any], given: Mapping[str, DType | None]
    ) -> tuple[Judgement, Past] | None:
        """A pass for a value that follows from earlier anchors, if not from the nearest ones."""
        for depth in _FUSED if fault.mismatch.symptom == "value" else ():
            near, edge = set[str](), {fault.name}
            for _ in range(depth):
                steps = (self.plan.producers[n] for n in edge if n in self.plan.producers)
                edge = {name for step in steps for name in step.reads} - near
                near |= edge
            far = {name: dtype for name, dtype in given.items() if name not in near}
            look, _ = self._anchored(CONVICTION, [fault.name], shown, far, hidden=near)
            found = look.judgements.get(fault.name)
            if found is None or found.mismatch:
                break
            if not found.is_coarse:
                return found, look.past(fault.name)
        return None

    def _flagged(self, look: Look) -> list[str]:
        """An inner value of another shape or type has only kept its name."""
        return [
            name
            for name, judgement in look.judgements.items()
            if judgement.mismatch
            and (judgement.mismatch.symptom == "value" or name in self.plan.outputs)
        ]

    def _convict(
        self, quick: Look, flagged: list[str], look: Callable[[Stage, list[str]], Look]
    ) -> dict[str, tuple[Judgement, Past]]:
        """The last word on each flagged value."""
        final = {name: (quick.judgements[name], quick.past(name)) for name in flagged}
        open_cases = [
            name
            for name, (judgement, _) in final.items()
            if judgement.mismatch and judgement.mismatch.symptom == "value"
        ]
        for stage in (CONVICTION, LAST_APPEAL):
            if not open_cases:
                break
            found = look(stage, open_cases)
            final |= {
                name: (found.judgements[name], found.past(name))
                for name in open_cases
                if name in found.judgements
            }
            # No order of adding n terms is worse than the usual one by more than a factor of n.
            terms = found.walk.reading.longest_sum
            open_cases = [
                name
                for name in open_cases
                if stage.threshold < final[name][0].score < stage.threshold * terms
            ]
        return final

    def _conclude(
        self,
        quick: Look,
        final: dict[str, tuple[Judgement, Past]],
        first: list[Fault],
        output: list[Fault],
    ) -> Assessment:
        walk = quick.walk
        judged = quick.judgements | {name: found for name, (found, _) in final.items()}
        doubts = [
            f"{name!r} differs, but {past.doubt}"
            for name, (found, past) in final.items()
            if found.mismatch and past.doubt
        ]
        return Assessment(
            first=next(iter(first), None),
            output=next(iter(output), None),
            undecided=next(iter(doubts), None),
            resolutions={
                name: found.resolution
                for name, found in judged.items()
                if found.resolution is not None
                and not found.mismatch
                and (name in walk.anchored or name in self.plan.outputs)
            },
            scores={
                name: found.score / CONVICTION.threshold
                for name, found in judged.items()
                if not found.mismatch or name in final
            },
            anchored=walk.anchored,
            gaps=walk.gaps,
            excused=any(found.excused for found in judged.values()),
            left_open=walk.reading.left_open,
            random=[name for name, past in walk.pasts.items() if past.random],
        )


def _faults(final: dict[str, tuple[Judgement, Past]]) -> list[Fault]:
    return [
        Fault(name, found.mismatch, found.score)
        for name, (found, past) in final.items()
        if found.mismatch and (found.mismatch.symptom == "dtype" or not past.doubt)
    ]
