"""The places in a run where a model's behaviour changes, and how near the run came to each.

They are read off the primitives, so a threshold in an attribute or inside a fused operator counts
like any other. A *margin* is the signed distance to one.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from onnx_assay.core.dtypes import BOOL, Data
from onnx_assay.core.primitives.conversion import holds_every
from onnx_assay.core.tensor import Array
from onnx_assay.operators import Step

BELOW, AT, ABOVE = -1, 0, 1
NO_END = 2**29  # Exporters write 10⁹ or a type's limit for a slice or a loop that has no end.
_PLACES = 48  # Of one kind in one node. A rule's own loop repeats them.
_RIVALS = 16
_SHORT_WINDOW = 16  # The usual sizes are past it.


class Kind(Enum):
    COMPARISON = "threshold"
    BOUND = "bound"
    """Of a minimum or a maximum, where nothing jumps."""
    TYPE_LIMIT = "limit of a type"
    TABLE_END = "end of a table"
    ROW = "row of a table"
    SIZE_BOUND = "bound on a size"
    WINDOW = "window"
    """Until an axis holds two of them, some taps see only padding, and no stride is taken."""
    CONDITION = "condition"
    """It is true or false, so there is no distance to go by."""
    DOMAIN = "edge of a domain"
    """Only a second model is tried there, so no side of it is wanted."""
    CONTEST = "tie"
    """For the greatest element. It matters only between two models, like the edge of a domain."""
    RULE_ROWS = "thresholds"
    """The rows that a rule names as revealing."""


_WANTED: dict[Kind, set[int]] = {
    Kind.BOUND: {BELOW, ABOVE},
    Kind.TYPE_LIMIT: {BELOW, ABOVE},
    Kind.CONDITION: {BELOW, ABOVE},
    Kind.WINDOW: {ABOVE},
    Kind.TABLE_END: {AT},
    Kind.ROW: {AT},
    Kind.DOMAIN: set(),
    Kind.CONTEST: set(),
    Kind.RULE_ROWS: {AT},
}


class Threshold(NamedTuple):
    step: Step
    kind: Kind
    place: int

    @property
    def wanted(self) -> set[int]:
        """The sides of it that the trials should reach."""
        return _WANTED.get(self.kind, {BELOW, AT, ABOVE})

    def __str__(self) -> str:
        return f"the {self.kind.value} in {self.step.label}"


class Span(NamedTuple):
    """The margins of one threshold over all elements."""

    low: float
    high: float
    tie: bool
    of_sizes: bool
    """Only sizes and constants decide them."""

    @property
    def sides(self) -> set[int]:
        seen = ((BELOW, self.low < 0), (AT, self.tie), (ABOVE, self.high > 0))
        return {side for side, reached in seen if reached}


Tables = dict[tuple[tuple[int, ...], int], list[Data]]


class Recorder:
    """`rows` are rows to seek, by a table's shape and axis. Those in `kept` keep their margins."""

    def __init__(
        self,
        kept: Container[Threshold] = (),
        rows: Mapping[Any, Sequence[int]] | None = None,
        *,
        domains: bool = False,
    ) -> None:
        self.spans: dict[Threshold, Span] = {}
        self.margins: dict[Threshold, Data] = {}
        self.tables: dict[Step, Tables] = {}
        self.rule_rows: dict[Threshold, tuple[Data, Any]] = {}
        self.step: Step | None = None
        self.counts: dict[Kind, int] = {}
        self._kept, self._rows, self._domains = kept, rows or {}, domains

    @staticmethod
    def watches(name: str, *, has_values: bool) -> bool:
        """Shapes alone say where a window or a stride cuts in."""
        return name in (_WATCHED if has_values else (*_SLIDING, "slice"))

    def primitive(
        self, name: str, operands: Sequence[Array], parameters: Mapping[str, Any]
    ) -> None:
        if name in _SLIDING:
            self._windows(operands, parameters)
        elif name == "slice":
            if (stride := abs(parameters["step"])) > _SHORT_WINDOW and stride < NO_END:
                size = operands[0].data.shape[parameters["axis"]]
                self._note(Kind.WINDOW, np.asarray(size - stride), 0, True)
        elif all(x.data.size for x in operands):
            of_sizes = all(x.settled for x in operands[name.startswith("take") :])
            for kind, a, b in self._pairs(name, operands, parameters):
                self._note(kind, a, b, of_sizes)

    def _windows(self, operands: Sequence[Array], parameters: Mapping[str, Any]) -> None:
        kernel = parameters.get("kernel") or operands[-1].data.shape[2:]
        steps = parameters["strides"], parameters["dilations"]
        for size, taps, stride, gap in zip(operands[0].data.shape[2:], kernel, *steps, strict=True):
            if (reach := 2 * (taps - 1) * gap + stride) > _SHORT_WINDOW:
                self._note(Kind.WINDOW, np.asarray(size - reach), 0, True)

    def sizes(self, a: int, b: int) -> None:
        if abs(a - b) < NO_END:
            self._note(Kind.SIZE_BOUND, np.asarray(a - b), 0, True)

    def condition(self, truth: Array) -> None:
        self._note(Kind.CONDITION, truth.data, 0.5, truth.settled)

    def revealing(self, x: Array, rows: Any) -> None:
        if self.step is not None:
            threshold = Threshold(self.step, Kind.RULE_ROWS, 0)
            self.rule_rows[threshold] = x.data, rows

    def _pairs(
        self, name: str, operands: Sequence[Array], parameters: Mapping[str, Any]
    ) -> Iterator[tuple[Kind, Data, Data | float]]:
        x, last = operands[0], operands[-1]
        if name.startswith("take"):
            key = x.data.shape, parameters["axis"]
            yield Kind.TABLE_END, last.data, x.data.shape[key[1]] - 1
            yield from ((Kind.ROW, last.data, row) for row in self._rows.get(key, ()))
            if x.settled and self.step is not None:
                self.tables.setdefault(self.step, {}).setdefault(key, []).append(x.data)
        elif x.dtype is BOOL and name in ("bit_and", "bit_or"):
            both = np.logical_and if name == "bit_and" else np.logical_or
            yield Kind.CONDITION, both(x.data, last.data), 0.5
        elif not (x.dtype.is_float or x.dtype.is_integer):
            return
        elif name in ("less", "less_equal", "equal") or name == "remainder":
            yield Kind.COMPARISON, x.data, last.data
        elif name in _ORDERING and self._domains:
            yield from _contests(x.data, parameters["axis"], lowest=name == "argmin")
        elif name in ("maximum", "minimum"):
            yield Kind.BOUND, x.data, last.data
        elif name == "divide" and x.dtype.is_integer:
            yield Kind.COMPARISON, x.data, last.data
        elif name in _EDGES:
            operand = last if name == "divide" else x
            yield from ((Kind.DOMAIN, operand.data, edge) for edge in _EDGES[name])
        elif name in _LEVELS:
            yield from ((Kind.COMPARISON, x.data, level) for level in _LEVELS[name])
        elif name in _NARROWING and not holds_every(x.dtype, to := parameters["to"]):
            whole = x.dtype.is_integer and to.is_float  # It then loses digits long before range.
            yield Kind.TYPE_LIMIT, x.data, min(to.highest, 1 / to.roundoff) if whole else to.highest
            if not to.is_float:
                yield Kind.TYPE_LIMIT, -x.data.astype(np.float64), -to.lowest

    def _note(self, kind: Kind, a: Data, b: Data | float, of_sizes: bool) -> None:
        if self.step is None:
            return
        place = self.counts[kind] = self.counts.get(kind, -1) + 1
        if kind is Kind.DOMAIN and not self._domains:
            return
        threshold = Threshold(self.step, kind, place % _PLACES)
        if np.size(b) == 1 and threshold not in self._kept:
            level = float(np.asarray(b).item())
            low, high = float(a.min()) - level, float(a.max()) - level
            tie = low == 0 or high == 0
            tie = tie or (low < 0 < high and AT in threshold.wanted and bool((a == b).any()))
        else:
            margins = np.asarray(np.subtract(a, b, dtype=np.float64))
            low, high = float(margins.min()), float(margins.max())
            tie = low <= 0 <= high and not margins.all()
            if threshold in self._kept:
                self.margins.setdefault(threshold, margins)
        if low < np.inf and high > -np.inf:  # No input crosses infinity, and NaN is nowhere.
            if old := self.spans.get(threshold):
                low, high, tie = min(low, old.low), max(high, old.high), tie or old.tie
            self.spans[threshold] = Span(low, high, tie, of_sizes)


def _contests(x: Data, axis: int, *, lowest: bool) -> Iterator[tuple[Kind, Data, Data]]:
    """Each of a few rivals against the best of the others."""
    rivals = np.moveaxis(x, axis, 0)
    for index in range(len(rivals) if 1 < len(rivals) <= _RIVALS else 0):
        others = np.delete(rivals, index, 0)
        yield Kind.CONTEST, np.asarray(rivals[index]), others.min(0) if lowest else others.max(0)


_SLIDING = ("convolve", "windows", "window_sum", "window_max")
_ORDERING = ("argmax", "argmin")
# The first places at which these jump, or have a corner.
_LEVELS = {
    **dict.fromkeys(("floor", "ceil", "truncate"), (1.0, -1.0)),
    "round_even": (0.5, 1.5, -0.5),
    **dict.fromkeys(("sign", "absolute"), (0.0,)),
}
_EDGES = {
    **dict.fromkeys(("sqrt", "log", "divide"), (0.0,)),
    **dict.fromkeys(("acos", "asin", "atanh", "acosh", "log1p", "power"), (1.0, -1.0)),
}
_NARROWING = ("convert", "narrow", "snap")
_WATCHED = frozenset(
    {"less", "less_equal", "equal", "remainder", "divide", "maximum", "minimum", "take"}
    | {
        "take_along",
        "slice",
        "bit_and",
        "bit_or",
        *_LEVELS,
        *_EDGES,
        *_NARROWING,
        *_ORDERING,
        *_SLIDING,
    }
)


def changed_rows(first: Sequence[Tables], second: Sequence[Tables]) -> dict[Any, list[int]]:
    """A few rows in which tables of one shape differ between two models."""
    rows: dict[Any, list[int]] = {}
    for old, new in zip(first, second, strict=False):
        for key in old.keys() & new.keys():
            for a, b in zip(old[key], new[key], strict=False):
                others = tuple(axis for axis in range(a.ndim) if axis != key[1])
                differing = np.flatnonzero(np.any((a != b) & (a == a), axis=others)).tolist()
                rows[key] = [*rows.get(key, ()), *differing[:1], *differing[1:][-1:]]
    return {key: found for key, found in rows.items() if found}
