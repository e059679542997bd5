"""Operators on boxes in an image."""

import itertools
import math
from collections.abc import Callable, Sequence

from onnx_assay.core.dtypes import FLOAT32, INT64
from onnx_assay.core.primitives import (
    Question,
    absolute,
    argsort,
    as_integers,
    ceil,
    concat,
    constant,
    convert,
    equal,
    floor,
    full,
    iota,
    maximum,
    minimum,
    numbers,
    reduce_max,
    reduce_product,
    reduce_sum,
    require,
    second_answer,
    select,
    sign,
    slice_axis,
    stack,
    take,
    unspecified,
    unsqueeze,
)
from onnx_assay.core.sizes import Size, larger
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.meanings import Index, Probability
from onnx_assay.operators.operands import (
    between,
    chosen,
    equal_parts,
    handled,
    number,
    part,
    require_rank,
    require_shape,
    rounded,
    scalar,
    size_in,
    widened,
)
from onnx_assay.operators.registry import operator
from onnx_assay.operators.rules.gathering import bounded, compress
from onnx_assay.operators.rules.slicing import blank

_TIED_SCORE = Question(
    "what NonMaxSuppression does with a score that equals score_threshold",
    "it keeps the box",
    "it removes the box",
)


def _bin_taps(
    start: Tensor, extent: Tensor, bins: int, sampling_ratio: int, size: Size
) -> tuple[Tensor, Tensor]:
    """The two neighbours of every sample along one axis, and their weights: [2, bins, samples]."""
    dtype, width = start.dtype, extent / bins
    samples = sampling_ratio or larger(size_in(convert(ceil(rounded(width)), INT64), "a count"), 0)
    within = (convert(iota(samples), dtype) + 0.5) * width / number(samples, dtype)
    places = start + unsqueeze(convert(iota(bins), dtype), 1) * width + within
    inside = convert((places >= -1) & (places <= number(size, dtype)), dtype)
    places = between(places, 0, number(size - 1, dtype))
    low = floor(places)
    index, fraction = as_integers(low, INT64), places - low
    indices = stack([index, minimum(index + 1, number(size - 1))], 0)
    return indices, stack([1 - fraction, fraction], 0) * inside


def _each_region(
    pool: Callable[[Tensor, Tensor], Tensor], x: Tensor, images: Tensor, boxes: Tensor, *bins: int
) -> Tensor:
    require(min(bins) > 0, f"the pooled sizes must be positive, and are {list(bins)}")
    images = bounded(images, x.shape[0] - 1)
    pooled = [
        pool(take(x, part(images, 0, index), 0), part(boxes, 0, index))
        for index in range(boxes.shape[0])
    ]
    return stack(pooled, 0) if pooled else full((0, x.shape[1], *bins), 0, x.dtype)


@operator("RoiAlign")
def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Index,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    handled("mode", mode, "avg", "max")
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = chosen("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    require_rank(x, "the input", 4)
    require_rank(images, "batch_indices", 1)
    require_shape(boxes, "rois", images.shape[0], 4)
    require(sampling_ratio >= 0, f"sampling_ratio must not be negative, and is {sampling_ratio}")

    def pool(image: Tensor, box: Tensor) -> Tensor:
        corners = rounded(rounded(box * spatial_scale) - shift)
        taps = []
        for axis, bins in ((1, output_height), (0, output_width)):
            start = part(corners, 0, axis)
            extent = rounded(part(corners, 0, axis + 2) - start)
            extent = extent if shift else maximum(extent, 1)
            taps.append(_bin_taps(start, extent, bins, sampling_ratio, image.shape[2 - axis]))
        (rows, row_weights), (columns, column_weights) = taps
        count = rows.shape[2] * columns.shape[2]
        if count == 0:
            return full((image.shape[0], output_height, output_width), 0, image.dtype)
        weights = unsqueeze(row_weights, 3, 4, 5) * column_weights
        terms = take(take(image, columns, 2), rows, 1) * weights
        if mode == "avg":
            return reduce_sum(terms, [1, 3, 4, 6]) / number(count, image.dtype)
        # The text takes the largest sample, and its test case the largest term of any sample.
        y = reduce_max(terms, [1, 3, 4, 6])
        return unspecified(y, ~equal(y, reduce_max(reduce_sum(terms, [1, 4]), [2, 4])))

    y = _each_region(pool, widened(x), images, widened(boxes), output_height, output_width)
    return convert(y, x.dtype)


def _bin_members(first: Tensor, last: Tensor, bins: int, size: Size) -> Tensor:
    """Which pixels of an axis lie in each bin: [bins, size]."""
    dtype = first.dtype
    width = rounded(maximum(last - first + 1, 1) / bins)
    index, pixel = unsqueeze(convert(iota(bins), dtype), 1), convert(iota(size), dtype) - first
    return (pixel >= floor(rounded(index * width))) & (pixel < ceil(rounded((index + 1) * width)))


@operator("MaxRoiPool")
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float
) -> Tensor:
    require_rank(x, "the input", 4)
    require_rank(rois, "rois", 2)
    require_shape(rois, "rois", rois.shape[0], 5)
    require(len(pooled_shape) == 2, f"pooled_shape must hold 2 sizes, and is {list(pooled_shape)}")

    def pool(image: Tensor, box: Tensor) -> Tensor:
        exact = rounded(widened(box) * spatial_scale)
        nearest = sign(exact) * floor(absolute(exact) + 0.5)  # Halves go away from zero.
        left, top, right, bottom = equal_parts(nearest, 0, 4)
        rows = _bin_members(top, bottom, pooled_shape[0], image.shape[1])
        columns = _bin_members(left, right, pooled_shape[1], image.shape[2])
        y = reduce_max(select(unsqueeze(rows, 2), unsqueeze(image, 1), -math.inf), [2])
        y = reduce_max(select(columns, unsqueeze(y, 2), -math.inf), [3])
        return select(reduce_max(rows, [1], keepdims=True) & reduce_max(columns, [1]), y, 0)

    return _each_region(pool, x, part(rois, 1, 0), slice_axis(rois, 1, 1, 4), *pooled_shape)


def _survivors(
    low: Tensor, high: Tensor, order: Tensor, most: int, overlap: Tensor
) -> list[Tensor]:
    areas = reduce_product(high - low, [1])
    kept: list[Tensor] = []
    while order.shape[0] and len(kept) < most:
        best, order = slice_axis(order, 0, 0, 1), slice_axis(order, 0, 1, order.shape[0] - 1)
        kept.append(best)
        ends = minimum(take(high, order, 0), take(high, best, 0))
        starts = maximum(take(low, order, 0), take(low, best, 0))
        shared = reduce_product(maximum(ends - starts, 0), [1])
        union = take(areas, order, 0) + take(areas, best, 0) - shared
        ratio = rounded(shared / select(union > 0, union, 1))
        order = compress(order, ~(ratio > overlap))
    return kept


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Probability | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int,
) -> Tensor:
    handled("center_point_box", center_point_box, 0, 1)
    require_rank(scores, "scores", 3)
    require_shape(boxes, "boxes", scores.shape[0], scores.shape[2], 4)
    limit = 0 if most is None else int(size_in(most, "max_output_boxes_per_class"))
    overlap = blank(FLOAT32) if iou_threshold is None else scalar(iou_threshold, "iou_threshold")
    require(bool(numbers((overlap >= 0) & (overlap <= 1))), "iou_threshold must lie in [0, 1]")
    a, b = equal_parts(boxes, 2, 2)
    a, b = (a - b / 2, a + b / 2) if center_point_box else (a, b)
    rows = [full((0, 3), 0, INT64)]
    for image, kind in itertools.product(range(scores.shape[0]), range(scores.shape[1])):
        own = part(part(scores, 0, image), 0, kind)
        order = argsort(own, 0, descending=True)
        if score_threshold is not None:
            ranked, least = take(own, order, 0), scalar(score_threshold, "score_threshold")
            order = compress(
                order, ranked > least if second_answer(_TIED_SCORE) else ranked >= least
            )
        low, high = part(minimum(a, b), 0, image), part(maximum(a, b), 0, image)
        for box in _survivors(low, high, order, limit, overlap):
            rows.append(unsqueeze(concat([constant([image, kind], INT64), box], 0), 0))
    return concat(rows, 0)
