"""Fourier transforms, windows and mel filters."""

import math
from functools import reduce

from onnx_assay.core.dtypes import FLOAT32, FLOAT64
from onnx_assay.core.primitives import (
    concat,
    constant,
    convert,
    cos,
    equal,
    expm1,
    flip,
    floor,
    fourier,
    inexact,
    iota,
    is_nan,
    log1p,
    maximum,
    move_axis,
    normal_axis,
    require,
    select,
    slice_axis,
    transpose,
    unspecified,
    unsqueeze,
    windows,
)
from onnx_assay.core.sizes import Size, known, product
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.forms import (
    always,
)
from onnx_assay.operators.meanings import Steering, SteeringScalar
from onnx_assay.operators.operands import (
    number,
    require_rank,
    require_shape,
    scalar,
    size_in,
    type_named,
    widened,
)
from onnx_assay.operators.registry import operator
from onnx_assay.operators.rules.products import swap_last
from onnx_assay.operators.rules.reductions import euclidean_norm, summed
from onnx_assay.operators.rules.slicing import pad_or_crop


def _spectrum(x: Tensor, *, inverse: bool = False) -> Tensor:
    """The transform of [..., length, 1 or 2] along its length."""
    wide = pad_or_crop(widened(x), [0] * x.rank, [*[0] * (x.rank - 1), 2 - x.shape[-1]])
    # Swapping the real and imaginary parts before and after reverses the direction.
    y = flip(fourier(flip(wide, -1)), -1) if inverse else fourier(wide)

    def error() -> Tensor:
        # Every stage of a fast transform rounds at the size of the whole signal.
        return euclidean_norm(wide, [-2, -1]) * math.log2(int(x.shape[-2]) + 1)

    # Where an infinity turns into NaN depends on which products a transform leaves out.
    y = unspecified(inexact(y, absolute=error), is_nan(summed(wide * 0, [-2, -1])))
    return convert(y / number(x.shape[-2], y.dtype) if inverse else y, x.dtype)


def _require_signal(x: Tensor) -> None:
    require(
        x.rank >= 2 and (x.shape[-1] == 1) | (x.shape[-1] == 2),
        lambda: f"a signal needs a last axis of 1 or 2 after its other axes, and is {x}",
    )


def _with_length(x: Tensor, length: Size) -> Tensor:
    return pad_or_crop(x, [0] * x.rank, [*[0] * (x.rank - 2), length - x.shape[-2], 0])


@operator("DFT")
def dft(
    x: Tensor, length: SteeringScalar | None = None, *, axis: int, inverse: int, onesided: int
) -> Tensor:
    _require_signal(x)
    axis = normal_axis(axis, x.rank)
    require(axis < x.rank - 1, "the last axis holds the parts of a number, and has no transform")
    x = move_axis(x, axis, -2)
    usual = 2 * (x.shape[-2] - 1) if inverse and onesided else x.shape[-2]
    size = usual if length is None else size_in(length, "dft_length")
    require(size > 0, lambda: f"the length of the transform must be positive, and is {size}")
    bins = size // 2 + 1
    if onesided:
        parts = 2 if inverse else 1
        require(x.shape[-1] == parts, f"this one-sided transform needs a last axis of {parts}")
    if inverse and onesided:
        half = _with_length(x, bins)
        mirrored = flip(slice_axis(half, -2, 1, size - bins), -2) * constant([1, -1], x.dtype)
        y = slice_axis(_spectrum(concat([half, mirrored], -2), inverse=True), -1, 0, 1)
    else:
        y = _spectrum(_with_length(x, size), inverse=bool(inverse))
        y = slice_axis(y, -2, 0, bins) if onesided else y
    return move_axis(y, -2, axis)


@operator("DFT", since=20)
def dft_along_input(
    x: Tensor,
    length: SteeringScalar | None = None,
    axis: SteeringScalar | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Tensor:
    index = -2 if axis is None else int(size_in(axis, "axis"))
    return dft(x, length, axis=index, inverse=inverse, onesided=onesided)


@operator("STFT")
def stft(
    signal: Tensor,
    step: Steering,
    window: Tensor | None = None,
    length: Steering | None = None,
    *,
    onesided: int,
) -> Tensor:
    if signal.rank == 2:  # PyTorch exports a real signal without the last axis.
        signal = unsqueeze(signal, 2)
    require_rank(signal, "the signal", 3)
    _require_signal(signal)
    size = signal.shape[1] if window is None else product(window.shape)
    size = size if length is None else size_in(length, "frame_length")
    stride = int(size_in(step, "frame_step"))
    frames = transpose(windows(swap_last(signal), [size], [stride], [1]), (0, 3, 2, 1))
    if window is not None:
        require_shape(window, "the window", size)
        frames = frames * unsqueeze(window, 1)
    return dft(frames, axis=2, inverse=0, onesided=onesided)


def _cosine_window(size: Tensor, periodic: int, code: int, *weights: float) -> Tensor:
    count, dtype = size_in(size, "size"), type_named(code, FLOAT32)
    period = number(count if periodic else count - 1, FLOAT64)
    angle = convert(iota(count), FLOAT64) * (2 * math.pi) / period
    y = reduce(lambda a, b: a + b, (cos(angle * k) * weight for k, weight in enumerate(weights)))
    # The standard's function body works in float32, whatever the output's type.
    y = convert(inexact(y, absolute=4 * FLOAT32.roundoff / FLOAT64.roundoff), dtype)
    return y if known(count > 1) else unspecified(y, equal(period, 0))


@operator("HannWindow")
def hann(size: Steering, *, periodic: int, output_datatype: int) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 0.5, -0.5)


@operator("HammingWindow")
def hamming(
    size: Steering,
    *,
    periodic: int,
    output_datatype: int,
    alpha: float = 25 / 46,
    beta: float = 21 / 46,
) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, alpha, -beta)


@operator("BlackmanWindow")
def blackman(size: Steering, *, periodic: int, output_datatype: int) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 0.42, -0.5, 0.08)


@operator("MelWeightMatrix", underspecified=always)
def mel_weights(
    bands: Tensor,
    length: Tensor,
    rate: Tensor,
    lower: Tensor,
    upper: Tensor,
    *,
    output_datatype: int,
) -> Tensor:
    """The text leaves the corners of the triangles open. These are those of its test case."""
    count, size = size_in(bands, "num_mel_bins"), size_in(length, "dft_length")
    samples = size_in(rate, "sample_rate")
    require((count >= 0) & (size > 0) & (samples > 0), "its three sizes must be positive")
    first, last = (convert(scalar(x, "an edge"), FLOAT64) for x in (lower, upper))
    outside = (first < 0) | (last <= first) | (2 * last > number(samples, FLOAT64))
    low, high = log1p(first / 700), log1p(last / 700)
    mels = low + (high - low) * convert(iota(count + 2), FLOAT64) / number(count + 2, FLOAT64)
    corners = floor(700 * expm1(mels) * number(size + 1, FLOAT64) / number(samples, FLOAT64))
    # Nor does it say what edges mean that are out of order, or outside the spectrum.
    corners = unspecified(corners, outside)
    left, peak, right = (slice_axis(corners, 0, start, count) for start in range(3))
    bins = unsqueeze(convert(iota(size // 2 + 1), FLOAT64), 1)
    rising, falling = (
        (bins - left) / maximum(peak - left, 1),
        (right - bins) / maximum(right - peak, 1),
    )
    y = select(equal(bins, peak), 1, maximum(select(bins < peak, rising, falling), 0))
    return convert(y, type_named(output_datatype, FLOAT32))
