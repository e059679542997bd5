"""A change as two small plans that take the same inputs, and the values that a trial gives them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np
import onnx

from onnx_assay.core.draws import drawing
from onnx_assay.core.dtypes import Data
from onnx_assay.core.errors import LimitError
from onnx_assay.core.reading import Reading
from onnx_assay.core.tensor import Array, Maybe, Value
from onnx_assay.evaluation import TolerantWalk, feeds_of
from onnx_assay.inputs import Trial, fitted, probe
from onnx_assay.models import onnx_type
from onnx_assay.operators import NodeError, Plan, Scope, Step, from_value
from onnx_assay.operators.plan import plan_node
from onnx_assay.proof import Part, Read
from onnx_assay.trials.verdicts import identical

_RESULT = "the changed value"
# Outputs that move by less than the first share, and by less than the second share of the change
# itself, have damped it, as a saturated function does. Other inputs may let it through.
_CLEARLY_MOVED, _DAMPED = 1e-4, 1e-2
_MASKING = -1e4
_MOST_CHANGED = 0.01  # Of the largest gap. Smaller ones may be roundings beside the change itself.


@dataclass(frozen=True)
class Cutout:
    plans: tuple[Plan, Plan]
    inputs: Mapping[str, Any]
    reads: Mapping[str, Read]
    """What each input stands for."""


def cutouts(
    plans: Sequence[Plan], changes: Sequence[Sequence[Part]], trial: Trial
) -> list[Cutout | None]:
    """None for a change that the trial does not lead to."""
    values = [
        _captured(plan, [parts[side] for parts in changes], trial)
        for side, plan in enumerate(plans)
    ]
    return [_cutout(plans, parts, values) for parts in changes]


def _cutout(
    plans: Sequence[Plan], parts: Sequence[Part], values: Sequence[Mapping[Any, Value]]
) -> Cutout | None:
    inputs: dict[str, Any] = {}
    reads: dict[str, Read] = {}
    names: dict[int, str] = {}
    sides: list[tuple[dict[str, str], dict[str, Any]]] = []
    naming = parts[::-1] if parts[0].steps else parts  # The last one wins.
    labels = {id(read.value): repr(read.name) for part in naming for read in part.reads[::-1]}
    for part, held in zip(parts, values, strict=True):
        aliases, constants = {}, {}
        for read in part.reads:
            value = held.get((read.plan, read.name))
            if read.is_fixed and isinstance(value, Array):
                constants[read.name] = value.declared()
                continue
            if id(read.value) not in names:
                if value is None:
                    return None
                # The quotes keep it apart from the names inside the parts.
                label = labels[id(read.value)]
                name = names[id(read.value)] = label + "'" * (label in inputs)
                inputs[name], reads[name] = from_value(value), read
            aliases[read.name] = names[id(read.value)]
        sides.append((aliases, constants))
    first, second = (
        _plan(plan, part, inputs, *side)
        for plan, part, side in zip(plans, parts, sides, strict=True)
    )
    return Cutout((first, second), inputs, reads)


def _plan(
    whole: Plan,
    part: Part,
    inputs: Mapping[str, Any],
    aliases: Mapping[str, str],
    constants: Mapping[str, Any],
) -> Plan:
    def copying(source: str, target: str) -> Step:
        return plan_node(onnx.helper.make_node("Identity", [source], [target]), whole.model)

    graph = onnx.GraphProto(input=[_declared(name, value) for name, value in inputs.items()])
    copies = [copying(source, name) for name, source in aliases.items()]
    steps = (*copies, *part.steps, copying(part.result, _RESULT))
    tensors = {name: onnx.TensorProto(dims=data.shape) for name, data in constants.items()}
    return Plan(whole.model, graph, tuple(inputs), (_RESULT,), steps, tensors, dict(constants))


def _declared(name: str, value: Any) -> onnx.ValueInfoProto:
    if not isinstance(value, np.ndarray):
        return onnx.ValueInfoProto(name=name)
    return onnx.helper.make_tensor_value_info(name, onnx_type(Array.of(value).dtype), value.shape)


def _captured(plan: Plan, parts: Iterable[Part], trial: Trial) -> dict[Any, Value]:
    parts = list(parts)
    walk = _Capturing({(read.plan, read.name) for part in parts for read in part.reads})
    results = [part.result for part in parts if not part.steps]
    cone = replace(
        plan.leading_to({x for part in parts for x in (*part.steps, part.last) if x}),
        outputs=(*results,),
    )
    walk.aliases[cone] = plan
    with suppress(NodeError, LimitError):
        walk.run(cone, feeds_of(plan, fitted(trial.inputs, plan)))
    return walk.values


class _Capturing(TolerantWalk):
    """In a loop, it keeps what the last turn read."""

    def __init__(self, wanted: set[tuple[Plan, str]]) -> None:
        super().__init__(Reading())
        self._wanted = wanted
        self.aliases: dict[Plan, Plan] = {}
        self.values: dict[Any, Value] = {}

    def value(self, name: str, scope: Scope) -> Value:
        value = super().value(name, scope)
        key = self.aliases.get(scope.plan, scope.plan), name
        if key in self._wanted and not (isinstance(value, Maybe) and self.gaps):
            self.values[key] = value
        return value

    def apply(
        self, step: Step, arguments: Sequence[Value | None], scope: Scope
    ) -> Sequence[Value | None]:
        for name in step.reads if step.bodies else ():  # A branch that is not taken reads nothing.
            self.value(name, scope)
        return super().apply(step, arguments, scope)


class Exposure:
    """Whether the outputs of one trial depend on the elements that a change alters.

    If they do and still agree, the change is undone, or too small, or of a kind that the later
    nodes ignore. If they were dropped or damped on the way, the trial says nothing of it.
    """

    def __init__(self, plan: Plan, trial: Trial) -> None:
        self._plan, self._inputs = plan, fitted(trial.inputs, plan)

    @cached_property
    def _unchanged(self) -> dict[str, Any] | None:
        return self._outputs(TolerantWalk(Reading()))

    def shows(self, part: Part, cut: Cutout, sizes: list[float]) -> bool:
        """`sizes` collects how large the change is on each trial. Huge inputs may drown it."""
        old, new = (probe(plan, cut.inputs).outputs.get(_RESULT) for plan in cut.plans)
        if old is None or new is None or part.last is None:
            return True
        if old.dtype.kind == new.dtype.kind == "f" and old.shape == new.shape:
            masks = np.maximum(old, new) < _MASKING  # Such a value is there to be dropped.
            close = np.isclose(old, new, _MOST_CHANGED)
            if close[~masks].all() and not close[masks].all():
                return True
        runs = (self._outputs(_Altering(part, old, new, least)) for least in (1, 0.5))
        sizes.append(_movement(old, new))
        least = min(_CLEARLY_MOVED, _DAMPED * max(sizes))
        before = self._unchanged
        return any(
            outputs is None
            or before is None
            or any(_movement(before[n], x) > least for n, x in outputs.items())
            for outputs in runs
        )

    def _outputs(self, walk: TolerantWalk) -> dict[str, Any] | None:
        try:
            with drawing((0,)), np.errstate(all="ignore"):
                values = walk.run(self._plan, feeds_of(self._plan, self._inputs))
        except (NodeError, LimitError):
            return None
        return {
            name: x.data.astype(np.float64) + 0.0 if _is_float(x) else from_value(x)
            for name, x in values.items()
        }


def _movement(old: Any, new: Any) -> float:
    """The largest change as a share of the largest value. Any other kind of change is infinite."""
    if identical(old, new):
        return 0.0
    are_floats = all(isinstance(x, np.ndarray) and x.dtype.kind == "f" for x in (old, new))
    if not are_floats or old.shape != new.shape:
        return np.inf
    with np.errstate(all="ignore"):
        alike = (old == new) | (np.isnan(old) & np.isnan(new))
        gaps = np.nan_to_num(np.where(alike, 0, np.abs(new - old)), nan=np.inf, posinf=np.inf)
        return float(gaps.max() / np.abs(old[np.isfinite(old)]).max(initial=1e-300))


def _is_float(value: Value) -> TypeGuard[Array]:
    return isinstance(value, Array) and value.dtype.is_float


class _Altering(TolerantWalk):
    """Moves each element of a part's result towards its changed form, by a share from `least`."""

    def __init__(self, part: Part, old: Data, new: Data, least: float) -> None:
        super().__init__(Reading())
        self._part, self._old, self._new, self._least = part, old, new, least

    def apply(
        self, step: Step, arguments: Sequence[Value | None], scope: Scope
    ) -> Sequence[Value | None]:
        results = super().apply(step, arguments, scope)
        if step is not self._part.last:
            return results
        return [
            self._altered(x) if name == self._part.result and isinstance(x, Array) else x
            for name, x in zip(step.outputs, results, strict=False)
        ]

    def _altered(self, x: Array) -> Array:
        old, new = self._old, self._new
        if not (x.dtype.is_float and new.dtype.kind == "f" and x.shape == old.shape == new.shape):
            with suppress(ValueError, TypeError):  # Strings may have become numbers.
                return Array(new.astype(x.dtype.storage), x.dtype)
            return Array.of(new)
        equal = (old == new) | (np.isnan(old) & np.isnan(new))
        gaps = np.where(equal, 0, np.nan_to_num(np.abs(new - old), nan=np.inf))
        shares = np.random.default_rng(0).uniform(self._least, 1, x.data.shape)
        moved = np.where(np.isfinite(new - old), x.data + shares * (new - old), new)
        chosen = ~equal & (gaps >= _MOST_CHANGED * gaps.max(initial=0))
        return Array(np.where(chosen, moved, x.data), x.dtype)
