"""Changes to the inputs that take a run across a threshold, found by changing one number."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from onnx_assay.core.dtypes import BOOL, FLOAT32, Data, DType, dtype_of
from onnx_assay.inputs.probing import Inputs
from onnx_assay.inputs.solving import crossings, dip
from onnx_assay.inputs.thresholds import Threshold

Bounds: TypeAlias = Mapping[str, tuple[float, float]]
"""The inputs that may be changed, each with its least and its greatest value."""
Margins: TypeAlias = Callable[[Inputs, Collection[Threshold]], Mapping[Threshold, Data] | None]
"""Runs as much as these thresholds need. None once the budget is spent."""

_FLOATS = (1e-6, 1e-2, 0.5, 1, 3, 10, 100, 1e3, 1e4, 1e6, 1e12, 1e38)
_INTEGERS = (1, 2, 10, 100, 1000, 10**5, 2**31 - 1, 2**53)
_COARSE = (10, 1e3, 1e6)
_FEW = 16  # Elements of an input that are also changed one by one.


@dataclass(frozen=True, eq=False)
class Move:
    """Inputs set to a value, or multiplied by it."""

    names: tuple[str, ...]
    value: Data
    scales: bool = False
    element: int | None = None

    def applied(self, inputs: Inputs, bounds: Bounds) -> dict[str, Any]:
        moved = dict(inputs)
        for name in self.names:
            old = inputs[name]
            new = old.astype(np.float64) * self.value if self.scales else self.value
            new = np.resize(new, old.shape) if np.shape(new) != old.shape else new
            with np.errstate(all="ignore"):
                new = np.asarray(np.clip(new, *bounds[name])).astype(old.dtype)
            if self.element is not None:
                new = np.where(np.arange(old.size).reshape(old.shape) == self.element, new, old)
            moved[name] = np.asarray(new, old.dtype)
        return moved

    def overlaps(self, other: "Move") -> bool:
        apart = None not in (self.element, other.element) and self.element != other.element
        return not apart and not set(self.names).isdisjoint(other.names)

    def __str__(self) -> str:
        name = ", ".join(self.names[:3])
        name += "" if self.element is None else f" at element {self.element}"
        if self.value.min() != self.value.max():
            return f"{name} at thresholds"
        return f"{name}{' times ' if self.scales else '='}{float(self.value.flat[0]):.9g}"


def magnified(inputs: Inputs, bounds: Bounds) -> Iterator[tuple[Inputs, str]]:
    """The floats made so large that an exponential overflows, in both signs and in each alone."""
    names = tuple(name for name in bounds if dtype_of(inputs[name].dtype).is_continuous)
    positive = {**inputs, **{name: np.abs(inputs[name]) for name in names}}
    for start, factor in ((inputs, 1e2), (positive, 1e3), (positive, -1e3), (inputs, 1e6)):
        if names:
            move = Move(names, np.asarray(factor), scales=True)
            yield move.applied(start, bounds), f"values of about {factor:g}"


def moves_across(
    inputs: Inputs,
    bounds: Bounds,
    behind: Mapping[str, Collection[Threshold]],
    margins: Margins,
    *,
    coarse: bool,
) -> Iterator[tuple[Threshold, Move]]:
    """`behind` gives for each input the thresholds that it leads to.

    With `coarse`, few values are tried and none is refined, since each run is costly.
    """
    floats = tuple(name for name in behind if dtype_of(inputs[name].dtype).is_continuous)
    lines = [(Move((name,), np.zeros(())), behind[name]) for name in behind]
    if floats:
        reached = dict.fromkeys(x for name in floats for x in behind[name])
        lines.insert(0 if coarse else len(lines), (Move(floats, np.zeros(()), True), reached))
    for line, thresholds in lines:
        yield from _along(line, inputs, bounds, thresholds, margins, coarse)


def moves_of_elements(
    inputs: Inputs, bounds: Bounds, behind: Mapping[str, Collection[Threshold]], margins: Margins
) -> Iterator[tuple[Threshold, Move]]:
    """For conditions that ask different things of the elements of one small input."""
    for name, thresholds in behind.items():
        for element in range(inputs[name].size if 1 < inputs[name].size <= _FEW else 0):
            line = Move((name,), np.zeros(()), element=element)
            yield from _along(line, inputs, bounds, thresholds, margins, False)


def grid_of(dtype: DType, bounds: tuple[float, float], *, coarse: bool = False) -> list[float]:
    steps = _COARSE if coarse else _FLOATS if dtype.is_float else _INTEGERS
    points = np.clip([0, *steps, *np.negative(steps)], *bounds)
    return sorted(set(points.astype(dtype.numpy).astype(np.float64).tolist()))


def _along(
    line: Move,
    inputs: Inputs,
    bounds: Bounds,
    thresholds: Collection[Threshold],
    margins: Margins,
    coarse: bool,
) -> Iterator[tuple[Threshold, Move]]:
    name = line.names[0]
    dtype = FLOAT32 if line.scales else dtype_of(inputs[name].dtype)
    if dtype is BOOL:
        for value in (1.0, 0.0):
            yield next(iter(thresholds)), replace(line, value=np.asarray(value))
        return

    def run(value: Any, some: Collection[Threshold]) -> Mapping[Threshold, Data] | None:
        return margins(replace(line, value=np.asarray(value)).applied(inputs, bounds), some)

    grid = grid_of(dtype, (-1e12, 1e12) if line.scales else bounds[name], coarse=coarse)
    scans = [run(point, thresholds) or {} for point in grid]
    size = inputs[name].size if not line.scales and line.element is None else 0
    for threshold in thresholds:
        for pick, values in _views([scan.get(threshold) for scan in scans], size):
            margin = partial(_margin, run if not coarse else None, threshold, pick)
            with np.errstate(all="ignore"):
                found = crossings(margin, grid, values, dtype)
                if not found and values.ndim == 1:
                    found = dip(margin, grid, values, dtype)
            yield from ((threshold, replace(line, value=np.asarray(value))) for value in found)


def _margin(run: Any, threshold: Threshold, pick: Callable[[Data], Any], at: Data) -> Data | None:
    found = (run(at, [threshold]) or {}).get(threshold) if run else None
    return None if found is None else pick(found)


def _views(scans: Sequence[Data | None], size: int) -> Iterator[tuple[Callable[[Data], Any], Data]]:
    """Ways to read one number a position off the margins, each with what it gives on the grid."""
    known = [scan for scan in scans if scan is not None]
    if len(known) < 2:
        return
    picks: list[Callable[[Data], Any]] = [np.max, np.min]
    if all(scan.shape == known[0].shape for scan in known):
        moved = np.any([scan != known[0] for scan in known], axis=0)
        if not moved.any():
            return
        picks = [partial(_of_moved, moved, pick) for pick in picks]
        if moved.sum() == size > 1 and any(x[moved].min() < x[moved].max() for x in known):
            # Each element of the input may have a threshold of its own.
            picks.insert(0, partial(_of_moved, moved, np.ravel))
    seen: list[Data] = []
    for pick in picks:
        blank = np.full(np.shape(pick(known[0])), np.nan)
        values = np.array([blank if scan is None else pick(scan) for scan in scans])
        if not any(np.array_equal(values, other, equal_nan=True) for other in seen):
            seen.append(values)
            yield pick, values


def _of_moved(moved: Data, pick: Callable[[Data], Any], margins: Data) -> Any:
    return pick(margins[moved]) if margins.shape == moved.shape else None
