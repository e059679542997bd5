"""Trials that are aimed at thresholds which the recipes have left uncrossed."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from itertools import chain
from typing import Any, Protocol

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.core.errors import LimitError
from onnx_assay.core.limits import current_limits, limits
from onnx_assay.inputs.lengths import crossing_sizes, may_follow_a_size
from onnx_assay.inputs.moves import Bounds, Move, moves_across, moves_of_elements
from onnx_assay.inputs.probing import RUN_WORK, Inputs, Probe, probe
from onnx_assay.inputs.rows import in_batches, key_rows, rule_rows
from onnx_assay.inputs.sweeping import Sweep, unshared_lengths
from onnx_assay.inputs.thresholds import ABOVE, Kind, Recorder, Span, Threshold, changed_rows
from onnx_assay.inputs.trial import Trial, fitted
from onnx_assay.inputs.wishes import Axis, Sizes
from onnx_assay.operators import Plan, Step

_RUNS_TO_SOLVE = 80  # A threshold whose runs the budget does not cover so often is only scanned.
_LONG_WORK, _LONG_ELEMENTS = 8_000_000_000, 2**26  # For all long trials, and for one tensor.
_TABLE_WORK = 2_000_000_000  # A table's end is worth less than a window.
_SKETCHES = 4000  # Nodes up to which a model is sketched at many sizes.
_MOST_TRIALS = 64
_LONG_SIZES, _LONG_ANYWAY = (65, 257, 1025, 4097), 50_000_000  # And the work at which they end.
_LONG_ANYWAY_ELEMENTS = 2**19
_ALIKE = 1e-4  # Outputs that differ by more than this share are worth judging.


class Space(Protocol):
    """The inputs among which to aim."""

    @property
    def bounds(self) -> Bounds: ...

    @property
    def axes(self) -> Sizes:
        """The sizes that may be changed, as the first trial has them."""

    @property
    def batch_is_free(self) -> bool: ...

    def keys(self, plans: Sequence[Plan]) -> Mapping[str, Sequence[Any]]:
        """For some inputs, the values that the plans list for them."""

    def resized(self, sizes: Sizes) -> tuple[Inputs, Probe] | None:
        """Valid inputs with these sizes, and their sketch. Without any, the first trial's."""

    def accepts(self, found: Probe) -> bool: ...

    def trial(self, inputs: Inputs, found: Probe, label: str) -> Trial: ...


class Obstacle(Enum):
    COSTLY = auto()
    NO_VALID_INPUT = auto()


@dataclass(frozen=True)
class Miss:
    """A threshold that lies at a size which no trial had."""

    axis: Axis
    size: int
    obstacle: Obstacle = field(compare=False)

    def __str__(self) -> str:
        name = self.axis if isinstance(self.axis, str) else "axis {1} of {0!r}".format(*self.axis)
        return f"{name}={self.size}"

    @property
    def advice(self) -> str:
        if isinstance(self.axis, str):
            return f"--dim {self.axis}={self.size + 1} would try it"
        return "--shape with a larger size would try it"


@dataclass(frozen=True)
class _Point:
    sizes: Sizes = field(default_factory=dict)
    moves: tuple[Move, ...] = ()


class Aim:
    """Aims at the thresholds of `plans`, of which the first says what is valid.

    Trials at the thresholds in the `changed` nodes are all kept. Any other is kept if it reaches a
    new side of a threshold, or if the plans' outputs differ on it.
    """

    def __init__(
        self,
        space: Space,
        plans: Sequence[Plan],
        reached: Mapping[Threshold, set[int]],
        budget: int,
        changed: Sequence[Collection[Step]] = (),
    ) -> None:
        self._space, self._plans, self._budget = space, plans, budget
        self._changed = {step for steps in changed for step in steps}
        self._changed_by_plan = changed
        self.reached = {threshold: set(sides) for threshold, sides in reached.items()}
        self.misses: dict[Threshold, Miss] = {}
        self.of_sizes: set[Threshold] = set()
        self.is_swept = True
        """Every row was tried of each table that the changed nodes do not share."""
        self._long_work, self._room = _LONG_WORK, _MOST_TRIALS
        self._aimed: set[Threshold] = set()
        self._moves: list[tuple[Threshold, Move]] = []
        self._tried: set[Any] = set()
        self._rows: dict[Any, list[int]] = {}
        self._inputs: dict[Any, tuple[Inputs, Probe] | None] = {}
        self._cones: dict[frozenset[Step], list[Plan]] = {}
        self._starts: list[tuple[_Point, Sequence[Probe]]] = []

    def trials(self, first: Probe | None = None) -> Iterator[Trial]:
        """`first` is the probe of the first trial, if there is one plan."""
        inputs = self._inputs_at(_Point())
        if inputs is None:
            return
        probes = [first] if first else self._probes(inputs)
        if len(self._changed_by_plan) > 1:
            tables = [
                [found.tables[step] for step in steps if step in found.tables]
                for found, steps in zip(probes[-2:], self._changed_by_plan, strict=False)
            ]
            self._rows = changed_rows(*tables)
            probes = self._probes(inputs) if self._rows else probes
        self._note(probes)
        self._starts.append((_Point(), probes))
        for start, found in self._starts:
            yield from self._from(start, found)
        yield from self._together()
        yield from self._at_ties(inputs, probes)
        if len(self._changed_by_plan) > 1:
            yield from self._through_tables(inputs, probes)
            yield from self._long()

    def _through_tables(self, inputs: Inputs, probes: Sequence[Probe]) -> Iterator[Trial]:
        """Rows cannot be compared one by one where a table was also turned, split or scaled."""
        if not (lengths := unshared_lengths(probes, self._changed_by_plan)):
            return
        ends = [x for found in probes for x in found.spans if x.kind is Kind.TABLE_END]
        for name in self._behind([x for x in ends if x.step in self._changed]):
            if inputs[name].dtype.kind in "iu":
                sweep = Sweep(partial(self._probes, most=_LONG_WORK), inputs, _TABLE_WORK)
                worst = sweep.worst(name, lengths, self._space.bounds[name])
                self.is_swept &= sweep.is_complete
                if worst is not None and self._space.accepts(found := self._probes(worst)[0]):
                    yield self._space.trial(worst, found, f"the rows for {name} that differ most")

    def _long(self) -> Iterator[Trial]:
        """Each axis and then all of them, since not every way to use a size is a threshold."""
        if any(step.is_random for plan in self._plans for step in plan.all_steps()):
            return  # Each trial would be sampled, and draws do not depend on a size.
        axes = list(self._space.axes)
        for group in [*([axis] for axis in axes), *[axes] * (len(axes) > 1)]:
            work = self._starts[0][1][0].work
            for size in _LONG_SIZES:
                if work * 4 ** (len(group) - 1) > _LONG_ANYWAY:
                    break
                options = (dict.fromkeys(group, n) for n in (size, size - 1))
                sizes = next(filter(self._resized, options), None)
                if sizes is None or (found := self._resized(sizes)) is None:
                    break
                work = found[1].work
                if work > 4 * _LONG_ANYWAY or found[1].largest > _LONG_ANYWAY_ELEMENTS:
                    break
                yield from self._attempt(_Point(sizes), free=True, label="long inputs")

    def _at_ties(self, inputs: Inputs, probes: Sequence[Probe]) -> Iterator[Trial]:
        """Moving all elements at once seldom changes which is the greatest."""
        ties = [x for found in probes for x in found.spans if x.kind is Kind.CONTEST]
        moves = moves_of_elements(inputs, self._space.bounds, self._behind(ties), self._margins)
        yield from self._by_moves(_Point(), moves)

    def _from(self, start: _Point, probes: Sequence[Probe]) -> Iterator[Trial]:
        spans = {x: span for found in probes for x, span in found.spans.items()}
        fresh = [x for x in spans if x not in self._aimed]
        self._aimed.update(fresh)
        # Between two models, a change may matter only at a threshold that comes after it.
        wanted = [x for x in fresh if len(self._plans) > 1 or self.is_open(x)]
        wanted.sort(key=lambda x: (x.step not in self._changed, not self.is_open(x)))
        by_size = [x for x in wanted if may_follow_a_size(spans[x])]
        if not start.sizes and by_size:
            yield from self._by_sizes(start, probes, by_size)
        inputs = self._inputs_at(start)
        assert inputs is not None
        if start == _Point():
            yield from self._by_rows(inputs, probes)
        depths = _depths(self._plans, probes)
        movable = [x for x in wanted if not spans[x].of_sizes]
        near = [x for x in movable if depths[x.step] * _RUNS_TO_SOLVE <= self._budget]
        far = [x for x in {*movable} - {*near} if x.step in self._changed]
        far.sort(key=movable.index)
        changed = [x for x in near if x.step in self._changed]
        others = [x for x in near if x.step not in self._changed]
        for thresholds, coarse in ((changed, False), (far, True), (others, False)):
            bounds, behind = self._space.bounds, self._behind(thresholds)
            found_moves = moves_across(inputs, bounds, behind, self._margins, coarse=coarse)
            yield from self._by_moves(start, found_moves)

    def _by_rows(self, inputs: Inputs, probes: Sequence[Probe]) -> Iterator[Trial]:
        space = self._space
        keyed = (
            (key_rows(inputs, name, keys), f"each key for {name}")
            for name, keys in space.keys(self._plans).items()
        )
        ruled = (
            (rows, f"samples at {threshold}")
            for rows, threshold in rule_rows(self._plans, inputs, space.bounds, probes)
        )
        for rows, label in chain(keyed, ruled):
            for batch in in_batches(self._plans, rows, inputs, free=space.batch_is_free):
                found = self._probes(batch, most=_LONG_WORK)
                if found[0].error is None and not found[0].left_open:
                    self._note(found)
                    yield space.trial(batch, found[0], label)

    def _by_moves(self, start: _Point, moves: Iterator[tuple[Threshold, Move]]) -> Iterator[Trial]:
        for threshold, move in moves:
            self._moves.append((threshold, move))
            point = replace(start, moves=(*start.moves, move))
            yield from self._attempt(point, keep=threshold.step in self._changed)

    def _together(self) -> Iterator[Trial]:
        """Conditions may ask things of several inputs at once, or of several elements."""
        conditions = [x for x in self.reached if x.kind is Kind.CONDITION and self.is_open(x)]
        inputs = self._inputs_at(_Point())
        if conditions and inputs is not None:
            compared = [x for x, _ in self._moves if x.kind is Kind.COMPARISON]
            behind = self._behind(list(dict.fromkeys(compared)))
            moves = moves_of_elements(inputs, self._space.bounds, behind, self._margins)
            yield from self._by_moves(_Point(), moves)
        if not conditions and len(self._plans) == 1:
            return
        distinct = {str(move): move for _, move in self._moves}.values()
        at_changes = [_Point(moves=(move,)) for x, move in self._moves if x.step in self._changed]
        done = len(self._starts)
        # Each start that reaches something new is added to the list, and so is tried in its turn.
        for start in chain((start for start, _ in self._starts), at_changes):
            for move in distinct if start.moves or start.sizes else ():
                if self._budget > 0 and not any(map(move.overlaps, start.moves)):
                    yield from self._attempt(replace(start, moves=(*start.moves, move)))
            for later, found in self._starts[done:]:
                yield from self._from(later, found)
            done = len(self._starts)

    def _by_sizes(
        self, start: _Point, probes: Sequence[Probe], thresholds: Sequence[Threshold]
    ) -> Iterator[Trial]:
        many = sum(found.progress for found in probes) * len(self._space.axes) <= _SKETCHES
        options: list[tuple[float, Axis, int, list[Threshold]]] = []
        for axis, size in self._space.axes.items():
            ladder = [size * times for times in ((1, 2, 4, 32) if many else (1, 2))]
            spans_at = partial(self._spans_at, start, axis, {})
            roots: dict[int, list[Threshold]] = {}
            for threshold, root in crossing_sizes(
                spans_at, [1] * many + ladder, thresholds
            ).items():
                roots.setdefault(root, []).append(threshold)
            options += [(self._work_at(axis, root), axis, root, x) for root, x in roots.items()]
        for _, axis, root, some in sorted(options, key=lambda option: option[0]):
            yield from self._past(start, axis, root, some)

    def _past(
        self, start: _Point, axis: Axis, root: int, thresholds: Sequence[Threshold]
    ) -> Iterator[Trial]:
        keep = any(x.step in self._changed for x in thresholds)
        open_ones = [x for x in thresholds if self.is_open(x)]
        if not open_ones and len(self._plans) == 1:
            return
        # The first size past it that a model with strides accepts may be a multiple.
        sizes = [root, root + 1, root + root // 2 + 2, -(-(root + 1) // 32) * 32 + 32]
        obstacle, passed = Obstacle.NO_VALID_INPUT, False
        for size in sizes:
            if passed and not keep and not any(map(self.is_open, open_ones)):
                break
            point = replace(start, sizes={axis: size})
            ends = not keep and self._is_table_end(axis, root)
            if not self._work_at(axis, size) <= min(
                self._long_work, _TABLE_WORK if ends else math.inf
            ):
                obstacle = Obstacle.COSTLY
                break
            if self._inputs_at(point) is not None:
                passed |= size > root
                yield from self._attempt(point, keep=keep, free=True)
            if size == root and self._is_table_end(axis, root):
                return
        for threshold in thresholds if not passed and not self._ends_before(axis, root) else ():
            if ABOVE in threshold.wanted or keep:
                self.misses.setdefault(threshold, Miss(axis, root, obstacle))

    def _is_table_end(self, axis: Axis, size: int) -> bool:
        """Whether the first model accepts this size and refuses the next few."""
        if self._work_at(axis, size + 1) > _LONG_WORK or not self._resized({axis: size}):
            return False
        return not any(self._resized({axis: more}) for more in (size + 1, 2 * size))

    def _ends_before(self, axis: Axis, size: int) -> bool:
        tried = [key[0][1] for key in list(self._inputs) if key and key[0][0] == axis]
        valid = max((n for n in tried if self._resized({axis: n})), default=size)
        return valid < size and valid + 1 in tried and self._is_table_end(axis, valid)

    def _work_at(self, axis: Axis, size: int) -> float:
        """From the two largest sketches so far, as a power of the size."""
        known = sorted(
            (key[0][1], found[1].work, found[1].largest)
            for key, found in self._inputs.items()
            if found and key and key[0][0] == axis
        )
        if len(known) < 2 or size <= known[-1][0]:
            return min((work for n, work, _ in known if n >= size), default=0)
        (n, work, largest), (m, more, larger) = known[-2:]
        power = min(2, math.log(max(larger / max(largest, 1), 1)) / math.log(m / n))
        if larger * (size / m) ** power > _LONG_ELEMENTS:
            return math.inf
        return float(more + (more - work) * (size**power - m**power) / (m**power - n**power or 1))

    def _spans_at(
        self, start: _Point, axis: Axis, known: dict[int, Any], size: int
    ) -> Mapping[Threshold, Span] | None:
        if size not in known:
            point = replace(start, sizes={axis: size})
            inputs = self._inputs_at(point) if self._work_at(axis, size) <= _LONG_WORK else None
            found = self._resized(point.sizes) if inputs is not None else None
            reuse = found is not None and not start.moves and not self._rows
            probes = [found[1]] if found and reuse else []
            probes += self._probes(inputs, self._plans[reuse:], sketch=True) if inputs else []
            known[size] = {x: span for each in probes for x, span in each.spans.items()}
        return known[size] or None

    def _resized(self, sizes: Sizes) -> tuple[Inputs, Probe] | None:
        key = tuple(sizes.items())
        if key not in self._inputs:
            self._inputs[key] = None
            room = min(current_limits().tensor_bytes, 8 * _LONG_ELEMENTS)
            with limits(tensor_bytes=room), suppress(LimitError):
                self._inputs[key] = self._space.resized(sizes)
        return self._inputs[key]

    def _inputs_at(self, point: _Point) -> Inputs | None:
        found = self._resized(point.sizes)
        inputs = found[0] if found else None
        for move in point.moves if inputs is not None else ():
            inputs = move.applied(inputs or {}, self._space.bounds)
        return inputs

    def _attempt(
        self,
        point: _Point,
        *,
        keep: bool = False,
        free: bool = False,
        label: str = "a size at a threshold",
    ) -> Iterator[Trial]:
        """With `free`, it is a long trial, which has a budget of its own."""
        inputs = self._inputs_at(point)
        if inputs is None or self._room <= 0 or (self._budget <= 0 and not free and not keep):
            return
        key = hash(tuple((x.shape, x.tobytes()) for x in inputs.values() if hasattr(x, "tobytes")))
        if key in self._tried:
            return
        self._tried.add(key)
        probes = self._probes(inputs, most=_LONG_WORK if free else None)
        work = sum(found.work + RUN_WORK for found in probes)
        if free:
            self._long_work -= probes[0].work
        else:
            self._budget -= work
        if not self._space.accepts(probes[0]):
            return
        new = self._note(probes)
        if new:
            self._starts.append((point, probes))
        if new or keep or any(_differ(probes[0], other) for other in probes[1:]):
            self._room -= 1
            label = ", ".join(map(str, point.moves)) or label
            yield self._space.trial(inputs, probes[0], label)

    def _note(self, probes: Sequence[Probe]) -> bool:
        new = False
        for threshold, span in (item for found in probes for item in found.spans.items()):
            sides = self.reached.setdefault(threshold, set())
            gained = span.sides - sides
            # Past a table's end, only a model that is not the first can be, and it fails there.
            new |= bool(gained & threshold.wanted) or (
                ABOVE in gained and threshold.kind is Kind.TABLE_END
            )
            sides |= gained
            self.of_sizes |= {threshold} if span.of_sizes else set()
        return new

    def is_open(self, threshold: Threshold) -> bool:
        return not threshold.wanted <= self.reached.get(threshold, set())

    def _probes(
        self,
        inputs: Inputs,
        plans: Sequence[Plan] | None = None,
        *,
        sketch: bool = False,
        most: float | None = None,
        kept: Collection[Threshold] = (),
    ) -> list[Probe]:
        """A value may become a size, so a run whose values were moved is held to a small one."""
        room = current_limits().tensor_bytes
        if self._starts and not sketch and most is None:
            first = self._starts[0][1]
            room = min(room, 8 * max(2**22, 8 * max(found.largest for found in first)))
            most = max(200_000_000, 8 * max(found.work for found in first))
        with limits(tensor_bytes=room):
            return [
                probe(
                    plan,
                    fitted(inputs, plan),
                    sketch=sketch,
                    most=most or math.inf,
                    recorder=Recorder(kept, self._rows, domains=len(self._plans) > 1),
                    goes_on=bool(kept),
                )
                for plan in (self._plans if plans is None else plans)
            ]

    def _margins(
        self, inputs: Inputs, thresholds: Collection[Threshold]
    ) -> Mapping[Threshold, Data] | None:
        if self._budget <= 0:
            return None
        steps = frozenset(x.step for x in thresholds)
        if steps not in self._cones:
            self._cones[steps] = [x for plan in self._plans if (x := plan.leading_to(steps)).steps]
        probes = self._probes(inputs, self._cones[steps], kept=set(thresholds))
        self._budget -= sum(found.work + RUN_WORK for found in probes)
        return {x: margins for found in probes for x, margins in found.margins.items()}

    def _behind(self, thresholds: Sequence[Threshold]) -> dict[str, list[Threshold]]:
        behind: dict[str, list[Threshold]] = {}
        for name in self._space.bounds if thresholds else ():
            steps: set[Step] = set()
            for plan in self._plans:
                after = plan.downstream([name])
                reading = (step for step in plan.steps if not after.isdisjoint(step.reads))
                steps.update(inner for step in reading for inner in step.with_inner())
            if found := [x for x in thresholds if x.step in steps]:
                behind[name] = found
        return behind


def _depths(plans: Sequence[Plan], probes: Sequence[Probe]) -> dict[Step, int]:
    """For each node, the work on the longest way to it."""
    depths: dict[Step, int] = {}
    for plan, found in zip(plans, probes, strict=True):
        values: dict[str, int] = {}
        for step in plan.steps:
            depth = found.work_by_step.get(step, 0)
            depth += max((values.get(name, 0) for name in step.reads), default=0)
            values |= dict.fromkeys(step.outputs, depth)
            inner = (x for body in step.bodies.values() for x in body.all_steps())
            depths |= dict.fromkeys((step, *inner), depth + RUN_WORK)
    return depths


def _differ(first: Probe, second: Probe) -> bool:
    if second.error is not None or second.left_open > first.left_open:
        return True
    for name, a in first.outputs.items():
        b = second.outputs.get(name, a)
        if a.shape != b.shape:
            return True
        if a.dtype.kind == b.dtype.kind == "f":
            if not np.allclose(a, b, rtol=_ALIKE, atol=0, equal_nan=True):
                return True
        elif not np.array_equal(a, b):
            return True
    return False
