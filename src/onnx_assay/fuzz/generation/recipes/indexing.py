"""Operators that take positions."""

import numpy as np

from onnx_assay.core.dtypes import BOOL, INT32, INT64, Data
from onnx_assay.fuzz.generation.draft import Draft, Named
from onnx_assay.fuzz.generation.proposals import axis
from onnx_assay.fuzz.generation.recipes.registry import FLOATS, NOT_SCALAR, Proposal, recipe
from onnx_assay.fuzz.generation.recipes.shaping import resized


def positions(draft: Draft, size: int, shape: tuple[int, ...]) -> Data:
    lowest = -size if draft.opset >= 11 and draft.chance(0.4) else 0
    return draft.numbers.integers(lowest, max(size, 1), shape)


def _indices(draft: Draft, content: Data) -> Named:
    return draft.given(content, draft.pick(INT64, INT64, INT32))


@recipe("Gather", ranks=NOT_SCALAR)
def gather(draft: Draft, x: Named) -> Proposal:
    along = axis(draft, x.rank)
    chosen = positions(draft, x.shape[along], draft.shape(0, 1, 1, 2))
    return {"axis": along, "indices": _indices(draft, chosen)}


@recipe("GatherElements", ranks=NOT_SCALAR)
def gather_elements(draft: Draft, x: Named) -> Proposal:
    along = axis(draft, x.rank)
    chosen = positions(draft, x.shape[along], resized(x.shape, along, draft.size()))
    return {"axis": along, "indices": _indices(draft, chosen)}


@recipe("GatherND", ranks=NOT_SCALAR)
def gather_nd(draft: Draft, x: Named) -> Proposal:
    batch = int(draft.opset >= 12 and x.rank > 1 and draft.chance(0.3))
    shape = (*x.shape[:batch], *draft.shape(0, 1, 1, 2))
    sizes = x.shape[batch : draft.between(batch + 1, x.rank)]
    chosen = np.stack([positions(draft, size, shape) for size in sizes], -1)
    return {"indices": draft.given(chosen), "batch_dims": batch or None}


@recipe("Scatter", "ScatterElements", ranks=NOT_SCALAR)
def scatter_elements(draft: Draft, x: Named) -> Proposal:
    along = axis(draft, x.rank)
    order = draft.numbers.random(x.shape).argsort(along)
    chosen = order.take(range(min(x.shape[along], draft.between(1, 3))), along)
    if draft.chance(0.3):
        chosen = positions(draft, x.shape[along], chosen.shape)
    updates = draft.operand(chosen.shape, x.dtype)
    return {"axis": along, "indices": _indices(draft, chosen), "updates": updates}


@recipe("ScatterND", ranks=NOT_SCALAR)
def scatter_nd(draft: Draft, x: Named) -> Proposal:
    depth, count = draft.between(1, x.rank), draft.between(1, 3)
    chosen = np.stack([positions(draft, size, (count,)) for size in x.shape[:depth]], -1)
    updates = draft.operand((count, *x.shape[depth:]), x.dtype)
    return {"indices": draft.given(chosen), "updates": updates}


@recipe("TensorScatter", ranks=(3, 4))
def tensor_scatter(draft: Draft, x: Named) -> Proposal:
    length = draft.between(1, x.shape[-2])
    starts = draft.numbers.integers(0, max(x.shape[-2] - length, 0) + 1, x.shape[:1])
    update = draft.operand(resized(x.shape, -2, length), x.dtype)
    return {"update": update, "write_indices": draft.pick(None, draft.given(starts)), "axis": None}


@recipe("Compress", ranks=NOT_SCALAR)
def compress(draft: Draft, x: Named) -> Proposal:
    along = draft.pick(None, axis(draft, x.rank), axis(draft, x.rank))
    size = x.data.size if along is None else x.shape[along]
    return {"axis": along, "condition": draft.operand([draft.between(size - 1, size)], BOOL)}


@recipe("OneHot", ranks=(0, 1, 2))
def one_hot(draft: Draft, x: Named) -> Proposal:
    depth = draft.between(1, 4)
    chosen = _indices(draft, positions(draft, depth + draft.chance(0.2), x.shape))
    return {"operands": [chosen, depth, draft.operand([2], x.dtype)]}


@recipe("TopK", ranks=NOT_SCALAR)
def top_k(draft: Draft, x: Named) -> Proposal:
    along = axis(draft, x.rank)
    count = draft.between(1, x.shape[along])
    return {"axis": along, "k": count, "K": [count], "sorted": None}


@recipe("ReverseSequence", ranks=(2, 3))
def reverse_sequence(draft: Draft, x: Named) -> Proposal:
    batch = draft.pick(0, 1)
    lengths = draft.numbers.integers(1, max(x.shape[1 - batch], 1) + 1, x.shape[batch])
    return {"sequence_lens": draft.given(lengths), "batch_axis": batch, "time_axis": 1 - batch}


@recipe("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", ranks=(2, 3, 4))
def loss(draft: Draft, x: Named) -> Proposal:
    classes = draft.numbers.integers(0, max(x.shape[1], 1), (x.shape[0], *x.shape[2:]))
    weights = draft.operand(x.shape[1:2], x.dtype, "positive") if draft.chance(0.5) else None
    return {"operands": [x, _indices(draft, classes), weights]}


@recipe("BitShift")
def bit_shift(draft: Draft, x: Named) -> Proposal:
    return {"Y": draft.given(draft.numbers.integers(0, 4, x.shape[-1:]), x.dtype)}


@recipe("Pow", dtypes=(*FLOATS, INT32, INT64))
def power(draft: Draft, x: Named) -> Proposal:
    if draft.chance(0.4):
        return {}
    dtype = INT64 if draft.opset >= 12 and draft.chance(0.2) else x.dtype
    return {"Y": draft.constant(draft.pick(2, 2, 3, 1, 0, 0.5, -1, -0.5), dtype)}


@recipe("Dropout")
def dropout(draft: Draft, x: Named) -> Proposal:
    return {"training_mode": draft.constant(False, BOOL) if draft.chance(0.3) else None}
