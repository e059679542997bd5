"""The conditions that had one outcome on all trials. What lies on their other side is untried."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeGuard

from onnx_assay.core.dtypes import BOOL
from onnx_assay.core.errors import LimitError
from onnx_assay.core.reading import Reading
from onnx_assay.core.tensor import Array, Value
from onnx_assay.evaluation import TolerantWalk, feeds_of
from onnx_assay.inputs import Trial, fitted
from onnx_assay.inputs.thresholds import NO_END
from onnx_assay.operators import NodeError, Plan, Scope, Step
from onnx_assay.operators.meanings import Role


class Conditions(TolerantWalk):
    """Only those count that compare or join values, and that the inputs or a loop may change."""

    def __init__(self, plan: Plan, trials: Iterable[Trial]) -> None:
        super().__init__(Reading())
        self._plan, self._varying = plan, plan.downstream(plan.inputs)
        self._made: dict[Step, set[bool]] = defaultdict(set)
        self._read: dict[tuple[Plan, Step, str], set[bool]] = defaultdict(set)
        self._turns: Counter[Plan] = Counter()
        self._tests: set[str] = set()
        self.limits: dict[int, bool] = {}
        """Each constant limit on the turns of a loop, and whether a loop has run up to it."""
        for trial in trials:
            with suppress(NodeError, LimitError):
                self.run(plan, feeds_of(plan, fitted(trial.inputs, plan)))
            outcomes = (*self._made.values(), *self._read.values())
            if all(len(seen) > 1 for seen in outcomes) and all(self.limits.values()):
                break

    def fixed(self) -> Iterator[str]:
        for step, seen in self._made.items():
            if len(seen) == 1:
                yield f"{step.label} was always {str(*seen).lower()}"

    def fixed_beside(self, name: str) -> Iterator[str]:
        """The choices that follow from a value, and whose conditions do not."""
        for (plan, step, condition), seen in self._read.items():
            behind = plan.downstream([name]) if len(seen) == 1 else set()
            if condition not in behind and not behind.isdisjoint(step.reads):
                yield f"{step.label} reads it, and {condition!r} was always {str(*seen).lower()}"

    def graph(self, scope: Scope) -> list[Value]:
        self._turns[scope.plan] += 1
        return super().graph(scope)

    def apply(
        self, step: Step, arguments: Sequence[Value | None], scope: Scope
    ) -> Sequence[Value | None]:
        for name, x in zip(step.inputs, arguments, strict=True):
            if (name in self._varying or name in self._tests) and (seen := _outcomes(x)):
                self._read[scope.plan, step, name] |= seen
        turns = sum(self._turns[body] for body in step.bodies.values())
        results = super().apply(step, arguments, scope)
        turns = sum(self._turns[body] for body in step.bodies.values()) - turns
        for position, x in enumerate(arguments if step.bodies else ()):
            if step.meaning(position).role is Role.STEERING and _is_limit(x):
                limit = int(x.data.item())
                self.limits[limit] = self.limits.get(limit, False) or turns >= limit
        varies = scope.plan is not self._plan or not self._varying.isdisjoint(step.reads)
        if len(arguments) == 2 and not step.bodies and varies and (seen := _outcomes(results[0])):
            self._tests.add(step.outputs[0])
            if scope.plan is not self._plan or not getattr(results[0], "settled", False):
                self._made[step] |= seen
        return results


def _outcomes(value: Value | None) -> set[bool]:
    if isinstance(value, Array) and value.dtype is BOOL and value.data.size:
        return {bool(value.data.any()), bool(value.data.all())}
    return set()


def _is_limit(value: Value | None) -> TypeGuard[Array]:
    return isinstance(value, Array) and value.settled and bool(value.data.max() < NO_END)
