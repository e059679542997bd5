"""Walking decision trees. All samples go down all trees at once, one level at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from onnx_assay.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Data, DType
from onnx_assay.core.primitives import (
    broadcast_to,
    constant,
    convert,
    equal,
    full,
    is_nan,
    numbers,
    reduce_max,
    reduce_min,
    reduce_sum,
    require,
    reshape,
    revealing,
    scatter,
    select,
    take,
    take_along,
    unsqueeze,
)
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.operands import chosen, number
from onnx_assay.operators.rules.gathering import bounded

BRANCH_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
_TESTS: Sequence[Callable[[Tensor, Tensor], Tensor]] = (
    lambda x, split: x <= split,
    lambda x, split: x < split,
    lambda x, split: x >= split,
    lambda x, split: x > split,
    equal,
    lambda x, split: (
        ~equal(x, split) & ~is_nan(x)
    ),  # NaN goes where the node sends a missing value.
)
MEMBER = 6
LEAF = 7
# For each mode, the ends of a feature's range that the split becomes where the test holds, or not.
_ENDS: Sequence[tuple[list[int], list[int]]] = (
    *[([1], [0])] * 2,
    *[([0], [1])] * 2,
    ([0, 1], []),
    ([], [0, 1]),
    ([0, 1], []),
)
_MOST_SAMPLES = 2**16


@dataclass(frozen=True)
class Forest:
    """Arrays with an entry for each node. A leaf leads to itself."""

    roots: Data
    modes: Data
    features: Data
    splits: Tensor
    if_true: Data
    if_false: Data
    missing_is_true: Data
    members: Data | None = None
    """The sets of the membership nodes, in rows that NaN fills."""

    def levels(self) -> Iterator[Data]:
        """The nodes that are not leaves, by depth."""
        nodes = self.roots
        for _ in range(len(self.modes) + 1):
            nodes = np.unique(nodes[self.modes[nodes] != LEAF])
            if not nodes.size:
                return
            yield nodes
            nodes = np.concatenate([self.if_true[nodes], self.if_false[nodes]])
        require(False, "its trees must not have a cycle")

    def samples(self, splits: Tensor, width: int) -> list[Data]:
        """For each node, a sample that reaches it and lies on its split, and one with NaN there."""
        values, tested = numbers(splits).astype(np.float64), []
        rows: list[Data] = []
        pending = [(root, np.tile([[-np.inf], [np.inf]], width)) for root in self.roots.tolist()]
        while pending and len(rows) < _MOST_SAMPLES:
            node, box = pending.pop()
            mode, feature, split = self.modes[node], self.features[node], values[node]
            if mode == LEAF:
                continue
            if mode == MEMBER and self.members is not None:
                split = self.members[np.count_nonzero(self.modes[:node] == MEMBER), 0]
            rows.append(_inside(box))
            rows[-1][feature] = split
            tested.append(feature)
            for child, ends in zip((self.if_true, self.if_false), _ENDS[mode], strict=True):
                narrowed = box.copy()
                narrowed[ends, feature] = np.clip(split, *box[:, feature])
                pending.append((child[node], narrowed))
        on_splits = np.reshape(rows, (-1, width))
        missing = on_splits.copy()
        missing[np.arange(len(rows)), tested] = np.nan
        return [on_splits, missing]

    def leaves(self, x: Tensor) -> Tensor:
        """Where each sample ends in each tree: [samples, trees]."""
        dtype = FLOAT64 if FLOAT64 in (x.dtype, self.splits.dtype) else FLOAT32
        x, splits = convert(x, dtype), convert(self.splits, dtype)
        features = bounded(constant(self.features, INT64), x.shape[1] - 1)
        revealing(x, lambda: self.samples(splits, int(x.shape[1])))
        at = broadcast_to(constant(self.roots, INT64), (x.shape[0], len(self.roots)))

        def entry(table: Data, dtype: DType = INT64) -> Tensor:
            return take(constant(table, dtype), at, 0)

        for level in list(self.levels()):
            value, split = take_along(x, take(features, at, 0), 1), take(splits, at, 0)
            passed = is_nan(value) & entry(self.missing_is_true, BOOL)
            for mode in np.unique(self.modes[level]):
                if mode == MEMBER and self.members is not None:
                    rows = entry(np.cumsum(self.modes == MEMBER) - 1)
                    sets = take(constant(self.members, dtype), rows, 0)
                    test = reduce_max(equal(unsqueeze(value, 2), sets), [2])
                else:
                    test = _TESTS[mode](value, split)
                passed = passed | (test & entry(self.modes == mode, BOOL))
            at = select(passed, entry(self.if_true), entry(self.if_false))
        return at


def _inside(box: Data) -> Data:
    """A point between a row of lower and a row of upper bounds, of which any may be infinite."""
    low, high = box
    open_low = np.where(np.isfinite(high), high - 1 - np.abs(high), 0)
    middle = np.where(np.isfinite(high), low / 2 + high / 2, low + 1 + np.abs(low))
    return np.where(np.isfinite(low), middle, open_low)


def aggregated(
    leaves: Tensor, shape: tuple[int, int], nodes: Data, targets: Data, weights: Tensor, how: str
) -> Tensor:
    """Combine the votes of the leaves. `shape` counts the nodes and the targets."""
    require(
        len(nodes) == len(targets) == weights.shape[0]
        and all((targets >= 0) & (targets < shape[1])),
        f"each vote needs a leaf, a weight and a target in [0, {shape[1] - 1}]",
    )
    reduction, neutral = chosen(
        "aggregate_function",
        how,
        {
            "SUM": ("add", 0.0),
            "AVERAGE": ("add", 0.0),
            "MIN": ("min", math.inf),
            "MAX": ("max", -math.inf),
        },
    )
    empty = full([shape[0] * shape[1]], neutral, weights.dtype)
    table = scatter(
        empty, constant(nodes * shape[1] + targets, INT64), weights, cast(Any, reduction)
    )
    votes = take(reshape(table, shape), leaves, 0)
    if reduction == "add":
        sums = reduce_sum(votes, [1])
        return sums / number(leaves.shape[1], sums.dtype) if how == "AVERAGE" else sums
    y = (reduce_min if how == "MIN" else reduce_max)(votes, [1])
    return select(equal(y, neutral), 0, y)
