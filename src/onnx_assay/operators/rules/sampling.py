"""Operators that read an image between its pixels."""

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import TypeAlias

from onnx_assay.core.dtypes import BOOL, FLOAT64, INT64
from onnx_assay.core.primitives import (
    absolute,
    as_integers,
    broadcast_to,
    constant,
    convert,
    dot,
    equal,
    floor,
    full,
    inexact,
    iota,
    minimum,
    pad,
    remainder,
    require,
    reshape,
    round_even,
    scatter,
    select,
    slice_axis,
    stack,
    take_along,
    unspecified,
    windows,
)
from onnx_assay.core.sizes import Size, every, known, larger, product
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.meanings import Steering
from onnx_assay.operators.operands import (
    along,
    between,
    chosen,
    flat,
    handled,
    number,
    part,
    require_least_rank,
    require_rank,
    require_shape,
    size_list,
    whole_quotient,
    widened,
)
from onnx_assay.operators.registry import Call, operator
from onnx_assay.operators.rules.arithmetic import floored_remainder
from onnx_assay.operators.rules.convolutions import Integers, conv, kernel_of, window_over
from onnx_assay.operators.rules.products import swap_last
from onnx_assay.operators.rules.slicing import blank

_Tap: TypeAlias = tuple[Tensor, Tensor | None]
"""Positions along one axis, and their weights unless those are 1."""


def _near(distance: Tensor, a: float) -> Tensor:
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def _far(distance: Tensor, a: float) -> Tensor:
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a


def cubic_weight(distance: Tensor, a: float) -> Tensor:
    """Keys' kernel."""
    return select(distance <= 1, _near(distance, a), select(distance < 2, _far(distance, a), 0))


def _taps(places: Tensor, mode: str) -> list[_Tap]:
    places = between(places, -(2.0**40), 2.0**40)
    if mode == "nearest":
        return [(as_integers(round_even(places), INT64), None)]
    base = floor(places)
    index, fraction = as_integers(base, INT64), places - base
    if mode == "linear":
        return [(index, 1 - fraction), (index + 1, fraction)]
    # Each tap's piece of the kernel is known, and choosing it would read as another jump.
    pieces = zip(range(-1, 3), (_far, _near, _near, _far), strict=True)
    return [(index + k, piece(absolute(fraction - k), -0.75)) for k, piece in pieces]


def _mirrored(index: Tensor, size: Size, align_corners: int) -> Tensor:
    period = number(larger(2 * size - 2, 1) if align_corners else 2 * size)
    phase = floored_remainder(index, period)
    return minimum(phase, period - phase if align_corners else period - 1 - phase)


def _sampled(
    x: Tensor, points: Sequence[Tensor], mode: str, padding: str = "zeros", align_corners: int = 0
) -> Tensor:
    """[batch, channels, points] from an image and the [batch, 1, points] places on each axis."""
    sizes = x.shape[2:]
    require(every(size > 0 for size in sizes), lambda: f"the image {x} has no pixels")
    pixels = reshape(x, (*x.shape[:2], product(sizes)))
    shape, terms = (*x.shape[:2], points[0].shape[2]), []
    for corner in itertools.product(*(_taps(places, mode) for places in points)):
        position, inside = number(0), constant(True, BOOL)
        for (index, _), size in zip(corner, sizes, strict=True):
            if padding == "reflection":
                kept = _mirrored(index, size, align_corners)
            else:
                kept = between(index, 0, number(size - 1))
            position, inside = position * number(size) + kept, inside & equal(kept, index)
        term = take_along(pixels, broadcast_to(position, shape), 2)
        term = select(inside, term, blank(x.dtype)) if padding == "zeros" else term
        for _, weight in corner:
            term = term if weight is None else term * convert(weight, x.dtype)
        terms.append(term)
    return reduce(lambda a, b: a + b, terms)


@operator("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int, call: Call
) -> Tensor:
    prefix = "bi" if call.version < 20 else ""
    modes = {"nearest": "nearest", f"{prefix}linear": "linear", f"{prefix}cubic": "cubic"}
    mode = chosen("mode", mode, modes)
    handled("padding_mode", padding_mode, "zeros", "border", "reflection")
    require_least_rank(x, "the input", 3)
    require_rank(grid, "the grid", x.rank if call.version >= 20 else 4)
    outer = grid.shape[1:-1]
    require_shape(grid, "the grid", x.shape[0], *outer, x.rank - 2)
    points = []
    for axis, size in enumerate(x.shape[2:]):
        unit = reshape(widened(part(grid, -1, x.rank - 3 - axis)), (x.shape[0], 1, product(outer)))
        span = number(size - 1 if align_corners else size, unit.dtype)
        places = (unit + 1) * span / 2 if align_corners else ((unit + 1) * span - 1) / 2
        points.append(places)
    values = x
    if mode != "nearest":
        require(x.dtype.is_float or x.dtype.is_integer, f"{x.dtype} cannot be interpolated")
        values = widened(x) if x.dtype.is_float else convert(x, FLOAT64)
    y = _sampled(values, points, mode, padding_mode, align_corners)
    return reshape(convert(y, x.dtype), (*x.shape[:2], *outer))


@operator("AffineGrid")
def affine_grid(theta: Tensor, size: Steering, *, align_corners: int) -> Tensor:
    shape = size_list(size, "size")
    require(len(shape) in (4, 5), f"size must hold 4 or 5 numbers, not {len(shape)}")
    batch, _, *sizes = shape
    count, dtype = len(sizes), theta.dtype
    require_shape(theta, "theta", batch, count, count + 1)
    columns = [full(sizes, 1, dtype)]
    for axis, length in enumerate(sizes):
        twice = convert(iota(length) * 2, dtype)
        if align_corners:
            unit = twice / number(larger(length - 1, 1), dtype) - 1
            if not known(length > 1):  # One pixel cannot lie at both -1 and 1.
                unit = unspecified(unit, equal(number(length), 1))
        else:
            unit = (twice + 1) / number(length, dtype) - 1
        unit = inexact(unit, absolute=2)  # Kernels step from -1, and so round at that size.
        columns.insert(0, broadcast_to(along(unit, axis, count), sizes))
    points = reshape(stack(columns, -1), (product(sizes), count + 1))
    return reshape(dot(points, swap_last(theta)), (batch, *sizes, count))


@operator("DeformConv")
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Integers = None,
    pads: Integers = None,
    strides: Integers = None,
    dilations: Integers = None,
) -> Tensor:
    sizes, kernel = x.shape[2:], kernel_of(w, kernel_shape)
    window = window_over(sizes, kernel, pads=pads, strides=strides, dilations=dilations)
    (batch, channels), rank, taps = x.shape[:2], len(sizes), product(kernel)
    members = whole_quotient(channels, offset_group, "the number of channels")
    room = [a + size + b for a, size, b in zip(window.before, sizes, window.after, strict=True)]
    origins = windows(
        reshape(iota(product(room)), (1, 1, *room)), kernel, window.strides, window.dilations
    )
    outer = origins.shape[2 + rank :]
    require_shape(offset, "offset", batch, offset_group * taps * rank, *outer)
    stacked, spots = batch * offset_group, product(outer)
    shifts = reshape(widened(offset), (stacked, taps, rank, spots))
    points = []
    for axis in range(rank):
        whole = remainder(flat(origins) / number(product(room[axis + 1 :])), number(room[axis]))
        shift = reshape(part(shifts, 2, axis), (stacked, 1, taps * spots))
        points.append(convert(whole - number(window.before[axis]), shift.dtype) + shift)
    columns = _sampled(reshape(x, (stacked, members, *sizes)), points, "linear")
    if mask is not None:
        require_shape(mask, "mask", batch, offset_group * taps, *outer)
        columns = columns * reshape(mask, (stacked, 1, taps * spots))
    columns = reshape(columns, (batch, channels * taps, spots))
    y = conv(columns, reshape(w, (w.shape[0], w.shape[1] * taps, 1)), bias, group=group)
    return reshape(y, (batch, w.shape[0], *outer))


@operator("Col2Im")
def columns_to_image(
    x: Tensor,
    image_shape: Steering,
    block_shape: Steering,
    *,
    pads: Integers = None,
    strides: Integers = None,
    dilations: Integers = None,
) -> Tensor:
    require_rank(x, "the input", 3)
    sizes, kernel = size_list(image_shape, "image_shape"), size_list(block_shape, "block_shape")
    window = window_over(sizes, kernel, pads=pads, strides=strides, dilations=dilations)
    batch, taps = x.shape[0], product(kernel)
    channels, area = whole_quotient(x.shape[1], taps, "axis 1"), product(sizes)
    # What falls on the padding goes to one spare place.
    places = reshape(iota(area), (1, 1, *sizes))
    places = pad(places, number(area), [0, 0, *window.before], [0, 0, *window.after])
    places = windows(places, kernel, window.strides, window.dilations)
    require_shape(x, "the input", batch, x.shape[1], product(places.shape[2 + len(sizes) :]))
    updates = swap_last(reshape(x, (batch * channels, taps * x.shape[2])))
    empty = full((area + 1, batch * channels), blank(x.dtype), x.dtype)
    image = slice_axis(scatter(empty, flat(places), updates, "add"), 0, 0, area)
    return reshape(swap_last(image), (batch, channels, *sizes))
