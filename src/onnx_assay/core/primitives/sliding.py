"""Primitives that slide a window over the axes that follow the batch and the channels."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from onnx_assay.core.dtypes import Data
from onnx_assay.core.primitive import Inferred, Primitive
from onnx_assay.core.reading import require
from onnx_assay.core.rounding import Summed
from onnx_assay.core.sizes import Shape, Size, every, shape_text
from onnx_assay.core.tensor import Tensor

Steps = tuple[int, ...]


def window_counts(
    sizes: Sequence[Size], kernel: Sequence[Size], strides: Steps, dilations: Steps
) -> Shape:
    """How many whole windows fit along each axis."""
    require(
        len(sizes) == len(kernel) == len(strides) == len(dilations),
        f"the kernel, the strides and the dilations must each cover {len(sizes)} spatial axes",
    )
    require(
        every(number >= 1 for number in (*kernel, *strides, *dilations)),
        "kernel sizes, strides and dilations must be positive",
    )
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    require(
        every(size >= span for size, span in zip(sizes, spans, strict=True)),
        lambda: f"a window of {shape_text(spans)} does not fit in {shape_text(sizes)}",
    )
    return tuple(
        (size - span) // stride + 1
        for size, span, stride in zip(sizes, spans, strides, strict=True)
    )


def window_view(x: Data, *, kernel: Steps, strides: Steps, dilations: Steps) -> Data:
    """A view of shape [batch, channels, *kernel, *positions]."""
    counts: Any = window_counts(x.shape[2:], kernel, strides, dilations)
    # A jump past the end is never taken, and may not fit in a stride.
    axes = list(zip(x.strides[2:], x.shape[2:], strict=True))
    within, between = (
        [step * min(jump, size) for (step, size), jump in zip(axes, jumps, strict=True)]
        for jumps in (dilations, strides)
    )
    shape = (*x.shape[:2], *kernel, *counts)
    return as_strided(x, shape, (*x.strides[:2], *within, *between), writeable=False)


def _taps(x: Data, *, kernel: Steps, strides: Steps, dilations: Steps) -> Iterator[Data]:
    view = window_view(x, kernel=kernel, strides=strides, dilations=dilations)
    return (view[:, :, *tap] for tap in np.ndindex(kernel))


def _pooled(x: Tensor, *, kernel: Shape, strides: Steps, dilations: Steps) -> Inferred:
    return x.dtype, (*x.shape[:2], *window_counts(x.shape[2:], kernel, strides, dilations))


def _unfolded(x: Tensor, *, kernel: Shape, strides: Steps, dilations: Steps) -> Inferred:
    return x.dtype, (*x.shape[:2], *kernel, *window_counts(x.shape[2:], kernel, strides, dilations))


def _pool(combine: np.ufunc) -> Callable[..., Data]:
    def compute(x: Data, **window: Steps) -> Data:
        taps = _taps(x, **window)
        result = next(taps).copy()
        for tap in taps:
            combine(result, tap, out=result)
        return result

    return compute


def _windowed(primitive: Primitive) -> Callable[..., Tensor]:
    def apply(
        x: Tensor, kernel: Sequence[Size], strides: Sequence[int], dilations: Sequence[int]
    ) -> Tensor:
        return primitive(
            x, kernel=tuple(kernel), strides=tuple(strides), dilations=tuple(dilations)
        )

    return apply


_SUMMED = Summed(
    lambda x, *, kernel, **_: math.prod(kernel),
    lambda x, **window: (tap[None] for tap in _taps(x, **window)),
)

windows = _windowed(Primitive("windows", _unfolded, window_view))
"""Every window, in the shape [batch, channels, *kernel, *positions]. Pad the operand first."""
window_sum = _windowed(Primitive("window_sum", _pooled, _pool(np.add), _SUMMED, overflows=True))
window_max = _windowed(Primitive("window_max", _pooled, _pool(np.maximum), silent_on_nan=True))
