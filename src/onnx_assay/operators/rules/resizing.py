"""Resize and Upsample, one axis at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from itertools import pairwise
from typing import Any

from onnx_assay.core.dtypes import FLOAT32, FLOAT64, INT64, DType
from onnx_assay.core.primitives import (
    Question,
    absolute,
    ceil,
    constant,
    convert,
    equal,
    floor,
    inexact,
    iota,
    maximum,
    normal_axes,
    numbers,
    reduce_sum,
    require,
    round_even,
    second_answer,
    select,
    take,
    unspecified,
    unsqueeze,
)
from onnx_assay.core.sizes import Size, Truth, every, known, shape_text
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.forms import (
    Form,
)
from onnx_assay.operators.meanings import Steering
from onnx_assay.operators.operands import (
    along,
    between,
    chosen,
    handled,
    number,
    part,
    require_rank,
    size_in,
    size_list,
    widened,
)
from onnx_assay.operators.registry import Call, operator
from onnx_assay.operators.rules.casting import converted
from onnx_assay.operators.rules.sampling import cubic_weight

_NEAREST: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": floor,
    "ceil": ceil,
    "round_prefer_floor": lambda x: ceil(x - 0.5),
    "round_prefer_ceil": lambda x: floor(x + 0.5),
}
_SHIFTS = ("half_pixel", "pytorch_half_pixel", "asymmetric", "tf_half_pixel_for_nn")
_TRANSFORMS = (*_SHIFTS, "half_pixel_symmetric", "align_corners", "tf_crop_and_resize")
_PRODUCT = Question(
    "the length of a resized axis",
    "length times scale is rounded to float32 before its floor is taken",
    "the product is exact, as in ONNX's shape inference",
)
_CROPPED = Question(
    "the length of an axis that Resize crops and scales",
    "`roi` has no part in it, as in ONNX's shape inference",
    "it shrinks with `roi`, as the formula has it",
)
_SCALE = Question(
    "the scale in Resize's coordinates where the new length was rounded",
    "it is the scale that was asked for, as in ONNX's test cases",
    "it is the ratio of the two lengths, as the text has it",
)


@dataclass(frozen=True)
class _Axis:
    index: int
    size: Size
    resized: Size
    scale: tuple[Size | float, Size]
    """As a fraction, which keeps a tie exact."""
    region: tuple[float, float]
    transform: str

    @property
    def is_dyadic(self) -> bool:
        """Whether float32 holds every coordinate exactly."""
        above, below = self.scale
        if self.transform not in _SHIFTS:
            return False
        if isinstance(above, float):
            return math.frexp(above)[0] == 0.5
        return any(known(above == below * k) or known(above * k == below) for k in (1, 2, 4, 8, 16))

    @property
    def was_rounded(self) -> Truth:
        """Whether the ratio of the two lengths is not the scale."""
        above, below = self.scale
        if isinstance(above, float):
            if known(self.size == 0) or above.is_integer():
                return False
            if isinstance(self.size, int) and isinstance(self.resized, int):
                return float(FLOAT32.numpy.type(self.resized / self.size)) != above
            return True
        return self.resized * below != self.size * above

    def coordinates(self, dtype: DType) -> Tensor:
        """Where each output element lies in the input."""
        x = convert(iota(self.resized), dtype)
        size, resized = number(self.size, dtype), number(self.resized, dtype)
        above, below = (
            constant(item, dtype) if isinstance(item, float) else number(item, dtype)
            for item in self.scale
        )

        def unscaled(x: Tensor) -> Tensor:
            return x * below / above if dtype is FLOAT64 else x / (above / below)

        gaps, (start, end) = maximum(resized - 1, 1), self.region
        match self.transform:
            case "asymmetric":
                return unscaled(x)
            case "tf_half_pixel_for_nn":
                return unscaled(x + 0.5)
            case "half_pixel":
                return unscaled(x + 0.5) - 0.5
            case "pytorch_half_pixel":
                return select(resized > 1, unscaled(x + 0.5) - 0.5, 0)
            case "half_pixel_symmetric":
                return size / 2 * (1 - unscaled(resized) / size) + unscaled(x + 0.5) - 0.5
            case "align_corners":
                return x * (size - 1) / gaps
        spread = start * (size - 1) + x * (end - start) * (size - 1) / gaps
        return select(resized > 1, spread, 0.5 * (start + end) * (size - 1))

    def inside(self, places: Tensor) -> Tensor:
        return between(convert(places, INT64), 0, number(self.size - 1))


def _nearest(x: Tensor, axis: _Axis, snap: Callable[[Tensor], Tensor]) -> Tensor:
    single = axis.inside(snap(axis.coordinates(FLOAT32)))
    if axis.is_dyadic:
        return take(x, single, axis.index)
    exact = axis.inside(snap(axis.coordinates(FLOAT64)))
    y = take(x, single if isinstance(axis.scale[0], float) else exact, axis.index)
    # Kernels find the coordinate in float32, which can put it on the other side of a tie.
    doubtful = ~equal(single, exact)
    if axis.transform == "half_pixel_symmetric":
        # Its offset is rounded in an order that the text does not fix, so any tie may tip.
        size, places = number(axis.size, FLOAT64), axis.coordinates(FLOAT64)
        slack = 4 * FLOAT32.roundoff * size
        low, high = (axis.inside(snap(near)) for near in (places - slack, places + slack))
        doubtful = doubtful | ~equal(low, high)
    return unspecified(y, along(doubtful, axis.index, x.rank))


def _interpolated(
    x: Tensor, axis: _Axis, cubic: float | None, antialias: int, exclude_outside: int
) -> Tensor:
    stretch = max(1.0, float(axis.scale[1]) / float(axis.scale[0])) if antialias else 1.0
    reach = math.ceil(stretch * (1 if cubic is None else 2))
    centre = axis.coordinates(FLOAT64)
    places = floor(centre) + unsqueeze(convert(iota(2 * reach) + (1 - reach), FLOAT64), 1)
    distance = absolute(places - centre) / stretch
    weights = maximum(1 - distance, 0) if cubic is None else cubic_weight(distance, cubic)
    if exclude_outside:
        weights = select((places >= 0) & (places < number(axis.size, FLOAT64)), weights, 0)
    if exclude_outside or antialias:
        weights = weights / reduce_sum(weights, [0])
    weights, sources = convert(weights, x.dtype), axis.inside(places)

    def tap(offset: int) -> Tensor:
        return take(x, axis.inside(floor(centre) + offset), axis.index)

    terms = (
        take(x, part(sources, 0, k), axis.index) * along(part(weights, 0, k), axis.index, x.rank)
        for k in range(2 * reach)
    )
    y = reduce(lambda a, b: a + b, terms)
    if axis.is_dyadic and cubic is None:
        return y

    def drift() -> Tensor:
        # Kernels round the coordinate, and a cubic's terms, in float32 whatever the type.
        taps = [tap(offset) for offset in range(-reach, reach + 1)]
        slope = reduce(maximum, (absolute(a - b) for a, b in pairwise(taps)))
        far = along(convert(absolute(centre) + 1, x.dtype), axis.index, x.rank)
        error = slope * far + reduce(maximum, map(absolute, taps)) * (0 if cubic is None else 4)
        return error * (FLOAT32.roundoff / x.dtype.roundoff)

    return inexact(y, absolute=drift)


def _scaled_size(size: Size, scale: float, extent: float) -> Size:
    """`extent` is the share of the axis that `roi` takes."""
    require(0 < scale < math.inf, f"scales must be positive and finite, and one is {scale}")
    if second_answer(_CROPPED, extent != 1):
        require(extent > 0, "roi must end after it starts")
        scale *= extent
    above, below = scale.as_integer_ratio()
    if below <= 16:
        return size * above // below
    rounded = size_in(convert(floor(number(size, FLOAT32) * scale), INT64), "a size")
    exact = size * above // below
    return exact if second_answer(_PRODUCT, rounded != exact) else rounded


def _targets(
    old: Sequence[Size],
    scales: Sequence[float],
    extents: Sequence[float],
    sizes: Sequence[Size],
    policy: str,
) -> list[tuple[Size, tuple[Size | float, Size]]]:
    """The new size and the scale of each axis."""
    handled("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    require(bool(scales) != bool(sizes), "it needs exactly one of scales and sizes")
    given = len(scales or sizes)
    require(given == len(old), f"{len(old)} axes need as many scales or sizes, not {given}")
    if scales:
        axes = zip(old, scales, extents, strict=True)
        return [(_scaled_size(size, scale, extent), (scale, 1)) for size, scale, extent in axes]
    pairs = list(zip(sizes, old, strict=True))
    require(
        every(((new > 0) & (size > 0)) | ((new == 0) & (size == 0)) for new, size in pairs),
        lambda: f"cannot resize {shape_text(old)} to {shape_text(sizes)}",
    )
    if policy == "stretch":
        return [(new, (new, size)) for new, size in pairs]
    require(every(size > 0 for size in old), "an empty tensor has no aspect ratio")
    best = min if policy == "not_larger" else max
    above, below = best(pairs, key=lambda pair: Fraction(int(pair[0]), int(pair[1])))
    return [((2 * size * above + below) // (2 * below), (above, below)) for size in old]


def _with_either_scale(axis: _Axis) -> _Axis:
    if not known(axis.resized == 0) and second_answer(_SCALE, axis.was_rounded):
        return replace(axis, scale=(axis.resized, axis.size))
    return axis


def _resized(
    x: Tensor,
    roi: Sequence[float],
    scales: Sequence[float],
    sizes: Sequence[Size],
    defines_scale: bool = False,
    *,
    mode: str,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str = "floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    transform, dtype = coordinate_transformation_mode, x.dtype
    handled("mode", mode, "nearest", "linear", "cubic")
    handled("coordinate_transformation_mode", transform, *_TRANSFORMS)
    snap = chosen("nearest_mode", nearest_mode, _NEAREST)
    which = normal_axes(axes or range(x.rank), x.rank)
    count, crops = len(which), transform == "tf_crop_and_resize"
    roi = roi if crops and roi else [0.0] * count + [1.0] * count
    require(len(roi) == 2 * count, f"roi must hold {2 * count} numbers, not {len(roi)}")
    extents = [roi[count + i] - roi[i] for i in range(count)]
    targets = _targets(
        [x.shape[i] for i in which], scales, extents, sizes, keep_aspect_ratio_policy
    )
    changed = [
        _Axis(index, x.shape[index], resized, scale, (roi[i], roi[count + i]), transform)
        for i, (index, (resized, scale)) in enumerate(zip(which, targets, strict=True))
        if not known(scale[0] == scale[1]) or (roi[i], roi[count + i]) != (0, 1)
    ]
    if defines_scale and (transform in _SHIFTS or (antialias and mode != "nearest")):
        changed = [_with_either_scale(axis) for axis in changed]
    changed.sort(key=lambda axis: -axis.index)  # Picking within rows is the slow part.
    if mode != "nearest":
        require(dtype.is_float or dtype.is_integer, f"{dtype} cannot be interpolated")
        x = widened(x) if dtype.is_float else convert(x, FLOAT64)
    for axis in changed:
        if mode == "nearest":
            x = _nearest(x, axis, snap)
        else:
            cubic = cubic_coeff_a if mode == "cubic" else None
            x = _interpolated(x, axis, cubic, antialias, exclude_outside)
    for axis in changed if crops else ():
        places = along(axis.coordinates(FLOAT32), axis.index, x.rank)
        outside = (places < 0) | (places > number(axis.size - 1, FLOAT32))
        x = select(outside, converted(constant(extrapolation_value, FLOAT32), x.dtype), x)
    if dtype.is_float or x.dtype is dtype:
        return convert(x, dtype)
    # The text does not say how a blend of integers is rounded.
    return unspecified(
        convert(between(round_even(x), dtype.lowest, dtype.highest), dtype), floor(x) < x
    )


def _floats(x: Tensor | None, name: str) -> list[float]:
    if x is None:
        return []
    require_rank(x, name, 1)
    return [float(value) for value in numbers(x).astype(x.dtype.storage)]


def _has_no_coordinates(form: Form) -> bool:
    """Before opset 11 the text gives the result's size, and not where its samples lie."""
    if form.opset >= 11:
        return False
    scales = form.either(1, "scales") or [
        form.attributes[f"{x}_scale"] for x in ("height", "width")
    ]
    return form.attributes.get("mode") != "nearest" or any(scale % 1 for scale in scales)


@operator("Resize", since=11, also=_resized, underspecified=_has_no_coordinates)
def resize(
    x: Tensor,
    roi: Steering | None = None,
    scales: Steering | None = None,
    sizes: Steering | None = None,
    *,
    call: Call,
    **options: Any,
) -> Tensor:
    transform = options["coordinate_transformation_mode"]
    if call.version >= 13:  # It dropped one mode.
        kept = [name for name in _TRANSFORMS if name != "tf_half_pixel_for_nn"]
        handled("coordinate_transformation_mode", transform, *kept)
    crops = transform == "tf_crop_and_resize"
    wanted = [] if sizes is None else size_list(sizes, "sizes")
    region = _floats(roi if crops else None, "roi")
    return _resized(x, region, _floats(scales, "scales"), wanted, defines_scale=True, **options)


@operator("Resize", underspecified=_has_no_coordinates)
def resize_by_scales(x: Tensor, scales: Steering, *, mode: str) -> Tensor:
    factors = _floats(scales, "scales")
    y = _resized(x, [], factors, [], mode=mode)
    if mode != "nearest" or min(factors) >= 1:
        return y
    # Opset 10 does not say which neighbour a shrinking axis takes, and runtimes differ.
    other = x
    for index, factor in enumerate(factors):
        steps = [factor if i == index else 1.0 for i in range(x.rank)]
        rounding = "ceil" if factor < 1 else "floor"
        other = _resized(other, [], steps, [], mode=mode, nearest_mode=rounding)
    return unspecified(y, ~equal(y, other))


@operator("Upsample", since=7, underspecified=_has_no_coordinates)
def upsample_by_attribute(x: Tensor, *, scales: Sequence[float], mode: str) -> Tensor:
    require(all(scale >= 1 for scale in scales), f"scales must be at least 1, not {list(scales)}")
    return _resized(x, [], scales, [], mode=mode)


@operator("Upsample", since=9, underspecified=_has_no_coordinates)
def upsample(x: Tensor, scales: Steering, *, mode: str) -> Tensor:
    return upsample_by_attribute(x, scales=_floats(scales, "scales"), mode=mode)


@operator("Upsample", underspecified=_has_no_coordinates)
def upsample_image(x: Tensor, *, height_scale: float, width_scale: float, mode: str) -> Tensor:
    mode = chosen("mode", mode, {"nearest": "nearest", "bilinear": "linear"})
    return upsample_by_attribute(x, scales=[1.0, 1.0, height_scale, width_scale], mode=mode)
