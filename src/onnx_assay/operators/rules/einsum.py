"""Einsum, as transposes, sums and matrix products."""

import re
from collections.abc import Sequence
from typing import TypeAlias

from onnx_assay.core.primitives import (
    broadcast_shapes,
    broadcast_to,
    dot,
    reduce_sum,
    require,
    reshape,
    slice_axis,
    transpose,
)
from onnx_assay.core.sizes import product
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.registry import operator

_Labelled: TypeAlias = tuple[Tensor, list[str]]
_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


def _labels(term: str, hidden: int) -> list[str]:
    """The axes of an ellipsis are numbered from the right, as they broadcast."""
    before, dots, after = term.partition("...")
    return [*before, *(f".{index}" for index in range(hidden if dots else 0, 0, -1)), *after]


def _arranged(x: Tensor, labels: Sequence[str], order: Sequence[str]) -> Tensor:
    return transpose(x, [labels.index(label) for label in order])


def _diagonal(x: Tensor, labels: list[str]) -> _Labelled:
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            pair = [axis for axis, other in enumerate(labels) if other == label][:2]
            rest = [axis for axis in range(x.rank) if axis not in pair]
            x, labels = transpose(x, rest + pair), [*(labels[axis] for axis in rest), label]
            size = x.shape[-1]
            require(size == x.shape[-2], f"the axes labelled {label!r} must have one size")
            x = slice_axis(reshape(x, (*x.shape[:-2], size * size)), -1, 0, size, size + 1)
    return x, labels


def _summed_but(x: Tensor, labels: list[str], needed: set[str]) -> _Labelled:
    gone = [axis for axis, label in enumerate(labels) if label not in needed]
    return reduce_sum(x, gone) if gone else x, [label for label in labels if label in needed]


def _contracted(left: _Labelled, right: _Labelled, needed: set[str]) -> _Labelled:
    (a, ours), (b, theirs) = (
        _summed_but(*left, {*needed, *right[1]}),
        _summed_but(*right, {*needed, *left[1]}),
    )
    batch = [label for label in ours if label in theirs and label in needed]
    inner = [label for label in ours if label in theirs and label not in needed]
    rows = [label for label in ours if label not in theirs]
    columns = [label for label in theirs if label not in ours]
    a, b = _arranged(a, ours, batch + rows + inner), _arranged(b, theirs, batch + inner + columns)
    lead, a_end, b_end = len(batch), len(batch + rows), len(batch + inner)
    depth = broadcast_shapes(a.shape[a_end:], b.shape[lead:b_end])
    height, width = a.shape[lead:a_end], b.shape[b_end:]
    a = broadcast_to(a, (*a.shape[:a_end], *depth))
    b = broadcast_to(b, (*b.shape[:lead], *depth, *width))
    y = dot(
        reshape(a, (*a.shape[:lead], product(height), product(depth))),
        reshape(b, (*b.shape[:lead], product(depth), product(width))),
    )
    return reshape(y, (*y.shape[:lead], *height, *width)), batch + rows + columns


@operator("Einsum")
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    require(
        len(terms) == len(inputs) and all(re.fullmatch(_TERM, term) for term in (*terms, right)),
        f"{equation!r} is not an equation for {len(inputs)} inputs",
    )
    operands, hidden = [], 0
    for term, x in zip(terms, inputs, strict=True):
        extra = x.rank - len(term.replace("...", ""))
        labels = _labels(term, extra)
        require(len(labels) == x.rank, f"the term {term!r} does not fit {x}")
        operands.append(_diagonal(x, labels))
        require(
            not (hidden and extra) or hidden == extra,
            f"each ellipsis must stand for as many axes, and they stand for {hidden} and {extra}",
        )
        hidden = max(hidden, extra)
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    wanted = _labels(right, hidden)
    require(
        len({*wanted}) == len(wanted) and {*wanted} <= {c for _, own in operands for c in own},
        f"each label of the output {right!r} must come once, and from an input",
    )
    result = operands.pop(0)
    while operands:
        other = operands.pop(0)
        result = _contracted(result, other, {*wanted, *(c for _, own in operands for c in own)})
    return _arranged(*_summed_but(*result, {*wanted}), wanted)
