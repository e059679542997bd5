"""Exact rewrites of the primitives that move elements."""

from typing import cast

from onnx_assay.core.instructions import Instruction
from onnx_assay.core.primitives import (
    broadcast_to,
    concat,
    dot,
    reshape,
    slice_axis,
    transpose,
)
from onnx_assay.core.sizes import known, product
from onnx_assay.core.tensor import Tensor
from onnx_assay.proof.passes import EXACT, rewrite
from onnx_assay.proof.rewrites.patterns import (
    REDUCTIONS,
    again,
    certain,
    equal_sizes,
    is_all,
    is_one,
)


@rewrite(EXACT, "reshape", "broadcast", "pad", "slice", "reduce_sum", "reduce_product")
def drop_idle_moves(y: Instruction) -> Tensor | None:
    """move(x) = x, if it keeps the shape, and a slice goes forward."""
    x = y.operands[0]
    forward = y.name != "slice" or known(y.parameters["step"] > 0)
    return x if forward and equal_sizes(x.shape, y.shape) else None


@rewrite(EXACT, "reshape", "broadcast")
def merge_reshapes(y: Instruction) -> Tensor | None:
    """reshape(reshape(x)) = reshape(x), and likewise for two broadcasts."""
    x = y.operands[0]
    return again(y, x.operands[0]) if x.name == y.name else None


@rewrite(EXACT, "transpose")
def merge_transposes(y: Instruction) -> Tensor | None:
    """transpose(transpose(x, p), q) = transpose(x, p∘q)."""
    x = y.operands[0]
    if x.name != "transpose":
        return None
    return transpose(x.operands[0], [x.parameters["order"][at] for at in y.parameters["order"]])


@rewrite(EXACT, "transpose", "broadcast")
def moves_to_reshapes(y: Instruction) -> Tensor | None:
    """A transpose or a broadcast is a reshape, if it only moves or adds axes of size 1."""
    x = y.operands[0]
    if y.name == "broadcast":
        idle = equal_sizes((*[1] * (y.rank - x.rank), *x.shape), y.shape)
    else:
        order = [axis for axis in y.parameters["order"] if not is_one(x.shape[axis])]
        idle = order == sorted(order)
    return reshape(x, y.shape) if idle else None


@rewrite(EXACT, "slice")
def merge_slices(y: Instruction) -> Tensor | None:
    """Two slices of one axis are one slice. Those of two axes go in the order of the axes."""
    x = y.operands[0]
    if x.name != "slice" or x.parameters["axis"] < y.parameters["axis"]:
        return None
    if x.parameters["axis"] > y.parameters["axis"]:
        return again(x, again(y, x.operands[0]))
    start, step = x.parameters["start"], x.parameters["step"]
    start, step = start + y.parameters["start"] * step, step * y.parameters["step"]
    return again(y, x.operands[0], start=start, step=step)


@rewrite(EXACT, "take")
def takes_to_slices(y: Instruction) -> Tensor | None:
    """take(x, [i, i+1, …]) = slice(x), for constant indices of one sign."""
    (x, indices), axis = y.operands, y.parameters["axis"]
    data = certain(indices)
    if data is None or not data.size:
        return None
    first, last = int(data.flat[0]), int(data.flat[-1])
    if first < 0 <= last or data.ravel().tolist() != list(range(first, first + data.size)):
        return None
    start = first + x.shape[axis] if first < 0 else first
    return reshape(slice_axis(x, axis, start, data.size), y.shape)


@rewrite(EXACT, "concat")
def flatten_concats(y: Instruction) -> Tensor | None:
    """concat(concat(a, b), c) = concat(a, b, c) on one axis, empty parts go, and concat(a) = a."""
    axis = y.parameters["axis"]
    parts: list[Instruction] = []
    for part in y.operands:
        if part.name == "concat" and part.parameters["axis"] == axis and len(part.operands) < 64:
            parts.extend(part.operands)
        elif not known(part.shape[axis] == 0):
            parts.append(part)
    if len(parts) == 1:
        return parts[0]
    return concat(parts, axis) if parts and tuple(parts) != y.operands else None


@rewrite(EXACT, "pad", "convolve")
def merge_pads(y: Instruction) -> Tensor | None:
    """A pad joins a later one of the same fill, or a convolution's if it adds spatial zeros."""
    x, other = y.operands
    if x.name != "pad":
        return None
    skipped = 0 if y.name == "pad" else 2
    if y.name == "pad" and other is not x.operands[1]:
        return None
    if y.name == "convolve" and not (
        is_all(x.operands[1], 0) and equal_sizes(x.shape[:2], x.operands[0].shape[:2])
    ):
        return None
    sides = {
        side: tuple(
            a + b for a, b in zip(x.parameters[side][skipped:], y.parameters[side], strict=True)
        )
        for side in ("before", "after")
    }
    return again(y, x.operands[0], other, **sides)


@rewrite(EXACT, "dot")
def flatten_dots(y: Instruction) -> Tensor | None:
    """dot(a, b) = reshape(dot(a as a matrix, b)), if b is a matrix."""
    a, b = y.operands
    if b.rank != 2 or a.rank == 2:
        return None
    rows = reshape(a, (product(a.shape[:-1]), a.shape[-1]))
    return reshape(dot(rows, b), y.shape)


@rewrite(EXACT, *REDUCTIONS)
def drop_unit_axes(y: Instruction) -> Tensor | None:
    """A reduction need not name an axis of size 1, while it has another."""
    x, axes = y.operands[0], cast("tuple[int, ...]", y.parameters["axes"])
    kept = tuple(axis for axis in axes if not is_one(x.shape[axis]))
    return again(y, x, axes=kept) if kept and kept != axes else None


@rewrite(EXACT, "reshape")
def reshape_fills(y: Instruction) -> Tensor | None:
    """reshape(broadcast(x)) = broadcast(x), if x has one element."""
    x = y.operands[0]
    if x.name != "broadcast" or not all(map(is_one, x.operands[0].shape)):
        return None
    return broadcast_to(reshape(x.operands[0], ()), y.shape)
