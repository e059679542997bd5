"""What a page draws of a result, as plain data whose size does not grow with the model's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from onnx_assay.checks.drawings import Drawing, Place, drawings_of
from onnx_assay.core.dtypes import Data
from onnx_assay.operators import Plan, plan_of
from onnx_assay.oracle import Fault
from onnx_assay.trials import Outcome

MOST_SCORES = 200
MOST_ROWS, MOST_COLUMNS = 32, 64


@dataclass(frozen=True)
class Score:
    name: str
    op_type: str
    share: float
    """The value's worst error over its allowance."""


@dataclass(frozen=True)
class ErrorMap:
    """Where a tensor's wrong elements lie.

    A cell is one digit for a block of elements: 0 if none is wrong, 9 if all are, and 1 to 8 for
    the share between, in eighths rounded up.
    """

    name: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    """The last one or two that are longer than 1. The grid lies over these, across the others."""
    grid: tuple[str, ...]
    strips: tuple[str, ...]
    """One row of cells along each axis."""

    def __post_init__(self) -> None:
        rank, rows = len(self.shape), (*self.grid, *self.strips)
        fits = len(self.strips) == rank and all(0 <= axis < rank for axis in self.axes)
        digits = all(row.isascii() and row.isdigit() for row in rows)
        if not (fits and digits and self.grid and len(self.axes) in (1, 2)):
            raise ValueError("a map of wrong elements does not fit its shape.")


@dataclass(frozen=True)
class Evidence:
    before: Drawing | None = None
    """The guilty nodes, or else the first change, in the model that the subject was given."""
    after: Drawing | None = None
    """The same place in a transform's result."""
    scores: tuple[Score, ...] = ()
    """In the order of the graph. Of many, the worst of each stretch."""
    judged: int = 0
    """How many values the scores stand for."""
    maps: tuple[ErrorMap, ...] = ()
    """Of the first wrong value, and of the wrong output."""


def evidence_of(
    outcome: Outcome, before: tuple[Place, ...], after: tuple[Place, ...]
) -> Evidence | None:
    """`before` and `after` are the nodes to mark in `outcome.model` and `outcome.result`."""
    if outcome.model is None:
        return None
    marks = outcome.is_defect or bool(before or after)
    drawings = drawings_of(outcome.model, before, outcome.result, after) if marks else (None, None)
    first = outcome.first.name if outcome.first else None
    scores = thinned(plan_of(outcome.model), outcome.scores, first) if outcome.scores else ()
    faults = {fault.name: fault for fault in (outcome.first, outcome.output) if fault}
    maps = tuple(filter(None, map(error_map, faults.values())))
    evidence = Evidence(*drawings, scores, len(outcome.scores), maps)
    return None if evidence == Evidence() else evidence


def thinned(plan: Plan, shares: Mapping[str, float], first: str | None) -> tuple[Score, ...]:
    makers = {name: step.node.op_type for step in plan.all_steps() for name in step.outputs}
    places = {name: place for place, name in enumerate(makers)}
    names = sorted(shares, key=lambda name: places.get(name, -1))
    stretch = math.ceil(len(names) / MOST_SCORES)
    kept = (
        max(names[start : start + stretch], key=lambda name: (name == first, shares[name]))
        for start in range(0, len(names), stretch)
    )
    return tuple(Score(name, makers.get(name, ""), float(f"{shares[name]:.4g}")) for name in kept)


def error_map(fault: Fault) -> ErrorMap | None:
    wrong = fault.mismatch.wrong_elements
    if wrong is None or wrong.size < 2:
        return None
    axes = tuple(axis for axis, size in enumerate(wrong.shape) if size > 1)[-2:]
    strips = tuple(_cells(wrong, (axis,))[0] for axis in range(wrong.ndim))
    return ErrorMap(fault.name, wrong.shape, axes, _cells(wrong, axes), strips)


def _cells(wrong: Data, axes: tuple[int, ...]) -> tuple[str, ...]:
    others = tuple(axis for axis in range(wrong.ndim) if axis not in axes)
    counts = np.atleast_2d(wrong.sum(others))
    totals = np.full(counts.shape, wrong.size // counts.size)
    for axis, most in enumerate((MOST_ROWS, MOST_COLUMNS)):
        size = counts.shape[axis]
        starts = np.arange(min(size, most)) * size // min(size, most)
        counts, totals = (np.add.reduceat(each, starts, axis) for each in (counts, totals))
    digits = np.where(counts == totals, 9, -(-8 * counts // totals))
    return tuple("".join(map(str, row)) for row in digits.tolist())
