"""Trying every row of the tables that two models do not share, and keeping the worst."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import pairwise

import numpy as np

from onnx_assay.core.dtypes import Data
from onnx_assay.inputs.probing import RUN_WORK, Inputs, Probe
from onnx_assay.operators import Step

_CHUNK = 2048


def unshared_lengths(probes: Sequence[Probe], changed: Sequence[Collection[Step]]) -> list[int]:
    """Of the constant tables that the changed nodes of only one model read."""
    sides = [
        [
            (table, axis)
            for step in steps
            for (_, axis), tables in found.tables.get(step, {}).items()
            for table in {id(x): x for x in tables}.values()
        ]
        for found, steps in zip(probes[-2:], changed, strict=True)
    ]
    lone = {
        table.shape[axis]
        for own, other in (sides, sides[::-1])
        for table, axis in own
        if not any(axis == at and np.array_equal(table, x) for x, at in other)
    }
    return sorted(lone)


class Sweep:
    """`run` gives the probes of both models, last. `budget` is for all their work."""

    def __init__(self, run: Callable[[Inputs], Sequence[Probe]], start: Inputs, budget: float):
        self._run, self._start, self._budget = run, start, budget
        self.is_complete = True

    def worst(
        self, name: str, lengths: Sequence[int], bounds: tuple[float, float]
    ) -> Inputs | None:
        """The inputs, with those rows in `name` on which the models are furthest apart."""
        gap, rows = max(self._gaps(name, lengths, bounds), key=lambda x: x[0], default=(0, None))
        if not gap or rows is None:
            return None
        while len(rows) > self._start[name].size:
            rows = max(np.array_split(rows, 2), key=lambda half: self._gap(name, half) or 0)
        return self._holding(name, rows)

    def _gaps(
        self, name: str, lengths: Sequence[int], bounds: tuple[float, float]
    ) -> Iterator[tuple[float, Data]]:
        size = self._start[name].size
        for first, end in pairwise([0, *lengths]):
            rows = np.arange(max(first, math.ceil(bounds[0])), min(end, int(bounds[1]) + 1))
            before = self._budget
            if not len(rows) or self._gap(name, rows[:1]) is None:
                continue  # They are past the end of the first model's table.
            if (before - self._budget - RUN_WORK) * len(rows) / size > 64 * self._budget:
                self.is_complete = False
                return
            grows = size < _CHUNK and self._gap(name, np.resize(rows[:1], 2 * size)) is not None
            step = min(_CHUNK, 64 * size) if grows else size
            for at in range(0, len(rows), step):
                if self._budget <= 0:
                    self.is_complete = False
                    return
                yield self._gap(name, rows[at : at + step]) or 0, rows[at : at + step]

    def _holding(self, name: str, rows: Data) -> Inputs:
        """With a larger batch where they do not fit. The oracle takes any batch."""
        old = self._start[name]
        times = -(-len(rows) // old.size)
        inputs = {
            other: np.concatenate([np.atleast_1d(x)] * times)
            if times > 1 and isinstance(x, np.ndarray) and x.shape[:1] == old.shape[:1]
            else x
            for other, x in self._start.items()
        }
        return {**inputs, name: np.resize(rows, inputs[name].shape).astype(old.dtype)}

    def _gap(self, name: str, rows: Data) -> float | None:
        """None if the first model refuses them."""
        old, new = self._run(self._holding(name, rows))[-2:]
        self._budget -= old.work + new.work + RUN_WORK
        if old.error is not None:
            return None
        return max((_apart(x, new.outputs.get(key)) for key, x in old.outputs.items()), default=0)


def _apart(a: Data, b: Data | None) -> float:
    if b is None or a.shape != b.shape:
        return math.inf
    if not a.size or not a.dtype.kind == b.dtype.kind == "f":
        return float(not np.array_equal(a, b))
    with np.errstate(all="ignore"):
        sizes = np.abs(a.astype(np.float64))
        gaps = np.abs(a - b) / (sizes + np.nan_to_num(sizes, posinf=0).mean())
    return float(np.where((a == b) | np.isnan(a), 0, np.nan_to_num(gaps, nan=np.inf)).max())
