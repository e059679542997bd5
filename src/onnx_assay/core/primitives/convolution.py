"""Convolution and its transpose."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from onnx_assay.core.dtypes import Data
from onnx_assay.core.primitive import Inferred, Primitive
from onnx_assay.core.primitives.layout import padded
from onnx_assay.core.primitives.products import through_floats
from onnx_assay.core.primitives.shapes import common_dtype
from onnx_assay.core.primitives.sliding import Steps, window_counts, window_view
from onnx_assay.core.reading import require
from onnx_assay.core.rounding import Summed
from onnx_assay.core.sizes import Shape, Size, every
from onnx_assay.core.tensor import Tensor

_BLOCK = 2**16  # Elements of unfolded input that stay in the cache.


def _convolved(
    x: Tensor,
    w: Tensor,
    *,
    strides: Steps,
    dilations: Steps,
    before: Shape,
    after: Shape,
    groups: int,
) -> Inferred:
    require(
        x.rank == w.rank >= 3, lambda: f"the input {x} and the weights {w} need one rank over 2"
    )
    require(
        groups >= 1 and (x.shape[1] == w.shape[1] * groups) & (w.shape[0] % groups == 0),
        lambda: f"the input {x} does not fit the weights {w} in {groups} group(s)",
    )
    require(
        len(before) == len(after) == x.rank - 2 and every(pad >= 0 for pad in (*before, *after)),
        f"{x.rank - 2} spatial axes need {2 * x.rank - 4} pads, none negative",
    )
    sizes = [low + size + high for low, size, high in zip(before, x.shape[2:], after, strict=True)]
    counts = window_counts(sizes, w.shape[2:], strides, dilations)
    return common_dtype([x, w]), (x.shape[0], w.shape[0], *counts)


def _grouped_windows(
    x: Data, w: Data, *, before: Steps, after: Steps, groups: int, **window: Steps
) -> Data:
    """A view of shape [batch, groups, channels in a group, *kernel, *positions]."""
    if any(before) or any(after):
        x = padded(x, 0, before=(0, 0, *before), after=(0, 0, *after))
    view = window_view(x, kernel=w.shape[2:], **window)
    return view.reshape(len(x), groups, w.shape[1], *view.shape[2:])


def _count(x: Data, w: Data, **_: Any) -> int:
    return math.prod(w.shape[1:])


def _depthwise(
    x: Data, w: Data, *, before: Steps, after: Steps, strides: Steps, dilations: Steps
) -> Data:
    """Only the width is unfolded. The windows of one output row then lie in one block of memory."""
    x, (height, width) = padded(x, 0, before=(0, 0, *before), after=(0, 0, *after)), w.shape[2:]
    view = window_view(x, kernel=(1, width), strides=(1, strides[1]), dilations=dilations)
    view = view[:, :, 0].swapaxes(2, 3)  # [batch, channels, input rows, taps in a row, columns]
    rows, columns = (x.shape[2] - height) // strides[0] + 1, view.shape[-1]
    filters = w.reshape(len(w), 1, 1, height * width)
    result = np.empty((len(x), len(w), rows, 1, columns), x.dtype)
    step, line = max(1, _BLOCK // math.prod(view.shape[2:])), columns * x.itemsize
    down = min(strides[0], x.shape[2])
    jumps = (x.shape[2] * width * line, down * width * line, line, x.itemsize)
    for sample in range(len(x)):
        for channel in range(0, len(w), step):
            some = slice(channel, channel + step)
            block = view[sample, some].copy()
            windows = as_strided(block, (len(block), rows, height * width, columns), jumps)
            np.matmul(filters[some], windows, out=result[sample, some])
    return result[:, :, :, 0]


def _convolve(x: Data, w: Data, *, groups: int, **window: Steps) -> Data:
    if w.ndim == 4 and w.shape[:2] == (groups, 1) and window["dilations"][0] == 1:
        return _depthwise(x, w, **window)
    view = _grouped_windows(x, w, groups=groups, **window)
    positions, depth = view.shape[w.ndim + 1 :], math.prod(w.shape[1:])
    filters = w.reshape(groups, len(w) // groups, depth)
    rows, row = positions[0], math.prod(positions[1:])
    result = np.empty((len(x), *filters.shape[:2], rows * row), x.dtype)
    # Unfold a block at a time: some rows of one group, or all rows of some groups.
    budget = max(_BLOCK, 256 * depth) if depth > w.shape[1] else view.size
    row_stride = max(1, budget // max(1, depth * row))
    group_stride = max(1, row_stride // rows)
    for sample in range(len(x)):
        for group in range(0, groups, group_stride):
            some = slice(group, group + group_stride)
            for top in range(0, rows, row_stride):
                block = view[sample, some][*[slice(None)] * w.ndim, top : top + row_stride]
                target = result[sample, some, :, top * row : (top + row_stride) * row]
                columns = block.reshape(len(block), depth, target.shape[-1])
                np.matmul(filters[some], columns, out=target)
    return result.reshape(len(x), len(w), *positions)


def _terms(x: Data, w: Data, *, groups: int, **window: Steps) -> Iterator[Data]:
    view = _grouped_windows(x, w, groups=groups, **window)
    filters = w.reshape(groups, len(w) // groups, *w.shape[1:], *[1] * (w.ndim - 2))
    for tap in np.ndindex(w.shape[1:]):
        term = view[:, :, None, *tap] * filters[:, :, *tap]
        yield term.reshape(1, len(x), len(w), *term.shape[3:])


def _spread(x: Tensor, w: Tensor, *, strides: Steps, dilations: Steps, groups: int) -> Inferred:
    require(
        x.rank == w.rank >= 3, lambda: f"the input {x} and the weights {w} need one rank over 2"
    )
    require(
        groups >= 1 and (x.shape[1] == w.shape[0]) & (w.shape[0] % groups == 0),
        lambda: f"the input {x} does not fit the weights {w} in {groups} group(s)",
    )
    sizes = _spread_sizes(x.shape[2:], w.shape[2:], strides, dilations)
    return common_dtype([x, w]), (x.shape[0], w.shape[1] * groups, *sizes)


def _spread_sizes(sizes: Shape, kernel: Shape, strides: Steps, dilations: Steps) -> list[Any]:
    require(
        len(sizes) == len(strides) == len(dilations) and min(*strides, *dilations) >= 1,
        f"{len(sizes)} spatial axes need as many positive strides and dilations",
    )
    return [
        (size - 1) * stride + (width - 1) * dilation + 1
        for size, width, stride, dilation in zip(sizes, kernel, strides, dilations, strict=True)
    ]


def _convolve_transposed(x: Data, w: Data, *, groups: int, **window: Steps) -> Data:
    kernel, channels, depth = w.shape[2:], w.shape[1] * groups, len(w) // groups
    filters = w.reshape(groups, depth, math.prod(w.shape[1:])).transpose(0, 2, 1)
    patches = filters @ x.reshape(len(x), groups, depth, math.prod(x.shape[2:]))
    patches = patches.reshape(len(x), channels, *kernel, *x.shape[2:])
    strides, dilations = window["strides"], window["dilations"]
    sizes = _spread_sizes(x.shape[2:], kernel, strides, dilations)
    result = np.zeros((len(x), channels, *sizes), x.dtype)
    for tap in np.ndindex(kernel):
        places = [
            slice(offset * dilation, offset * dilation + size * stride, stride)
            for offset, dilation, size, stride in zip(
                tap, dilations, x.shape[2:], strides, strict=True
            )
        ]
        result[:, :, *places] += patches[:, :, *tap]
    return result


def _spread_count(x: Data, w: Data, *, strides: Steps, groups: int, **_: Any) -> int:
    overlap = [-(-width // stride) for width, stride in zip(w.shape[2:], strides, strict=True)]
    return len(w) // groups * int(math.prod(overlap))


_CONVOLVE = Primitive(
    "convolve",
    _convolved,
    through_floats(_convolve, _count),
    Summed(_count, _terms),
    overflows=True,
)
_CONVOLVE_TRANSPOSED = Primitive(
    "convolve_transposed", _spread, _convolve_transposed, Summed(_spread_count), overflows=True
)


def convolve(
    x: Tensor,
    w: Tensor,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Size],
    after: Sequence[Size],
    groups: int,
) -> Tensor:
    """Correlate [batch, channels, …], padded with zeros, with [filters, channels / groups, …]."""
    return _CONVOLVE(
        x,
        w,
        strides=tuple(strides),
        dilations=tuple(dilations),
        before=tuple(before),
        after=tuple(after),
        groups=groups,
    )


def convolve_transposed(
    x: Tensor, w: Tensor, *, strides: Sequence[int], dilations: Sequence[int], groups: int
) -> Tensor:
    """Add up a patch of [channels, filters / groups, …] for each input element, uncropped."""
    return _CONVOLVE_TRANSPOSED(
        x, w, strides=tuple(strides), dilations=tuple(dilations), groups=groups
    )
